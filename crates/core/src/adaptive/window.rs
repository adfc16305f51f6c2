//! The calls that ended in a stretch of time. Times are `f64` nanoseconds, and rates are per nanosecond.

use crate::base::Nanos;

/// A call that has ended.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) latency: Nanos,
    /// The number of calls that were running when it began, itself included.
    pub(super) concurrency: u32,
    /// It failed or was cancelled.
    pub(super) failed: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Window {
    pub(super) began: Nanos,
    pub(super) count: u32,
    pub(super) fastest: f64,
    latencies: f64,
    squares: f64,
    concurrencies: f64,
    failures: f64,
}

impl Window {
    /// The fewest calls that anything is concluded from.
    pub(super) const ENOUGH: u32 = 16;
    /// The most that are waited for, however uneven they are.
    pub(super) const PLENTY: u32 = 8 * Self::ENOUGH;
    /// The standard error, as a share of the mean, to which latency is measured.
    pub(super) const PRECISION: f64 = 0.1;

    pub(super) fn new(began: Nanos) -> Self {
        Self {
            began,
            count: 0,
            fastest: f64::INFINITY,
            latencies: 0.0,
            squares: 0.0,
            concurrencies: 0.0,
            failures: 0.0,
        }
    }

    /// The number of calls that it takes to measure a mean of `latency`, if they vary by `spread`.
    pub(super) fn needed(latency: f64, spread: f64) -> u32 {
        ((spread / (Self::PRECISION * latency)).powi(2) as u32).clamp(Self::ENOUGH, Self::PLENTY)
    }

    pub(super) fn add(&mut self, call: Sample) {
        let latency = call.latency.max(1) as f64;
        self.count += 1;
        self.fastest = self.fastest.min(latency);
        self.latencies += latency;
        self.squares += latency * latency;
        self.concurrencies += f64::from(call.concurrency);
        self.failures += f64::from(call.failed);
    }

    /// Adds the calls of `other`, and lets the older ones fade so that no more than `memory` are counted.
    pub(super) fn absorb(&mut self, other: &Self, memory: u32) {
        let total = self.count.saturating_add(other.count);
        self.count = total.min(memory);
        let kept = f64::from(self.count) / f64::from(total);
        self.latencies = (self.latencies + other.latencies) * kept;
        self.squares = (self.squares + other.squares) * kept;
        self.concurrencies = (self.concurrencies + other.concurrencies) * kept;
        self.failures = (self.failures + other.failures) * kept;
    }

    pub(super) fn age(&self, now: Nanos) -> f64 {
        now.saturating_sub(self.began).max(1) as f64
    }

    /// The mean.
    pub(super) fn latency(&self) -> f64 {
        self.latencies / f64::from(self.count)
    }

    /// The standard deviation of the latency.
    pub(super) fn spread(&self) -> f64 {
        (self.squares / f64::from(self.count) - self.latency().powi(2)).max(0.0).sqrt()
    }

    /// The standard error of the latency. A few calls may hold none of the rare slow ones, so a known `spread` counts too.
    pub(super) fn error(&self, spread: f64) -> f64 {
        self.spread().max(spread) / f64::from(self.count).sqrt()
    }

    /// The mean.
    pub(super) fn concurrency(&self) -> f64 {
        self.concurrencies / f64::from(self.count)
    }

    /// The share of the calls that failed or were cancelled.
    pub(super) fn failed(&self) -> f64 {
        self.failures / f64::from(self.count)
    }

    /// The same calls, had there been `factor` times as many at once, each taking `factor` times as long.
    pub(super) fn scaled(self, factor: f64) -> Self {
        Self {
            latencies: self.latencies * factor,
            squares: self.squares * factor * factor,
            concurrencies: self.concurrencies * factor,
            ..self
        }
    }

    /// By Little's law. Unlike a count over time, it is not lowered by idle spells: behind a queue it is the capacity.
    pub(super) fn throughput(&self) -> f64 {
        self.concurrencies / self.latencies
    }
}
