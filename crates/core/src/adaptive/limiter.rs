//! One resource's concurrency limiter: which calls run, which wait, and which are shed.
//!
//! A [`Limit`] refuses nothing by itself: it moves the queue out here, where [`QueueDelay`] judges it. So a mistaken
//! limit mostly costs a short wait.

use std::{collections::VecDeque, sync::Arc};

use super::{
    AdaptiveLimit,
    fairness::Callers,
    limit::{Limit, Load},
    neighbours::Neighbours,
    queue_delay::{QueueDelay, QueueTimeouts},
    shadow::Forecast,
};
use crate::{
    base::{Clock, Key, MILLISECOND, Nanos, Outcome, SECOND},
    chain::Ticket,
};

/// Callers are told apart until nothing has been scarce for this long, by when their use has faded.
const FAIRNESS_LINGERS: Nanos = 5 * SECOND;

/// `W` is the means to reach a waiting call.
#[derive(Debug)]
pub(super) struct ConcurrencyLimiter<W> {
    running: u32,
    limit: Limit,
    delay: QueueDelay,
    /// Until this time, callers are giving up while they wait.
    impatient: Nanos,
    /// Until this time, the resource takes its share or more of a CPU that is short.
    cpu_bound: Nanos,
    /// By [`Claim::rank`]. The oldest call is first in each.
    waiting: [VecDeque<(Claim, W)>; 4],
    /// With the time at which something was last scarce.
    callers: Option<(Box<Callers>, Nanos)>,
    clock: Clock,
}

/// A call that waits for a slot.
pub(super) trait Waiter {
    fn has_left(&self) -> bool;
}

/// A call's claim to be served.
#[derive(Clone, Copy, Debug)]
pub(super) struct Claim {
    pub(super) since: Nanos,
    pub(super) prioritized: bool,
    /// Its caller has had less than a fair share, and has been charged for it already.
    pub(super) within_share: bool,
    /// Its origin, until that has been looked up to find its `caller`.
    origin: Option<Key>,
    caller: Option<u16>,
}

impl Claim {
    pub(super) fn new(origin: Option<Key>, prioritized: bool) -> Self {
        Self { since: 0, prioritized, within_share: false, origin, caller: None }
    }

    /// Higher goes first.
    fn rank(&self) -> usize {
        2 * usize::from(self.prioritized) + usize::from(self.within_share)
    }
}

impl<W: Waiter> ConcurrencyLimiter<W> {
    pub(super) fn new(clock: Clock, neighbours: Arc<Neighbours>, shadow: bool) -> Self {
        let (limit, (delay, waiting)) = (Limit::new(clock.nanos(), neighbours, shadow), Default::default());
        Self { running: 0, limit, delay, impatient: 0, cpu_bound: 0, waiting, callers: None, clock }
    }

    pub(super) fn read(&mut self, now: Nanos) -> AdaptiveLimit {
        self.tidy(now);
        let limit = self.limit.of_congestion().or(self.limit.forecast.as_ref().and_then(Forecast::limit));
        AdaptiveLimit { limit, running: self.running, waiting: self.waiting() }
    }

    pub(super) fn waiting(&self) -> usize {
        self.waiting.iter().map(VecDeque::len).sum()
    }

    fn load(&self, now: Nanos) -> Load {
        Load {
            running: self.running,
            waiting: self.waiting() as u32,
            is_pressing: self.delay.is_pressing(now),
            is_strained: now < self.cpu_bound,
        }
    }

    /// Whether it is the limit that bounds the resource's work just now.
    pub(super) fn is_binding(&self, now: Nanos) -> bool {
        self.limit.of_congestion().is_some()
            && (self.load(now).demand() >= self.limit.get(now) || self.delay.is_standing(now))
    }

    pub(super) fn note_cpu_bound(&mut self, now: Nanos) {
        self.cpu_bound = now + SECOND / 2;
    }

    /// Frees what only an overload needs, once it is over.
    pub(super) fn tidy(&mut self, now: Nanos) {
        self.limit.lift_if_unmet(now);
        if self.callers.take_if(|(_, scarce)| now > *scarce + FAIRNESS_LINGERS).is_some() {
            self.waiting.iter_mut().for_each(VecDeque::shrink_to_fit);
        }
    }

    /// Weighs the claim of a call that asks for a slot now. Callers are told apart only while something `is_scarce`.
    pub(super) fn weigh(&mut self, now: Nanos, mut claim: Claim, is_scarce: bool) -> Claim {
        self.tidy(now);
        if is_scarce || self.load(now).demand() >= self.limit.get(now) {
            self.callers.get_or_insert_default().1 = now;
        }
        if let Some((callers, _)) = &mut self.callers {
            claim.caller = claim.origin.take().map_or(claim.caller, |origin| callers.identify(origin, now));
            claim.within_share = claim.within_share || callers.spare(claim.caller, now);
        }
        Claim { since: now, ..claim }
    }

    /// Takes a slot, if one is free and no other call is waiting for it.
    pub(super) fn enter(&mut self, claim: Claim) -> Option<Ticket> {
        (self.waiting() == 0 && self.has_room(claim.since, 1)).then(|| self.admit(claim.since, claim))
    }

    /// Takes a slot for a call that other routes will hold up for `delay`, in the run queue.
    ///
    /// It needs that many more slots for the same throughput, and is not measured, since that queue is not its own.
    pub(super) fn enter_held_up(&mut self, claim: Claim, delay: Nanos) -> Option<Ticket> {
        let stretch = 1.0 + delay as f64 / self.limit.baseline().max(MILLISECOND as f64);
        let has_room = f64::from(self.running) < stretch * f64::from(self.limit.get(claim.since));
        has_room.then(|| self.take_slot(claim.since, claim))
    }

    /// For a call that found no slot and cannot wait. It runs over the limit, unless such calls have become the rule.
    pub(super) fn push_in(&mut self, claim: Claim) -> Option<Ticket> {
        let (now, timeouts) = (claim.since, self.limit.timeouts(claim.since));
        let is_spared = self.limit.of_congestion().is_none_or(|limit| claim.rank() > 0 && self.running / 2 < limit);
        let sheds = self.delay.sheds(now, timeouts.burst(), false, timeouts) && !is_spared;
        (!sheds).then(|| self.admit(now, claim))
    }

    /// For a shadow rule: admits the call, unless a real rule would have refused it.
    pub(super) fn foresee(&mut self, claim: Claim) -> Option<Ticket> {
        let sheds = self.limit.forecast.as_mut().is_some_and(|forecast| forecast.sheds(claim.since, claim.rank() > 0));
        (!sheds).then(|| self.enter(claim).unwrap_or_else(|| self.admit(claim.since, claim)))
    }

    /// Queues a call that found no slot.
    pub(super) fn wait(&mut self, claim: Claim, waiter: W) {
        self.waiting[claim.rank()].push_back((claim, waiter));
    }

    /// Frees the slot of a call that has its response.
    pub(super) fn leave(&mut self, now: Nanos, ticket: Ticket, outcome: Outcome) {
        if outcome == Outcome::Cancelled && self.waiting() > 0 {
            self.delay.note_abandoned(now, self.limit.timeouts(now));
        }
        self.limit.record(now, ticket, outcome, self.load(now));
        self.running -= 1;
        self.callers
            .iter_mut()
            .for_each(|(callers, _)| callers.note_cost(ticket.caller, now.saturating_sub(ticket.since) as f64));
    }

    /// Frees the slot of a call that did not run.
    pub(super) fn withdraw(&mut self, ticket: Ticket) {
        self.limit.withdraw(ticket);
        self.running -= 1;
    }

    /// The next waiting call whose fate is settled, with its slot unless it is shed.
    pub(super) fn next(&mut self, now: Nanos) -> Option<(W, Option<Ticket>)> {
        let first = self.waiting.iter().rposition(|queue| !queue.is_empty())?;
        let timeouts = self.limit.timeouts(now);
        if let Some(rank) = (0..=first).find(|rank| self.sheds_oldest(now, *rank, timeouts)) {
            let (claim, waiter) = self.waiting[rank].pop_front()?;
            // Its caller may have come within its share while it waited.
            let renewed = self.weigh(now, claim, false);
            if renewed.rank() == rank || waiter.has_left() {
                return Some((waiter, None));
            }
            self.wait(renewed, waiter);
            return self.next(now);
        }
        if !self.has_room(now, 0) {
            return None;
        }
        // When some will be shed anyway, serving the newest keeps the wait out of the latency of the rest.
        let is_doomed = self.delay.is_standing(now)
            || now < self.impatient
            || self.time_to_serve(first) > 1.5 * timeouts.burst() as f64;
        let is_lifo = first == 0 && is_doomed;
        let queue = &mut self.waiting[first];
        let (claim, waiter) = if is_lifo { queue.pop_back() } else { queue.pop_front() }?;
        let ticket = (!waiter.has_left()).then(|| self.admit(now, claim));
        Some((waiter, ticket))
    }

    /// How long the calls of one rank would take to be served, under congestion.
    fn time_to_serve(&self, rank: usize) -> f64 {
        let limit = self.limit.of_congestion().unwrap_or(u32::MAX);
        self.waiting[rank].len() as f64 * self.limit.baseline() / f64::from(limit)
    }

    fn sheds_oldest(&mut self, now: Nanos, rank: usize, timeouts: QueueTimeouts) -> bool {
        let queue = &self.waiting[rank];
        let (Some((oldest, waiter)), Some((newest, _))) = (queue.front(), queue.back()) else { return false };
        let (wait, is_spared) = (now.saturating_sub(oldest.since), rank > 0);
        if waiter.has_left() {
            self.delay.note_abandoned(now, timeouts);
            self.impatient = now + SECOND;
            return true;
        }
        let Some(limit) = self.limit.of_congestion().map(|limit| limit as usize) else {
            self.delay.note(now, wait, timeouts);
            return wait > timeouts.max_wait();
        };
        // A call that has this many newer ones to go first will not be served in time.
        let is_hopeless = self.time_to_serve(rank) > 2.0 * timeouts.burst() as f64;
        let is_buried = is_hopeless || (!is_spared && self.delay.is_standing(now) && queue.len() > 4 * limit);
        let felt = match is_buried {
            true if self.delay.is_standing(now) => wait.max(timeouts.target(is_spared) + 1),
            true => wait.max(timeouts.burst() + 1),
            false => wait,
        };
        // The last few stay until newer ones come, to keep the slots busy through a gap in arrivals.
        let is_displaced = queue.len() > limit || newest.since > oldest.since + timeouts.target(is_spared);
        (self.delay.sheds(now, felt, is_spared, timeouts) && is_displaced) || wait > timeouts.max_wait()
    }

    /// `arriving` calls are not yet counted as waiting.
    fn has_room(&mut self, now: Nanos, arriving: u32) -> bool {
        let load = self.load(now);
        self.limit.admits(now, Load { waiting: load.waiting + arriving, ..load }, &self.clock)
    }

    fn admit(&mut self, now: Nanos, claim: Claim) -> Ticket {
        let mut ticket = self.take_slot(now, claim);
        self.limit.start(&mut ticket);
        ticket
    }

    fn take_slot(&mut self, now: Nanos, claim: Claim) -> Ticket {
        self.running += 1;
        if let Some((callers, _)) = self.callers.as_mut().filter(|_| !claim.within_share) {
            callers.charge(claim.caller, now);
        }
        Ticket { since: now, concurrency: self.running, cohort: None, caller: claim.caller, busy: None }
    }
}
