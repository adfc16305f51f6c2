//! Lowers a limit briefly, to find the knee: the concurrency at which calls begin to queue.
//!
//! By Little's law that is the throughput above the knee times the latency below it.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use super::window::{Sample, Window};
use crate::base::{MILLISECOND, Nanos, SECOND};

/// A knee that is within this factor of the concurrency before or during a probe may well lie outside that range.
const MARGIN: f64 = 1.15;

/// The time until which some resource is probing.
///
/// Resources may share a dependency, and none can see its base latency while another keeps it full. So while one probes,
/// the others that have a limit lower it too, unless their calls are so quick that they cannot be in the same queue.
/// There is a time for each doubling of the latency, from a millisecond up.
#[derive(Clone, Debug, Default)]
pub(crate) struct ProbeWindow(Arc<[AtomicU64; 16]>);

impl ProbeWindow {
    /// Extends the window for the resources whose calls take about `latency` or longer.
    pub(super) fn extend(&self, until: Nanos, latency: f64) {
        for time in &self.0[self.rank(latency)..] {
            time.fetch_max(until, Relaxed);
        }
    }

    /// Whether the window is open for a resource whose calls take `latency`.
    pub(super) fn lasts(&self, now: Nanos, latency: f64) -> bool {
        now < self.0[self.rank(latency)].load(Relaxed)
    }

    fn rank(&self, latency: f64) -> usize {
        ((latency as Nanos / MILLISECOND).max(1).ilog2() as usize).min(self.0.len() - 1)
    }
}

#[derive(Debug)]
pub(super) struct Probe {
    limit: u32,
    /// How things stood before the probe.
    before: Window,
    /// The number of calls to measure. All are awaited, since the first to end are the quick ones.
    size: u32,
    /// The number of calls to let by first, while the probe limit takes effect.
    lead: u32,
    admitted: u32,
    last_admitted: Nanos,
    measured: Window,
}

pub(super) struct Measurement {
    pub(super) window: Window,
    pub(super) knee: f64,
    /// The standard error of the knee and of the latency, as a share of them.
    pub(super) error: f64,
    /// The probe cost no throughput, so even its limit was above the knee.
    pub(super) queued: bool,
    /// Latency was lower during the probe, so there was a queue before it.
    pub(super) relieved: bool,
}

impl Probe {
    /// The most calls that are measured for each slot.
    pub(super) const MOST_TURNS: u32 = 16;

    /// Lowers the limit to `limit`, for about `size` calls.
    pub(super) fn new(now: Nanos, limit: f64, size: u32, before: Window) -> Self {
        let limit = (limit as u32).max(1);
        let size = size.max(limit.min(Window::PLENTY)).min(limit.saturating_mul(Self::MOST_TURNS));
        Self { limit, before, size, lead: 0, admitted: 0, last_admitted: now, measured: Window::new(now) }
    }

    /// Measures only after several turns, by when a queue of other resources' calls has drained as well.
    pub(super) fn sustained(self) -> Self {
        Self { lead: self.limit.saturating_mul(4), ..self }
    }

    pub(super) fn limit(&self) -> u32 {
        self.limit
    }

    pub(super) fn latency_before(&self) -> Nanos {
        self.before.latency() as Nanos
    }

    /// Says whether a call that takes a slot now is to be measured.
    pub(super) fn admit(&mut self, now: Nanos) -> bool {
        let measures = self.lead == 0 && self.admitted < self.size;
        self.lead = self.lead.saturating_sub(1);
        if measures {
            (self.admitted, self.last_admitted) = (self.admitted + 1, now);
        }
        measures
    }

    /// A call that was to be measured did not run. It took its slot at `since`, which may have been for an earlier probe.
    pub(super) fn withdraw(&mut self, since: Nanos) {
        self.admitted = self.admitted.saturating_sub((since >= self.measured.began).into());
    }

    /// A call that was to be measured has ended.
    pub(super) fn record(&mut self, since: Nanos, call: Sample) {
        if since >= self.measured.began {
            self.measured.add(call);
        }
    }

    /// The result, once all the measured calls have ended or the rest are overdue. Calls usually vary by `spread`.
    pub(super) fn result(&self, now: Nanos, spread: f64) -> Option<Measurement> {
        let (mut window, before, waited) = (self.measured, self.before, now.saturating_sub(self.last_admitted));
        let overdue = self.admitted == self.size && waited > SECOND.max(5 * self.latency_before());
        if window.count < self.size && !overdue {
            return None;
        }
        let unfinished = Sample { latency: waited, concurrency: self.limit, failed: false };
        (window.count..self.size).for_each(|_| window.add(unfinished));

        let latency = window.latency();
        let error = window.error(spread.max(before.spread() * latency / before.latency())) / latency;
        // Calls that time out in a queue use none of the capacity.
        let served = ((1.0 - before.failed()) / (1.0 - window.failed()).max(f64::EPSILON)).min(1.0);
        // The probe cannot have raised the throughput or the latency, so whatever lies beyond these bounds is chance.
        let (lowest, highest) = (window.concurrency(), before.concurrency());
        let knee = (served * before.throughput() * latency).min(highest).max(lowest);
        Some(Measurement {
            window,
            knee,
            error,
            queued: knee < MARGIN * lowest,
            relieved: knee * (1.0 + error) * MARGIN < highest,
        })
    }
}
