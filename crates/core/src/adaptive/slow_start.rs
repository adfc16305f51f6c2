//! The limit of a resource that has shown no queue: a window that opens as calls show that they complete.
//!
//! As in TCP, it starts small and multiplies with each round of calls. As in HyStart, it stops when latency rises.

use super::{
    cohort::{Cohort, Measurement, Plan, Sample},
    detector::{Detector, FEW, MEMORY, Verdict},
    limit::Load,
};
use crate::base::{Clock, MILLISECOND, Nanos};

/// The fewest calls that keep a resource busy while one of them is handed its slot.
pub(super) const INITIAL_WINDOW: f64 = 2.0;
/// A quick call adds one to the window for each such time that it took, so that a burst waits for few slow rounds.
/// Rounds that are shorter merely double the window, which overshoots the least.
const ROUND: f64 = (20 * MILLISECOND) as f64;
/// The most that a call adds, so the window grows fourfold in a round at most.
const INCREASE: f64 = 3.0;
/// Outside a flood, calls are admitted at this multiple of the rate that has been served, so that a dependency that
/// merely becomes slower keeps few waiting.
const PACING_GAIN: f64 = 1.25;
/// Slow calls leave room for too few rounds in a caller's patience, so for them time opens the window. That is when
/// none has ended this long after a cold start, or when they are known to take as long as the second.
const FIRST_ANSWER: Nanos = 100 * MILLISECOND;
const SLOW_CALL: Nanos = 350 * MILLISECOND;
/// By time the window doubles this often, which admits a thousand calls in 300 ms.
const DOUBLING: Nanos = 20 * MILLISECOND;
/// But not while the process uses more than this share of its CPUs, for then more calls would only slow the first.
const SATURATED: f64 = 0.75;
/// The standard error to which a cohort's latency is measured. A finer one would be slow to see a queue.
const PRECISION: f64 = 0.2;

#[derive(Debug)]
pub(super) struct SlowStart {
    window: f64,
    detector: Detector,
    next_paced: Nanos,
    /// When time last opened the window, and the CPU time by then.
    opened: Option<(Nanos, Nanos)>,
    /// It began with timeouts or a stall under congestion, so time shows nothing and only successes open the window.
    pub(super) is_recovering: bool,
}

impl SlowStart {
    pub(super) fn new(now: Nanos, window: f64, baseline: Option<Measurement>) -> Self {
        let (window, detector) = (window.max(INITIAL_WINDOW), Detector::new(now, baseline));
        Self { window, detector, next_paced: 0, opened: None, is_recovering: false }
    }

    /// Starts again after timeouts, as TCP does.
    pub(super) fn recovering(now: Nanos) -> Self {
        Self { is_recovering: true, ..Self::new(now, INITIAL_WINDOW, None) }
    }

    pub(super) fn window(&self) -> u32 {
        self.window as u32
    }

    /// The baseline, or zero if there is none yet.
    pub(super) fn latency(&self) -> f64 {
        self.detector.baseline.map_or(0.0, |baseline| baseline.latency())
    }

    pub(super) fn plan(&self) -> Plan {
        let Some(baseline) = self.detector.baseline else {
            return Plan { size: INITIAL_WINDOW, is_urgent: true, ..Plan::default() };
        };
        let size = (baseline.variation() / PRECISION).powi(2).clamp(Measurement::ENOUGH, Measurement::PLENTY / 4.0);
        // The first full cohort becomes the baseline, so it must not wait for the calls of a later, crowded round.
        let duration = if baseline.is_thin() { 0.0 } else { baseline.latency().min(FIRST_ANSWER as f64) };
        Plan { size, duration, ..Plan::default() }
    }

    /// Whether a flood has come since these `calls` began. Waiting for them would only put off measuring it.
    pub(super) fn is_outdated(&self, load: Load, calls: &Measurement) -> bool {
        let is_known = self.detector.baseline.is_some_and(|baseline| !baseline.is_thin());
        is_known && load.waiting > self.window() && (INCREASE + 1.0) * calls.concurrency() < self.window
    }

    /// Whether a call may begin although the window was full. The cohort has these calls `so_far`.
    pub(super) fn stretch(&mut self, now: Nanos, load: Load, so_far: &Measurement, clock: &Clock) -> bool {
        let age = so_far.latency() as Nanos;
        let overdue = match self.detector.baseline {
            _ if self.is_recovering || self.detector.is_raised || so_far.mostly_timed_out() => 0,
            None => age.saturating_sub(FIRST_ANSWER),
            Some(_) if self.detector.is_unexplained(so_far) => age,
            // The first calls may have been the quick ones. If these only met a queue, throughput would have held.
            Some(first) if first.is_thin() && 2.0 * so_far.throughput() < first.throughput() => {
                age.saturating_sub(SLOW_CALL)
            }
            Some(baseline) => (baseline.latency() as Nanos).saturating_sub(SLOW_CALL),
        };
        if self.detector.baseline.is_none() || overdue > 0 {
            self.open_by_time(now, overdue, load, clock);
        }
        load.running < self.window() || self.pace(now, load)
    }

    fn open_by_time(&mut self, now: Nanos, overdue: Nanos, load: Load, clock: &Clock) {
        let (since, used) = *self.opened.get_or_insert_with(|| (now, clock.cpu_time()));
        let elapsed = now.saturating_sub(since);
        if elapsed < DOUBLING {
            return;
        }
        let cpu_time = clock.cpu_time();
        self.opened = Some((now, cpu_time));
        if (cpu_time.saturating_sub(used) as f64) < SATURATED * elapsed as f64 {
            let opened = self.window * (elapsed.min(overdue) as f64 / DOUBLING as f64).exp2();
            self.window = opened.min(self.window.max(2.0 * f64::from(load.demand())));
        }
    }

    /// Takes a paced turn, if one is due. In a flood it would only add to the queue.
    fn pace(&mut self, now: Nanos, load: Load) -> bool {
        let rate = PACING_GAIN * self.detector.rate();
        let is_due = rate > 0.0 && now >= self.next_paced && load.waiting <= 4 * FEW;
        if is_due {
            let gap = rate.recip() as Nanos;
            self.next_paced =
                self.next_paced.max(now.saturating_sub(gap.saturating_mul(FEW.into()))).saturating_add(gap);
        }
        is_due
    }

    /// A call has ended. As in TCP, a window that is not in use does not grow.
    pub(super) fn record(&mut self, now: Nanos, call: Sample, load: Load, cohort: &Cohort) {
        let is_in_use = 2.0 * f64::from(load.demand()) > self.window && call.concurrency <= self.window();
        self.detector.record(call);
        if is_in_use && self.detector.is_quick(call, &cohort.so_far(now)) {
            self.window += (call.latency / ROUND).clamp(1.0, INCREASE);
        }
    }

    pub(super) fn judge(&mut self, now: Nanos, calls: &Measurement, load: Load) -> Verdict {
        let verdict = self.detector.judge(now, calls, load);
        self.is_recovering = false;
        match verdict {
            Verdict::Healthy(time) => {
                // A window that is no longer used is no longer known to be safe.
                let used = (INCREASE + 1.0) * calls.concurrency().max(load.demand().into());
                self.window -= (self.window - used).max(0.0) * (1.0 - (-time / MEMORY).exp());
            }
            Verdict::Slower => self.window = self.window.max(load.running.into()),
            Verdict::Unclear | Verdict::TimingOut | Verdict::Queue { .. } => {}
        }
        verdict
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::ManualClock;

    /// The window after a first call of 150 ms, once the 20 that followed it have taken `millis`.
    fn window_after(millis: u64, timed_out: bool) -> u32 {
        let calls = |millis, concurrency, timed_out| {
            Measurement::of(Sample { latency: (millis * MILLISECOND) as f64, concurrency, timed_out })
        };
        let mut start = SlowStart::new(0, 20.0, Some(calls(150, 2, false)));
        let load = Load { running: 20, waiting: 300, is_pressing: false, is_strained: false };
        let (mut so_far, clock) = (Measurement::default(), Clock::from(ManualClock::new()));
        (0..20).for_each(|_| so_far.absorb(&calls(millis, 20, timed_out), Measurement::PLENTY));
        for now in [0, 2 * DOUBLING] {
            start.stretch(now, load, &so_far, &clock);
        }
        start.window()
    }

    #[test]
    fn time_opens_the_window_only_for_calls_that_no_queue_explains() {
        assert_eq!(window_after(4000, false), 80);
        assert_eq!(window_after(750, false), 20);
        assert_eq!(window_after(4000, true), 20);
    }
}
