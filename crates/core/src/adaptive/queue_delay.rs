//! Tells a burst from a standing queue, by the waits of the calls in it.
//!
//! The shortest wait says nothing here, as it does in CoDel: a runtime serves its tasks in rounds, and the first of
//! each round has hardly waited. So this measures the share of the time that long waits cover.

use crate::base::{MILLISECOND, Nanos};

/// Time without a long wait counts this many times over, so a queue stands only if it is there most of the time.
const RELIEF: u64 = 3;
/// Fewer long waits than this are bad luck, however long they are.
const EVIDENCE: u32 = 32;

/// The times that a queue is judged by, for calls that take `latency` once they run.
#[derive(Clone, Copy, Debug)]
pub(super) struct QueueTimeouts {
    latency: Nanos,
    /// The times that a call goes through the queue. Only one of them is timed.
    passes: u64,
}

impl QueueTimeouts {
    /// A call has been through the run queue once, unseen, by the time that it yields.
    pub(super) const RUN_QUEUE: Self = Self { latency: 0, passes: 2 };

    pub(super) const fn of(latency: Nanos) -> Self {
        Self { latency, passes: 1 }
    }

    /// CoDel's target: the wait that a call is allowed once the queue stands. 20 ms is hardly felt, and spans a round
    /// of the runtime.
    pub(super) fn target(self, is_spared: bool) -> Nanos {
        if is_spared { self.burst() } else { self.burst() / 20 }
    }

    /// The wait after which a call gives up, whatever the state of the queue.
    pub(super) fn max_wait(self) -> Nanos {
        self.burst() * 5
    }

    /// The longest wait that a burst may cause. With 400 ms a call still ends within a second, a common deadline.
    pub(super) fn burst(self) -> Nanos {
        (self.latency.saturating_mul(5) / 2).max(400 * MILLISECOND)
    }

    /// Shorter waits are those of a service that is merely busy.
    pub(super) fn long_wait(self) -> Nanos {
        self.burst() / 4
    }

    /// The wait that a shed call is taken to have avoided.
    fn avoided(self) -> Nanos {
        (self.burst() / 8).max(self.latency.saturating_mul(5) / 2)
    }

    /// CoDel's interval: how long a queue as long as a burst's must last to be standing.
    fn interval(self) -> Nanos {
        self.burst() * 5 / 2
    }
}

#[derive(Debug, Default)]
pub(super) struct QueueDelay {
    /// The time that long waits have covered, less the relief of the gaps between them.
    pressure: Nanos,
    covered_until: Nanos,
    /// The long waits since there was last no pressure, and the longest of them, up to a burst's.
    long_waits: u32,
    longest: Nanos,
    standing: bool,
}

impl QueueDelay {
    pub(super) fn is_standing(&self, now: Nanos) -> bool {
        self.standing && self.pressure_at(now) > 0
    }

    /// Whether the queue stands, or is well on its way to that.
    pub(super) fn is_pressing(&self, now: Nanos) -> bool {
        self.pressure_at(now) > QueueTimeouts::of(0).long_wait()
    }

    /// Notes that a call has waited for `wait`, and says whether it is to be shed.
    pub(super) fn sheds(&mut self, now: Nanos, wait: Nanos, is_spared: bool, timeouts: QueueTimeouts) -> bool {
        self.note(now, wait, timeouts);
        if self.is_standing(now) {
            wait > timeouts.target(is_spared)
        } else {
            wait > timeouts.burst() && self.long_waits >= EVIDENCE
        }
    }

    pub(super) fn note(&mut self, now: Nanos, wait: Nanos, timeouts: QueueTimeouts) {
        self.note_as(now, wait, wait.saturating_mul(timeouts.passes), timeouts);
    }

    /// Notes that a caller gave up. It had waited too long, though perhaps mostly in a queue of its own.
    pub(super) fn note_abandoned(&mut self, now: Nanos, timeouts: QueueTimeouts) {
        self.note_as(now, timeouts.long_wait() + 1, timeouts.burst(), timeouts);
    }

    /// Notes a `wait` that shows a queue of this `depth`.
    fn note_as(&mut self, now: Nanos, wait: Nanos, depth: Nanos, timeouts: QueueTimeouts) {
        let began = now.saturating_sub(wait);
        if self.is_standing(began) {
            // Shedding keeps waits short, so short ones count, and one that runs out stands for the long one it avoids.
            let target = timeouts.target(false);
            if wait > target / 4 {
                let covered = if wait > target { timeouts.avoided().max(wait.saturating_mul(2)) } else { wait };
                self.cover(now.saturating_sub(covered), now, 1.0, timeouts);
            }
        } else if wait > timeouts.long_wait() {
            if self.pressure_at(began) == 0 {
                (self.standing, self.long_waits, self.longest) = (false, 0, 0);
            }
            self.long_waits = self.long_waits.saturating_add(1);
            self.longest = self.longest.max(depth).min(timeouts.burst());
            // Bursts that run into each other keep a queue for a while, so the shorter it is the longer it may last.
            self.cover(began, now, self.longest as f64 / timeouts.burst() as f64, timeouts);
            let draining = depth < self.longest / 4 * 3;
            let has_lasted = self.pressure >= timeouts.interval() && !draining;
            if self.long_waits >= EVIDENCE && (has_lasted || depth > 2 * timeouts.burst()) {
                (self.standing, self.pressure) = (true, timeouts.interval());
            }
        }
    }

    fn pressure_at(&self, time: Nanos) -> Nanos {
        self.pressure.saturating_sub(time.saturating_sub(self.covered_until).saturating_mul(RELIEF))
    }

    fn cover(&mut self, from: Nanos, to: Nanos, weight: f64, timeouts: QueueTimeouts) {
        let added = (to.saturating_sub(from.max(self.covered_until)) as f64 * weight) as Nanos;
        // An overload that has lasted outlives a longer lull.
        self.pressure = (self.pressure_at(from) + added).min(timeouts.interval() * 3 / 2);
        self.covered_until = self.covered_until.max(to);
    }
}
