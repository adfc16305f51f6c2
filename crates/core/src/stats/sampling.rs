//! Which calls are timed precisely. Two readings of the precise clock cost more than all the rest of a call.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::base::Nanos;

/// A thread times this many calls of a resource in each period of about half a second, and then a sample.
const TIMED_CALLS: u64 = 512;
const PERIOD: Nanos = 1 << 29;
/// The sample is one call in this many.
const ONE_IN: u64 = 64;

/// The sampling of one resource on one thread.
#[derive(Debug, Default)]
pub(crate) struct RtSampler {
    period: AtomicU64,
    calls: AtomicU64,
    /// The response time of the last call that was timed, or zero.
    last: AtomicU64,
}

impl RtSampler {
    /// Whether to time the call that starts `now`.
    #[inline]
    pub(crate) fn picks(&self, now: Nanos) -> bool {
        if self.period.load(Relaxed) != now / PERIOD {
            self.period.store(now / PERIOD, Relaxed);
            self.calls.store(0, Relaxed);
        }
        let calls = self.calls.load(Relaxed) + 1;
        self.calls.store(calls, Relaxed);
        // Multiples of the golden ratio spread evenly, and fall in step with no pattern in the calls.
        calls <= TIMED_CALLS || calls.wrapping_mul(0x9e37_79b9_7f4a_7c15) < u64::MAX / ONE_IN
    }

    pub(crate) fn record(&self, rt: Nanos) {
        self.last.store(rt, Relaxed);
    }

    /// The response time to count for a call that was not timed: each timed call stands for those that follow it.
    #[inline]
    pub(crate) fn estimate(&self) -> Option<Nanos> {
        Some(self.last.load(Relaxed)).filter(|rt| *rt > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mean that is counted for a second of calls, and the number that were timed.
    fn mean_of(calls: u64, rt: impl Fn(u64) -> Nanos) -> (f64, u64) {
        let (sampler, mut sum, mut timed) = (RtSampler::default(), 0, 0);
        for call in 0..calls {
            if sampler.picks(call * 1_000_000_000 / calls) {
                sampler.record(rt(call));
                timed += 1;
            }
            sum += sampler.estimate().unwrap();
        }
        (sum as f64 / calls as f64, timed)
    }

    #[test]
    fn every_call_of_a_quiet_resource_is_timed() {
        assert_eq!(mean_of(900, |call| 1000 + call), (1449.5, 900));
    }

    #[test]
    fn the_sample_is_fair_to_calls_that_follow_a_pattern() {
        for cycle in [2, 3, 4, 8, 10, 16, 32] {
            let (mean, timed) = mean_of(1_000_000, |call| if call % cycle == 0 { 101_000 } else { 1000 });
            let expected = 1000.0 + 100_000.0 / cycle as f64;
            assert!((mean / expected - 1.0).abs() < 0.1 && timed < 20_000, "{cycle}: {mean}, {timed}");
        }
    }
}
