//! A call that has passed its checks so far, and must wait.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::FutureExt;

use super::{
    Entry, Pooled,
    admit::Whence,
    refuse::{refuse_at, report_shadow},
};
use crate::{
    Blocked,
    base::{Nanos, Sleep},
    slots::Gate,
    stats::Label,
};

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

/// A call that holds its reservations while it waits. Await it to enter; dropping it hands them back.
#[must_use = "futures do nothing unless polled"]
pub struct Waiting(Box<Waiter>);

struct Waiter {
    /// Last first, so that the next is at the end.
    gates: Vec<Gate>,
    call: Option<Pooled>,
    delay: Nanos,
    deadline: Nanos,
    sleep: Option<Sleep>,
    label: Option<Label>,
}

impl Waiting {
    pub(super) fn new(call: Pooled, delay: Nanos, mut gates: Vec<Gate>, label: Option<Label>) -> Self {
        gates.reverse();
        let deadline = call.since.saturating_add(delay);
        let sleep = (delay > 0).then(|| call.lane().engine.clock.sleep_until(deadline));
        Self(Box::new(Waiter { gates, call: Some(call), delay, deadline, sleep, label }))
    }

    /// The wait that the rules gave the call, from its arrival.
    pub fn delay(&self) -> Duration {
        Duration::from_nanos(self.0.delay)
    }

    pub(super) fn block(mut self) -> Result<Entry, Blocked> {
        if let (Some(_), Some(call)) = (self.0.sleep.take(), &self.0.call) {
            call.lane().engine.clock.block_until(self.0.deadline);
        }
        // An executor cannot start inside another, so it is used only if there is something left to wait for.
        (&mut self).now_or_never().unwrap_or_else(|| futures::executor::block_on(self))
    }
}

impl Future for Waiting {
    type Output = Result<Entry, Blocked>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Waiter { gates, call: slot, sleep, label, .. } = &mut *self.0;
        let (call, whence) = (slot.as_mut().expect("polled after it finished"), Whence::Known(label));
        if let Some(waking) = sleep {
            ready!(waking.poll_unpin(cx));
            *sleep = None;
        }
        let mut refused = None;
        while let (None, Some(gate)) = (refused, gates.last_mut()) {
            let (answer, member, step) = (ready!(gate.answer.poll_unpin(cx)), gate.member, gate.step);
            gates.pop();
            let asked = if member == 0 { &mut *call } else { &mut call.also[member - 1] };
            match answer {
                Ok(held) => held.into_iter().for_each(|held| asked.holds.push_boxed(held)),
                Err(refusal) if asked.lane().steps[step].shadow => {
                    let (lane, info) = (asked.lane(), asked.info());
                    report_shadow(Blocked::new(lane, step, refusal), &info, lane.engine.clock.nanos(), &whence);
                }
                Err(refusal) => (asked.step, asked.refusal, refused) = (step, refusal, Some(member)),
            }
        }
        gates.clear();
        let (now, mut call) = (call.lane().engine.clock.nanos(), slot.take().expect("it was there above"));
        Poll::Ready(match refused {
            Some(member) => Err(refuse_at(call, now, member, &whence)),
            None => {
                call.start(now, &whence);
                Ok(Entry(call))
            }
        })
    }
}

impl fmt::Debug for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waiting").field("delay", &self.delay()).finish_non_exhaustive()
    }
}
