//! What a rule in cluster mode states, and the name of its counters.

use std::time::Duration;

use super::Algorithm;
use crate::{
    base::{Key, KeyMap, item_keys},
    rules::{ClusterConfig, KeySource, KeyedLimit, LimitApp, Rule, ThresholdType, ValueMatch},
};

/// Keeps sums exact as floats, which is how scripts count.
const MAX_LIMIT: u64 = 1 << 50;

/// A rule's thresholds, as it states them.
pub(super) struct Thresholds {
    pub(super) config: ClusterConfig,
    pub(super) algorithm: Algorithm,
    pub(super) interval: Duration,
    pub(super) count: f64,
    pub(super) items: KeyMap<u64>,
}

impl Thresholds {
    pub(super) fn of(rule: &Rule) -> Option<Self> {
        let config = rule.cluster()?.clone();
        let keyed = |limit: &KeyedLimit| {
            (
                Algorithm::TokenBucket { burst: limit.burst },
                limit.interval,
                limit.count as f64,
                item_keys(limit).collect(),
            )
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

    pub(super) fn count(&self, key: Key) -> f64 {
        self.items.get(&key).map_or(self.count, |count| *count as f64)
    }

    pub(super) fn for_fleet(&self, amount: f64, replicas: u32) -> u64 {
        let factor = if self.config.threshold == ThresholdType::PerReplica { replicas } else { 1 };
        ((amount * f64::from(factor)) as u64).min(MAX_LIMIT)
    }

    /// A share that rounds to nothing would refuse every call, so it is at least one.
    pub(super) fn for_replica(&self, amount: f64, replicas: u32) -> u64 {
        let total = self.for_fleet(amount, replicas);
        (total / u64::from(replicas)).max(total.min(1))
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
