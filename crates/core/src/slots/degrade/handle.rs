//! What the application sees of a breaker.

use std::{fmt, sync::Arc};

use super::{Breaker, circuit::Phase};
use crate::{base::log, rules::DegradeRule};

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

/// A circuit breaker changed state. One whose rule is edited or removed closes.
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
    pub(super) breaker: Arc<Breaker>,
}

impl CircuitBreaker {
    /// Its rule.
    pub fn rule(&self) -> &DegradeRule {
        &self.breaker.rule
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
        self.force(Phase::ForcedOpen);
    }

    /// Admits every call until [`reset`](Self::reset).
    pub fn force_closed(&self) {
        self.force(Phase::ForcedClosed);
    }

    /// Closes it, and starts its counts from zero.
    pub fn reset(&self) {
        self.force(Phase::Closed);
    }

    fn force(&self, phase: Phase) {
        self.breaker.force(phase);
        self.announce();
    }

    pub(in crate::slots) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.breaker, &other.breaker)
    }

    pub(in crate::slots) fn retire(&self) {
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
