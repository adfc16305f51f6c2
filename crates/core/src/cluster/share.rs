//! The limit that a replica enforces by itself, while the token service is away.

use std::sync::Arc;

use arc_swap::ArcSwap;

use super::{Algorithm, Link, thresholds::Thresholds};
use crate::{
    base::{Key, Nanos, Span},
    limit::{CompactRate, Keyed, KeyedCap, KeyedLimiter, Rate, TokenBucket},
};

pub(super) struct Share {
    link: Arc<Link>,
    thresholds: Arc<Thresholds>,
    cap: Arc<KeyedCap>,
    /// With the size of the fleet that it was cut for.
    limiter: ArcSwap<(u32, KeyedLimiter)>,
}

impl Share {
    pub(super) fn new(link: &Arc<Link>, thresholds: Arc<Thresholds>, cap: &Arc<KeyedCap>) -> Self {
        let limiter = ArcSwap::from_pointee((1, cut(&thresholds, 1, cap)));
        Self { link: link.clone(), thresholds, cap: cap.clone(), limiter }
    }

    /// Goes on from what `old` has used.
    pub(super) fn inherit(&self, old: &Self) {
        self.recut(1, &old.limiter.load().1);
    }

    fn recut(&self, replicas: u32, old: &KeyedLimiter) -> KeyedLimiter {
        let mut limiter = cut(&self.thresholds, replicas, &self.cap);
        limiter.inherit(old, 0);
        self.limiter.store(Arc::new((replicas, limiter.clone())));
        limiter
    }

    /// Uses the limiter, cut for the fleet as it now is. Each cut keeps what has been used.
    pub(super) fn with<R>(&self, using: impl FnOnce(&KeyedLimiter) -> R) -> R {
        let (current, replicas) = (self.limiter.load(), self.link.replicas());
        if current.0 == replicas { using(&current.1) } else { using(&self.recut(replicas, &current.1)) }
    }

    /// What the calls that this replica has admitted leave of it, and at least one.
    pub(super) fn left(&self, key: Key, now: Nanos) -> u64 {
        self.with(|limiter| limiter.quota(key, now)).map_or(0, |quota| quota.remaining).max(1)
    }

    /// Counts calls that the fleet's limit admitted, so that neither an outage nor a reload brings a fresh share.
    pub(super) fn count(&self, key: Key, units: u64, now: Nanos) {
        if units > 0 {
            self.with(|limiter| limiter.count(key, units.try_into().unwrap_or(u32::MAX), now));
        }
    }
}

fn cut(thresholds: &Thresholds, replicas: u32, cap: &Arc<KeyedCap>) -> KeyedLimiter {
    let (count, interval) = (thresholds.count, thresholds.interval);
    let share = |count| thresholds.for_replica(count, replicas);
    match thresholds.algorithm {
        Algorithm::Window { buckets } => {
            let rate = Rate { count: share(count) as f64, span: Span::new(interval, buckets), warm_up: None };
            KeyedLimiter::Rate(Keyed::new(CompactRate(rate), [], cap))
        }
        Algorithm::TokenBucket { burst } => {
            let burst = thresholds.for_fleet(burst as f64, replicas) / u64::from(replicas);
            let bucket = |count| TokenBucket::new(share(count), burst, interval);
            let items = thresholds.items.iter().map(|(key, count)| (*key, bucket(*count as f64)));
            KeyedLimiter::TokenBucket(Keyed::new(bucket(count), items, cap))
        }
    }
}
