//! What a call that has passed its checks so far must still wait for.

use std::{
    collections::VecDeque,
    task::{Context, Poll, ready},
};

use futures::FutureExt;

use super::{CallState, input::Labeller};
use crate::{
    base::{Nanos, Sleep},
    chain::Pending,
    engine::LocalResource,
    stats::{Event, Label},
};

/// A call's turn, and then the answers that checks have left for later.
pub(crate) struct Wait {
    pub(crate) delay: Nanos,
    deadline: Nanos,
    sleep: Option<Sleep>,
    pending: VecDeque<Pending>,
    /// Worked out on arrival, since the context is gone by the time the call starts.
    label: Option<Label>,
}

impl Wait {
    #[cold]
    pub(super) fn new(
        own: &LocalResource,
        now: Nanos,
        delay: Nanos,
        pending: Vec<Pending>,
        label: &dyn Labeller,
    ) -> Box<Self> {
        let deadline = now.saturating_add(delay);
        let sleep = (delay > 0).then(|| own.clock.sleep_until(deadline));
        Box::new(Self { delay, deadline, sleep, pending: pending.into(), label: label.label(own) })
    }

    /// Counts a call that is dropped before its wait is over.
    pub(crate) fn abandon(&self, call: &mut CallState) {
        call.count_on_each(call.now(), Event::Abandon(call.units), &self.label);
    }

    /// Blocks the thread until the call's turn.
    pub(crate) fn block(&mut self, call: &CallState) {
        if self.sleep.take().is_some() {
            call.local().clock.block_until(self.deadline);
        }
    }

    /// Starts or refuses the call, once there is nothing left to wait for. Says whether it started.
    pub(crate) fn poll(&mut self, call: &mut CallState, cx: &mut Context<'_>) -> Poll<bool> {
        if let Some(sleep) = &mut self.sleep {
            ready!(sleep.poll_unpin(cx));
            self.sleep = None;
        }
        let label = &self.label;
        while let Some(next) = self.pending.front_mut() {
            let (answer, position) = (ready!(next.answer.poll_unpin(cx)), next.position);
            self.pending.pop_front();
            match answer {
                Ok(reservation) => {
                    reservation.into_iter().for_each(|reservation| call.reserved.push(position, reservation))
                }
                Err(refusal) if call.resources.step(position).shadow => {
                    call.resources.report_shadow(position, refusal, call.now(), &call.info(), label);
                }
                Err(refusal) => {
                    self.pending.clear();
                    call.refusal = (position, refusal);
                    call.refuse(call.now(), label);
                    return Poll::Ready(false);
                }
            }
        }
        call.start(call.now(), label);
        Poll::Ready(true)
    }
}
