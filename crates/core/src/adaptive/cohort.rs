//! Measures a group of consecutive calls. Times are `f64` nanoseconds, and rates are per nanosecond.
//!
//! The first calls to end are the quick ones, so a mean over whichever have ended would flatter. A cohort is chosen as
//! its calls begin, and those that have not ended count for as long as they have run.

use crate::{
    base::{Nanos, SECOND},
    chain::Ticket,
};

/// Calls that take longer than this are waiting for something to happen, not for their turn.
pub(super) const LONG_POLL: f64 = (5 * SECOND) as f64;
/// A call that has run this many times the mean may never end, so its cohort does not wait for it.
const STRAGGLER: f64 = 10.0;

/// A call that has ended.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) latency: f64,
    pub(super) concurrency: u32,
    pub(super) timed_out: bool,
}

/// Sums over some calls.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Measurement {
    pub(super) count: f64,
    latencies: f64,
    squares: f64,
    concurrencies: f64,
    timeouts: f64,
}

impl Measurement {
    /// The fewest calls that are judged together, and the most that are needed however uneven they are.
    pub(super) const ENOUGH: f64 = 8.0;
    pub(super) const PLENTY: f64 = 256.0;

    pub(super) fn of(Sample { latency, concurrency, timed_out }: Sample) -> Self {
        let (squares, concurrencies, timeouts) = (latency * latency, concurrency.into(), timed_out.into());
        Self { count: 1.0, latencies: latency, squares, concurrencies, timeouts }
    }

    pub(super) fn is_thin(&self) -> bool {
        self.count < Self::ENOUGH
    }

    /// Whether the calls vary by more than a queue that grows from nothing would make them.
    pub(super) fn is_uneven(&self) -> bool {
        self.variation() > 0.6
    }

    /// Adds the calls of `other`, and lets the older ones fade so that no more than `memory` are counted.
    pub(super) fn absorb(&mut self, other: &Self, memory: f64) {
        let kept = (memory / (self.count + other.count)).min(1.0);
        *self = Self {
            count: (self.count + other.count) * kept,
            latencies: (self.latencies + other.latencies) * kept,
            squares: (self.squares + other.squares) * kept,
            concurrencies: (self.concurrencies + other.concurrencies) * kept,
            timeouts: (self.timeouts + other.timeouts) * kept,
        };
    }

    /// The mean.
    pub(super) fn latency(&self) -> f64 {
        self.latencies.max(1.0) / self.count.max(1.0)
    }

    /// The mean number of calls that were running when one began, itself included.
    pub(super) fn concurrency(&self) -> f64 {
        self.concurrencies / self.count
    }

    /// The share of the calls that timed out.
    pub(super) fn timed_out(&self) -> f64 {
        self.timeouts / self.count
    }

    pub(super) fn mostly_timed_out(&self) -> bool {
        self.timed_out() > 0.5
    }

    /// Successes, by Little's law. Unlike a count over time, it is not lowered by idle spells.
    pub(super) fn throughput(&self) -> f64 {
        self.concurrency() * (1.0 - self.timed_out()).max(0.5 / self.count) / self.latency()
    }

    /// The standard deviation of the latency, as a share of the mean.
    pub(super) fn variation(&self) -> f64 {
        (self.squares / self.count / self.latency().powi(2) - 1.0).max(0.0).sqrt()
    }

    /// The relative standard error of a ratio of two means. Few calls may hold none of the rare slow ones, so the
    /// greater variation stands for both.
    fn error(&self, other: &Self) -> f64 {
        self.variation().max(other.variation()) * (self.count.recip() + other.count.recip()).sqrt()
    }

    /// Whether the latency is more than `factor` times that of `other`, by two standard errors.
    pub(super) fn is_slower(&self, factor: f64, other: &Self) -> bool {
        self.latency() > factor * other.latency() * (2.0 * self.error(other)).exp()
    }
}

/// Which calls a cohort is to have.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Plan {
    /// It takes calls until it has this many, and for this long, so as not to have only the first of a batch.
    pub(super) size: f64,
    pub(super) duration: f64,
    /// Calls that begin with fewer running are passed over.
    pub(super) concurrency: u32,
    /// So are this many more, while a new limit takes effect.
    pub(super) skip: u32,
    /// It is judged as soon as one of its calls has ended.
    pub(super) is_urgent: bool,
}

#[derive(Debug, Default)]
pub(super) struct Cohort {
    /// Tells its calls from those of the cohorts before it.
    id: u16,
    plan: Plan,
    began: Nanos,
    /// When the first and the last of its calls began.
    joined: Option<(Nanos, Nanos)>,
    /// The latencies are only those of the calls that have ended.
    sums: Measurement,
    running: u32,
    /// The sum of the times, from `began`, at which the running calls began.
    starts: Nanos,
}

impl Cohort {
    pub(super) fn next(&self, now: Nanos, plan: Plan) -> Self {
        Self { id: self.id.wrapping_add(1), plan, began: now, ..Self::default() }
    }

    fn is_closed(&self, now: Nanos) -> bool {
        let has_lasted = |(first, _): (Nanos, Nanos)| now.saturating_sub(first) as f64 >= self.plan.duration;
        self.sums.count >= self.plan.size && self.joined.is_some_and(has_lasted)
    }

    /// Takes a call that begins, if it is one to measure.
    pub(super) fn join(&mut self, ticket: &mut Ticket) {
        if self.is_closed(ticket.since) || ticket.concurrency < self.plan.concurrency {
            return;
        }
        if self.plan.skip > 0 {
            self.plan.skip -= 1;
            return;
        }
        ticket.cohort = Some(self.id);
        self.joined.get_or_insert((ticket.since, 0)).1 = ticket.since;
        self.running += 1;
        self.starts += ticket.since.saturating_sub(self.began);
        self.sums.count += 1.0;
        self.sums.concurrencies += f64::from(ticket.concurrency);
    }

    /// A call has ended. With no `sample` it shows nothing, and another takes its place.
    pub(super) fn leave(&mut self, ticket: Ticket, sample: Option<Sample>) {
        if ticket.cohort != Some(self.id) || self.running == 0 {
            return;
        }
        self.running -= 1;
        self.starts = self.starts.saturating_sub(ticket.since.saturating_sub(self.began));
        if let Some(Sample { latency, timed_out, .. }) = sample {
            self.sums.latencies += latency;
            self.sums.squares += latency * latency;
            self.sums.timeouts += f64::from(timed_out);
        } else {
            self.sums.count -= 1.0;
            self.sums.concurrencies -= f64::from(ticket.concurrency);
        }
    }

    /// The calls so far. Their latency can only turn out higher.
    pub(super) fn so_far(&self, now: Nanos) -> Measurement {
        let running = f64::from(self.running);
        let ages = (running * now.saturating_sub(self.began) as f64 - self.starts as f64).max(0.0);
        let squares = self.sums.squares + ages * ages / running.max(1.0);
        Measurement { latencies: self.sums.latencies + ages, squares, ..self.sums }
    }

    pub(super) fn result(&self, now: Nanos) -> Option<Measurement> {
        let (calls, waited) = (self.so_far(now), now.saturating_sub(self.joined?.1) as f64);
        let is_over = self.running == 0 || waited > (2.0 * LONG_POLL).min(STRAGGLER * calls.latency());
        let has_first = self.plan.is_urgent && f64::from(self.running) < calls.count;
        (has_first || (is_over && self.is_closed(now))).then_some(calls)
    }
}
