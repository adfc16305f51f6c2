//! What a call that has passed its checks so far must still wait for.

use std::task::{Context, Poll, ready};

use futures::FutureExt;

use super::{CallState, Charged, Input, input::Labeller};
use crate::{
    base::{Nanos, Sleep},
    chain::Pending,
    engine::LocalResource,
    slots::AnyCheck,
    stats::{Event, Label},
};

/// A call's turn, and then the answers that checks have left for later.
pub(crate) struct Wait {
    pub(crate) delay: Nanos,
    deadline: Nanos,
    sleep: Option<Sleep>,
    pending: Vec<Pending>,
    /// The call is refused, and waits only to hear whether another limit of the fleet would refuse it for longer.
    is_refused: bool,
    /// What Layers further out have charged.
    earlier: Vec<Charged>,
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
        input: &Input<'_>,
    ) -> Box<Self> {
        let deadline = now.saturating_add(delay);
        let sleep = (delay > 0).then(|| own.clock.sleep_until(deadline));
        Box::new(Self {
            delay,
            deadline,
            sleep,
            pending,
            is_refused: false,
            earlier: input.receipt.map_or_else(Vec::new, |bill| bill.charges.to_vec()),
            label: input.label(own),
        })
    }

    /// Whether the call is to wait for the adaptive limit of a flow rule.
    pub(crate) fn is_for_permit(&self, call: &CallState) -> bool {
        let mut checks = self.pending.iter().map(|pending| &call.resources.step(pending.position).check);
        checks.any(|check| matches!(check, AnyCheck::Adaptive(check) if check.scheduler.is_none()))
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
        while !self.pending.is_empty() {
            // The fleet's limits on a rate are asked together, and anything else in its turn.
            let rates = self.pending.iter().take_while(|next| call.resources.step(next.position).is_rate()).count();
            let mut asked =
                self.pending.iter_mut().take(rates.max(1)).map(|next| next.answer.poll_unpin(cx)).enumerate();
            let Some((index, Poll::Ready(answer))) = asked.find(|(_, answer)| answer.is_ready()) else {
                return Poll::Pending;
            };
            let Pending { position, charge, .. } = self.pending.remove(index);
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
                    let is_rate = |position| call.resources.step(position).is_rate();
                    self.pending.retain(|other| is_rate(position) && is_rate(other.position));
                    (self.is_refused, call.refusal, call.reserved.refused) = (true, (position, refusal), charge);
                }
            }
        }
        if self.is_refused {
            call.outlast(&self.earlier);
            call.refuse(call.now(), label)
        } else {
            call.start(call.now(), label)
        };
        Poll::Ready(!self.is_refused)
    }
}
