//! One resource's concurrency limiter: which calls run, and which wait.
//!
//! There is no limit until [`CongestionDetector`] finds a queue inside the resource. A limit refuses nothing by itself:
//! it moves the queue out here, where [`Backlog`] judges it. So a mistaken limit mostly costs a short wait.

use std::collections::VecDeque;

use super::{
    backlog::{Backlog, QueueTimeouts},
    detector::{CongestionDetector, Signal},
    limit::Limit,
    probe::{Probe, ProbeWindow},
    shadow::Forecast,
    window::Sample,
};
use crate::{
    base::{MILLISECOND, Nanos, Outcome},
    chain::Ticket,
};

/// Refusing a call costs about as much as running one that is quicker than this.
const TRIVIAL: f64 = 10_000.0;

/// `W` is the means to reach a waiting call.
#[derive(Debug)]
pub(super) struct ConcurrencyLimiter<W> {
    running: u32,
    detector: CongestionDetector,
    limit: Option<Box<Limit>>,
    probe_window: ProbeWindow,
    shadow: Option<Forecast>,
    trivial: bool,
    backlog: Backlog,
    /// Ordinary calls, then prioritized ones. Each has its time of arrival, and the oldest is first.
    waiting: [VecDeque<(Nanos, W)>; 2],
}

/// A call that waits for a slot.
pub(super) trait Waiter {
    fn has_left(&self) -> bool;
}

impl<W: Waiter> ConcurrencyLimiter<W> {
    pub(super) fn new(now: Nanos, probe_window: ProbeWindow, shadow: bool) -> Self {
        let (detector, shadow) = (CongestionDetector::new(now), shadow.then(Forecast::default));
        let (backlog, waiting) = Default::default();
        Self { running: 0, detector, limit: None, probe_window, shadow, trivial: false, backlog, waiting }
    }

    pub(super) fn running(&self) -> u32 {
        self.running
    }

    pub(super) fn waiting(&self) -> usize {
        self.waiting.iter().map(VecDeque::len).sum()
    }

    pub(super) fn limit(&self) -> Option<u32> {
        self.limit.as_deref().map(Limit::steady).or(self.shadow.as_ref().and_then(Forecast::limit))
    }

    /// Whether the calls are so quick that there is nothing to gain by refusing them.
    pub(super) fn is_trivial(&self) -> bool {
        self.trivial
    }

    pub(super) fn timeouts(&self) -> QueueTimeouts {
        self.limit.as_ref().map_or(QueueTimeouts::LEAST, |limit| limit.timeouts())
    }

    /// Whether a shadow rule would have refused a call that arrives now.
    pub(super) fn would_shed(&mut self, now: Nanos, prioritized: bool) -> bool {
        self.shadow.as_mut().is_some_and(|forecast| forecast.sheds(now, prioritized))
    }

    /// Whether it is the limit that bounds the resource's work just now.
    pub(super) fn is_binding(&self, now: Nanos) -> bool {
        self.is_full(now) || (self.limit.is_some() && self.backlog.is_standing(now))
    }

    /// Whether a call that arrives now would have to wait for a slot.
    fn is_full(&self, now: Nanos) -> bool {
        self.waiting() > 0 || !self.has_room(now)
    }

    /// Takes a slot, if one is free and no other call is waiting for it.
    pub(super) fn enter(&mut self, now: Nanos) -> Option<Ticket> {
        self.lift_if_spent(now);
        if !self.is_full(now) {
            return Some(self.admit(now));
        }
        self.limit.iter_mut().for_each(|limit| limit.meet(now));
        None
    }

    /// For a call that found no slot and cannot wait. It runs over the limit, unless such calls have become the rule.
    pub(super) fn push_in(&mut self, now: Nanos, prioritized: bool) -> Option<Ticket> {
        let timeouts = self.timeouts();
        let limit = self.limit.as_ref().map_or(u32::MAX, |limit| limit.get(now));
        let spared = prioritized && self.running / 2 < limit;
        if self.backlog.sheds(now, timeouts.burst(), false, timeouts) && !spared {
            return None;
        }
        self.running += 1;
        Some(Ticket { since: now, concurrency: self.running, probed: false, paused: false })
    }

    /// Queues a call that found no slot.
    pub(super) fn wait(&mut self, now: Nanos, prioritized: bool, waiter: W) {
        self.waiting[usize::from(prioritized)].push_back((now, waiter));
    }

    /// Frees the slot of a call that has its response.
    pub(super) fn leave(&mut self, now: Nanos, ticket: Ticket, latency: Nanos, outcome: Outcome) {
        self.running -= 1;
        if outcome == Outcome::Cancelled && self.waiting() > 0 {
            self.backlog.note_abandoned(now, self.timeouts());
        }
        let call = Sample { latency, concurrency: ticket.concurrency, failed: outcome != Outcome::Success };
        if let Some(limit) = &mut self.limit {
            // A limit counts slots, so it goes by the time for which one was held.
            let call = Sample { latency: now.saturating_sub(ticket.since), ..call };
            limit.record(now, call, ticket.probed, self.backlog.is_pressing(now));
            return self.lift_if_spent(now);
        }
        // Only a sample of trivial calls comes here, so one slow call has to be enough to end that.
        self.trivial &= latency < MILLISECOND;
        self.detector.record(call);
        let Some(signal) = self.detector.judge(now, self.running) else { return };
        self.trivial = matches!(signal, Signal::Healthy(latency) if latency < TRIVIAL);
        match (&mut self.shadow, signal) {
            (Some(forecast), _) => forecast.update(now, signal),
            (None, Signal::Queue(congestion)) => {
                self.limit = Some(Limit::new(now, self.running, congestion, self.probe_window.clone()).into());
            }
            (None, _) => {}
        }
    }

    /// Frees the slot of a call that did not run.
    pub(super) fn withdraw(&mut self, ticket: Ticket) {
        self.running -= 1;
        if ticket.probed
            && let Some(probe) = self.probe()
        {
            probe.withdraw(ticket.since);
        }
    }

    /// The next waiting call whose fate is settled, with its slot unless it is shed.
    pub(super) fn next(&mut self, now: Nanos) -> Option<(W, Option<Ticket>)> {
        let (timeouts, reserve) = (self.timeouts(), self.limit().unwrap_or(0).div_ceil(2) as usize);
        for prioritized in [true, false] {
            let standing = self.backlog.is_standing(now);
            let has_room = self.has_room(now);
            let queue = &mut self.waiting[usize::from(prioritized)];
            let Some((since, oldest)) = queue.front() else { continue };
            if has_room {
                // When some will be shed anyway, serving the newest keeps the wait out of the latency of the rest.
                let (_, waiter) = if standing && !prioritized { queue.pop_back() } else { queue.pop_front() }?;
                let ticket = (!waiter.has_left()).then(|| self.admit(now));
                return Some((waiter, ticket));
            }
            let left = oldest.has_left();
            if left {
                self.backlog.note_abandoned(now, timeouts);
            }
            // A call that has this many newer ones to go first will not be served in time.
            let buried = standing && !prioritized && queue.len() > reserve * 4;
            let wait = now.saturating_sub(*since).max(if buried { timeouts.target(false) + 1 } else { 0 });
            // The last few stay until newer ones come, to keep the slots busy through a gap in arrivals.
            let is_newer = |(newest, _): &(Nanos, W)| newest.saturating_sub(*since) > timeouts.target(prioritized);
            let displaced = queue.len() > reserve || queue.back().is_some_and(is_newer);
            if (self.backlog.sheds(now, wait, prioritized, timeouts) && displaced) || left {
                return queue.pop_front().map(|(_, waiter)| (waiter, None));
            }
            self.limit.iter_mut().for_each(|limit| limit.meet(now));
        }
        None
    }

    fn has_room(&self, now: Nanos) -> bool {
        self.limit.as_ref().is_none_or(|limit| self.running < limit.get(now))
    }

    fn admit(&mut self, now: Nanos) -> Ticket {
        self.running += 1;
        if let Some(limit) = &self.limit {
            // Under a mild overload the queue out here comes and goes, while the one inside stays.
            let timeouts = limit.timeouts();
            self.backlog.note(now, limit.wait_inside(self.running).min(timeouts.target(false)), timeouts);
        }
        Ticket {
            since: now,
            concurrency: self.running,
            probed: self.probe().is_some_and(|probe| probe.admit(now)),
            paused: false,
        }
    }

    fn probe(&mut self) -> Option<&mut Probe> {
        self.limit.as_mut()?.probe()
    }

    pub(super) fn lift_if_spent(&mut self, now: Nanos) {
        if let Some(limit) = self.limit.take_if(|limit| limit.is_spent(now, self.running)) {
            self.detector.resume(now, limit.base());
            self.waiting.iter_mut().for_each(VecDeque::shrink_to_fit);
        }
    }
}
