//! Watches a resource that has no limit, for the signs of a queue inside it.
//!
//! High latency alone is no such sign, since a dependency may simply have become slower. That is a step, whereas behind
//! a queue latency goes on rising, until it reaches a timeout and calls fail.

use super::window::Window;
use crate::clock::{MILLISECOND, Nanos, SECOND};

/// A queue that adds less than this is not worth a limit.
const HARMLESS: f64 = (50 * MILLISECOND) as f64;
/// Calls that take longer than this are waiting for something to happen, not for their turn.
const LONG_POLL: f64 = (5 * SECOND) as f64;
const SHORTEST_WINDOW: f64 = (10 * MILLISECOND) as f64;

#[derive(Debug)]
pub(super) struct Onset {
    pub(super) window: Window,
    /// The mean latency without a queue.
    base: Option<f64>,
    /// Whether `base` is known not to include a queue.
    trusted: bool,
    suspicion: Option<Suspicion>,
}

/// The first window with a high latency.
#[derive(Clone, Copy, Debug)]
struct Suspicion {
    since: Nanos,
    latency: f64,
    /// The time that the running calls would take to end, at the rate at which calls were ending.
    backlog: f64,
}

/// What a window shows.
#[derive(Clone, Copy, Debug)]
pub(super) enum Finding {
    /// Latency is at its usual level, which is this.
    Healthy(f64),
    Unclear,
    Queue(Congestion),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Congestion {
    pub(super) window: Window,
    pub(super) base: f64,
    /// An estimate of the rate at which calls can succeed.
    pub(super) capacity: f64,
}

impl Onset {
    /// `base` is the latency without a queue, if that has been measured.
    pub(super) fn new(now: Nanos, base: Option<f64>) -> Self {
        Self { window: Window::new(now), base, trusted: base.is_some(), suspicion: None }
    }

    /// Judges the window and starts the next, if it is complete.
    pub(super) fn judge(&mut self, now: Nanos, running: u32) -> Option<Finding> {
        let window = self.window;
        if window.count < Window::ENOUGH || window.age(now) < SHORTEST_WINDOW {
            return None;
        }
        let latency = window.latency();
        let base = *self.base.get_or_insert(latency);
        let high = base + base.max(HARMLESS);
        if latency > high && latency - 2.0 * window.error() < high && window.count < 16 * Window::ENOUGH {
            // A few slow calls may be all there is to it.
            return None;
        }
        self.window = Window::new(now);

        let failed = f64::from(window.failures) / f64::from(window.count);
        // Protection that is switched on during an overload has never seen the latency without one.
        let timing_out = failed > 0.25 && (latency > 2.0 * base || !self.trusted) && latency > HARMLESS / 2.0;
        if latency <= high && !timing_out {
            self.suspicion = None;
            self.trusted |= failed == 0.0;
            // Slowly upward, or a queue that grows would take the base with it.
            self.base = Some(base + (latency - base) / if latency < base { 8.0 } else { 64.0 });
            return Some(Finding::Healthy(latency));
        }

        let backlog = f64::from(running) * window.age(now) / f64::from(window.count);
        let first = *self.suspicion.get_or_insert(Suspicion { since: now, latency, backlog });
        // The mean also rises after a start, as the slower calls begin to end. But then quick calls stay quick, and
        // calls end in proportion to the number running.
        let rising = latency > 1.5 * first.latency && (window.fastest > high || backlog > 2.0 * first.backlog);
        if (rising || timing_out) && latency < LONG_POLL {
            let capacity = window.throughput() * (1.0 - failed).max(1.0 / 16.0);
            return Some(Finding::Queue(Congestion { window, base, capacity }));
        }
        if now.saturating_sub(first.since) as f64 > (20.0 * latency).max(2.0 * SECOND as f64) {
            (self.base, self.suspicion) = (Some(latency), None);
        }
        Some(Finding::Unclear)
    }
}
