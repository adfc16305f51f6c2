//! What the rule would have refused.
//!
//! A shadow rule holds no call back, so it cannot probe, and the waits that it sees are not those that it would have
//! brought about. It estimates the calls beyond the capacity instead.

use super::{
    cohort::Measurement,
    detector::Verdict,
    queue_delay::{QueueDelay, QueueTimeouts},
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
    delay: QueueDelay,
}

impl Forecast {
    pub(super) fn limit(&self) -> Option<u32> {
        self.0.as_ref().map(|queue| queue.limit)
    }

    pub(super) fn update(&mut self, now: Nanos, verdict: &Verdict, calls: &Measurement) {
        match verdict {
            Verdict::Queue { baseline, .. } if self.0.is_none() => {
                let limit = (calls.throughput() * baseline.latency()).ceil() as u32;
                let (timeouts, spacing) = (QueueTimeouts::of(baseline.latency() as Nanos), calls.throughput().recip());
                let delay = QueueDelay::default();
                self.0 = Some(Box::new(Queue { limit, timeouts, spacing: spacing as Nanos, empty_at: now, delay }));
            }
            Verdict::Healthy(_) | Verdict::Slower => self.0 = None,
            Verdict::Queue { .. } | Verdict::TimingOut | Verdict::Unclear => {}
        }
    }

    pub(super) fn sheds(&mut self, now: Nanos, is_spared: bool) -> bool {
        let Some(queue) = &mut self.0 else { return false };
        let (wait, timeouts) = (queue.empty_at.saturating_sub(now), queue.timeouts);
        let sheds = queue.delay.sheds(now, wait, is_spared, timeouts);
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

    /// A call joins the queue. Says whether it is counted, which is if the queue `is_standing`.
    pub(super) fn join(&mut self, now: Nanos, is_standing: bool) -> bool {
        if !is_standing {
            *self = Self::default();
            return false;
        }
        let kept = (-(now.saturating_sub(self.faded_at) as f64) / Self::MEMORY).exp();
        (self.joined, self.served, self.faded_at) = (self.joined * kept + 1.0, self.served * kept, now);
        true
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
