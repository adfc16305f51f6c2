//! The quota that a replica holds of one counter, and how much it should hold.

use super::thresholds::Terms;
use crate::base::{MILLISECOND, Nanos};

/// A lease should last this long, and two round trips more. A steady replica then makes five requests a second.
const HORIZON: Nanos = 200 * MILLISECOND;
/// The rate of calls is measured over about this long, and a lease is cut back to that rate as often.
pub(super) const REVIEW: Nanos = 500 * MILLISECOND;
/// Under this limit nothing is leased, so no call is refused for quota that sits on another replica.
const MIN_LEASED_LIMIT: u64 = 100;
/// What a counter with a high limit leases as soon as it has been called twice lately.
const SMALL_LEASE: u64 = 16;

/// It is counted in one period, and serves only calls that arrive before that can have ended.
#[derive(Debug, Default)]
pub(super) struct Lease {
    pub(super) period: u64,
    /// What was used from `since` until `until` was counted in that period.
    pub(super) since: Nanos,
    pub(super) until: Nanos,
    pub(super) balance: u64,
    /// More is fetched when the balance falls below this.
    pub(super) low: u64,
    pub(super) refunds: Vec<(u64, u64)>,
    /// The sum of those in the request that is under way.
    pub(super) refunding: u64,
    /// The units asked for lately, and of those the last call's, since one large call is no sign of more.
    demand: f64,
    last_units: f64,
    last_call: Nanos,
}

impl Lease {
    pub(super) fn note_demand(&mut self, now: Nanos, units: u64) {
        self.demand = self.demand * self.fading(now) + units as f64;
        (self.last_units, self.last_call) = (units as f64, now.max(self.last_call));
    }

    fn fading(&self, now: Nanos) -> f64 {
        (1.0 - now.saturating_sub(self.last_call) as f64 / REVIEW as f64).max(0.0)
    }

    pub(super) fn usable(&self, arrival: Nanos) -> u64 {
        if arrival < self.until { self.balance } else { 0 }
    }

    /// Takes a block of a large lease for one of `stripes` threads. The calls that it will serve count as demand.
    pub(super) fn lend(&mut self, now: Nanos, stripes: u64) -> Option<u64> {
        let block = Some((self.usable(now) / (8 * stripes)).min(1024)).filter(|block| *block >= 8)?;
        (self.balance, self.demand) = (self.balance - block, self.demand + block as f64);
        Some(block)
    }

    /// Takes back what a thread has not used of its block.
    pub(super) fn unlend(&mut self, amount: u64) {
        (self.balance, self.demand) = (self.balance + amount, self.demand - amount as f64);
    }

    /// Refunds all but `kept`.
    pub(super) fn cut_to(&mut self, kept: u64) {
        let surplus = self.balance.saturating_sub(kept);
        self.balance -= surplus;
        self.refunds.extend((surplus > 0).then_some((self.period, surplus)));
    }

    /// The size that a lease should have now.
    pub(super) fn size(&self, terms: &Terms, now: Nanos, round_trip: Nanos) -> u64 {
        let demand = (self.demand - self.last_units) * self.fading(now);
        if terms.limit < MIN_LEASED_LIMIT || demand <= self.last_units / 10.0 {
            return 0;
        }
        let horizon = HORIZON + 2 * round_trip;
        let lasting =
            self.until.checked_sub(now).filter(|left| *left > round_trip).map_or(horizon, |left| horizon.min(2 * left));
        let wanted = (demand * lasting as f64 / REVIEW as f64).ceil() as u64;
        // A replica that dies takes its lease with it. Of a long window, all leases together are thus a hundredth.
        let small = terms.limit / 100 / terms.shares;
        let most = (terms.limit as f64 * horizon as f64 / terms.interval as f64) as u64;
        wanted.max(small.min(SMALL_LEASE)).min(most.max(small))
    }
}
