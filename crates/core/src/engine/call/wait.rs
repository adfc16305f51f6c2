//! What a call that has passed its checks so far must still wait for.

use std::task::{Context, Poll, ready};

use futures::FutureExt;

use super::{
    CallState, Refused,
    admit::{Labeller, report_shadow},
};
use crate::{
    base::{Nanos, Sleep},
    chain::Pending,
    engine::LocalResource,
    stats::Label,
};

/// A call's turn, and then the answers that checks have left for later.
pub(crate) struct Wait {
    pub(crate) delay: Nanos,
    deadline: Nanos,
    sleep: Option<Sleep>,
    /// Last first, so that the next is at the end.
    pending: Vec<Pending>,
    /// Worked out on arrival, since the context is gone by the time the call starts.
    label: Option<Label>,
}

impl Wait {
    #[cold]
    pub(super) fn new(
        own: &LocalResource,
        now: Nanos,
        delay: Nanos,
        mut pending: Vec<Pending>,
        label: Labeller<'_>,
    ) -> Box<Self> {
        pending.reverse();
        let deadline = now.saturating_add(delay);
        let sleep = (delay > 0).then(|| own.clock.sleep_until(deadline));
        Box::new(Self { delay, deadline, sleep, pending, label: label(own) })
    }

    /// Blocks the thread until the call's turn.
    pub(crate) fn block(&mut self, call: &CallState) {
        if self.sleep.take().is_some() {
            call.local().clock.block_until(self.deadline);
        }
    }

    /// Starts or refuses the call, once there is nothing left to wait for.
    pub(crate) fn poll(&mut self, call: &mut CallState, cx: &mut Context<'_>) -> Poll<Result<(), Refused>> {
        if let Some(sleep) = &mut self.sleep {
            ready!(sleep.poll_unpin(cx));
            self.sleep = None;
        }
        let label = &|_: &LocalResource| self.label.clone();
        while let Some(next) = self.pending.last_mut() {
            let (answer, position) = (ready!(next.answer.poll_unpin(cx)), next.position);
            self.pending.pop();
            match answer {
                Ok(reservation) => call.reservations.extend(reservation.map(|reservation| (position, reservation))),
                Err(refusal) if call.step(position).shadow => {
                    report_shadow(&call.resources, position, refusal, call.now(), &call.info(), label);
                }
                Err(refusal) => {
                    self.pending.clear();
                    return Poll::Ready(Err(call.refuse(call.now(), position, refusal, label)));
                }
            }
        }
        call.start(call.now(), label);
        Poll::Ready(Ok(()))
    }
}
