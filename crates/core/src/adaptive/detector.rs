//! Watches a resource that has no limit, for the signs of a queue inside it.
//!
//! High latency alone is no such sign, since a dependency may simply have become slower. That is a step, whereas behind
//! a queue latency goes on rising while throughput does not, until it reaches a timeout and calls fail.

use super::window::{Sample, Window};
use crate::base::{MILLISECOND, Nanos, SECOND};

/// A queue that adds less than this is not worth a limit.
const HARMLESS: f64 = (50 * MILLISECOND) as f64;
/// Calls that take longer than this are waiting for something to happen, not for their turn.
pub(super) const LONG_POLL: f64 = (5 * SECOND) as f64;
/// The time that the usual latency is the mean over. It is long, or a growing queue would take it along.
const MEMORY: f64 = (10 * SECOND) as f64;
const SHORTEST_WINDOW: f64 = (10 * MILLISECOND) as f64;

#[derive(Debug)]
pub(super) struct CongestionDetector {
    window: Window,
    /// The calls that met no queue.
    usual: Window,
    /// Whether `usual` has any calls that went well.
    trusted: bool,
    suspicion: Option<Suspicion>,
}

/// A window with a raised latency, which later ones are compared with.
#[derive(Clone, Copy, Debug)]
struct Suspicion {
    at: Nanos,
    latency: f64,
    /// The rate at which calls ended.
    rate: f64,
    running: f64,
    /// The calls that have ended since.
    ended: f64,
}

/// What a window shows.
#[derive(Clone, Copy, Debug)]
pub(super) enum Signal {
    /// Latency is at its usual level, which is this.
    Healthy(f64),
    Unclear,
    Queue(Congestion),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Congestion {
    pub(super) window: Window,
    /// The calls that met no queue.
    pub(super) usual: Window,
    /// An estimate of the concurrency at which calls begin to queue.
    pub(super) knee: f64,
    /// An estimate of the most calls a nanosecond that the resource can serve.
    pub(super) capacity: f64,
    /// Calls are piling up or timing out. Otherwise it may be a dependency that is gradually slowing down.
    pub(super) certain: bool,
}

impl CongestionDetector {
    pub(super) fn new(now: Nanos) -> Self {
        Self { window: Window::new(now), usual: Window::new(now), trusted: false, suspicion: None }
    }

    /// Takes up the watch again after a limit. `usual` is the last calls that it saw to meet no queue.
    pub(super) fn resume(&mut self, now: Nanos, usual: Window) {
        *self = Self { usual, trusted: true, ..Self::new(now) };
    }

    pub(super) fn record(&mut self, call: Sample) {
        self.window.add(call);
    }

    /// Whether the few calls that are taken to be usual were held up, as by a slow start: far more are `running` now,
    /// and yet those of `window` were quicker.
    fn began_in_a_queue(&self, window: &Window, running: u32) -> bool {
        let (usual, latency) = (&self.usual, window.latency());
        // Merely beating the mean shows nothing, since a few uneven calls often do.
        let beats_all = latency + HARMLESS / 10.0 < usual.fastest.min(usual.latency());
        let far_below = 2.0 * latency + HARMLESS < usual.latency() && window.spread() < latency / 2.0;
        usual.count < 4 * Window::PLENTY && f64::from(running) > 4.0 * usual.concurrency() && (beats_all || far_below)
    }

    /// Judges the window and starts the next, if it is complete.
    pub(super) fn judge(&mut self, now: Nanos, running: u32) -> Option<Signal> {
        let (window, age) = (self.window, self.window.age(now));
        // The first window has to be long enough to hold more than the quickest calls.
        if window.count < Window::ENOUGH || age < if self.usual.count == 0 { HARMLESS } else { SHORTEST_WINDOW } {
            return None;
        }
        if self.usual.count == 0 {
            self.usual = window;
        } else if self.began_in_a_queue(&window, running) {
            // This window may have the last of the calls that were held up, so the next is held to the same mark.
            let fastest = self.usual.fastest;
            self.usual = window;
            self.usual.fastest = fastest;
        }
        let (latency, count, base) = (window.latency(), f64::from(window.count), self.usual.latency());
        // A few slow calls may be all there is to a high mean.
        let error = window.error(self.usual.spread());
        let raised = latency - 2.0 * error > (1.25 * base).max(base + HARMLESS / 10.0);
        let in_doubt = !raised && latency > 1.5 * base + HARMLESS / 10.0 && window.count < 2 * Window::PLENTY;
        // A rate needs time to be measured, and many calls if they are uneven.
        let too_soon = age < latency / 3.0 || window.count < Window::needed(latency, window.spread());
        // Slow calls may end in batches, with only quick ones in between.
        let too_brief = self.suspicion.is_some() && age < HARMLESS;
        if in_doubt || (!raised && too_brief) || (raised && too_soon) {
            return None;
        }
        self.window = Window::new(now);

        let failed = window.failed();
        // Protection that is switched on during an overload has never seen the latency without one.
        let blind = !self.trusted && failed > 0.75;
        let timing_out = (blind || (failed > 0.25 && latency > 1.5 * base)) && latency > HARMLESS / 2.0;
        if !raised && !timing_out {
            self.suspicion = None;
            self.trusted |= !blind;
            self.usual.absorb(&window, ((MEMORY * count / age) as u32).max(4 * Window::PLENTY));
            return Some(Signal::Healthy(latency));
        }

        let this = Suspicion { at: now, latency, rate: count / age, running: running.into(), ended: 0.0 };
        let first = self.suspicion.get_or_insert(Suspicion { ended: -count, ..this });
        first.ended += count;
        // After a start or a step the mean rises too, as the slower calls begin to end. But so does the rate.
        let (has_risen, is_flat) = (latency > 1.5 * first.latency, this.rate < 1.2 * first.rate);
        let piling_up = this.running - first.running > first.ended / 8.0 + 2.0 * first.ended.sqrt();
        // Some calls may not need what the rest queue for, and stay quick. Uneven calls look like that too while they
        // fill a slow dependency, but their latency cannot rise this far without their rate.
        let lagging = piling_up && latency > 4.0 * first.latency;
        let queued =
            latency > base + base.max(HARMLESS) && has_risen && is_flat && (window.fastest > 2.0 * base || lagging);
        if (queued || timing_out) && latency < LONG_POLL {
            let (usual, capacity) = match (blind, timing_out) {
                (true, _) => (window.scaled(1.0 / 16.0), this.running / latency),
                (_, true) => (self.usual, this.rate.min(this.running / latency) * (1.0 - failed).max(0.25)),
                _ => (self.usual, window.throughput().min(2.0 * this.rate)),
            };
            // As many calls as usual ran without a queue, which corrects a window that a few slow calls have skewed.
            let knee = usual.concurrency().max(capacity * usual.latency());
            let certain = piling_up || timing_out;
            return Some(Signal::Queue(Congestion { window, usual, knee, capacity, certain }));
        }
        // A stall dents a window's rate and swells its latency. Either would hide the queue while that window is the first.
        if !is_flat || 1.5 * latency < first.latency {
            *first = this;
        } else if now.saturating_sub(first.at) as f64 > (20.0 * latency).max(2.0 * SECOND as f64) {
            (self.usual, self.suspicion) = (window, None);
        }
        Some(Signal::Unclear)
    }
}
