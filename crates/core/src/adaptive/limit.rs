//! One resource's concurrency limit, in slow start or in congestion avoidance, and the moves between the two.

use std::sync::Arc;

use super::{
    avoidance::Avoidance,
    cohort::{Cohort, LONG_POLL, Measurement, Sample},
    detector::Verdict,
    neighbours::Neighbours,
    queue_delay::QueueTimeouts,
    shadow::Forecast,
    slow_start::{INITIAL_WINDOW, SlowStart},
};
use crate::{
    base::{Clock, MILLISECOND, Nanos, Outcome, SECOND},
    chain::Ticket,
};

/// A limit that no call has met for this long, or under which none has ended, no longer describes the resource.
/// Slow calls get four times their latency.
const STALE: Nanos = 2 * SECOND;

/// A call that fails sooner than this has not timed out in a queue.
const SHORTEST_TIMEOUT: f64 = (25 * MILLISECOND) as f64;

/// The calls of a resource just now.
#[derive(Clone, Copy, Debug)]
pub(super) struct Load {
    pub(super) running: u32,
    pub(super) waiting: u32,
    /// Whether their queue stands, or is well on its way to that.
    pub(super) is_pressing: bool,
    /// Whether something that it may share is known to be short: the CPU, or another resource's dependency.
    pub(super) is_strained: bool,
}

impl Load {
    pub(super) fn demand(self) -> u32 {
        self.running.saturating_add(self.waiting)
    }
}

#[derive(Debug)]
pub(super) struct Limit {
    state: State,
    cohort: Cohort,
    neighbours: Arc<Neighbours>,
    /// Only a shadow rule has one. It stays in slow start, since it cannot probe.
    pub(super) forecast: Option<Forecast>,
    last_met: Nanos,
    /// When a call last ended, or began with none running.
    last_progress: Nanos,
}

#[derive(Debug)]
enum State {
    SlowStart(SlowStart),
    Avoidance(Box<Avoidance>),
}

impl Limit {
    pub(super) fn new(now: Nanos, neighbours: Arc<Neighbours>, shadow: bool) -> Self {
        let start = SlowStart::new(now, INITIAL_WINDOW, None);
        let (cohort, forecast) = (Cohort::default().next(now, start.plan()), shadow.then(Forecast::default));
        Self { state: State::SlowStart(start), cohort, neighbours, forecast, last_met: now, last_progress: now }
    }

    /// The limit in force.
    pub(super) fn get(&self, now: Nanos) -> u32 {
        match &self.state {
            State::SlowStart(start) => start.window(),
            State::Avoidance(avoidance) => avoidance.limit(now, &self.neighbours),
        }
    }

    /// The limit between probes, if the resource has shown that it can take no more. Only then are calls shed.
    pub(super) fn of_congestion(&self) -> Option<u32> {
        match &self.state {
            State::SlowStart(start) => start.is_recovering.then(|| start.window()),
            State::Avoidance(avoidance) => Some(avoidance.steady_limit()),
        }
    }

    pub(super) fn timeouts(&self, now: Nanos) -> QueueTimeouts {
        QueueTimeouts::of(match &self.state {
            State::SlowStart(start) if start.is_recovering => 0.0,
            State::SlowStart(start) => start.latency().max(self.cohort.so_far(now).latency().min(LONG_POLL)),
            State::Avoidance(avoidance) => avoidance.latency(),
        } as Nanos)
    }

    /// Whether one more call may begin. If so, it must.
    pub(super) fn admits(&mut self, now: Nanos, load: Load, clock: &Clock) -> bool {
        let running = load.running;
        if running < self.get(now) {
            return true;
        }
        self.last_met = now;
        if self.is_stale(now, self.last_progress) {
            // Its slots are held by calls that may never end. If it was congested, more would bury it when it wakes.
            let mut start = SlowStart::new(now, f64::from(running) + INITIAL_WINDOW, None);
            (start.is_recovering, self.last_progress) = (self.of_congestion().is_some(), now);
            self.begin(now, State::SlowStart(start));
        }
        let State::SlowStart(start) = &mut self.state else { return false };
        if start.is_outdated(load, &self.cohort.so_far(now)) {
            self.cohort = self.cohort.next(now, start.plan());
        }
        start.stretch(now, load, &self.cohort.so_far(now), clock)
    }

    /// Goes back to slow start, if the overload is over.
    pub(super) fn lift_if_unmet(&mut self, now: Nanos) {
        if let State::Avoidance(avoidance) = &self.state
            && self.is_stale(now, self.last_met)
        {
            let start = SlowStart::new(now, avoidance.steady_limit().into(), Some(avoidance.baseline));
            self.begin(now, State::SlowStart(start));
        }
    }

    fn is_stale(&self, now: Nanos, since: Nanos) -> bool {
        now > since + STALE && now > since + 4 * self.baseline() as Nanos
    }

    /// The latency with no queue, or zero if that is not known.
    pub(super) fn baseline(&self) -> f64 {
        match &self.state {
            State::SlowStart(start) => start.latency(),
            State::Avoidance(avoidance) => avoidance.baseline.latency(),
        }
    }

    pub(super) fn start(&mut self, ticket: &mut Ticket) {
        if ticket.concurrency == 1 {
            self.last_progress = ticket.since;
        }
        self.cohort.join(ticket);
    }

    pub(super) fn withdraw(&mut self, ticket: Ticket) {
        self.cohort.leave(ticket, None);
    }

    /// A call has ended, which is still part of the `load`.
    pub(super) fn record(&mut self, now: Nanos, ticket: Ticket, outcome: Outcome, load: Load) {
        let latency = now.saturating_sub(ticket.since) as f64;
        let timed_out = match outcome {
            Outcome::Success => false,
            Outcome::Failure => latency > SHORTEST_TIMEOUT.max(2.0 * self.baseline()),
            // Under congestion, a call may have used up its caller's patience in waiting for its slot.
            Outcome::Cancelled if self.of_congestion().is_some() => latency > SHORTEST_TIMEOUT.max(self.baseline()),
            Outcome::Cancelled => latency > SHORTEST_TIMEOUT,
        };
        self.last_progress = now;
        if outcome == Outcome::Cancelled && !timed_out {
            return self.withdraw(ticket);
        }
        let call = Sample { latency, concurrency: ticket.concurrency, timed_out };
        self.cohort.leave(ticket, Some(call));
        match &mut self.state {
            State::SlowStart(start) => start.record(now, call, load, &self.cohort),
            State::Avoidance(avoidance) => {
                avoidance.probing_from().into_iter().for_each(|latency| self.neighbours.note_probe(now, latency));
            }
        }
        if let Some(calls) = self.cohort.result(now) {
            match self.judge(now, calls, load) {
                Some(state) => self.begin(now, state),
                None => self.measure(now),
            }
        }
    }

    /// The state that `calls` call for, if it is another.
    fn judge(&mut self, now: Nanos, calls: Measurement, load: Load) -> Option<State> {
        let load = Load { is_strained: load.is_strained || self.neighbours.have_queued(now, calls.latency()), ..load };
        let verdict = match &mut self.state {
            State::SlowStart(start) => start.judge(now, &calls, load),
            State::Avoidance(_) if calls.latency() >= LONG_POLL => {
                return Some(State::SlowStart(SlowStart::new(now, load.demand().into(), Some(calls))));
            }
            State::Avoidance(_) if calls.mostly_timed_out() => Verdict::TimingOut,
            State::Avoidance(avoidance) => {
                let window = avoidance.judge(now, calls, load);
                if window.is_none() && avoidance.has_queue(&calls) {
                    self.neighbours.note_queue(now, calls.latency());
                }
                return window.map(|window| State::SlowStart(SlowStart::new(now, window, Some(calls))));
            }
        };
        if let Some(forecast) = &mut self.forecast {
            forecast.update(now, &verdict, &calls);
            return None;
        }
        match verdict {
            Verdict::Healthy(_) | Verdict::Slower | Verdict::Unclear => None,
            Verdict::TimingOut => Some(State::SlowStart(SlowStart::recovering(now))),
            Verdict::Queue { baseline, is_certain } => {
                self.last_met = now;
                Some(State::Avoidance(Box::new(Avoidance::new(now, calls, baseline, is_certain))))
            }
        }
    }

    fn begin(&mut self, now: Nanos, state: State) {
        self.state = state;
        self.measure(now);
    }

    fn measure(&mut self, now: Nanos) {
        let plan = match &self.state {
            State::SlowStart(start) => start.plan(),
            State::Avoidance(avoidance) => avoidance.plan(),
        };
        self.cohort = self.cohort.next(now, plan);
    }
}
