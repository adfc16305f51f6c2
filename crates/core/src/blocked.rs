//! The refusal of a call.

use std::{fmt, sync::Arc, time::Duration};

use crate::{
    base::{BlockKind, Refusal},
    call::Pooled,
    engine::Lane,
    rules::Rule,
    slots::Step,
};

/// A call was refused. It is cheap to make: nothing is allocated or formatted.
///
/// ```
/// use std::time::Duration;
/// use tower_sentinel_core::{BlockKind, ManualClock, Rules, Sentinel, rules::FlowRule};
///
/// let sentinel = Sentinel::builder().clock(ManualClock::new()).build();
/// sentinel.load_rules(Rules::new().with(FlowRule::qps("orders", 1)))?;
/// let _first = sentinel.call("orders").try_enter()?;
///
/// let blocked = sentinel.call("orders").try_enter().unwrap_err();
/// assert_eq!((blocked.kind(), blocked.retry_after()), (BlockKind::Flow, Some(Duration::from_secs(1))));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Blocked(pub(crate) Pooled);

impl Blocked {
    #[inline]
    pub(crate) fn new(lane: &Arc<Lane>, step: usize, refusal: Refusal) -> Self {
        let mut record = Lane::call(&lane.engine, &lane.node);
        if !Arc::ptr_eq(record.lane(), lane) {
            record.lane = Some(lane.clone());
        }
        (record.step, record.refusal) = (step, refusal);
        Self(record)
    }

    #[inline]
    pub(crate) fn step(&self) -> &Step {
        &self.0.lane().steps[self.0.step]
    }

    /// The resource that refused the call.
    pub fn resource(&self) -> &str {
        &self.0.lane().node.name
    }

    /// The sort of rule that refused it.
    #[inline]
    pub fn kind(&self) -> BlockKind {
        self.step().kind
    }

    /// The rule that refused it. A [`Slot`](crate::Slot) of the application's own has none.
    pub fn rule(&self) -> Option<&Rule> {
        self.step().rule.as_ref().map(|loaded| &loaded.rule)
    }

    /// The reason that a [`Slot`](crate::Slot) gave.
    pub fn reason(&self) -> Option<&'static str> {
        self.0.refusal.reason
    }

    /// How long until the rule would admit the same call, if no other takes its place.
    ///
    /// It is `None` where time alone does not decide, as with a concurrency limit, a list, or a threshold of zero.
    pub fn retry_after(&self) -> Option<Duration> {
        (self.0.refusal.retry_after > 0).then(|| Duration::from_nanos(self.0.refusal.retry_after))
    }
}

impl Clone for Blocked {
    fn clone(&self) -> Self {
        Self::new(self.0.lane(), self.0.step, self.0.refusal)
    }
}

impl fmt::Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.reason() {
            Some(reason) => write!(f, "{:?} is blocked: {reason}", self.resource()),
            None => write!(f, "{:?} is blocked by its {} rule", self.resource(), self.kind()),
        }
    }
}

impl fmt::Debug for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Blocked")
            .field("resource", &self.resource())
            .field("kind", &self.kind())
            .field("reason", &self.reason())
            .field("retry_after", &self.retry_after())
            .finish_non_exhaustive()
    }
}

impl std::error::Error for Blocked {}
