//! What the application sees of a breaker.

use std::{fmt, sync::Arc, time::Duration};

use super::{Breaker, Pause, circuit::Phase, rule_of};
use crate::{
    base::{Clock, Nanos, log},
    chain::LoadedRule,
    rules::DegradeRule,
};

/// The state of a circuit breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BreakerState {
    /// Calls pass.
    Closed,
    /// Calls are refused.
    Open,
    /// Only probes pass.
    HalfOpen,
}

impl BreakerState {
    /// `closed`, `open` or `half-open`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half-open",
        }
    }
}

impl fmt::Display for BreakerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A circuit breaker changed state. One whose rule is removed, or edited in more than its `id`, closes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct BreakerEvent<'a> {
    /// The resource that it guards.
    pub resource: &'a str,
    /// Its rule.
    pub rule: &'a DegradeRule,
    /// The state before.
    pub from: BreakerState,
    /// The state now.
    pub to: BreakerState,
    /// Whether an operator did it, through a [`CircuitBreaker`].
    pub forced: bool,
}

impl BreakerEvent<'_> {
    pub(super) fn write_log(&self) {
        let (resource, from, to) = (self.resource, self.from.as_str(), self.to.as_str());
        let (forced, shadow) = (self.forced, self.rule.shadow);
        log(|| {
            if self.from == BreakerState::Closed && self.to == BreakerState::Open {
                tracing::warn!(target: "tower_sentinel", ?resource, forced, shadow, "a circuit breaker opened");
            } else {
                tracing::info!(target: "tower_sentinel", ?resource, from, to, forced, shadow, "a circuit breaker changed");
            }
        });
    }
}

/// One circuit breaker of a resource, from [`Resource::breakers`](crate::Resource::breakers).
///
/// ```
/// use std::time::Duration;
/// use tower_sentinel_core::{Rules, Sentinel, rules::DegradeRule};
///
/// let sentinel = Sentinel::new();
/// sentinel.load_rules(Rules::new().with(DegradeRule::error_ratio("payments", 0.5, Duration::from_secs(10))))?;
///
/// let payments = sentinel.resource("payments");
/// payments.breakers()[0].force_open();
/// assert!(payments.try_enter().is_err());
/// payments.breakers()[0].reset();
/// assert!(payments.try_enter().is_ok());
/// # Ok::<(), tower_sentinel_core::rules::RuleError>(())
/// ```
#[derive(Clone)]
pub struct CircuitBreaker {
    pub(in crate::slots) breaker: Arc<Breaker>,
    pub(in crate::slots) rule: Arc<LoadedRule>,
    pub(in crate::slots) clock: Clock,
}

impl CircuitBreaker {
    /// Its rule.
    pub fn rule(&self) -> &DegradeRule {
        rule_of(&self.rule)
    }

    /// Whether it comes from no rule of yours, and only holds the pauses of a resource that has no other breaker.
    pub fn is_for_pauses(&self) -> bool {
        Pause::is_its_rule(&self.rule.rule)
    }

    /// How much longer it refuses calls because the upstream has asked for a pause. That does not change its state.
    pub fn paused_for(&self) -> Option<Duration> {
        let left = self.breaker.pause.until().saturating_sub(self.clock.nanos());
        (left > 0).then(|| Duration::from_nanos(left))
    }

    /// Its state. An open breaker stays open until a call arrives to probe it.
    pub fn state(&self) -> BreakerState {
        self.breaker.inner.lock().circuit.phase.state()
    }

    /// Whether it is held in its state until [`reset`](Self::reset).
    pub fn is_forced(&self) -> bool {
        self.breaker.inner.lock().circuit.phase.is_forced()
    }

    /// Refuses every call until [`reset`](Self::reset).
    pub fn force_open(&self) {
        self.breaker.force(Phase::ForcedOpen);
    }

    /// Admits every call until [`reset`](Self::reset).
    pub fn force_closed(&self) {
        self.breaker.force(Phase::ForcedClosed);
    }

    /// Closes it, ends any pause, and starts its counts from zero.
    pub fn reset(&self) {
        self.breaker.force(Phase::Closed);
    }

    pub(crate) fn pause(&self, until: Nanos) {
        // Under the lock, so that it cannot slip in behind an operator's force.
        let inner = self.breaker.inner.lock();
        if inner.circuit.phase.is_forced() { self.breaker.pause.end() } else { self.breaker.pause.extend(until) }
    }

    pub(crate) fn is_at_rest(&self, now: Nanos) -> bool {
        self.breaker.is_at_rest(now)
    }

    pub(in crate::slots) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.breaker, &other.breaker)
    }

    pub(crate) fn retire(&self) {
        self.breaker.retire();
    }

    pub(in crate::slots) fn announce(&self) {
        self.breaker.announce();
    }
}

impl fmt::Debug for CircuitBreaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CircuitBreaker").field("rule", self.rule()).field("state", &self.state()).finish()
    }
}
