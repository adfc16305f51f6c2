//! A brief dip in a limit, to measure the latency of a few calls from there.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use super::window::Window;
use crate::clock::{Nanos, SECOND};

/// The time until which some resource is probing.
///
/// Resources may share a dependency, and none can see its base latency while another keeps it full. So while one probes,
/// all that have a limit dip.
#[derive(Clone, Debug, Default)]
pub(super) struct Hush(Arc<AtomicU64>);

impl Hush {
    pub(super) fn extend(&self, until: Nanos) {
        self.0.fetch_max(until, Relaxed);
    }

    pub(super) fn lasts(&self, now: Nanos) -> bool {
        now < self.0.load(Relaxed)
    }
}

/// The probe that a call is measured for, by the time at which it began.
pub(super) type ProbeId = Nanos;

#[derive(Debug)]
pub(super) struct Probe {
    pub(super) limit: u32,
    /// How things stood before the dip.
    before: Window,
    spread: f64,
    /// The number of calls to measure. All are awaited, since the first to end are the quick ones.
    size: u32,
    /// The number of calls to let by first, while the dip takes effect.
    lead: u32,
    admitted: u32,
    last_admitted: Nanos,
    measured: Window,
}

pub(super) struct Measurement {
    pub(super) window: Window,
    /// The standard error of the mean latency.
    pub(super) error: f64,
    /// The higher of the throughputs before the dip and in it.
    pub(super) capacity: f64,
    /// The dip cost no throughput, so even its limit was above the knee.
    pub(super) queued: bool,
    /// Latency was lower in the dip than before it.
    pub(super) relieved: bool,
    /// The time that such a probe takes.
    pub(super) length: Nanos,
}

impl Probe {
    /// `expected` is the latency that the probe is thought likely to find, and `spread` how much calls vary.
    pub(super) fn new(now: Nanos, limit: f64, before: Window, expected: f64, spread: f64) -> Self {
        let limit = (limit as u32).max(1);
        let size = Window::needed(expected, spread).max(limit.min(Window::PLENTY)).min(limit.saturating_mul(16));
        Self { limit, before, spread, size, lead: 0, admitted: 0, last_admitted: now, measured: Window::new(now) }
    }

    /// Measures only after several turns, by when a queue of other resources' calls has drained as well.
    pub(super) fn sustained(self) -> Self {
        Self { lead: self.limit.saturating_mul(4), ..self }
    }

    /// Whether the limit is down. It stays so for one more turn, while the last of the measured calls run.
    pub(super) fn is_dipping(&self) -> bool {
        self.admitted < self.size.saturating_add(self.limit)
    }

    pub(super) fn admit(&mut self, now: Nanos) -> Option<ProbeId> {
        if self.lead > 0 {
            self.lead -= 1;
            return None;
        }
        self.admitted = self.admitted.saturating_add(1);
        (self.admitted <= self.size).then(|| {
            self.last_admitted = now;
            self.measured.began
        })
    }

    pub(super) fn withdraw(&mut self, id: Option<ProbeId>) {
        if id == Some(self.measured.began) {
            self.admitted = self.admitted.min(self.size).saturating_sub(1);
        }
    }

    /// Takes note of a call's end, and gives the result if that completes it.
    pub(super) fn record(
        &mut self,
        now: Nanos,
        latency: Nanos,
        concurrency: u32,
        id: Option<ProbeId>,
    ) -> Option<Measurement> {
        if id == Some(self.measured.began) {
            self.measured.add(latency, concurrency);
        }
        let (mut window, waited) = (self.measured, now.saturating_sub(self.last_admitted));
        let overdue = self.admitted >= self.size && waited > SECOND.max(5 * self.before.latency() as Nanos);
        if window.count < self.size && !overdue {
            return None;
        }
        (window.count..self.size).for_each(|_| window.add(waited, self.limit));

        // A small sample may hold none of the rare slow calls, so its own spread is not to be trusted.
        let spread = self.spread.max(window.spread());
        let error = spread / f64::from(window.count).sqrt();
        // Below the knee, throughput would have fallen as far as concurrency did.
        let depth = (window.concurrency() / self.before.concurrency()).clamp(0.75, 1.0);
        let kept = window.concurrency() / (window.latency() + error) / self.before.throughput();
        Some(Measurement {
            window,
            error,
            capacity: self.before.throughput().max(window.throughput()),
            queued: kept > depth.midpoint(1.0),
            relieved: window.latency() + 2.0 * error < 0.85 * self.before.latency(),
            length: ((f64::from(self.size) / f64::from(self.limit) + 1.0) * window.latency()) as Nanos,
        })
    }
}
