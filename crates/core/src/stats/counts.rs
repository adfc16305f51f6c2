//! The figures that a node reports.

use std::{iter::Sum, ops::AddAssign, time::Duration};

use crate::base::{MILLISECOND, Nanos};

/// What happened to calls in some period. A batch counts as its size.
///
/// Each passed call is later either completed or cancelled. One that is dropped while it waits is cancelled, and never passes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Counts {
    /// Admitted, counted when any wait ended.
    pub passed: u64,
    /// Refused.
    pub blocked: u64,
    /// Ended in success or failure.
    pub completed: u64,
    /// Ended in failure.
    pub errors: u64,
    /// Dropped before they ended.
    pub cancelled: u64,
    /// A float, since a busy resource's total outgrows 64 bits in weeks.
    pub(crate) rt_nanos: f64,
}

impl Counts {
    /// The sum of the completed calls' response times.
    pub fn total_rt(&self) -> Duration {
        Duration::from_secs_f64(self.rt_nanos / 1e9)
    }

    /// The mean response time of the completed calls, if there were any.
    pub fn mean_rt(&self) -> Option<Duration> {
        (self.completed > 0).then(|| Duration::from_secs_f64(self.rt_nanos / 1e9 / self.completed as f64))
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.passed += other.passed;
        self.blocked += other.blocked;
        self.completed += other.completed;
        self.errors += other.errors;
        self.cancelled += other.cancelled;
        self.rt_nanos += other.rt_nanos;
    }
}

/// The statistics of one node of the tree.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct NodeStats {
    /// The current 500 ms bucket and the one before: the window that a QPS rule reads.
    pub second: Counts,
    /// The last whole second of the clock, which makes its counts rates.
    pub last_second: Counts,
    /// The current second and the 59 before. For an origin, the current quarter of a minute and the three before.
    pub minute: Counts,
    /// Everything since the node was made.
    pub total: Counts,
    /// The calls running now. A batch is one call.
    pub in_flight: u64,
}

impl AddAssign for NodeStats {
    fn add_assign(&mut self, other: Self) {
        self.second += other.second;
        self.last_second += other.last_second;
        self.minute += other.minute;
        self.total += other.total;
        self.in_flight += other.in_flight;
    }
}

impl Sum for NodeStats {
    fn sum<I: Iterator<Item = Self>>(nodes: I) -> Self {
        nodes.fold(Self::default(), |mut sum, node| {
            sum += node;
            sum
        })
    }
}

const BOUNDS: [Nanos; 14] = {
    const MS: Nanos = MILLISECOND;
    [
        MS / 2,
        MS,
        5 * MS / 2,
        5 * MS,
        10 * MS,
        25 * MS,
        50 * MS,
        100 * MS,
        250 * MS,
        500 * MS,
        1000 * MS,
        2500 * MS,
        5000 * MS,
        10_000 * MS,
    ]
};

/// A histogram of the response times of all the completed calls of a resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Latency(pub(super) [u64; Latency::BUCKETS]);

impl Latency {
    pub(super) const BUCKETS: usize = BOUNDS.len() + 1;

    /// Each bucket's inclusive upper bound and its own count, from 0.5 ms to 10 s. The last has no bound.
    pub fn buckets(&self) -> impl Iterator<Item = (Option<Duration>, u64)> {
        BOUNDS.into_iter().map(|bound| Some(Duration::from_nanos(bound))).chain([None]).zip(self.0)
    }

    #[inline]
    pub(super) fn bucket(rt: Nanos) -> usize {
        if rt <= BOUNDS[0] { 0 } else { BOUNDS.partition_point(|bound| *bound < rt) }
    }
}
