//! What the service last said of a counter, and what follows from that as time passes.
//!
//! Times count from when the request was sent. So they are never late, and the fleet's clocks need not agree.

use super::{Algorithm, TokenGrant, thresholds::Terms};
use crate::base::{Nanos, SECOND, nanos};

/// After this long, a call that can wait asks again. A count of running calls then says nothing at all.
pub(super) const FRESH_FOR: Nanos = SECOND;

#[derive(Debug, Default)]
pub(super) struct Reading {
    /// Zero if the service has never answered.
    pub(super) sent: Nanos,
    pub(super) round_trip: Nanos,
    /// Its counts are oldest first.
    pub(super) grant: TokenGrant,
    pub(super) period_end: Nanos,
}

impl Reading {
    pub(super) fn new(mut grant: TokenGrant, sent: Nanos, now: Nanos) -> Self {
        grant.counts.sort_unstable();
        let period_end = sent.saturating_add(nanos(grant.valid_for).max(1));
        Self { sent, round_trip: now.saturating_sub(sent), grant, period_end }
    }

    pub(super) fn age(&self, now: Nanos) -> Nanos {
        now.saturating_sub(self.sent + self.round_trip)
    }

    /// What is still used at `now` of what had been used then.
    pub(super) fn used(&self, terms: &Terms, now: Nanos) -> u64 {
        let all = || self.grant.counts.iter().map(|(_, count)| count).sum::<u64>();
        match terms.algorithm {
            Algorithm::Window { buckets } => {
                self.expiries(terms, buckets).filter(|(expiry, _)| now < *expiry).map(|(_, count)| count).sum()
            }
            Algorithm::Month if now >= self.period_end => 0,
            Algorithm::TokenBucket { .. } if now >= self.period_end => {
                let intervals = 1.0 + (now - self.period_end) as f64 / terms.interval as f64;
                all().min(terms.capacity).saturating_sub((intervals * terms.limit as f64) as u64)
            }
            Algorithm::Concurrency { .. } if self.age(now) >= FRESH_FOR => 0,
            Algorithm::Month | Algorithm::TokenBucket { .. } | Algorithm::Concurrency { .. } => all(),
        }
    }

    /// When time alone takes what is used at `now` down by `excess`, if it does. This one is never early.
    pub(super) fn freed_at(&self, terms: &Terms, now: Nanos, excess: u64) -> Option<Nanos> {
        let (mut used, most) = (self.used(terms, self.sent), self.used(terms, now).saturating_sub(excess));
        let earliest = match terms.algorithm {
            Algorithm::Window { buckets } => self.expiries(terms, buckets).find_map(|(expiry, count)| {
                used = used.saturating_sub(count);
                (used <= most && now < expiry).then_some(expiry)
            }),
            Algorithm::TokenBucket { .. } => {
                let intervals = used.min(terms.capacity).saturating_sub(most) as f64 / terms.limit as f64;
                Some(self.period_end.saturating_add(((intervals - 1.0) * terms.interval as f64).ceil() as Nanos))
            }
            Algorithm::Month => Some(self.period_end),
            Algorithm::Concurrency { .. } => None,
        };
        earliest.map(|time| time.saturating_add(self.round_trip))
    }

    /// When each count leaves the window.
    fn expiries(&self, terms: &Terms, buckets: u32) -> impl Iterator<Item = (Nanos, u64)> {
        let length = terms.interval / Nanos::from(buckets);
        let to_go = move |period: u64| (period + u64::from(buckets) - 1).saturating_sub(self.grant.period);
        self.grant.counts.iter().map(move |(period, count)| (self.period_end + to_go(*period) * length, *count))
    }
}
