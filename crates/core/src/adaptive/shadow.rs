//! What the rule would have refused.
//!
//! A shadow rule holds no call back, so it cannot probe, and the waits that it sees are not those that it would have
//! brought about. It estimates the calls beyond the capacity instead.

use super::{
    backlog::{Backlog, QueueTimeouts},
    detector::Signal,
    limit,
};
use crate::base::{Nanos, SECOND};

/// Runs a resource's calls through an imagined queue, served at the capacity seen when congestion began.
#[derive(Debug, Default)]
pub(super) struct Forecast(Option<Box<Queue>>);

#[derive(Debug)]
struct Queue {
    limit: u32,
    timeouts: QueueTimeouts,
    /// The time that each call adds.
    spacing: Nanos,
    empty_at: Nanos,
    backlog: Backlog,
}

impl Forecast {
    pub(super) fn limit(&self) -> Option<u32> {
        self.0.as_ref().map(|queue| queue.limit)
    }

    pub(super) fn update(&mut self, now: Nanos, signal: Signal) {
        match signal {
            // Calls that fail with none other running show no capacity, and there is no queue to imagine.
            Signal::Queue(congestion) if self.0.is_none() && congestion.capacity > 0.0 => {
                let limit = limit::above(congestion.knee);
                let timeouts = QueueTimeouts::of(congestion.usual.latency() as Nanos);
                let spacing = congestion.capacity.recip() as Nanos;
                self.0 = Some(Box::new(Queue { limit, timeouts, spacing, empty_at: now, backlog: Backlog::default() }));
            }
            Signal::Healthy(_) => self.0 = None,
            Signal::Queue(_) | Signal::Unclear => {}
        }
    }

    pub(super) fn sheds(&mut self, now: Nanos, prioritized: bool) -> bool {
        let Some(queue) = &mut self.0 else { return false };
        let (wait, timeouts) = (queue.empty_at.saturating_sub(now), queue.timeouts);
        let sheds = queue.backlog.sheds(now, wait, prioritized, timeouts);
        if !sheds {
            queue.empty_at = now + wait + queue.spacing;
        }
        sheds
    }
}

/// Compares the calls that join a standing run queue with those that get through it.
#[derive(Debug, Default)]
pub(super) struct Excess {
    joined: f64,
    served: f64,
    faded_at: Nanos,
    /// The part of a call that is still to be reported.
    owed: f64,
}

impl Excess {
    /// The queue swells and shrinks with the runtime's rounds, so the counts have to span several.
    const MEMORY: f64 = (4 * SECOND) as f64;
    /// Clients that wait for their answers send no excess, but a queue that stands would have been shed all the same.
    const LEAST: f64 = 0.05;

    pub(super) fn join(&mut self, now: Nanos) {
        let kept = (-(now.saturating_sub(self.faded_at) as f64) / Self::MEMORY).exp();
        (self.joined, self.served, self.faded_at) = (self.joined * kept + 1.0, self.served * kept, now);
    }

    /// A call got through. Says whether it is reported, so that the share of those that are is the share in excess.
    pub(super) fn serve(&mut self) -> bool {
        self.served += 1.0;
        self.owed += (1.0 - self.served / self.joined).max(Self::LEAST);
        let reported = self.owed >= 1.0;
        self.owed = self.owed.fract();
        reported
    }
}
