//! How much a replica has lately asked of a counter, which is how much it leases ahead.

use crate::base::{MILLISECOND, Nanos};

/// A lease is sized to last this long, so a steady replica makes five or six requests a second at any rate.
pub(super) const HORIZON: Nanos = 200 * MILLISECOND;

/// The units asked for in the last [`HORIZON`]. It never extrapolates, so a burst leases no more than it has used.
#[derive(Debug, Default)]
pub(super) struct Demand {
    since: Nanos,
    current: u64,
    previous: u64,
}

impl Demand {
    pub(super) fn add(&mut self, now: Nanos, units: u64) {
        self.roll(now);
        self.current += units;
    }

    pub(super) fn subtract(&mut self, units: u64) {
        self.current = self.current.saturating_sub(units);
    }

    pub(super) fn recent(&mut self, now: Nanos) -> u64 {
        self.roll(now);
        let overlap = HORIZON - now.saturating_sub(self.since);
        self.current + (self.previous as f64 * overlap as f64 / HORIZON as f64) as u64
    }

    /// Keeps the reading as it is until `until`, since the calls that are refused meanwhile are not counted.
    pub(super) fn pause(&mut self, now: Nanos, until: Nanos) {
        *self = Self { previous: self.recent(now), current: 0, since: until };
    }

    fn roll(&mut self, now: Nanos) {
        match now.saturating_sub(self.since) / HORIZON {
            0 => {}
            1 => *self = Self { since: self.since + HORIZON, current: 0, previous: self.current },
            _ => *self = Self { since: now, current: 0, previous: 0 },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn demand_fades_over_a_horizon_unless_it_is_paused() {
        let start = 10 * HORIZON;
        let mut demand = Demand::default();
        demand.add(start, 100);
        assert_eq!(demand.recent(start + HORIZON + HORIZON / 2), 50);
        demand.pause(start + HORIZON + HORIZON / 2, 5 * start);
        assert_eq!(demand.recent(5 * start), 50);
        assert_eq!(demand.recent(5 * start + HORIZON), 0);
    }
}
