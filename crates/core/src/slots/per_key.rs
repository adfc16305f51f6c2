//! A limit for each origin or value, on this replica or across the fleet.

use std::sync::Arc;

use super::{Hold, Seat, cluster::ClusterLimit};
use crate::{
    base::{Key, Nanos, Refusal},
    limit::KeyedLimiter,
};

#[derive(Clone)]
pub(super) enum PerKey {
    Local(KeyedLimiter),
    Cluster(Arc<ClusterLimit>),
}

impl PerKey {
    /// `text` is what `key` stands for.
    #[inline(always)]
    pub(super) fn take(&self, seat: &mut Seat<'_>, key: Key, text: &str) -> Result<(), Refusal> {
        match self {
            Self::Local(limiter) => seat.take_keyed(limiter, key, text),
            Self::Cluster(limit) => limit.take(seat, key, text),
        }
    }

    pub(super) fn give_back(&self, hold: Hold, units: u32) {
        match self {
            Self::Local(limiter) => hold.give_back(limiter, units),
            Self::Cluster(limit) => limit.give_back(hold, units),
        }
    }

    pub(super) fn is_concurrency(&self) -> bool {
        self.local().is_some_and(KeyedLimiter::is_concurrency)
    }

    pub(super) fn most_refused(&self, now: Nanos) -> Vec<(String, u64)> {
        match self {
            Self::Local(limiter) => limiter.most_refused(now),
            Self::Cluster(limit) => limit.most_refused(now),
        }
    }

    /// The limiter, if it makes no call wait that lacks priority.
    #[inline(always)]
    pub(super) fn at_once(&self) -> Option<&KeyedLimiter> {
        self.local().filter(|limiter| !matches!(limiter, KeyedLimiter::Pace(_)))
    }

    #[inline(always)]
    pub(super) fn local(&self) -> Option<&KeyedLimiter> {
        if let Self::Local(limiter) = self { Some(limiter) } else { None }
    }

    pub(super) fn cluster(&self) -> Option<&Arc<ClusterLimit>> {
        if let Self::Cluster(limit) = self { Some(limit) } else { None }
    }
}
