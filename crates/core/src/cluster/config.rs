//! What all the counters of one rule have in common.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use super::{Algorithm, Link, TokenRequest, lease::MAX_LEASE, share::Share, thresholds::Thresholds};
use crate::{
    base::{Clock, Key, Nanos, nanos},
    limit::KeyedCap,
};

/// How long a value keeps its reserve after its last call that could not wait.
const STANDBY: Duration = Duration::from_secs(10);

pub(super) struct Config {
    pub(super) link: Arc<Link>,
    pub(super) clock: Clock,
    /// The same on every replica that has the rule.
    pub(super) name: String,
    pub(super) fallback_to_local: bool,
    pub(super) share: Share,
    thresholds: Arc<Thresholds>,
    /// The rule has been changed or removed.
    retired: AtomicBool,
}

impl Config {
    pub(super) fn new(
        link: &Arc<Link>,
        clock: &Clock,
        cap: &Arc<KeyedCap>,
        name: String,
        thresholds: Thresholds,
    ) -> Self {
        let (fallback_to_local, thresholds) = (thresholds.config.fallback_to_local, Arc::new(thresholds));
        let (share, link, clock) = (Share::new(link, thresholds.clone(), cap), link.clone(), clock.clone());
        Self { link, clock, name, fallback_to_local, share, thresholds, retired: AtomicBool::new(false) }
    }

    pub(super) fn retire(&self) {
        self.retired.store(true, Relaxed);
    }

    /// How long a reserve outlasts the last call that could not wait.
    pub(super) fn standby(&self, key: Key) -> Nanos {
        let replicas = self.link.replicas();
        if self.retired.load(Relaxed) {
            0
        } else if key == Key::NO_VALUE && self.capacity(key, replicas) > replicas.into() {
            // There is one such counter for a rule, and quiet replicas cannot hold all of its quota.
            Nanos::MAX
        } else if self.link.has_many_reserves() {
            0
        } else {
            nanos(STANDBY)
        }
    }

    /// The largest call that the fleet could ever admit.
    pub(super) fn capacity(&self, key: Key, replicas: u32) -> u64 {
        let rule = &self.thresholds;
        match (rule.for_fleet(rule.count(key), replicas), rule.algorithm) {
            (limit @ 1.., Algorithm::TokenBucket { burst }) => limit + rule.for_fleet(burst as f64, replicas),
            (limit, _) => limit,
        }
    }

    /// A request that asks for nothing yet.
    pub(super) fn request(&self, key: Key, counter: Arc<str>) -> TokenRequest {
        let (rule, replicas) = (&self.thresholds, self.link.replicas());
        let algorithm = match rule.algorithm {
            Algorithm::TokenBucket { burst } => {
                Algorithm::TokenBucket { burst: rule.for_fleet(burst as f64, replicas) }
            }
            window => window,
        };
        TokenRequest {
            counter,
            algorithm,
            limit: rule.for_fleet(rule.count(key), replicas),
            interval: rule.interval,
            replicas,
            refunds: Vec::new(),
            on_credit: 0,
            starved: false,
            reserve: None,
            least: 1,
            need: 0,
            spare: 0,
            lease: MAX_LEASE,
        }
    }
}
