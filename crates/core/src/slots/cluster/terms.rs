//! What a rule in cluster mode allows: the fleet in all, and one replica while it is on its own.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;

use super::{Algorithm, Link, TokenRequest, ledger::MAX_LEASE};
use crate::{
    Clock,
    clock::{Nanos, nanos},
    engine::Engine,
    key::{Key, KeyMap, named_keys},
    leap_array::Span,
    limit::{CompactRate, Keyed, KeyedCap, KeyedLimiter, Rate, TokenBucket},
    rules::{ClusterConfig, KeySource, KeyedLimit, LimitApp, Rule, ThresholdType, ValueMatch},
};

/// Keeps sums exact as floats, which is how scripts count.
const MAX_LIMIT: u64 = 1 << 50;
/// How long a value keeps its reserve after its last call that could not wait.
const STANDBY: Duration = Duration::from_secs(10);

pub(super) struct Terms {
    pub(super) link: Arc<Link>,
    pub(super) clock: Clock,
    /// The same on every replica that has the rule.
    pub(super) name: String,
    pub(super) fallback_to_local: bool,
    pub(super) share: Share,
    /// The rule has been changed or removed.
    retired: AtomicBool,
}

/// The limit that this replica enforces by itself.
pub(super) struct Share {
    link: Arc<Link>,
    quota: Quota,
    cap: Arc<KeyedCap>,
    /// With the size of the fleet that it was cut for.
    limiter: ArcSwap<(u32, KeyedLimiter)>,
}

/// A rule's thresholds, as it states them.
pub(super) struct Quota {
    pub(super) config: ClusterConfig,
    algorithm: Algorithm,
    interval: Duration,
    count: f64,
    items: KeyMap<u64>,
}

impl Quota {
    pub(super) fn of(rule: &Rule) -> Option<Self> {
        let config = rule.cluster()?.clone();
        let keyed = |limit: &KeyedLimit| {
            let items = limit.items.iter().flat_map(|(text, count)| named_keys(text).map(|key| (key, *count)));
            (Algorithm::TokenBucket { burst: limit.burst }, limit.interval, limit.count as f64, items.collect())
        };
        let (algorithm, interval, count, items) = match rule {
            Rule::Flow(rule) => {
                (Algorithm::Window { buckets: rule.buckets() }, rule.interval, rule.count, KeyMap::default())
            }
            Rule::ParamFlow(rule) => keyed(&rule.limit),
            Rule::GatewayFlow(rule) => keyed(&rule.limit),
            _ => return None,
        };
        Some(Self { config, algorithm, interval, count, items })
    }

    /// Names what `rule` counts and how, and leaves its thresholds out, so that a new one meets what has been used.
    ///
    /// Replicas of different releases must agree on this text. Changing it calls for a new version of the keys.
    pub(super) fn name(&self, rule: &Rule) -> String {
        let subject = match (self.config.flow_id, rule.resource()) {
            (Some(id), _) => serde_json::json!(id),
            (None, resource) => serde_json::json!(resource),
        };
        let scope = match rule {
            Rule::Flow(rule) => match &rule.limit_app {
                LimitApp::Default => vec!["default".into()],
                LimitApp::Other => vec!["other".into()],
                LimitApp::Origin(origin) => vec![origin.clone()],
            },
            Rule::ParamFlow(rule) => vec![rule.index.to_string()],
            Rule::GatewayFlow(rule) => {
                rule.key.iter().flat_map(|key| gateway_scope(&key.source, key.pattern.as_ref())).collect()
            }
            _ => Vec::new(),
        };
        let buckets = if let Algorithm::Window { buckets } = self.algorithm { buckets } else { 0 };
        let (millis, total) = (self.interval.as_millis() as u64, self.config.threshold == ThresholdType::Total);
        serde_json::json!([rule.kind().to_string(), subject, scope, millis, buckets, total, rule.is_shadow()])
            .to_string()
    }

    fn count(&self, key: Key) -> f64 {
        self.items.get(&key).map_or(self.count, |count| *count as f64)
    }

    fn for_fleet(&self, amount: f64, replicas: u32) -> u64 {
        let factor = if self.config.threshold == ThresholdType::PerReplica { replicas } else { 1 };
        ((amount * f64::from(factor)) as u64).min(MAX_LIMIT)
    }

    /// A share that rounds to nothing would refuse every call, so it is at least one.
    fn for_replica(&self, amount: f64, replicas: u32) -> u64 {
        let total = self.for_fleet(amount, replicas);
        (total / u64::from(replicas)).max(total.min(1))
    }

    fn limiter(&self, replicas: u32, previous: Option<&KeyedLimiter>, cap: &Arc<KeyedCap>) -> KeyedLimiter {
        match self.algorithm {
            Algorithm::Window { buckets } => {
                let (count, span) = (self.for_replica(self.count, replicas), Span::new(self.interval, buckets));
                let previous = if let Some(KeyedLimiter::Rate(previous)) = previous { Some(previous) } else { None };
                let rate = CompactRate(Rate { count: count as f64, span, warm_up: None });
                KeyedLimiter::Rate(Keyed::new(rate, KeyMap::default(), previous, cap))
            }
            Algorithm::TokenBucket { burst } => {
                let burst = self.for_fleet(burst as f64, replicas) / u64::from(replicas);
                let bucket = |count| TokenBucket::new(self.for_replica(count, replicas), burst, self.interval);
                let items = self.items.iter().map(|(key, count)| (*key, bucket(*count as f64))).collect();
                let previous = if let Some(KeyedLimiter::TokenBucket(old)) = previous { Some(old) } else { None };
                KeyedLimiter::TokenBucket(Keyed::new(bucket(self.count), items, previous, cap))
            }
        }
    }
}

fn gateway_scope(source: &KeySource, pattern: Option<&ValueMatch>) -> impl Iterator<Item = String> {
    let source = match source {
        KeySource::ClientIp => "ip".into(),
        KeySource::Host => "host".into(),
        KeySource::Header(name) => format!("header {}", name.to_ascii_lowercase()),
        KeySource::Query(name) => format!("query {name}"),
        KeySource::Cookie(name) => format!("cookie {name}"),
    };
    std::iter::once(source).chain(pattern.map(|pattern| match pattern {
        ValueMatch::Exact(text) => format!("exact {text}"),
        ValueMatch::Prefix(text) => format!("prefix {text}"),
        ValueMatch::Regex(text) => format!("regex {text}"),
        ValueMatch::Contains(text) => format!("contains {text}"),
    }))
}

impl Terms {
    /// The share goes on from that of `previous`.
    pub(super) fn new(engine: &Engine, name: String, quota: Quota, previous: Option<&Self>) -> Self {
        let (link, cap) = (engine.cluster.clone(), engine.keyed_cap.clone());
        let previous = previous.map(|previous| previous.share.limiter.load_full());
        let limiter = quota.limiter(1, previous.as_ref().map(|previous| &previous.1), &cap);
        let fallback_to_local = quota.config.fallback_to_local;
        let share = Share { link: link.clone(), quota, cap, limiter: ArcSwap::from_pointee((1, limiter)) };
        Self { link, clock: engine.clock.clone(), name, fallback_to_local, share, retired: AtomicBool::new(false) }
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
        let quota = &self.share.quota;
        match (quota.for_fleet(quota.count(key), replicas), quota.algorithm) {
            (limit @ 1.., Algorithm::TokenBucket { burst }) => limit + quota.for_fleet(burst as f64, replicas),
            (limit, _) => limit,
        }
    }

    /// A request that asks for nothing yet.
    pub(super) fn request(&self, key: Key, counter: Arc<str>) -> TokenRequest {
        let (quota, replicas) = (&self.share.quota, self.link.replicas());
        let algorithm = match quota.algorithm {
            Algorithm::TokenBucket { burst } => {
                Algorithm::TokenBucket { burst: quota.for_fleet(burst as f64, replicas) }
            }
            window => window,
        };
        TokenRequest {
            counter,
            algorithm,
            limit: quota.for_fleet(quota.count(key), replicas),
            interval: quota.interval,
            replicas,
            refunds: Vec::new(),
            reserve: None,
            least: 1,
            need: 0,
            spare: 0,
            lease: MAX_LEASE,
        }
    }
}

impl Share {
    /// Uses the limiter, cut for the fleet as it now is. Each cut keeps what has been used.
    pub(super) fn with<R>(&self, using: impl FnOnce(&KeyedLimiter) -> R) -> R {
        let (current, replicas) = (self.limiter.load(), self.link.replicas());
        if current.0 == replicas {
            return using(&current.1);
        }
        let recut = Arc::new((replicas, self.quota.limiter(replicas, Some(&current.1), &self.cap)));
        self.limiter.store(recut.clone());
        using(&recut.1)
    }

    /// Counts calls that the fleet's limit admitted, so that an outage does not begin with a fresh share.
    pub(super) fn count(&self, key: Key, units: u64, now: Nanos) {
        if units > 0 && self.quota.config.fallback_to_local {
            self.with(|limiter| limiter.count(key, units.try_into().unwrap_or(u32::MAX), now));
        }
    }
}
