//! Tells a burst from a standing queue, by the waits of the calls in it.
//!
//! The shortest wait says nothing here, as it does in CoDel: a runtime serves its tasks in rounds, and the first of each
//! round has hardly waited. So this measures the share of the time that long waits cover.

use crate::clock::{MILLISECOND, Nanos};

/// Time without a long wait counts this many times over, so a queue stands only if it is there most of the time.
const RELIEF: u64 = 3;
/// Fewer long waits than this are bad luck, however long they are.
const EVIDENCE: u32 = 32;

/// The longest wait that a burst may cause. Every other time that a queue is judged by is in proportion to it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Patience(Nanos);

impl Patience {
    pub(super) const LEAST: Self = Self(400 * MILLISECOND);

    /// For calls that take `latency` once they run.
    pub(super) fn for_latency(latency: Nanos) -> Self {
        Self(Self::LEAST.0.max(latency.saturating_mul(5) / 2))
    }

    /// The wait that a call is allowed once the queue stands.
    pub(super) const fn allowance(self, prioritized: bool) -> Nanos {
        if prioritized { self.0 } else { self.0 / 20 }
    }

    /// The wait after which a call gives up, whatever the state of the queue.
    pub(super) fn utmost(self) -> Nanos {
        self.0 * 5
    }

    fn long_wait(self) -> Nanos {
        self.0 / 4
    }

    /// How long a queue must last to be standing.
    fn standing(self) -> Nanos {
        self.0 * 3
    }
}

#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// The time that long waits have covered, less the relief of the gaps between them.
    pressure: Nanos,
    covered_until: Nanos,
    long_waits: u32,
    standing: bool,
}

impl Backlog {
    pub(super) fn is_standing(&self, now: Nanos) -> bool {
        self.standing && self.pressure_at(now) > 0
    }

    /// Notes that a call has waited for `wait`, and says whether it is to be shed.
    pub(super) fn sheds(&mut self, now: Nanos, wait: Nanos, prioritized: bool, patience: Patience) -> bool {
        let began = now.saturating_sub(wait);
        if self.is_standing(began) {
            // Shedding keeps waits short, so each one that runs out stands for the long one that it would have been.
            if wait > patience.allowance(false) {
                self.cover(began.min(now.saturating_sub(patience.long_wait() / 2)), now, patience);
            }
        } else if wait > patience.long_wait() {
            if self.pressure_at(began) == 0 {
                (self.standing, self.long_waits) = (false, 0);
            }
            self.cover(began, now, patience);
            self.long_waits = self.long_waits.saturating_add(1);
            if self.long_waits >= EVIDENCE && (wait > patience.0 || self.pressure >= patience.standing()) {
                (self.standing, self.pressure) = (true, patience.standing());
            }
        }
        self.is_standing(now) && wait > patience.allowance(prioritized)
    }

    fn pressure_at(&self, time: Nanos) -> Nanos {
        self.pressure.saturating_sub(time.saturating_sub(self.covered_until).saturating_mul(RELIEF))
    }

    fn cover(&mut self, from: Nanos, to: Nanos, patience: Patience) {
        let added = to.saturating_sub(from.max(self.covered_until));
        self.pressure = (self.pressure_at(from) + added).min(patience.standing());
        self.covered_until = self.covered_until.max(to);
    }
}
