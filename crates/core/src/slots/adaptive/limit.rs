//! The concurrency limit of a resource that has shown a queue.
//!
//! Throughput rises with concurrency up to a knee, at `capacity * base`, and beyond it only latency does. The limit is
//! held a little above the knee. `base` cannot be seen from there, and guessing it from loaded calls makes a limit creep
//! upward, so it is measured: now and then a probe runs a few calls from just below the knee.

use super::{backlog::Patience, onset::Congestion, window::Window};
use crate::clock::{Nanos, SECOND};

/// The limit as a multiple of the knee, and so the mean latency as a multiple of the base.
const HEADROOM: f64 = 1.75;
/// A probe's limit as a multiple of the knee.
const DIP: f64 = 0.75;
/// The standard error, as a share of the mean, to which latency is measured.
const PRECISION: f64 = 0.1;
/// The time between probes, as a multiple of their length.
const PROBE_SPACING: u64 = 16;
/// The limit is lifted once no call has met it for this long.
const LINGER: Nanos = 2 * SECOND;

#[derive(Debug)]
pub(super) struct Limit {
    value: f64,
    /// As of the last probe. Until the next, a rise in latency may be a rise in the base, so the limit stays above it.
    knee: f64,
    base: f64,
    /// The number of calls that `base` rests on.
    weight: f64,
    patience: Patience,
    pub(super) window: Window,
    probe: Option<Probe>,
    next_probe: Nanos,
    last_met: Nanos,
    /// When things last moved, and the number of calls that were running then.
    progress: (Nanos, u32),
}

#[derive(Debug)]
struct Probe {
    limit: u32,
    /// The number of calls to measure. All are awaited, since the first to end are the quick ones.
    size: u32,
    admitted: u32,
    last_admitted: Nanos,
    measured: Window,
    /// The throughput and the spread of latency under the full limit.
    capacity: f64,
    spread: f64,
}

/// The probe that a call is measured for, by the time at which it began.
pub(super) type ProbeId = Nanos;

impl Limit {
    pub(super) fn new(now: Nanos, running: u32, Congestion { window, base, capacity }: Congestion) -> Self {
        let knee = capacity * base;
        let mut limit = Self {
            value: HEADROOM * knee,
            knee,
            base,
            weight: 0.0,
            // If there is no queue after all, calls take this long, and must be able to wait out the probe.
            patience: Patience::for_latency(window.latency() as Nanos),
            window: Window::new(now),
            probe: None,
            next_probe: now,
            last_met: now,
            progress: (now, running),
        };
        limit.start_probe(now, (DIP * knee).max(window.concurrency() / 16.0), window.throughput(), window.spread());
        limit
    }

    /// The limit in force.
    pub(super) fn get(&self) -> u32 {
        match &self.probe {
            // It stays down for one more turn, while the last of the measured calls run.
            Some(probe) if probe.admitted < probe.size + probe.limit => probe.limit,
            _ => self.steady(),
        }
    }

    /// The limit between probes.
    pub(super) fn steady(&self) -> u32 {
        (self.value as u32).saturating_add(1).max(2)
    }

    pub(super) fn patience(&self) -> Patience {
        self.patience
    }

    /// The latency without a queue, if it has been measured.
    pub(super) fn base(&self) -> Option<f64> {
        (self.weight > 0.0).then_some(self.base)
    }

    /// A call found no free slot.
    pub(super) fn meet(&mut self, now: Nanos) {
        self.last_met = now;
    }

    /// A call took a free slot.
    pub(super) fn admit(&mut self, now: Nanos) -> Option<ProbeId> {
        let probe = self.probe.as_mut()?;
        probe.admitted = probe.admitted.saturating_add(1);
        (probe.admitted <= probe.size).then(|| {
            probe.last_admitted = now;
            probe.measured.began
        })
    }

    /// A call that took a slot did not run.
    pub(super) fn withdraw(&mut self, id: Option<ProbeId>) {
        if let Some(probe) = self.probe.as_mut().filter(|probe| id == Some(probe.measured.began)) {
            probe.admitted = probe.admitted.min(probe.size).saturating_sub(1);
        }
    }

    pub(super) fn record(&mut self, now: Nanos, latency: Nanos, concurrency: u32, id: Option<ProbeId>) {
        match &mut self.probe {
            Some(probe) if id == Some(probe.measured.began) => probe.measured.add(latency, concurrency),
            Some(_) => {}
            None => {
                self.window.add(latency, concurrency);
                self.adjust(now);
            }
        }
        if self.probe.as_ref().is_some_and(|probe| probe.is_over(now, self.base)) {
            self.end_probe(now);
        }
        if id.is_some() || self.probe.is_none() {
            self.progress = (now, concurrency);
        }
    }

    /// Whether the limit should go: nothing meets it, or its slots are held by calls that do not end.
    pub(super) fn is_spent(&mut self, now: Nanos, running: u32) -> bool {
        if running < self.progress.1 - self.progress.1 / 4 {
            self.progress = (now, running);
        }
        now > self.last_met + LINGER.max(4 * self.base as Nanos) || now > self.progress.0 + self.patience.utmost()
    }

    fn adjust(&mut self, now: Nanos) {
        let window = self.window;
        let (latency, least) = (window.latency(), Window::ENOUGH.max(self.steady().saturating_mul(2)));
        if window.count < least || (window.error() > PRECISION * latency && window.count / 8 < least) {
            return;
        }
        self.window = Window::new(now);
        self.base = self.base.min(latency + 2.0 * window.error());

        let (met, room) = (self.last_met >= window.began, HEADROOM * self.base / latency);
        if room < 1.0 {
            self.value = self.value.midpoint(room * window.concurrency().min(self.value)).max(self.knee);
        } else if met {
            self.value = self.value.midpoint(room * self.value);
        }
        if met && now >= self.next_probe {
            let capacity = window.throughput();
            self.start_probe(now, (DIP * capacity * self.base).max(self.knee / 4.0), capacity, window.spread());
        }
    }

    fn start_probe(&mut self, now: Nanos, limit: f64, capacity: f64, spread: f64) {
        let limit = (limit as u32).clamp(1, u32::MAX / 32);
        let needed = (spread / (PRECISION * self.base)).powi(2) as u32;
        let size = needed.min(8 * Window::ENOUGH).max(Window::ENOUGH).max(limit).min(8 * limit);
        let measured = Window::new(now);
        self.probe = Some(Probe { limit, size, admitted: 0, last_admitted: now, measured, capacity, spread });
    }

    fn end_probe(&mut self, now: Nanos) {
        let Some(Probe { limit, size, last_admitted, mut measured, capacity, spread, .. }) = self.probe.take() else {
            return;
        };
        for _ in measured.count..size {
            measured.add(now.saturating_sub(last_admitted), limit);
        }
        let (latency, count) = (measured.latency(), f64::from(measured.count));
        // A small sample may hold none of the rare slow calls, so its own spread is not to be trusted.
        let error = spread.max(measured.spread()) / count.sqrt();
        // A result that agrees with the earlier ones refines them. One that does not replaces them.
        let agrees = (latency - self.base).abs() < 2.0 * error;
        self.weight = count + if agrees { self.weight.min(3.0 * count) } else { 0.0 };
        self.base += (latency - self.base) * count / self.weight;
        self.knee = capacity.max(measured.concurrency() / self.base) * self.base;
        self.value = HEADROOM * self.knee;
        self.patience = Patience::for_latency(self.base as Nanos);
        self.window = Window::new(now);

        if limit > 1 && measured.concurrency() / (latency + error) > DIP.midpoint(1.0) * capacity {
            // It cost no throughput, so it was still above the knee.
            self.start_probe(now, f64::from(limit / 2), capacity.max(measured.throughput()), measured.spread());
        } else {
            // Resources that share a dependency see its base only if they all probe at once, so probes keep to the clock.
            let length = (f64::from(size + limit) / f64::from(limit) * self.base) as Nanos;
            let period = (length.saturating_mul(PROBE_SPACING) / SECOND).clamp(1, 64).next_power_of_two() * SECOND;
            self.next_probe = (now + 1).next_multiple_of(period);
        }
    }
}

impl Probe {
    fn is_over(&self, now: Nanos, base: f64) -> bool {
        let overdue = || now.saturating_sub(self.last_admitted) as f64 > (10.0 * base).max(SECOND as f64);
        self.measured.count >= self.size || (self.admitted >= self.size && overdue())
    }
}
