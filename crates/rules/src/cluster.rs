//! The settings of a limit that a whole fleet shares.

/// How a rule in cluster mode shares its limit.
///
/// ```
/// use tower_sentinel_rules::{ClusterConfig, FlowRule, Rule};
///
/// let rule = Rule::from(FlowRule::qps("orders", 1000).cluster(ClusterConfig::total()));
/// assert!(rule.cluster().is_some_and(|config| config.fallback_to_local));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ClusterConfig {
    /// Names the shared counter. Without one, the counter is named after the rule.
    pub flow_id: Option<u64>,
    /// What `count` stands for.
    pub threshold: ThresholdType,
    /// While the token service is unreachable, each replica enforces its share. If false, calls pass.
    pub fallback_to_local: bool,
}

/// What the `count` of a rule in cluster mode stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ThresholdType {
    /// The fleet may admit `count` times the number of live replicas.
    PerReplica,
    /// The fleet may admit `count` in all.
    Total,
}

impl ClusterConfig {
    /// `count` is the fleet's total.
    pub fn total() -> Self {
        Self { flow_id: None, threshold: ThresholdType::Total, fallback_to_local: true }
    }

    /// The fleet's total is `count` times the number of live replicas.
    pub fn per_replica() -> Self {
        Self { threshold: ThresholdType::PerReplica, ..Self::total() }
    }

    /// Names the shared counter.
    #[must_use]
    pub fn flow_id(mut self, id: u64) -> Self {
        self.flow_id = Some(id);
        self
    }

    /// Lets calls pass while the token service is unreachable.
    #[must_use]
    pub fn fail_open(mut self) -> Self {
        self.fallback_to_local = false;
        self
    }
}
