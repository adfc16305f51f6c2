//! What a rule in cluster mode states, and the name of its counters.

use std::time::Duration;

use super::Algorithm;
use crate::{
    base::{Key, KeyMap, Nanos, Span, item_keys, nanos},
    rules::{ClusterConfig, Counts, Grade, KeySource, KeyedLimit, LimitApp, Period, Rule, ThresholdType, ValueMatch},
};

/// Keeps sums exact as floats, which is how scripts count.
const MAX_LIMIT: u64 = 1 << 50;
/// The slots of a replica that has gone silent come back after this long.
const SLOT_LIFETIME: Duration = Duration::from_secs(3);

/// A rule's thresholds, as it states them.
#[derive(PartialEq)]
pub(super) struct Thresholds {
    config: ClusterConfig,
    algorithm: Algorithm,
    interval: Duration,
    pub(super) count: f64,
    items: KeyMap<u64>,
    tiers: Vec<f64>,
}

/// What they come to for one counter, in the fleet as it now is.
pub(super) struct Terms {
    pub(super) algorithm: Algorithm,
    pub(super) interval: Nanos,
    pub(super) limit: u64,
    /// The limit with its burst.
    pub(super) capacity: u64,
    /// This process has one of so many equal shares.
    pub(super) shares: u64,
    /// The window over which use of the share counts.
    pub(super) span: Span,
    pub(super) falls_back: bool,
    pub(super) has_tiers: bool,
}

impl Terms {
    pub(super) fn is_concurrency(&self) -> bool {
        matches!(self.algorithm, Algorithm::Concurrency { .. })
    }
}

impl Thresholds {
    pub(super) fn of(rule: &Rule) -> Option<Self> {
        let config = rule.cluster()?.clone();
        let keyed = |limit: &KeyedLimit| {
            let algorithm = Algorithm::TokenBucket { burst: limit.burst };
            (limit.grade, algorithm, limit.interval, limit.count as f64, item_keys(limit).collect())
        };
        let (grade, algorithm, interval, count, items) = match rule {
            Rule::Flow(rule) => {
                let is_monthly = rule.period == Some(Period::Month);
                let algorithm =
                    if is_monthly { Algorithm::Month } else { Algorithm::Window { buckets: rule.buckets() } };
                (rule.grade, algorithm, rule.interval, rule.count, KeyMap::default())
            }
            Rule::ParamFlow(rule) => keyed(&rule.limit),
            Rule::GatewayFlow(rule) => keyed(&rule.limit),
            _ => return None,
        };
        let (algorithm, interval) = match grade {
            Grade::Qps => (algorithm, interval),
            Grade::Concurrency => (Algorithm::Concurrency { holder: 0, held: 0 }, SLOT_LIFETIME),
        };
        let tiers = if let Rule::Flow(rule) = rule { rule.tiers.values().copied().collect() } else { Vec::new() };
        Some(Self { config, algorithm, interval, count, items, tiers })
    }

    pub(super) fn terms(&self, key: Key, tier: u8, replicas: u32) -> Terms {
        let factor = if self.config.threshold == ThresholdType::PerReplica { replicas } else { 1 };
        let for_fleet = |amount: f64| ((amount * f64::from(factor)) as u64).min(MAX_LIMIT);
        let of_tier = self.tiers.get(usize::from(tier).wrapping_sub(1)).copied();
        let limit =
            for_fleet(of_tier.or_else(|| self.items.get(&key).map(|count| *count as f64)).unwrap_or(self.count));
        let (algorithm, capacity, span) = match self.algorithm {
            Algorithm::Window { buckets } => (self.algorithm, limit, Span::new(self.interval, buckets)),
            Algorithm::Month => (self.algorithm, limit, Span::MONTH),
            Algorithm::TokenBucket { burst } => {
                let burst = if limit > 0 { for_fleet(burst as f64) } else { 0 };
                let intervals = (1 + burst / limit.max(1)).min(1000) as u32;
                (Algorithm::TokenBucket { burst }, limit + burst, Span::new(self.interval * intervals, 20))
            }
            Algorithm::Concurrency { .. } => (self.algorithm, limit, Span::new(self.interval, 2)),
        };
        let (interval, falls_back) = (nanos(self.interval), self.config.fallback_to_local);
        Terms {
            algorithm,
            interval,
            limit,
            capacity,
            shares: replicas.into(),
            span,
            falls_back,
            has_tiers: !self.tiers.is_empty(),
        }
    }

    /// Names what `rule` counts and how, and leaves its thresholds out, so that a new one meets what has been used.
    ///
    /// Replicas of different releases must agree on this text. Changing it calls for a new version of the keys.
    pub(super) fn name(&self, rule: &Rule) -> String {
        let subject = match (self.config.flow_id, rule.resource()) {
            (Some(id), _) => serde_json::json!(id),
            (None, resource) => serde_json::json!(resource),
        };
        let mut scope = match rule {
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
        scope.extend(matches!(rule, Rule::Flow(rule) if rule.counts == Counts::Calls).then(|| "calls".into()));
        let buckets = match self.algorithm {
            Algorithm::Window { buckets } => buckets.into(),
            Algorithm::TokenBucket { .. } => 0,
            Algorithm::Concurrency { .. } => -1_i64,
            Algorithm::Month => -2,
        };
        let (millis, total) = (self.interval.as_millis() as u64, self.config.threshold == ThresholdType::Total);
        serde_json::json!([rule.kind().to_string(), subject, scope, millis, buckets, total, rule.is_shadow()])
            .to_string()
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
