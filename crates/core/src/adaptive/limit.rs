//! The concurrency limit of a resource that has shown a queue.
//!
//! Throughput rises with concurrency up to a knee, and beyond it only latency does. The limit is held a little above the
//! knee, and now and then a [`Probe`] runs a few calls from below it to find it afresh. Since no older figure goes into
//! that, a limit does not creep, and a mistake lasts only until the next probe.

use super::{
    backlog::QueueTimeouts,
    detector::{Congestion, LONG_POLL},
    probe::{Measurement, Probe, ProbeWindow},
    window::{Sample, Window},
};
use crate::base::{Nanos, SECOND};

/// The limit as a multiple of the knee, and so the mean latency as a multiple of the base.
const HEADROOM: f64 = 1.6;
/// A probe's limit as a multiple of the knee.
const PROBE_LIMIT: f64 = 0.75;
/// Figures that are within this factor of each other are taken to be the same.
const TOLERANCE: f64 = 1.25;
/// A step of the knee by more than this many standard errors is checked by another probe at once.
const CHANCE: f64 = 1.5;
/// The least time between probes that agree, as a multiple of their length.
const PROBE_SPACING: u64 = 32;
/// A dependency is taken to be down if more than this share of the calls fail.
const DOWN: f64 = 0.9;
/// The limit is lifted once no call has met it for this long.
const LINGER: Nanos = 2 * SECOND;

#[derive(Debug)]
pub(super) struct Limit {
    knee: f64,
    /// The last calls that were seen to meet no queue.
    base: Window,
    /// The last probe found a higher base. Other resources' calls may have caused that, so it takes two.
    doubted: bool,
    /// The calls under the full limit, since it or their latency last changed.
    steady_state: Window,
    /// The latest such calls, which are too few to judge yet.
    window: Window,
    /// The latency when it was last measured under the full limit.
    latency: f64,
    inner_queue: InnerQueue,
    probe: Option<Probe>,
    next_probe: Nanos,
    probe_window: ProbeWindow,
    began: Nanos,
    last_met: Nanos,
    /// When things last moved, and the number of calls that were running then.
    progress: (Nanos, u32),
}

/// Whether there is a queue inside the resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum InnerQueue {
    Unknown,
    Present,
    Absent,
}

/// The limit for a resource with this `knee`.
pub(super) fn above(knee: f64) -> u32 {
    ((HEADROOM * knee) as u32).saturating_add(1).max(2)
}

impl Limit {
    pub(super) fn new(now: Nanos, running: u32, congestion: Congestion, probe_window: ProbeWindow) -> Self {
        let Congestion { window, usual, knee, certain, .. } = congestion;
        let size = Window::needed(window.latency(), usual.spread());
        Self {
            knee,
            base: usual,
            doubted: false,
            steady_state: Window::new(now),
            window: Window::new(now),
            latency: window.latency(),
            inner_queue: if certain { InnerQueue::Present } else { InnerQueue::Unknown },
            // A shallow probe is enough to tell, and delays calls little if there is no queue.
            probe: (!certain).then(|| Probe::new(now, 0.6 * window.concurrency(), size, window)),
            next_probe: now,
            probe_window,
            began: now,
            last_met: now,
            progress: (now, running),
        }
    }

    /// The limit in force.
    pub(super) fn get(&self, now: Nanos) -> u32 {
        match &self.probe {
            Some(probe) => probe.limit(),
            None if self.probe_window.lasts(now, self.latency) => ((PROBE_LIMIT * self.knee) as u32).max(1),
            None => self.steady(),
        }
    }

    /// The limit between probes.
    pub(super) fn steady(&self) -> u32 {
        above(self.knee)
    }

    pub(super) fn timeouts(&self) -> QueueTimeouts {
        let latency = match &self.probe {
            // If there is no queue, calls take this long, and must be able to wait out the probe.
            Some(probe) if self.inner_queue == InnerQueue::Unknown => probe.latency_before(),
            _ => self.base.latency() as Nanos,
        };
        QueueTimeouts::of(latency)
    }

    pub(super) fn base(&self) -> Window {
        self.base
    }

    /// An estimate of the wait inside the resource, with this many calls `running`.
    pub(super) fn wait_inside(&self, running: u32) -> Nanos {
        ((f64::from(running) / self.knee - 1.0) * self.base.latency()) as Nanos
    }

    /// A call found no free slot.
    pub(super) fn meet(&mut self, now: Nanos) {
        self.last_met = now;
    }

    pub(super) fn probe(&mut self) -> Option<&mut Probe> {
        self.probe.as_mut()
    }

    /// A call has ended. Probes cost a little throughput, so there are none unless the queue outside is `pressing`.
    pub(super) fn record(&mut self, now: Nanos, mut call: Sample, probed: bool, pressing: bool) {
        let (since, base) = (now.saturating_sub(call.latency), self.base.latency() as Nanos);
        if since >= self.began {
            self.progress = (now, call.concurrency);
        }
        if call.failed {
            // A call that was cut short says nothing of how quick calls can be.
            call.latency = call.latency.max(base);
        }
        if let Some(probe) = &mut self.probe {
            if probed {
                probe.record(since, call);
            }
            if let Some(found) = probe.result(now, self.base.spread()) {
                (self.probe, self.window) = (None, Window::new(now));
                self.learn(now, &found);
            }
        } else if since >= self.began && !self.probe_window.lasts(now.saturating_sub(base), self.latency) {
            self.window.add(call);
            self.watch(now, pressing);
        }
        // A dependency that is down is probed without a pause, which must not hold the other resources back.
        if let (Some(probe), InnerQueue::Present) = (&self.probe, self.inner_queue)
            && self.steady_state.failed() <= DOWN
        {
            // A queue that adds less than the tolerance does not mislead the probe.
            self.probe_window.extend(now + probe.latency_before(), (TOLERANCE - 1.0) * self.latency);
        }
    }

    /// Whether the limit should go: it is not needed, or its slots are held by calls that do not end.
    pub(super) fn is_spent(&mut self, now: Nanos, running: u32) -> bool {
        if running < self.progress.1 - self.progress.1 / 4 {
            self.progress = (now, running);
        }
        let timeouts = self.timeouts();
        self.inner_queue == InnerQueue::Absent
            || now > self.last_met + LINGER.max(4 * timeouts.latency)
            || now > self.progress.0 + timeouts.max_wait()
    }

    /// Judges the calls under the full limit, once there are enough. They can raise it, but only a probe can lower it,
    /// because from here a longer queue looks just like a slower dependency.
    fn watch(&mut self, now: Nanos, pressing: bool) {
        let (window, base) = (self.window, self.base.latency());
        let (latency, spread) = (window.latency(), window.spread().max(self.base.spread()));
        if window.count < Window::needed(latency, spread).max(self.steady().saturating_mul(2)) {
            return;
        }
        (self.window, self.latency) = (Window::new(now), latency);
        if latency > LONG_POLL {
            self.inner_queue = InnerQueue::Absent;
            return;
        }
        let error = window.error(spread);
        let differs =
            |from: f64| latency - 3.0 * error > TOLERANCE * from || TOLERANCE * (latency + 3.0 * error) < from;
        if self.steady_state.count > 0 && differs(self.steady_state.latency()) {
            self.unsettle(now);
        }
        // The first calls to end after a change are the quick ones, so a probe waits for two windows that agree.
        let steady = self.steady_state.count > 0;
        // Throughput shows the capacity only while there are calls enough.
        let in_use = window.concurrency() * TOLERANCE > self.steady().into();
        self.steady_state.absorb(&window, 4 * Window::PLENTY);

        if latency + error.hypot(self.base.error(0.0)) < TOLERANCE * base && window.failed() < 0.5 {
            if differs(base) {
                self.base = window;
            }
            // After an outage, that goes straight back to as many calls as last ran without a queue.
            let knee = (window.throughput() * base.min(latency)).max(self.base.concurrency());
            if self.last_met >= window.began && knee > self.knee {
                (self.knee, self.steady_state) = (knee, Window::new(now));
            }
        } else if pressing && steady && in_use && now >= self.next_probe {
            self.probe = Some(self.plan_probe(now));
        }
    }

    fn plan_probe(&self, now: Nanos) -> Probe {
        let Self { steady_state: steady, base, .. } = self;
        let size = Window::needed(steady.latency() / HEADROOM, steady.spread());
        let size = size.max(Window::needed(base.latency(), base.spread()));
        // If the base still holds, the knee may be far lower than was thought.
        let guess = (steady.throughput() * base.latency()).max(self.knee / 4.0);
        // If it does not, a deep probe would hold the resource back for long before it had calls enough to say so.
        let turns = (SECOND as f64 / steady.latency()).clamp(2.0, Probe::MOST_TURNS.into());
        let highest = PROBE_LIMIT * self.knee.min(steady.concurrency());
        let probe = Probe::new(now, (PROBE_LIMIT * guess).max(f64::from(size) / turns).min(highest), size, *steady);
        if self.doubted { probe.sustained() } else { probe }
    }

    fn learn(&mut self, now: Nanos, found: &Measurement) {
        if self.inner_queue == InnerQueue::Unknown {
            self.inner_queue = if found.relieved { InnerQueue::Present } else { InnerQueue::Absent };
            return;
        }
        if found.window.failed() > DOWN {
            // The dependency is down, and will need its limit as it was.
            return self.unsettle(now);
        }
        let slower = found.window.latency() > (TOLERANCE + 2.0 * found.error) * self.base.latency();
        self.doubted = slower && !found.queued && !self.doubted;
        if self.doubted {
            self.knee = self.knee.min(found.knee);
            return;
        }
        // A probe that met a queue gives only a ceiling for the base.
        if !found.queued || TOLERANCE * found.window.latency() < self.base.latency() {
            self.base = found.window;
        }
        // The more of a step chance could explain, the less of it is taken.
        let step = (found.knee / self.knee).ln();
        self.knee *= (step * step.abs() / step.hypot(2.0 * found.error).max(f64::EPSILON)).exp();
        let beyond_chance = step.abs() - CHANCE * found.error;
        if beyond_chance > Window::PRECISION || (beyond_chance > 0.0 && found.queued) {
            return self.unsettle(now);
        }
        // Probes keep to the clock, so that those of several resources overlap and share one probe window.
        let seconds = (found.window.age(now) as Nanos).saturating_mul(PROBE_SPACING).div_ceil(SECOND);
        self.next_probe = (now + 1).next_multiple_of(seconds.clamp(1, 32).next_power_of_two() * SECOND);
    }

    /// Forgets how things stood, and probes as soon as that is known again.
    fn unsettle(&mut self, now: Nanos) {
        (self.steady_state, self.next_probe) = (Window::new(now), now);
    }
}
