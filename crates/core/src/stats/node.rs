//! The statistics of one entrance or origin of a resource.

use std::sync::Arc;

use smallvec::SmallVec;
use smol_str::SmolStr;

use super::{Counts, NodeStats, counters::LocalCounters};
use crate::base::{LeapArray, Nanos, Span, shortened};

/// How a node is shown.
#[derive(Clone, Debug)]
pub(crate) struct Label {
    /// The entrance or the origin.
    pub(crate) name: SmolStr,
    /// The resource from which this one was first entered.
    pub(crate) parent: Option<SmolStr>,
}

impl Label {
    pub(crate) fn new(name: &str, parent: Option<SmolStr>) -> Self {
        Self { name: shortened(name).into(), parent }
    }
}

#[derive(Debug)]
pub(super) struct StatNode {
    pub(super) key: u64,
    pub(super) label: Label,
    second: LeapArray<Counts, 1>,
    minute: LeapArray<Counts, 1>,
    total: Counts,
    in_flight: i64,
    /// The threads' counts that are not folded yet.
    pub(super) open: SmallVec<[Arc<LocalCounters>; 2]>,
}

/// The bucket of the minute window that holds a bucket of the second window.
fn second_of(bucket: u64) -> u64 {
    Span::MINUTE.bucket(Span::SECOND.start(bucket))
}

impl StatNode {
    pub(super) fn new(key: u64, label: Label) -> Self {
        let (second, minute, total, open) = Default::default();
        Self { key, label, second, minute, total, in_flight: 0, open }
    }

    /// Moves one thread's counts into the windows, and says whether they stay open for the `next` bucket.
    pub(super) fn fold(&mut self, counters: &Arc<LocalCounters>, next: Option<u64>) -> bool {
        let (bucket, counts) = (counters.bucket(), counters.counts());
        let busy = counts != Counts::default();
        if busy {
            *self.second.leap(Span::SECOND, bucket) += counts;
            *self.minute.leap(Span::MINUTE, second_of(bucket)) += counts;
            self.total += counts;
        }
        self.in_flight += counters.in_flight();
        match next.filter(|_| busy) {
            Some(next) => counters.restart(next),
            None => self.open.retain(|open| !Arc::ptr_eq(open, counters)),
        }
        busy && next.is_some()
    }

    pub(super) fn in_flight(&self) -> u64 {
        (self.in_flight + self.open.iter().map(|counters| counters.in_flight()).sum::<i64>()).max(0).cast_unsigned()
    }

    fn unfolded(&self) -> impl Iterator<Item = (u64, Counts)> {
        self.open.iter().map(|counters| (counters.bucket(), counters.counts()))
    }

    /// The counts of the latest buckets. A bucket may come more than once.
    pub(super) fn buckets(&self) -> impl Iterator<Item = (u64, Counts)> {
        self.second.iter().map(|(bucket, counts)| (bucket, *counts)).chain(self.unfolded())
    }

    /// The same for the latest seconds.
    pub(super) fn seconds(&self) -> impl Iterator<Item = (u64, Counts)> {
        let unfolded = self.unfolded().map(|(bucket, counts)| (second_of(bucket), counts));
        self.minute.iter().map(|(second, counts)| (second, *counts)).chain(unfolded)
    }

    pub(super) fn read(&self, now: Nanos) -> NodeStats {
        let second = Span::SECOND.window(Span::SECOND.bucket(now));
        let minute = Span::MINUTE.window(Span::MINUTE.bucket(now));
        let mut stats = NodeStats { total: self.total, in_flight: self.in_flight(), ..NodeStats::default() };
        self.second.within(second.clone()).for_each(|counts| stats.second += *counts);
        self.minute.within(minute.clone()).for_each(|counts| stats.minute += *counts);
        let is_last = |second| second + 1 == Span::MINUTE.bucket(now);
        self.minute.iter().filter(|(second, _)| is_last(*second)).for_each(|(_, counts)| stats.last_second += *counts);
        for (bucket, counts) in self.unfolded() {
            stats.total += counts;
            if is_last(second_of(bucket)) {
                stats.last_second += counts;
            }
            if second.contains(&bucket) {
                stats.second += counts;
            }
            if minute.contains(&second_of(bucket)) {
                stats.minute += counts;
            }
        }
        stats
    }

    pub(super) fn is_idle(&self, bucket: u64) -> bool {
        let minute = Span::MINUTE.window(second_of(bucket));
        self.open.is_empty() && self.in_flight == 0 && self.minute.within(minute).next().is_none()
    }
}
