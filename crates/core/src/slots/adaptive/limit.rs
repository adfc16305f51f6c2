//! The concurrency limit of a resource that has shown a queue.
//!
//! Throughput rises with concurrency up to a knee, at `capacity * base`, and beyond it only latency does. The limit is
//! held a little above the knee. `base` cannot be seen from there, and guessing it from loaded calls makes a limit creep
//! upward, so it is measured: now and then a [`Probe`] runs a few calls from just below the knee.

use super::{
    backlog::Patience,
    onset::{Congestion, LONG_POLL},
    probe::{Hush, Measurement, Probe, ProbeId},
    window::Window,
};
use crate::clock::{Nanos, SECOND};

/// The limit as a multiple of the knee, and so the mean latency as a multiple of the base.
const HEADROOM: f64 = 1.6;
/// A probe's limit as a multiple of the knee.
const DIP: f64 = 0.75;
/// A target that is less than this share of the latency is out of reach: the knee or the base must have moved.
const ASTRAY: f64 = 0.6;
/// The time between probes that agree, as a multiple of their length.
const PROBE_SPACING: u64 = 32;
/// The limit is lifted once no call has met it for this long.
const LINGER: Nanos = 2 * SECOND;

#[derive(Debug)]
pub(super) struct Limit {
    value: f64,
    /// As of the last probe. Until the next, a rise in latency may be a rise in the base, so the limit stays above it.
    knee: f64,
    base: f64,
    /// How much latency varies. One window may hold none of the rare slow calls, so this is taken over many.
    spread: f64,
    /// The calls of the probe that last replaced `base`.
    probed: Option<Window>,
    /// The number of probed calls that `base` rests on.
    weight: f64,
    /// A higher base that one probe has found. Other resources' calls may have caused it, so it takes two.
    doubted: Option<f64>,
    verdict: Verdict,
    patience: Patience,
    window: Window,
    probe: Option<Probe>,
    next_probe: Nanos,
    hush: Hush,
    began: Nanos,
    last_met: Nanos,
    /// When things last moved, and the number of calls that were running then.
    progress: (Nanos, u32),
}

/// Whether there is a queue inside the resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Pending,
    Queue,
    NoQueue,
}

impl Limit {
    pub(super) fn new(now: Nanos, running: u32, congestion: Congestion, hush: Hush) -> Self {
        let Congestion { window, base, spread, knee, certain, .. } = congestion;
        let concurrency = window.concurrency();
        // A shallow dip is enough to tell, and delays calls little if there is no queue.
        let probe = (!certain).then(|| Probe::new(now, 0.6 * concurrency, window, window.latency(), spread));
        Self {
            value: HEADROOM * if certain { knee } else { concurrency.max(running.into()) },
            knee,
            base,
            spread,
            probed: None,
            weight: 0.0,
            doubted: None,
            verdict: if certain { Verdict::Queue } else { Verdict::Pending },
            // If there is no queue, calls take this long, and must be able to wait out the probe.
            patience: Patience { latency: if certain { base } else { window.latency() } as Nanos },
            window: Window::new(now),
            probe,
            began: now,
            next_probe: now,
            hush,
            last_met: now,
            progress: (now, running),
        }
    }

    /// The limit in force.
    pub(super) fn get(&self, now: Nanos) -> u32 {
        match &self.probe {
            Some(probe) if probe.is_dipping() => probe.limit,
            _ if self.hush.lasts(now) && self.verdict == Verdict::Queue => ((DIP * self.knee) as u32).max(1),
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

    /// The latency without a queue.
    pub(super) fn base(&self) -> f64 {
        self.base
    }

    pub(super) fn probed(&self) -> Option<Window> {
        self.probed
    }

    /// A call found no free slot.
    pub(super) fn meet(&mut self, now: Nanos) {
        self.last_met = now;
    }

    /// A call took a free slot.
    pub(super) fn admit(&mut self, now: Nanos) -> Option<ProbeId> {
        self.probe.as_mut()?.admit(now)
    }

    /// A call that took a slot did not run.
    pub(super) fn withdraw(&mut self, id: Option<ProbeId>) {
        self.probe.iter_mut().for_each(|probe| probe.withdraw(id));
    }

    /// A call has ended. Probes cost a little throughput, so there are none unless the queue outside is `pressing`.
    pub(super) fn record(&mut self, now: Nanos, latency: Nanos, concurrency: u32, id: Option<ProbeId>, pressing: bool) {
        let began = now.saturating_sub(latency);
        if began >= self.began {
            self.progress = (now, concurrency);
        }
        if let Some(probe) = &mut self.probe {
            if probe.is_dipping() && self.verdict == Verdict::Queue {
                self.hush.extend(now + self.base as Nanos);
            }
            if let Some(measurement) = probe.record(now, latency, concurrency, id) {
                let limit = probe.limit;
                self.probe = None;
                self.learn(now, limit, &measurement);
            }
        } else if began >= self.began && !self.hush.lasts(began) {
            self.window.add(latency, concurrency);
            self.adjust(now, pressing);
        }
    }

    /// Whether the limit should go: it is not needed, or its slots are held by calls that do not end.
    pub(super) fn is_spent(&mut self, now: Nanos, running: u32) -> bool {
        if running < self.progress.1 - self.progress.1 / 4 {
            self.progress = (now, running);
        }
        self.verdict == Verdict::NoQueue
            || now > self.last_met + LINGER.max(4 * self.base as Nanos)
            || now > self.progress.0 + self.patience.utmost()
    }

    /// Steers the latency toward its target, once the window has measured it.
    fn adjust(&mut self, now: Nanos, pressing: bool) {
        let window = self.window;
        let (latency, count, spread) = (window.latency(), f64::from(window.count), self.spread.max(window.spread()));
        if window.count < Window::needed(latency, spread).max(self.steady().saturating_mul(2)) {
            return;
        }
        if latency > LONG_POLL {
            (self.verdict, self.probed) = (Verdict::NoQueue, Some(window));
        }
        let room = HEADROOM * self.base / latency;
        let weight = (count / f64::from(2 * Window::PLENTY)).min(0.5);
        self.spread =
            (self.spread.powi(2) * (1.0 - weight) + (window.spread() * room.min(1.0)).powi(2) * weight).sqrt();
        self.window = Window::new(now);
        if latency + 2.0 * spread / count.sqrt() < DIP * self.base {
            // Calls have become quicker, by more than can be seen from here.
            (self.base, self.weight, self.next_probe) = (latency, 0.0, now);
        }

        if room < ASTRAY {
            self.next_probe = self.next_probe.min(now.next_multiple_of(SECOND));
        }
        if room < 1.0 {
            self.value = self.value.midpoint(room * window.concurrency().min(self.value)).max(self.knee);
        } else if self.last_met >= window.began {
            // With no sign of a queue inside, there is no need to go gently.
            let wanted = room.min(HEADROOM) * self.value.max(1.0);
            self.value = if room > 0.9 * HEADROOM { wanted } else { self.value.midpoint(wanted) };
        }
        if pressing && now >= self.next_probe {
            self.probe = Some(self.plan_probe(now, window, room));
        }
    }

    /// `room` is the target latency as a multiple of that in `window`.
    fn plan_probe(&self, now: Nanos, window: Window, room: f64) -> Probe {
        let probe = |limit: f64| Probe::new(now, limit.min(DIP * window.concurrency()), window, self.base, self.spread);
        match self.doubted {
            // Deep and long, so that there is no mistaking a queue for a slower dependency.
            Some(base) => probe(window.throughput() * base / 2.0).sustained(),
            None => {
                let least = if room < ASTRAY { self.knee / 4.0 } else { self.knee };
                probe(DIP * (window.throughput() * self.base).max(least))
            }
        }
    }

    /// Takes in the result of a probe at `limit`.
    fn learn(&mut self, now: Nanos, limit: u32, found: &Measurement) {
        let (latency, count) = (found.window.latency(), f64::from(found.window.count));
        self.window = Window::new(now);
        if self.verdict == Verdict::Pending {
            if found.queued || found.relieved {
                self.verdict = Verdict::Queue;
                self.set_base(self.base, self.knee / self.base);
            } else {
                (self.verdict, self.probed) = (Verdict::NoQueue, Some(found.window));
            }
            return;
        }
        let agrees = (latency - self.base).abs() < (2.0 * found.error).max(Window::PRECISION * self.base);
        if found.queued && !agrees && limit > 1 {
            self.set_base(self.base.min(latency), found.capacity);
            let lower = (f64::from(limit) / 2.0).min(DIP * self.knee);
            self.probe = Some(Probe::new(now, lower, found.window, self.base, self.spread));
            return;
        }
        let (before, doubted) = (self.base, self.doubted.take());
        if agrees {
            // It refines the earlier results.
            self.weight = count + self.weight.min(3.0 * count);
            self.set_base(self.base + (latency - self.base) * count / self.weight, found.capacity);
        } else if latency > self.base && found.relieved {
            // The limit is still above the knee, so a higher base would do no good, and might be a queue's remains.
            self.knee = self.knee.min(found.capacity * latency);
        } else if latency < self.base || doubted.is_some() {
            (self.weight, self.probed) = (count, Some(found.window));
            self.set_base(latency.min(doubted.unwrap_or(latency)), found.capacity);
        } else {
            self.doubted = Some(latency);
        }
        let settled = self.doubted.is_none() && (DIP..1.0 / DIP).contains(&(latency / before));
        let spacing = found.length.saturating_mul(if settled { PROBE_SPACING } else { 1 });
        // Probes keep to the clock, so that those of several resources overlap and share one dip.
        let period = (spacing / SECOND).clamp(1, 64).next_power_of_two() * SECOND;
        self.next_probe = (now + 1).next_multiple_of(period);
    }

    fn set_base(&mut self, base: f64, capacity: f64) {
        (self.base, self.knee) = (base, capacity * base);
        self.value = HEADROOM * self.knee;
        self.patience = Patience { latency: base as Nanos };
    }
}
