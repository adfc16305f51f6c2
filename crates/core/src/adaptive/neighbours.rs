//! What resources tell each other, since they may share a dependency and none can see its knee while another fills it.
//!
//! Calls that wait in one queue take about as long, so only resources whose latency is alike, or higher, take notice.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::base::{MILLISECOND, Nanos, SECOND};

/// How long a queue is remembered, which covers the time that a neighbour takes to see it too.
const LATELY: Nanos = 4 * SECOND;
/// A resource may be in the same queue as one whose calls take this many times as long.
const ALIKE: f64 = 4.0;

#[derive(Debug, Default)]
pub(crate) struct Neighbours {
    probing: Until,
    queued: Until,
}

/// A time for each doubling of the latency, from a millisecond up.
#[derive(Debug, Default)]
struct Until([AtomicU64; 16]);

impl Neighbours {
    /// Asks the others that have a limit to lower it too, for one more call of a resource whose calls take `latency`.
    pub(super) fn note_probe(&self, now: Nanos, latency: f64) {
        self.probing.extend(now + latency as Nanos, latency);
    }

    pub(super) fn are_probing(&self, now: Nanos, latency: f64) -> bool {
        self.probing.lasts(now, latency)
    }

    /// Tells the others that calls which take `latency` have been shown to wait in a queue.
    pub(super) fn note_queue(&self, now: Nanos, latency: f64) {
        self.queued.extend(now + LATELY, latency);
    }

    pub(super) fn have_queued(&self, now: Nanos, latency: f64) -> bool {
        self.queued.lasts(now, latency)
    }
}

impl Until {
    fn extend(&self, until: Nanos, latency: f64) {
        self.0[self.rank(latency / ALIKE)..].iter().for_each(|time| _ = time.fetch_max(until, Relaxed));
    }

    fn lasts(&self, now: Nanos, latency: f64) -> bool {
        now < self.0[self.rank(latency)].load(Relaxed)
    }

    fn rank(&self, latency: f64) -> usize {
        ((latency as Nanos / MILLISECOND).max(1).ilog2() as usize).min(self.0.len() - 1)
    }
}
