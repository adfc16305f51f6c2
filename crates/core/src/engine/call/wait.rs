//! What a call that has passed its checks so far must still wait for.

use std::{
    collections::VecDeque,
    task::{Context, Poll, ready},
};

use futures::FutureExt;

use super::{CallState, input::Labeller};
use crate::{
    base::{Nanos, Sleep},
    chain::{Check, Pending},
    engine::LocalResource,
    stats::{Event, Label},
};

/// A call's turn, and then the answers that checks have left for later.
pub(crate) struct Wait {
    pub(crate) delay: Nanos,
    deadline: Nanos,
    sleep: Option<Sleep>,
    pending: VecDeque<Pending>,
    /// The call is refused, and waits only to hear whether another limit of the fleet would refuse it for longer.
    is_refused: bool,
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
        Box::new(Self { delay, deadline, sleep, pending: pending.into(), is_refused: false, label: label.label(own) })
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
            let (answer, position, charge) = (ready!(next.answer.poll_unpin(cx)), next.position, next.charge);
            self.pending.pop_front();
            match answer {
                Ok(reservation) => {
                    reservation.into_iter().for_each(|reservation| call.reserved.push(position, reservation))
                }
                Err(refusal) if call.resources.step(position).shadow => {
                    call.resources.report_shadow(position, refusal, call.now(), &call.info(), label);
                }
                Err(refusal) if self.is_refused => {
                    if refusal.retry_after > call.refusal.1.retry_after {
                        call.refusal.1.retry_after = refusal.retry_after;
                        call.longest_refusal = charge.map(|charge| Box::new(call.charged(position, charge)));
                    }
                }
                Err(refusal) => {
                    let is_rate = |position| call.resources.step(position).check.counts().is_some();
                    self.pending.retain(|other| is_rate(position) && is_rate(other.position));
                    (self.is_refused, call.refusal, call.reserved.refused) = (true, (position, refusal), charge);
                }
            }
        }
        if self.is_refused {
            call.refuse(call.now(), label)
        } else {
            call.start(call.now(), label)
        };
        Poll::Ready(!self.is_refused)
    }
}
