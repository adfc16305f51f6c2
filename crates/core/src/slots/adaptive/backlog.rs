//! Tells a burst from a standing queue, by the waits of the calls in it.
//!
//! The shortest wait says nothing here, as it does in CoDel: a runtime serves its tasks in rounds, and the first of each
//! round has hardly waited. So this measures the share of the time that long waits cover.

use crate::clock::{MILLISECOND, Nanos};

/// Time without a long wait counts this many times over, so a queue stands only if it is there most of the time.
const RELIEF: u64 = 3;
/// Fewer long waits than this are bad luck, however long they are.
const EVIDENCE: u32 = 32;

/// The times that a queue is judged by, for calls that take `latency` once they run.
#[derive(Clone, Copy, Debug)]
pub(super) struct Patience {
    pub(super) latency: Nanos,
}

impl Patience {
    pub(super) const LEAST: Self = Self { latency: 0 };

    /// The wait that a call is allowed once the queue stands.
    pub(super) fn allowance(self, prioritized: bool) -> Nanos {
        if prioritized { self.burst() } else { self.burst() / 20 }
    }

    /// The wait after which a call gives up, whatever the state of the queue.
    pub(super) fn utmost(self) -> Nanos {
        self.burst() * 5
    }

    /// A wait that counts toward a standing queue, and is not enough to show one by itself.
    pub(super) fn too_long(self) -> Nanos {
        self.burst() / 2
    }

    /// The longest wait that a burst may cause.
    fn burst(self) -> Nanos {
        (self.latency.saturating_mul(5) / 2).max(400 * MILLISECOND)
    }

    fn long_wait(self) -> Nanos {
        self.burst() / 4
    }

    /// The wait that a shed call is taken to have been spared.
    fn spared(self) -> Nanos {
        (self.burst() / 8).max(self.latency.saturating_mul(5) / 2)
    }

    /// How long a queue must last to be standing.
    fn standing(self) -> Nanos {
        self.burst() * 5 / 2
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

    /// Whether the queue stands, or is well on its way to that.
    pub(super) fn is_pressing(&self, now: Nanos) -> bool {
        self.pressure_at(now) > Patience::LEAST.too_long()
    }

    /// Notes that a call has waited for `wait`, and says whether it is to be shed.
    pub(super) fn sheds(&mut self, now: Nanos, wait: Nanos, prioritized: bool, patience: Patience) -> bool {
        let began = now.saturating_sub(wait);
        if self.is_standing(began) {
            // Shedding keeps waits short, so short ones count, and one that runs out stands for the long one it spares.
            let allowance = patience.allowance(false);
            if wait > allowance / 4 {
                let covered = if wait > allowance { patience.spared().max(wait.saturating_mul(2)) } else { wait };
                self.cover(now.saturating_sub(covered), now, patience);
            }
        } else if wait > patience.long_wait() {
            if self.pressure_at(began) == 0 {
                (self.standing, self.long_waits) = (false, 0);
            }
            self.cover(began, now, patience);
            self.long_waits = self.long_waits.saturating_add(1);
            if self.long_waits >= EVIDENCE && (wait > patience.burst() || self.pressure >= patience.standing()) {
                (self.standing, self.pressure) = (true, patience.standing());
            }
        }
        self.is_standing(now) && wait > patience.allowance(prioritized)
    }

    /// Notes that a caller gave up. It had waited too long, though perhaps mostly in a queue of its own.
    pub(super) fn note_abandoned(&mut self, now: Nanos, patience: Patience) {
        self.sheds(now, patience.long_wait() + 1, false, patience);
    }

    fn pressure_at(&self, time: Nanos) -> Nanos {
        self.pressure.saturating_sub(time.saturating_sub(self.covered_until).saturating_mul(RELIEF))
    }

    fn cover(&mut self, from: Nanos, to: Nanos, patience: Patience) {
        let added = to.saturating_sub(from.max(self.covered_until));
        // An overload that has lasted outlives a longer lull.
        self.pressure = (self.pressure_at(from) + added).min(patience.standing() * 3 / 2);
        self.covered_until = self.covered_until.max(to);
    }
}
