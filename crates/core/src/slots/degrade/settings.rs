//! When a breaker opens, and for how long.

use crate::{
    base::{Exit, MILLISECOND, Nanos, Outcome, SECOND, nanos},
    rules::{DegradeRule, Trip},
};

/// A run of bad calls that has lasted this long opens a ratio breaker, however few each window has had.
const RUN_LENGTH: Nanos = 10 * SECOND;
/// A probe frees its place after the time that the breaker stays open, or this if it is longer.
const MIN_PROBE_DEADLINE: Nanos = 10 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Settings {
    pub(super) threshold: Threshold,
    /// A call that takes longer is bad.
    pub(super) max_rt: Nanos,
    /// Whether one that fails is.
    pub(super) counts_failures: bool,
    pub(super) open_for: Nanos,
    pub(super) min_calls: u32,
    pub(super) interval: Nanos,
    /// So many bad calls in a row open the breaker, once they have gone on for `run_length`.
    pub(super) run_calls: u32,
    pub(super) run_length: Nanos,
    pub(super) probes: u32,
}

/// The most bad calls that a window may have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Threshold {
    Ratio(f64),
    Count(f64),
}

/// What a call says about the resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sample {
    Good,
    Bad,
    Nothing,
}

impl Settings {
    pub(super) fn new(rule: &DegradeRule) -> Self {
        let whole_millis = |time| nanos(time).saturating_add(MILLISECOND / 2) / MILLISECOND * MILLISECOND;
        let (threshold, max_rt, run_length) = match rule.trip {
            Trip::SlowRatio { max_rt, ratio } => (Threshold::Ratio(ratio), Some(whole_millis(max_rt)), RUN_LENGTH),
            Trip::ErrorRatio(ratio) => (Threshold::Ratio(ratio), None, RUN_LENGTH),
            Trip::ErrorCount(count) => (Threshold::Count(count), None, Nanos::MAX),
        };
        Self {
            threshold,
            max_rt: max_rt.unwrap_or(Nanos::MAX),
            counts_failures: max_rt.is_none(),
            open_for: nanos(rule.open_for),
            min_calls: rule.min_calls,
            interval: whole_millis(rule.interval).max(MILLISECOND),
            run_calls: rule.min_calls,
            run_length,
            probes: rule.probes.max(1),
        }
    }

    #[inline]
    pub(super) fn sample(&self, exit: &Exit) -> Sample {
        match exit.outcome {
            _ if exit.rt > self.max_rt => Sample::Bad,
            Outcome::Cancelled => Sample::Nothing,
            Outcome::Failure if self.counts_failures => Sample::Bad,
            Outcome::Failure | Outcome::Success => Sample::Good,
        }
    }

    pub(super) fn window_trips(&self, total: u64, bad: u64) -> bool {
        total >= self.min_calls.into()
            && match self.threshold {
                Threshold::Ratio(ratio) => bad as f64 / total as f64 > ratio || bad == total,
                Threshold::Count(count) => bad as f64 > count,
            }
    }

    pub(super) fn probe_deadline(&self, start: Nanos) -> Nanos {
        start.saturating_add(self.open_for.max(MIN_PROBE_DEADLINE))
    }
}
