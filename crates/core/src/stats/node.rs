//! The statistics of one entrance or origin of a resource.

use std::sync::Arc;

use smallvec::SmallVec;
use smol_str::SmolStr;

use super::{
    Counts, NodeStats,
    counters::LocalCounters,
    windows::{Windows, second_of},
};
use crate::base::{Nanos, Span, shortened};

/// A thread keeps its counters for a node that it has used this few buckets ago.
const KEPT_OPEN: u64 = 20;

/// How a node is shown.
#[derive(Clone, Debug)]
pub(crate) struct Label {
    /// The entrance or the origin.
    pub(crate) name: SmolStr,
    /// The resource from which this one was first entered.
    pub(crate) parent: Option<Box<SmolStr>>,
}

impl Label {
    pub(crate) fn new(name: &str, parent: Option<&SmolStr>) -> Self {
        Self { name: shortened(name).into(), parent: parent.cloned().map(Box::new) }
    }
}

#[derive(Debug)]
pub(super) struct StatNode {
    pub(super) key: u64,
    pub(super) label: Label,
    windows: Windows,
    /// The last bucket that had a call.
    last_used: u64,
    total: Counts,
    in_flight: i64,
    /// The threads' counts that are not folded yet.
    pub(super) open: SmallVec<[Arc<LocalCounters>; 2]>,
}

impl StatNode {
    pub(super) fn new(key: u64, label: Label, windows: Windows) -> Self {
        Self { key, label, windows, last_used: 0, total: Counts::default(), in_flight: 0, open: SmallVec::new() }
    }

    /// Moves one thread's counts into the windows, and says whether they stay open for the `next` bucket.
    pub(super) fn fold(&mut self, counters: &Arc<LocalCounters>, next: Option<u64>) -> bool {
        // They may be those of an earlier node of this key, which has made way.
        let Some(place) = self.open.iter().position(|open| Arc::ptr_eq(open, counters)) else { return false };
        let (bucket, counts) = (counters.bucket(), counters.counts());
        let busy = counts != Counts::default();
        if busy {
            self.windows.add(bucket, counts);
            self.last_used = self.last_used.max(bucket);
            self.total += counts;
        }
        self.in_flight += counters.in_flight();
        let next = next.filter(|next| busy && *next <= bucket + KEPT_OPEN);
        match next {
            Some(next) => counters.restart(next),
            None => _ = self.open.swap_remove(place),
        }
        next.is_some()
    }

    pub(super) fn in_flight(&self) -> u64 {
        (self.in_flight + self.open.iter().map(|counters| counters.in_flight()).sum::<i64>()).max(0).cast_unsigned()
    }

    fn unfolded(&self) -> impl Iterator<Item = (u64, Counts)> {
        self.open.iter().map(|counters| (counters.bucket(), counters.counts()))
    }

    /// The counts of an entrance's latest buckets. A bucket may come more than once.
    pub(super) fn buckets(&self) -> impl Iterator<Item = (u64, Counts)> {
        let folded = if let Windows::Exact { second, .. } = &self.windows { Some(second.iter()) } else { None };
        folded.into_iter().flatten().map(|(bucket, counts)| (bucket, *counts)).chain(self.unfolded())
    }

    /// The same for the latest seconds.
    pub(super) fn seconds(&self) -> impl Iterator<Item = (u64, Counts)> {
        let folded = if let Windows::Exact { minute, .. } = &self.windows { Some(minute.iter()) } else { None };
        let unfolded = self.unfolded().map(|(bucket, counts)| (second_of(bucket), counts));
        folded.into_iter().flatten().map(|(second, counts)| (second, *counts)).chain(unfolded)
    }

    pub(super) fn read(&self, now: Nanos) -> NodeStats {
        let mut stats = NodeStats { in_flight: self.in_flight(), ..self.windows.read(now, self.unfolded()) };
        stats.total += self.total;
        stats
    }

    /// Whether no call is running, and none has come or ended since `time`.
    pub(super) fn is_idle_since(&self, time: Nanos) -> bool {
        let is_old = |bucket| bucket <= Span::SECOND.bucket(time);
        is_old(self.last_used) && self.open.iter().all(|counters| is_old(counters.bucket())) && self.in_flight() == 0
    }

    /// Frees an entrance's windows, which show nothing any more.
    pub(super) fn empty_windows(&mut self) {
        self.windows = Windows::exact();
    }
}
