//! What a limit would have refused.
//!
//! A shadow rule holds no call back, so it cannot probe, and the latency that it sees is not the one that it would have
//! brought about. It runs the calls through an imagined queue instead, served at the capacity seen at the onset.

use super::{
    backlog::Backlog,
    limit::Limit,
    onset::{Congestion, Finding},
    probe::Hush,
};
use crate::clock::Nanos;

#[derive(Debug, Default)]
pub(super) struct Forecast(Option<Box<Queue>>);

#[derive(Debug)]
struct Queue {
    limit: Limit,
    /// The time that each call adds.
    spacing: Nanos,
    empty_at: Nanos,
    backlog: Backlog,
}

impl Forecast {
    pub(super) fn limit(&self) -> Option<&Limit> {
        self.0.as_ref().map(|queue| &queue.limit)
    }

    pub(super) fn update(&mut self, now: Nanos, finding: Finding) {
        match finding {
            // Calls that fail with none other running show no capacity, and there is no queue to imagine.
            Finding::Queue(congestion) if self.0.is_none() && congestion.capacity > 0.0 => {
                let limit = Limit::new(now, 0, Congestion { certain: true, ..congestion }, Hush::default());
                let spacing = congestion.capacity.recip() as Nanos;
                self.0 = Some(Box::new(Queue { limit, spacing, empty_at: now, backlog: Backlog::default() }));
            }
            Finding::Healthy(_) => self.0 = None,
            Finding::Queue(_) | Finding::Unclear => {}
        }
    }

    pub(super) fn sheds(&mut self, now: Nanos, prioritized: bool) -> bool {
        let Some(queue) = &mut self.0 else { return false };
        let (wait, patience) = (queue.empty_at.saturating_sub(now), queue.limit.patience());
        let sheds = queue.backlog.sheds(now, wait, prioritized, patience);
        if !sheds {
            queue.empty_at = now + wait + queue.spacing;
        }
        sheds
    }
}
