//! Who may run one resource's calls, and who waits.
//!
//! There is no limit until [`Onset`] finds a queue inside the resource. A limit refuses nothing by itself: it moves the
//! queue out here, where [`Backlog`] judges it. So a limit that was a mistake costs a short wait and no calls.

use std::collections::VecDeque;

use super::{
    backlog::{Backlog, Patience},
    limit::{Limit, ProbeId},
    onset::{Finding, Onset},
    shadow::Forecast,
};
use crate::clock::Nanos;

/// Refusing a call costs about as much as running one that is quicker than this.
const TRIVIAL: f64 = 50_000.0;

/// `W` is the means to reach a waiting call.
#[derive(Debug)]
pub(super) struct Door<W> {
    running: u32,
    onset: Onset,
    limit: Option<Box<Limit>>,
    shadow: Option<Forecast>,
    trivial: bool,
    backlog: Backlog,
    /// Ordinary calls, then prioritized ones. Each has its time of arrival, and the oldest is first.
    waiting: [VecDeque<(Nanos, W)>; 2],
}

/// A running call's slot.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    concurrency: u32,
    probe: Option<ProbeId>,
}

/// A call that waits for a slot.
pub(super) trait Waiter {
    fn has_left(&self) -> bool;
}

impl<W: Waiter> Door<W> {
    pub(super) fn new(now: Nanos, shadow: bool) -> Self {
        let (onset, shadow) = (Onset::new(now, None), shadow.then(Forecast::default));
        let (backlog, waiting) = Default::default();
        Self { running: 0, onset, limit: None, shadow, trivial: false, backlog, waiting }
    }

    pub(super) fn running(&self) -> u32 {
        self.running
    }

    pub(super) fn waiting(&self) -> usize {
        self.waiting.iter().map(VecDeque::len).sum()
    }

    pub(super) fn limit(&self) -> Option<u32> {
        self.limit.as_deref().or(self.shadow.as_ref().and_then(Forecast::limit)).map(Limit::steady)
    }

    /// Whether the calls are so quick that there is nothing to gain by refusing them.
    pub(super) fn is_trivial(&self) -> bool {
        self.trivial
    }

    pub(super) fn patience(&self) -> Patience {
        self.limit.as_ref().map_or(Patience::LEAST, |limit| limit.patience())
    }

    /// Whether a shadow rule would have refused a call that arrives now.
    pub(super) fn would_shed(&mut self, now: Nanos, prioritized: bool) -> bool {
        self.shadow.as_mut().is_some_and(|forecast| forecast.sheds(now, prioritized))
    }

    /// Takes a slot, if one is free and no other call is waiting for it.
    pub(super) fn enter(&mut self, now: Nanos) -> Option<Ticket> {
        self.lift_if_spent(now);
        if self.waiting() == 0 && self.has_room() {
            return Some(self.admit(now));
        }
        self.limit.iter_mut().for_each(|limit| limit.meet(now));
        None
    }

    /// For a call that found no slot and cannot wait. It runs over the limit, unless such calls have become the rule.
    pub(super) fn push_in(&mut self, now: Nanos, prioritized: bool) -> Option<Ticket> {
        let patience = self.patience();
        let limit = self.limit.as_ref().map_or(u32::MAX, |limit| limit.get());
        let spared = prioritized && self.running / 2 < limit;
        if self.backlog.sheds(now, patience.allowance(true) / 2, false, patience) && !spared {
            return None;
        }
        self.running += 1;
        Some(Ticket { concurrency: self.running, probe: None })
    }

    /// Queues a call that found no slot.
    pub(super) fn wait(&mut self, now: Nanos, prioritized: bool, waiter: W) {
        self.waiting[usize::from(prioritized)].push_back((now, waiter));
    }

    /// Frees the slot of a call that has its response.
    pub(super) fn leave(&mut self, now: Nanos, ticket: Ticket, latency: Nanos) {
        self.running -= 1;
        if let Some(limit) = &mut self.limit {
            limit.record(now, latency, ticket.concurrency, ticket.probe);
            return self.lift_if_spent(now);
        }
        // Only a sample of trivial calls comes here, so one slow call has to be enough to end that.
        self.trivial &= (latency as f64) < 20.0 * TRIVIAL;
        self.onset.window.add(latency, ticket.concurrency);
        let Some(finding) = self.onset.judge(now, self.running) else { return };
        self.trivial = matches!(finding, Finding::Healthy(latency) if latency < TRIVIAL);
        match (&mut self.shadow, finding) {
            (Some(forecast), _) => forecast.update(now, finding),
            (None, Finding::Queue(congestion)) => self.limit = Some(Limit::new(now, self.running, congestion).into()),
            (None, _) => {}
        }
    }

    /// Notes that a call that has left failed, or was cancelled.
    pub(super) fn fail(&mut self) {
        self.onset.window.failures = self.onset.window.failures.saturating_add(1);
    }

    /// Frees the slot of a call that did not run.
    pub(super) fn withdraw(&mut self, ticket: Ticket) {
        self.running -= 1;
        self.limit.iter_mut().for_each(|limit| limit.withdraw(ticket.probe));
    }

    /// The next waiting call whose fate is settled, with its slot unless it is shed.
    pub(super) fn next(&mut self, now: Nanos) -> Option<(W, Option<Ticket>)> {
        let patience = self.patience();
        for prioritized in [true, false] {
            let standing = self.backlog.is_standing(now);
            let has_room = self.has_room();
            let queue = &mut self.waiting[usize::from(prioritized)];
            let Some((since, oldest)) = queue.front() else { continue };
            if has_room {
                // When some will be shed anyway, serving the newest keeps the wait out of the latency of the rest.
                let (_, waiter) = if standing && !prioritized { queue.pop_back() } else { queue.pop_front() }?;
                let ticket = (!waiter.has_left()).then(|| self.admit(now));
                return Some((waiter, ticket));
            }
            if self.backlog.sheds(now, now.saturating_sub(*since), prioritized, patience) || oldest.has_left() {
                return queue.pop_front().map(|(_, waiter)| (waiter, None));
            }
            self.limit.iter_mut().for_each(|limit| limit.meet(now));
        }
        None
    }

    fn has_room(&self) -> bool {
        self.limit.as_ref().is_none_or(|limit| self.running < limit.get())
    }

    fn admit(&mut self, now: Nanos) -> Ticket {
        self.running += 1;
        Ticket { concurrency: self.running, probe: self.limit.as_mut().and_then(|limit| limit.admit(now)) }
    }

    pub(super) fn lift_if_spent(&mut self, now: Nanos) {
        if let Some(limit) = self.limit.take_if(|limit| limit.is_spent(now, self.running)) {
            self.onset = Onset::new(now, limit.base());
            self.waiting.iter_mut().for_each(VecDeque::shrink_to_fit);
        }
    }
}
