//! A call that has passed its checks so far, and must wait.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::FutureExt;

use super::{Entry, admit::report_shadow, entry::Whence};
use crate::{Blocked, Sleep, clock::Nanos, slots::Gate};

/// The answer of [`Call::admit`](crate::Call::admit).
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
    entry: Option<Entry>,
    delay: Nanos,
    deadline: Nanos,
    sleep: Option<Sleep>,
    whence: Whence<'static>,
}

impl Waiting {
    pub(super) fn new(entry: Entry, delay: Nanos, mut gates: Vec<Gate>, whence: Whence<'static>) -> Self {
        gates.reverse();
        let deadline = entry.since.saturating_add(delay);
        let sleep = (delay > 0).then(|| entry.clock().sleep_until(deadline));
        Self(Box::new(Waiter { gates, entry: Some(entry), delay, deadline, sleep, whence }))
    }

    /// The wait that the rules gave the call, from its arrival.
    pub fn delay(&self) -> Duration {
        Duration::from_nanos(self.0.delay)
    }

    pub(super) fn block(mut self) -> Result<Entry, Blocked> {
        if let (Some(_), Some(entry)) = (self.0.sleep.take(), &self.0.entry) {
            entry.clock().block_until(self.0.deadline);
        }
        self.now_or_block()
    }

    /// An executor cannot start inside another, so it is used only if there is something left to wait for.
    fn now_or_block(mut self) -> Result<Entry, Blocked> {
        (&mut self).now_or_never().unwrap_or_else(|| futures::executor::block_on(self))
    }
}

impl Future for Waiting {
    type Output = Result<Entry, Blocked>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Waiter { gates, entry: slot, sleep, whence, .. } = &mut *self.0;
        let entry = slot.as_mut().expect("polled after it finished");
        if let Some(waking) = sleep {
            ready!(waking.poll_unpin(cx));
            *sleep = None;
        }
        while let Some(gate) = gates.last_mut() {
            let (answer, member, step) = (ready!(gate.answer.poll_unpin(cx)), gate.member, gate.step);
            gates.pop();
            let refusal = match answer {
                Ok(held) => {
                    held.into_iter().for_each(|held| entry.holds.push_boxed(held));
                    continue;
                }
                Err(refusal) => refusal,
            };
            let now = entry.clock().nanos();
            let refuser = entry.members().nth(member).expect("a gate belongs to one of the call's names");
            let lane = refuser.lane();
            if lane.chain.steps[step].shadow {
                report_shadow(
                    &Blocked::new(lane.clone(), step, refusal),
                    &refuser.info(lane),
                    now,
                    refuser.rows,
                    whence,
                );
                continue;
            }
            let blocked = entry.refuse_at(now, member, step, refusal, whence);
            (*slot, *gates) = (None, Vec::new());
            return Poll::Ready(Err(blocked));
        }
        entry.start(entry.clock().nanos(), whence);
        Poll::Ready(Ok(slot.take().expect("it was there above")))
    }
}

impl fmt::Debug for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waiting").field("delay", &self.delay()).finish_non_exhaustive()
    }
}
