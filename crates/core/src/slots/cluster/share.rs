//! The limit that a replica enforces by itself, while the token service is away.

use std::sync::Arc;

use arc_swap::ArcSwap;

use super::{Algorithm, Link, thresholds::Thresholds};
use crate::{
    base::{Key, KeyMap, Nanos, Span},
    engine::Engine,
    limit::{CompactRate, KeyedCap, KeyedLimiter, Rate, TokenBucket, keyed_limiter},
};

pub(super) struct Share {
    link: Arc<Link>,
    thresholds: Arc<Thresholds>,
    cap: Arc<KeyedCap>,
    /// With the size of the fleet that it was cut for.
    limiter: ArcSwap<(u32, KeyedLimiter)>,
}

impl Share {
    /// A share that goes on from what `previous` has used.
    pub(super) fn new(engine: &Engine, thresholds: Arc<Thresholds>, previous: Option<&Self>) -> Self {
        let (link, cap) = (engine.cluster.clone(), engine.keyed_cap.clone());
        let previous = previous.map(|previous| previous.limiter.load_full());
        let limiter = cut(&thresholds, 1, previous.as_ref().map(|previous| &previous.1), &cap);
        Self { link, thresholds, cap, limiter: ArcSwap::from_pointee((1, limiter)) }
    }

    /// Uses the limiter, cut for the fleet as it now is. Each cut keeps what has been used.
    pub(super) fn with<R>(&self, using: impl FnOnce(&KeyedLimiter) -> R) -> R {
        let (current, replicas) = (self.limiter.load(), self.link.replicas());
        if current.0 == replicas {
            return using(&current.1);
        }
        let recut = Arc::new((replicas, cut(&self.thresholds, replicas, Some(&current.1), &self.cap)));
        self.limiter.store(recut.clone());
        using(&recut.1)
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

fn cut(thresholds: &Thresholds, replicas: u32, previous: Option<&KeyedLimiter>, cap: &Arc<KeyedCap>) -> KeyedLimiter {
    let (count, interval) = (thresholds.count, thresholds.interval);
    let share = |count| thresholds.for_replica(count, replicas);
    match thresholds.algorithm {
        Algorithm::Window { buckets } => {
            let rate = Rate { count: share(count) as f64, span: Span::new(interval, buckets), warm_up: None };
            keyed_limiter!(Rate, CompactRate(rate), KeyMap::default(), previous, cap)
        }
        Algorithm::TokenBucket { burst } => {
            let burst = thresholds.for_fleet(burst as f64, replicas) / u64::from(replicas);
            let bucket = |count| TokenBucket::new(share(count), burst, interval);
            let items = thresholds.items.iter().map(|(key, count)| (*key, bucket(*count as f64))).collect();
            keyed_limiter!(TokenBucket, bucket(count), items, previous, cap)
        }
    }
}
