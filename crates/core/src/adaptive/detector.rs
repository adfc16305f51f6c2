//! Watches a resource in slow start for a queue inside it.
//!
//! High latency alone does not show one, since a dependency may simply have become slower. It takes more calls than
//! the resource has served before, or a latency that goes on rising while throughput does not.

use super::{
    cohort::{LONG_POLL, Measurement, Sample},
    limit::Load,
};
use crate::base::{MILLISECOND, Nanos, SECOND};

/// Latency is raised once it is this many times the baseline. Less is ordinary for a resource that is busy.
const RAISED: f64 = 1.5;
/// Figures that are within this factor of each other are the same, as far as a small cohort can tell.
const LEVEL: f64 = 1.3;
/// The first baseline is the quicker of two calls, so against that, latency is raised only at this many times.
const RAISED_AT_FIRST: f64 = 2.0;
/// A queue that adds less than this is not worth a limit, unless it keeps calls waiting for a slot.
const HARMLESS: f64 = (50 * MILLISECOND) as f64;
/// Crowding does not cost more than this factor of throughput. Calls that are slower still are doing something else.
const COLLAPSE: f64 = 16.0;
/// What is measured fades over this time. It is long, or a growing queue would take the baseline along.
pub(super) const MEMORY: f64 = (10 * SECOND) as f64;
/// For this long, a dependency that seemed to become slower is on trial. Even a mild overload shows itself by then.
const TRIAL: Nanos = 30 * SECOND;
/// The rate that has been served is known once it has been watched for this long.
const MATURE: f64 = (SECOND / 2) as f64;
/// Pacing keeps fewer calls waiting than this. Four times as many are a flood.
pub(super) const FEW: u32 = 8;

#[derive(Debug, Default)]
pub(super) struct Detector {
    /// Calls that met no queue.
    pub(super) baseline: Option<Measurement>,
    /// Whether the last cohort's latency was raised.
    pub(super) is_raised: bool,
    /// When a raised latency was taken as the baseline, and the baseline before that.
    on_trial: Option<(Nanos, Measurement)>,
    /// The calls that ended while latency was not raised, and the time that they are spread over.
    served: (f64, f64),
    recent: Traffic,
}

/// The calls since latency was last seen not to be raised.
#[derive(Clone, Copy, Debug, Default)]
struct Traffic {
    since: Nanos,
    /// Those that were running or waiting then.
    demand: u32,
    ended: f64,
}

/// What a cohort shows.
pub(super) enum Verdict {
    /// Its latency is not raised. It took this long.
    Healthy(f64),
    Unclear,
    /// The dependency has become slower, and this cohort is the new baseline.
    Slower,
    /// Even the first calls time out.
    TimingOut,
    /// More calls at once have only made them slower than this baseline. Unless that `is_certain`, it may be a
    /// dependency that keeps slowing down.
    Queue {
        baseline: Measurement,
        is_certain: bool,
    },
}

impl Detector {
    pub(super) fn new(now: Nanos, baseline: Option<Measurement>) -> Self {
        Self { baseline, recent: Traffic { since: now, ..Traffic::default() }, ..Self::default() }
    }

    /// The calls a nanosecond that have been served with no queue.
    pub(super) fn rate(&self) -> f64 {
        self.served.0 / self.served.1.max(1.0)
    }

    /// Whether a new resource's calls `so_far` are slower than any queue of its own could make them.
    pub(super) fn is_unexplained(&self, so_far: &Measurement) -> bool {
        let has_collapsed = |baseline: Measurement| COLLAPSE * so_far.throughput() < baseline.throughput();
        self.served.1 < 2.0 * MATURE && self.baseline.is_some_and(has_collapsed)
    }

    /// Notes that a call has ended.
    pub(super) fn record(&mut self, call: Sample) {
        self.recent.ended += 1.0;
        // The first calls are often slow for a reason of their own, such as a connection to open.
        let was_cold =
            |first: Measurement| first.is_thin() && first.latency() > (2.0 * HARMLESS).max(4.0 * call.latency);
        if !call.timed_out && self.baseline.is_some_and(was_cold) {
            self.baseline = Some(Measurement::of(call));
        }
    }

    /// Whether neither a call nor its cohort `so_far` shows a sign of a queue.
    pub(super) fn is_quick(&self, call: Sample, so_far: &Measurement) -> bool {
        let is_like = |baseline: Measurement| {
            let factor = if baseline.is_thin() { RAISED_AT_FIRST } else { LEVEL };
            call.latency <= baseline.latency() * (factor + 2.0 * baseline.variation())
                && !so_far.is_slower(factor, &baseline)
        };
        !call.timed_out && !self.is_raised && self.baseline.is_none_or(is_like)
    }

    /// Judges the `calls` of a cohort.
    pub(super) fn judge(&mut self, now: Nanos, calls: &Measurement, load: Load) -> Verdict {
        let recent = self.recent;
        let time = now.saturating_sub(recent.since).max(1) as f64;
        if !self.baseline.is_some_and(|baseline| calls.is_slower(RAISED, &baseline)) || time > MEMORY / 4.0 {
            self.recent = Traffic { since: now, demand: load.demand(), ended: 0.0 };
        }
        let Some(baseline) = self.baseline else {
            self.baseline = Some(*calls);
            let is_timing_out = calls.timed_out() > 0.0 && calls.latency() < LONG_POLL;
            return if is_timing_out { Verdict::TimingOut } else { Verdict::Healthy(0.0) };
        };
        let is_slower = match baseline.is_thin() {
            true => calls.is_slower(RAISED_AT_FIRST, &baseline) && !calls.is_uneven(),
            false => calls.is_slower(RAISED, &baseline),
        };
        let is_timing_out = 2.0 * calls.timed_out() > 1.0 + baseline.timed_out();
        let was_raised = std::mem::replace(&mut self.is_raised, is_slower || is_timing_out);
        if !self.is_raised {
            self.learn(calls, baseline, recent.ended, time);
            return Verdict::Healthy(time);
        }

        let (expected, growth) = (time * self.rate(), f64::from(load.demand()) - f64::from(recent.demand));
        // Calls that come in batches make either count swing by a batch.
        let chance = 2.0 * expected.max(recent.ended).sqrt() + calls.concurrency() / 2.0;
        let is_flooded =
            recent.ended + growth > LEVEL * expected + chance || load.waiting > 4 * FEW || load.is_strained;
        let is_certain = is_flooded || is_timing_out || growth > recent.ended / 8.0 + chance;
        let is_crowded = calls.concurrency() > LEVEL * baseline.concurrency();
        let is_harmful = is_certain && is_crowded && calls.latency() > baseline.latency() + HARMLESS;
        // One slow cohort with no more calls than usual is a stall.
        let needs_verdict = is_timing_out || is_harmful || (load.waiting > FEW && (is_crowded || was_raised));

        // A slower dependency is believed once, and again while throughput grows, as it does not behind a queue.
        let earlier = self.on_trial.filter(|(since, _)| now < since + TRIAL).map(|(_, baseline)| baseline);
        let gain = calls.throughput() / baseline.throughput();
        let is_step = !is_crowded || (!is_flooded && self.served.1 > MATURE && (earlier.is_none() || gain > LEVEL));
        if calls.latency() >= LONG_POLL || (!is_timing_out && ((needs_verdict && is_step) || gain < COLLAPSE.recip())) {
            if earlier.is_none() && !baseline.is_thin() {
                self.on_trial = Some((now, baseline));
            }
            (self.baseline, self.is_raised) = (Some(*calls), false);
            return Verdict::Slower;
        }
        if needs_verdict {
            Verdict::Queue { baseline: earlier.unwrap_or(baseline), is_certain }
        } else {
            Verdict::Unclear
        }
    }

    /// Takes in healthy `calls`, during whose `time` this many `ended`.
    fn learn(&mut self, calls: &Measurement, mut baseline: Measurement, ended: f64, time: f64) {
        // Calls that are somewhat slower and more crowded may be the start of a queue.
        let is_alike =
            calls.latency() < LEVEL * baseline.latency() || calls.concurrency() < RAISED * baseline.concurrency();
        if baseline.is_thin() || baseline.is_slower(RAISED, calls) {
            baseline = *calls;
        } else if is_alike && !calls.is_slower(LEVEL.sqrt(), &baseline) {
            baseline.absorb(calls, (MEMORY * calls.count / time).max(Measurement::PLENTY));
        }
        let kept = (-time / MEMORY).exp();
        (self.baseline, self.served) = (Some(baseline), (self.served.0 * kept + ended, self.served.1 * kept + time));
    }
}
