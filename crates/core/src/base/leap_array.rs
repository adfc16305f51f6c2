//! Sliding windows of buckets that are aligned to the epoch.

use std::{ops::RangeInclusive, time::Duration};

use smallvec::SmallVec;

use super::calendar::{month_of, month_start};
use crate::{
    base::{MILLISECOND, Nanos, nanos},
    rules::{FlowRule, Period},
};

/// The shape of a window. Buckets are numbered from the epoch, and start on whole milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Span {
    millis: u64,
    buckets: u64,
}

impl Span {
    pub(crate) const SECOND: Self = Self { millis: 1000, buckets: 2 };
    pub(crate) const MINUTE: Self = Self { millis: 60_000, buckets: 60 };
    /// One bucket, which is a month of the calendar.
    pub(crate) const MONTH: Self = Self { millis: 0, buckets: 1 };

    pub(crate) fn of(rule: &FlowRule) -> Self {
        if rule.period == Some(Period::Month) { Self::MONTH } else { Self::new(rule.interval, rule.buckets()) }
    }

    pub(crate) fn new(interval: Duration, buckets: u32) -> Self {
        let millis = (nanos(interval) / MILLISECOND).max(1);
        Self { millis, buckets: u64::from(buckets).clamp(1, millis) }
    }

    #[inline]
    pub(crate) fn bucket(self, time: Nanos) -> u64 {
        (time / MILLISECOND * self.buckets).checked_div(self.millis).unwrap_or_else(|| month_of(time))
    }

    #[inline]
    pub(crate) fn start(self, bucket: u64) -> Nanos {
        if self.millis == 0 { month_start(bucket) } else { (bucket * self.millis).div_ceil(self.buckets) * MILLISECOND }
    }

    /// The buckets that count while `bucket` is the newest.
    #[inline]
    pub(crate) fn window(self, bucket: u64) -> RangeInclusive<u64> {
        (bucket + 1).saturating_sub(self.buckets)..=bucket
    }

    /// The time at which `bucket` leaves the window.
    pub(crate) fn expiry(self, bucket: u64) -> Nanos {
        self.start(bucket + self.buckets)
    }

    /// No bucket is shorter than this.
    pub(crate) fn bucket_length(self) -> Nanos {
        if self.millis == 0 { month_start(2) - month_start(1) } else { self.millis / self.buckets * MILLISECOND }
    }
}

/// The buckets of a window, oldest first. Only those with something in them are kept, so a quiet window is small.
///
/// Up to `INLINE` of them need no allocation.
#[derive(Clone, Debug, Default)]
pub(crate) struct LeapArray<B, const INLINE: usize = 2> {
    buckets: SmallVec<[(u64, B); INLINE]>,
}

impl<B: Default, const INLINE: usize> LeapArray<B, INLINE> {
    /// The bucket of this number. A late write finds its own bucket, and never wipes a newer one.
    pub(crate) fn at(&mut self, bucket: u64) -> &mut B {
        let index = match self.buckets.iter().rposition(|(number, _)| *number <= bucket) {
            Some(index) if self.buckets[index].0 == bucket => index,
            before => {
                let index = before.map_or(0, |index| index + 1);
                self.buckets.insert(index, (bucket, B::default()));
                index
            }
        };
        &mut self.buckets[index].1
    }

    /// The bucket of this number, after dropping those that are out of the window that it ends.
    pub(crate) fn leap(&mut self, span: Span, bucket: u64) -> &mut B {
        self.expire(*span.window(bucket).start());
        self.at(bucket)
    }

    pub(crate) fn get_mut(&mut self, bucket: u64) -> Option<&mut B> {
        self.buckets.iter_mut().rev().find(|(number, _)| *number == bucket).map(|(_, value)| value)
    }

    /// Drops the buckets before `oldest`.
    #[inline]
    pub(crate) fn expire(&mut self, oldest: u64) {
        let stale = self.buckets.iter().take_while(|(number, _)| *number < oldest).count();
        if stale > 0 {
            self.buckets.drain(..stale);
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, &B)> {
        self.buckets.iter().map(|(number, value)| (*number, value))
    }

    pub(crate) fn within(&self, window: RangeInclusive<u64>) -> impl Iterator<Item = &B> {
        self.iter().filter(move |(number, _)| window.contains(number)).map(|(_, value)| value)
    }
}

impl<const INLINE: usize> LeapArray<u64, INLINE> {
    pub(crate) fn subtract(&mut self, bucket: u64, amount: u64) {
        if let Some(count) = self.get_mut(bucket) {
            *count = count.saturating_sub(amount);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_write_wipes_no_newer_bucket() {
        let mut array = LeapArray::<u64>::default();
        *array.leap(Span::SECOND, 10) += 3;
        *array.leap(Span::SECOND, 9) += 1;
        *array.leap(Span::SECOND, 2) += 7;
        assert_eq!(array.within(Span::SECOND.window(10)).sum::<u64>(), 4);
    }

    #[test]
    fn buckets_that_do_not_divide_the_interval_still_tile_it() {
        let span = Span::new(Duration::from_millis(1010), 20);
        for bucket in 0..100 {
            assert_eq!(span.bucket(span.start(bucket)), bucket);
            assert_eq!(span.bucket(span.start(bucket + 1) - 1), bucket);
            assert_eq!(span.expiry(bucket) - span.start(bucket), 1010 * MILLISECOND);
        }
    }
}
