//! The refusal of a call.

use std::{error::Error, fmt, time::Duration};

use crate::{base::BlockKind, chain::Timing, engine::Refused, rules::Rule, slots::Pause};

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
#[derive(Clone)]
pub struct Blocked(pub(super) Refused);

impl Blocked {
    /// The resource that refused the call.
    pub fn resource(&self) -> &str {
        &self.0.local().node.name
    }

    /// The sort of rule that refused it.
    #[inline]
    pub fn kind(&self) -> BlockKind {
        self.0.step().kind
    }

    /// The rule that refused it. A [`Slot`](crate::Slot) of the application's own has none, nor does a pause of a
    /// resource that has no breaker.
    pub fn rule(&self) -> Option<&Rule> {
        self.0.step().rule.as_ref().map(|loaded| &loaded.rule).filter(|rule| !Pause::is_its_rule(rule))
    }

    /// The reason that a [`Slot`](crate::Slot) gave, or that the upstream has asked for a pause.
    pub fn reason(&self) -> Option<&'static str> {
        self.0.refusal().reason
    }

    /// How long until the same call would pass, if no other takes its place. After a rate limit's refusal, that is until
    /// all its rate limits have room.
    ///
    /// It is `None` where time alone does not decide, as with a concurrency limit, a list, or a threshold of zero.
    pub fn retry_after(&self) -> Option<Duration> {
        let (local, refusal) = (self.0.local(), self.0.refusal());
        // The coarse clock shows that a time has come only at its next tick.
        let is_coarse = self.kind() != BlockKind::Custom && local.chain.needs.timing == Timing::Coarse;
        let step = if is_coarse { local.clock.tick() } else { 1 };
        let delay = refusal.retry_after.checked_next_multiple_of(step).unwrap_or(refusal.retry_after);
        (delay > 0).then(|| Duration::from_nanos(delay))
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

impl Error for Blocked {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&NotAdmitted)
    }
}

/// The source of every [`Blocked`]. A wrapper that is `#[error(transparent)]` hides the error in it, but passes this on.
#[derive(Debug, thiserror::Error)]
#[error("the call was not admitted")]
pub(super) struct NotAdmitted;
