//! One thread's view of a resource.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use smallvec::SmallVec;

use super::{Cache, Engine, Name, Node, Observer, Trust};
use crate::{
    base::{Clock, Id},
    chain::{Chain, Timing},
    limit::{Rate, Shared},
    slots::{AnyCheck, sole_limit},
    stats::RtSampler,
};

/// The methods that are standard, and so are not a caller's invention.
const METHODS: [&str; 9] = ["GET", "POST", "PUT", "DELETE", "PATCH", "HEAD", "OPTIONS", "CONNECT", "TRACE"];

/// A resource with the chain of one version of the rules. Each thread has its own, so that no two write one reference
/// count. A call keeps it, and so ends on the chain that admitted it.
pub(crate) struct LocalResource {
    pub(crate) engine: Arc<Engine>,
    pub(crate) node: Arc<Node>,
    pub(crate) chain: Chain<AnyCheck>,
    /// The whole of the chain, if that is one limit on a rate and the switch is on.
    pub(super) sole_limit: Option<Arc<Shared<Rate>>>,
    pub(super) sampler: RtSampler,
    epoch: u64,
    /// For each of [`METHODS`], two bits: whether it has been looked up, and whether rules are about it.
    methods: AtomicU32,
    // Copies of what each call needs, to save it a pointer's chase.
    pub(super) id: Id,
    pub(super) hash: u64,
    pub(crate) clock: Clock,
    pub(super) is_enabled: bool,
    pub(super) has_listeners: bool,
    pub(crate) has_method_rules: bool,
    pub(crate) has_api_groups: bool,
}

impl LocalResource {
    pub(super) fn new(engine: &Arc<Engine>, node: &Arc<Node>) -> Self {
        let (epoch, index) = (engine.epoch.load(Ordering::Acquire), engine.index.load_full());
        // A node that has just made way serves the call that found it, and no other.
        let epoch = if node.is_removed() { u64::MAX } else { epoch };
        let mut chain = node.compiled(&engine.env, &index).chain.clone();
        // A listener is told each call's own response time. And with no coarse clock, there is nothing to save.
        if engine.observer.is_some() || engine.env.clock.tick() == 0 {
            chain.needs.timing = Timing::Response;
        }
        let is_enabled = engine.enabled.load(Ordering::Relaxed);
        Self {
            sole_limit: sole_limit(&chain.steps).filter(|_| is_enabled),
            engine: engine.clone(),
            node: node.clone(),
            chain,
            sampler: RtSampler::default(),
            epoch,
            methods: AtomicU32::new(0),
            id: node.id,
            hash: node.hash,
            clock: engine.env.clock.clone(),
            is_enabled,
            has_listeners: engine.observer.is_some(),
            has_method_rules: index.has_method_rules,
            has_api_groups: !index.api_groups.is_empty(),
        }
    }

    #[inline]
    pub(super) fn is_current(&self) -> bool {
        self.epoch == self.engine.epoch.load(Ordering::Acquire)
    }

    #[inline]
    pub(super) fn notify(&self, tell: impl FnOnce(&dyn Observer)) {
        if self.has_listeners
            && let Some(observer) = &self.engine.observer
        {
            observer.with(|observer| tell(observer));
        }
    }

    /// The resource `method:name`, if a rule is about it that is not about `name`, which is this resource's real one. If
    /// it is beyond the cap, that name comes too.
    pub(super) fn with_method(&self, method: &str, name: &str) -> Option<(Arc<Self>, Option<String>)> {
        let standard = METHODS.iter().position(|standard| *standard == method);
        // Names beyond the cap share this resource, so nothing is remembered for them.
        let shift = standard.filter(|_| !self.node.is_overflow()).map(|position| 2 * position);
        let known = shift.map_or(0, |shift| self.methods.load(Ordering::Relaxed) >> shift & 0b11);
        if known == 0b01 {
            return None;
        }
        let mut full = SmallVec::<[u8; 128]>::new();
        [method, ":", name].iter().for_each(|part| full.extend_from_slice(part.as_bytes()));
        let full = str::from_utf8(&full).ok()?;
        let has_rules = known == 0b11 || self.engine.index.load().has_rules_beyond(full, name);
        if let (0, Some(shift)) = (known, shift) {
            self.methods.fetch_or((u32::from(has_rules) << 1 | 1) << shift, Ordering::Relaxed);
        }
        let trust = if shift.is_some() && !self.node.is_untrusted() { Trust::Trusted } else { Trust::Untrusted };
        let local = has_rules.then(|| Cache::local_named(&self.engine, Name::new(full), trust))?;
        let unlisted = local.node.is_overflow().then(|| full.into());
        Some((local, unlisted))
    }
}
