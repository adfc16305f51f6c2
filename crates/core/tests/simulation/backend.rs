//! A dependency that shares itself among all its calls, and goes on with them when their callers leave.

use std::collections::BTreeSet;

#[derive(Clone, Debug)]
pub(super) struct Backend {
    /// The calls that it can run at full speed.
    knee: f64,
    /// Beyond that, calls slow down by this power of the crowding. Above 1, throughput falls.
    exponent: f64,
    /// The work that a call would have had done by the time `at`, had it always been running.
    progress: f64,
    at: f64,
    /// The progress, in nanoseconds, at which each task's call ends.
    calls: BTreeSet<(u64, usize)>,
}

impl Backend {
    pub(super) fn new(knee: f64, exponent: f64) -> Self {
        Self { knee, exponent, progress: 0.0, at: 0.0, calls: BTreeSet::new() }
    }

    fn slowdown(&self) -> f64 {
        (self.calls.len() as f64 / self.knee).max(1.0).powf(self.exponent)
    }

    fn advance(&mut self, now: f64) {
        (self.progress, self.at) = (self.progress + (now - self.at) / self.slowdown(), now);
    }

    pub(super) fn call(&mut self, now: f64, task: usize, time: f64) {
        self.advance(now);
        self.calls.insert((((self.progress + time) * 1e6) as u64, task));
    }

    /// A task whose call has ended.
    pub(super) fn ended(&mut self, now: f64) -> Option<usize> {
        self.advance(now);
        (self.next_end()? < 1e-3).then(|| self.calls.pop_first().map(|(_, task)| task))?
    }

    /// The time until a call ends, if no other begins.
    pub(super) fn next_end(&self) -> Option<f64> {
        self.calls.first().map(|(end, _)| (*end as f64 / 1e6 - self.progress).max(0.0) * self.slowdown())
    }
}
