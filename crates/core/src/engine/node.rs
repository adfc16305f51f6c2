//! The cluster builder slot: the one node of a resource, whatever the entrance or origin.

use std::{
    hash::BuildHasher,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicU8, Ordering},
    },
};

use foldhash::fast::RandomState;
use smol_str::SmolStr;

use super::RuleIndex;
use crate::{
    base::{Clock, Id, Key, Mutex, Nanos},
    chain::{Check, LoadedRule},
    rules::Rule,
    slots::{Compiled, Environment, Pause, Subject, reads_traffic_of},
    stats::{IDLE, Stats},
};

/// A resource's name, with the hash by which the registry and threads' caches find it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Name<'a> {
    pub(crate) text: &'a str,
    pub(super) hash: u64,
}

impl<'a> Name<'a> {
    #[inline]
    pub(crate) fn new(text: &'a str) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        Self { text, hash: HASHER.hash_one(text) }
    }
}

pub(crate) struct Node {
    pub(super) id: Id,
    pub(super) hash: u64,
    pub(crate) engine: Id,
    pub(crate) name: SmolStr,
    /// The key of the entrance that has this resource's name.
    pub(crate) entrance: Key,
    pub(crate) resource_type: AtomicU8,
    pub(crate) stats: Arc<Stats>,
    pub(super) place: Place,
    /// Each `Resource` has a clone, so that a node that the application holds stays.
    pub(crate) handles: Arc<()>,
    is_removed: AtomicBool,
    pause: Pause,
    /// Whether it has ever been paused, for which it needs a breaker.
    is_pausable: AtomicBool,
    compiled: Mutex<Option<(Source, Arc<Compiled>)>>,
}

/// The version of the rules that a chain was compiled from, and whether its resource was pausable then.
type Source = (u64, bool);

/// How a node stands to the cap on resources.
#[derive(PartialEq, Eq)]
pub(super) enum Place {
    Listed,
    /// A caller chose its name.
    Untrusted,
    /// It is beyond the cap, and was made because a rule named it.
    Guest,
    /// It stands for the names beyond the cap that match this pattern, or that match none.
    Overflow(Option<SmolStr>),
}

pub(super) fn is_real_breaker(loaded: &LoadedRule) -> bool {
    matches!(&loaded.rule, Rule::Degrade(rule) if !rule.shadow)
}

impl Node {
    pub(super) fn new(engine: Id, name: Name<'_>, max_origins: usize, place: Place) -> Arc<Self> {
        Arc::new(Self {
            id: Id::next(),
            hash: name.hash,
            engine,
            name: name.text.into(),
            entrance: Key::entrance(name.text),
            resource_type: AtomicU8::new(0),
            stats: Arc::new(Stats::new(max_origins)),
            place,
            handles: Arc::default(),
            is_removed: AtomicBool::new(false),
            pause: Pause::default(),
            is_pausable: AtomicBool::new(false),
            compiled: Mutex::new(None),
        })
    }

    pub(crate) fn is_overflow(&self) -> bool {
        matches!(self.place, Place::Overflow(_))
    }

    pub(super) fn is_untrusted(&self) -> bool {
        self.place == Place::Untrusted
    }

    pub(super) fn is_removed(&self) -> bool {
        self.is_removed.load(Ordering::Acquire)
    }

    /// Marks it as no longer the node of its name.
    pub(super) fn remove(&self) {
        self.is_removed.store(true, Ordering::Release);
    }

    /// The chain that it has, if any call has needed one.
    pub(super) fn last_compiled(&self) -> Option<Arc<Compiled>> {
        self.compiled.lock().as_ref().map(|(_, compiled)| compiled.clone())
    }

    /// Whether nothing but statistics would be lost with it: the application has no handle of it, its breakers are at
    /// rest, and it has been idle for a minute and for as long as its limits remember.
    pub(super) fn can_make_way(&self, clock: &Clock, now: Nanos) -> bool {
        let compiled = self.last_compiled();
        let memory = compiled.as_ref().map_or(0, |compiled| compiled.memory()).max(IDLE);
        Arc::strong_count(&self.handles) == 1
            && self.stats.is_idle_since(now.saturating_sub(memory))
            && compiled.is_none_or(|compiled| compiled.breakers(clock, None).all(|breaker| breaker.is_at_rest(now)))
    }

    /// The chain for `index`, or for a later one if another thread has got there first.
    pub(crate) fn compiled(&self, env: &Environment, index: &RuleIndex) -> Arc<Compiled> {
        let mut current = self.compiled.lock();
        let source = (index.version, self.is_pausable.load(Ordering::Acquire));
        let old = match &*current {
            Some((from, compiled)) if *from >= source => return compiled.clone(),
            old => old.as_ref().map(|(_, compiled)| compiled.clone()),
        };
        let compiled = Compiled::new(env, self.subject(index, source.1.then_some(&env.pause_rule)), old.as_ref());
        *current = Some((source, compiled.clone()));
        drop(current);
        // Listeners hear of this, so no lock may be held.
        if let Some(old) = old.filter(|old| !Arc::ptr_eq(old, &compiled)) {
            old.retire(&compiled, &env.clock);
        }
        compiled
    }

    /// Says whether that is new, so that its chain is outdated.
    pub(super) fn make_pausable(&self) -> bool {
        !self.is_pausable.swap(true, Ordering::AcqRel)
    }

    fn subject<'a>(&'a self, index: &'a RuleIndex, pause_rule: Option<&'a Arc<LoadedRule>>) -> Subject<'a> {
        let named = index.named(&self.name);
        let is_on = |loaded: &&Arc<LoadedRule>| !loaded.rule.is_regex() && loaded.rule.resource() == Some(&self.name);
        let mut rules: Vec<_> = named.iter().filter(is_on).collect();
        if let Place::Overflow(pattern) = &self.place {
            rules.extend(index.patterns().iter().filter(|loaded| loaded.rule.resource() == pattern.as_deref()));
        } else {
            rules.extend(index.matching(&self.name));
        }
        // A shadow breaker is on trial, so it does not displace the default one.
        let is_breaker = |loaded: &&Arc<LoadedRule>| is_real_breaker(loaded);
        if !rules.iter().any(is_breaker) {
            rules.extend(&index.default_breakers);
        }
        if !rules.iter().any(is_breaker) {
            rules.extend(pause_rule);
        }
        let readers = named.iter().filter(|loaded| reads_traffic_of(&loaded.rule, &self.name)).collect();
        let pause = (!self.is_overflow()).then_some(&self.pause);
        Subject { name: &self.name, pause, stats: &self.stats, rules, readers, system: &index.system }
    }

    /// Frees what callers have grown, because the `Sentinel` is gone.
    pub(super) fn close(&self) {
        let compiled = self.compiled.lock().take();
        compiled.iter().flat_map(|(_, compiled)| &*compiled.chain.steps).for_each(|step| step.check.close());
        self.stats.clear();
    }
}
