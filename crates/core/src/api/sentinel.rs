//! The engine's handle.

use std::{
    fmt,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use super::{Builder, Call, Context, Resource};
use crate::{
    base::Clock,
    cluster::{AlreadyShared, ClusterOptions, TokenService},
    engine::{Cache, Engine, Name, RuleIndex, Trust},
    rules::{RuleError, RuleKind, Rules},
};

pub(crate) static GLOBAL: OnceLock<Sentinel> = OnceLock::new();
/// Whether any `Sentinel` in the process has been given rules.
pub(crate) static ANY_RULES: AtomicBool = AtomicBool::new(false);

/// A set of rules, and the resources that they protect. Clones share everything.
///
/// Making one starts no thread, opens no port and writes no file.
///
/// ```
/// use tower_sentinel_core::{Rules, Sentinel, rules::FlowRule};
///
/// let sentinel = Sentinel::new();
/// sentinel.load_rules(Rules::new().with(FlowRule::concurrency("reports", 1)))?;
///
/// let reports = sentinel.resource("reports");
/// let first = reports.try_enter()?;
/// assert!(reports.try_enter().is_err());
/// drop(first);
/// assert!(reports.try_enter().is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Sentinel {
    pub(crate) engine: Arc<Engine>,
}

impl Sentinel {
    /// One with no rules, the real clock and the default caps.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts making one with its own clock, slots, listeners or caps.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// The process's own, which `#[sentinel_resource]` uses outside any context. It is made at first use.
    pub fn global() -> Self {
        Self::global_ref().clone()
    }

    /// Replaces all the rules at once. If any is invalid, the old ones stay.
    ///
    /// An unchanged rule keeps its state, and a changed threshold meets what has already been used.
    /// A rule that cannot do what it seems to, such as one on `/users/:id`, is logged as a warning once.
    pub fn load_rules(&self, rules: Rules) -> Result<(), RuleError> {
        self.load(RuleKind::ALL, |_| rules)
    }

    /// Replaces the rules of `kinds` by those in `rules`, and keeps the rest.
    ///
    /// It is an error for `rules` to have any of another kind, since they would be lost.
    pub fn load_kinds(&self, kinds: &[RuleKind], rules: Rules) -> Result<(), RuleError> {
        if let Some(kind) = RuleKind::ALL.iter().find(|&kind| !kinds.contains(kind) && rules.count(*kind) > 0) {
            return Err(RuleError::new(format!("there are {kind} rules, which is not a kind being replaced")));
        }
        self.load(kinds, |old| {
            old.rules().filter(|rule| !kinds.contains(&rule.kind())).cloned().fold(rules, Rules::with)
        })
    }

    /// Replaces the rules by what `change` makes of them, with no other load in between. `change` must not load any.
    ///
    /// ```
    /// use tower_sentinel_core::{Sentinel, rules::FlowRule};
    ///
    /// let sentinel = Sentinel::new();
    /// sentinel.update_rules(|rules| rules.with(FlowRule::qps("orders", 100)))?;
    /// sentinel.update_rules(|rules| rules.with(FlowRule::qps("reports", 5)))?;
    /// assert_eq!(sentinel.rules().len(), 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn update_rules(&self, change: impl FnOnce(Rules) -> Rules) -> Result<(), RuleError> {
        self.load(RuleKind::ALL, |old| change(old.rules().cloned().collect()))
    }

    fn load(&self, kinds: &[RuleKind], change: impl FnOnce(&RuleIndex) -> Rules) -> Result<(), RuleError> {
        self.engine.load(kinds, change)?;
        ANY_RULES.fetch_or(self.rules_version() > 0, Ordering::Relaxed);
        Ok(())
    }

    /// Counts a failed attempt to reload rules from a source, for [`health`](Self::health).
    pub fn report_reload_failure(&self) {
        self.engine.reload_failures.fetch_add(1, Ordering::Relaxed);
    }

    /// A copy of the rules in force.
    pub fn rules(&self) -> Rules {
        self.engine.index.load_full().rules().cloned().collect()
    }

    /// A copy of the rules in force of these `kinds` alone.
    pub fn rules_of(&self, kinds: &[RuleKind]) -> Rules {
        self.engine.index.load_full().rules().filter(|rule| kinds.contains(&rule.kind())).cloned().collect()
    }

    /// The number of rules in force of these `kinds`. None is copied.
    pub fn rule_count(&self, kinds: &[RuleKind]) -> usize {
        self.engine.index.load_full().rules().filter(|rule| kinds.contains(&rule.kind())).count()
    }

    /// A number that grows whenever the rules change. It is zero until they first do, and cheap to read.
    #[inline]
    pub fn rules_version(&self) -> u64 {
        self.engine.rules_version.load(Ordering::Acquire)
    }

    /// The handle of the resource `name`.
    pub fn resource(&self, name: &str) -> Resource {
        loop {
            let resource = Resource::new(self, self.engine.resolve(Name::new(name), Trust::Trusted), name);
            if !self.engine.registry.has_removed(&resource.node) {
                return resource;
            }
        }
    }

    /// Starts describing a call of the resource `name`. A [`Resource`] that is kept saves the look-up.
    #[inline]
    pub fn call<'a>(&self, name: &str) -> Call<'a> {
        Call::new(Cache::call_named(&self.engine, Name::new(name), Trust::Trusted))
    }

    /// A new context, for work that starts outside a Layer, such as a job or a message.
    pub fn context(&self, entrance: &str) -> Context {
        Context::new(Some(self.clone()), entrance)
    }

    /// The switch. While it is off, every call passes unchecked, and is still counted in the statistics.
    pub fn set_enabled(&self, enabled: bool) {
        self.engine.set_enabled(enabled);
    }

    /// Whether the switch is on, as it is at first.
    pub fn is_enabled(&self) -> bool {
        self.engine.enabled.load(Ordering::Relaxed)
    }

    /// Whether it was built with [`log_callers`](Builder::log_callers).
    pub fn logs_callers(&self) -> bool {
        self.engine.env.logs_callers
    }

    /// The clock that decisions follow.
    pub fn clock(&self) -> &Clock {
        &self.engine.env.clock
    }

    /// Makes rules in cluster mode use `service`, and returns the task that talks to it. Spawn that at once.
    ///
    /// The task ends at [`shutdown`](Self::shutdown), or soon after the last clone of this `Sentinel` is dropped.
    /// If it is dropped first, the rules fall back.
    pub fn run_token_service<S: TokenService>(
        &self,
        service: S,
        options: ClusterOptions,
    ) -> Result<impl Future<Output = ()> + Send + use<S>, AlreadyShared> {
        self.engine.env.cluster.clone().attach(service, options, self.clock().clone())
    }

    /// Stops the rule sources, returns what this replica has leased, and leaves the fleet. It takes at most 2 s.
    ///
    /// Await it once the server has stopped. The rules stay in force, and those in cluster mode fall back.
    pub async fn shutdown(&self) {
        self.engine.stop_dependents();
        if let Some(ended) = self.engine.env.cluster.close() {
            self.clock().timeout(Duration::from_secs(2), ended).await.ok();
        }
    }

    pub(crate) fn from_engine(engine: Arc<Engine>) -> Self {
        engine.handles.fetch_add(1, Ordering::Relaxed);
        Self { engine }
    }

    #[inline]
    pub(crate) fn global_ref() -> &'static Self {
        GLOBAL.get_or_init(Self::new)
    }
}

impl Clone for Sentinel {
    fn clone(&self) -> Self {
        Self::from_engine(self.engine.clone())
    }
}

impl Drop for Sentinel {
    fn drop(&mut self) {
        self.engine.drop_handle();
    }
}

impl Default for Sentinel {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Sentinel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sentinel").field("rules", &self.engine.index.load().all.len()).finish_non_exhaustive()
    }
}
