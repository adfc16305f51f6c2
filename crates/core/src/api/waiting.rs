//! A call that has passed its checks so far, and must wait.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::FutureExt;

use super::{Blocked, Entry};
use crate::engine::{Pooled, Refused, Wait};

/// The answer of [`Call::admit`](crate::Call::admit).
///
/// ```
/// use std::time::Duration;
/// use tower_sentinel_core::{Admission, ManualClock, Rules, Sentinel, rules::FlowRule};
///
/// let sentinel = Sentinel::builder().clock(ManualClock::new()).build();
/// sentinel.load_rules(Rules::new().with(FlowRule::qps("mail", 10).pace(Duration::from_secs(1))))?;
///
/// assert!(matches!(sentinel.call("mail").admit(), Admission::Admitted(_)));
/// let Admission::Waiting(turn) = sentinel.call("mail").admit() else { panic!("the second call is paced") };
/// assert_eq!(turn.delay(), Duration::from_millis(100));
/// # Ok::<(), tower_sentinel_core::rules::RuleError>(())
/// ```
#[derive(Debug)]
#[must_use = "an admitted call ends when this is dropped"]
pub enum Admission {
    /// The call may run now.
    Admitted(Entry),
    /// The call is refused.
    Blocked(Blocked),
    /// The call must wait, for its turn or for an answer from elsewhere.
    Waiting(Waiting),
}

/// A call that holds its reservations while it waits. Await it to enter; dropping it hands them back, and
/// counts the call as cancelled.
#[must_use = "futures do nothing unless polled"]
pub struct Waiting {
    wait: Box<Wait>,
    call: Option<Pooled>,
}

impl Waiting {
    pub(super) fn new(wait: Box<Wait>, call: Pooled) -> Self {
        if wait.is_for_permit(&call) {
            super::Context::hand_over();
        }
        Self { wait, call: Some(call) }
    }

    /// The wait that the rules gave the call, from its arrival.
    pub fn delay(&self) -> Duration {
        Duration::from_nanos(self.wait.delay)
    }

    pub(super) fn block(mut self) -> Result<Entry, Blocked> {
        self.call.iter().for_each(|call| self.wait.block(call));
        // An executor cannot start inside another, so it is used only if there is something left to wait for.
        (&mut self).now_or_never().unwrap_or_else(|| futures::executor::block_on(self))
    }
}

impl Future for Waiting {
    type Output = Result<Entry, Blocked>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        const FINISHED: &str = "polled after it finished";
        let Self { wait, call } = self.get_mut();
        let is_admitted = ready!(wait.poll(call.as_mut().expect(FINISHED), cx));
        let call = call.take().expect(FINISHED);
        Poll::Ready(if is_admitted { Ok(Entry(call)) } else { Err(Blocked(Refused(call))) })
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.call.iter_mut().for_each(|call| self.wait.abandon(call));
    }
}

impl fmt::Debug for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waiting").field("delay", &self.delay()).finish_non_exhaustive()
    }
}
