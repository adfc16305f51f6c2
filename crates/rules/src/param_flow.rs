//! Param flow rules: a limit for each value of one argument.

use std::{collections::BTreeMap, time::Duration};

use super::{ClusterConfig, Grade};

/// A limit for each value of one argument of the call.
///
/// ```
/// use std::time::Duration;
/// use tower_sentinel_rules::{KeyedLimit, ParamFlowRule};
///
/// let per_user = KeyedLimit::qps(100).per(Duration::from_secs(60)).item("gold", 1000);
/// let rule = ParamFlowRule::new("search", 0, per_user);
/// assert_eq!(rule.limit.items["gold"], 1000);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ParamFlowRule {
    /// The resource's name, or a pattern if `regex` is set.
    pub resource: String,
    /// Whether `resource` is a pattern.
    pub regex: bool,
    /// A label for logs and reports.
    pub id: Option<String>,
    /// Whether the rule only reports what it would refuse.
    pub shadow: bool,
    /// The argument's position; -1 is the last. A call without that argument passes.
    pub index: i32,
    /// The limit that each value gets.
    pub limit: KeyedLimit,
}

impl ParamFlowRule {
    /// Limits each value of the argument at `index`.
    pub fn new(resource: impl Into<String>, index: i32, limit: KeyedLimit) -> Self {
        Self { resource: resource.into(), regex: false, id: None, shadow: false, index, limit }
    }

    common_builders!(regex);
}

/// The limit that a param flow or gateway rule gives each key. A rate is a token bucket unless it is paced.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct KeyedLimit {
    /// The threshold of a key that has no item.
    pub count: u64,
    /// What `count` limits.
    pub grade: Grade,
    /// The period that `count` is per, in whole seconds.
    pub interval: Duration,
    /// The tokens that a bucket holds beyond `count`.
    pub burst: u64,
    /// Spaces a key's calls evenly. A call must wait less than this.
    pub pace: Option<Duration>,
    /// The thresholds of particular keys, by their text.
    pub items: BTreeMap<String, u64>,
    /// Shares the limit across a fleet.
    pub cluster: Option<ClusterConfig>,
}

impl KeyedLimit {
    /// The largest valid count or burst. It keeps a bucket's size exact as a float, which is how Redis scripts count.
    pub const MAX_COUNT: u64 = 1_000_000_000_000;

    /// Admits `count` calls a second for each key.
    pub fn qps(count: u64) -> Self {
        let interval = Duration::from_secs(1);
        Self { count, grade: Grade::Qps, interval, burst: 0, pace: None, items: BTreeMap::new(), cluster: None }
    }

    /// Lets `count` calls run at once for each key.
    pub fn concurrency(count: u64) -> Self {
        Self { grade: Grade::Concurrency, ..Self::qps(count) }
    }

    /// Makes `count` a limit per `interval` instead of per second.
    #[must_use]
    pub fn per(mut self, interval: Duration) -> Self {
        self.interval = interval;
        self
    }

    /// Lets a key that has been idle spend `tokens` more than its count.
    #[must_use]
    pub fn burst(mut self, tokens: u64) -> Self {
        self.burst = tokens;
        self
    }

    /// Spaces a key's calls evenly. A call waits for its turn, or is refused if that is `max_wait` away or more.
    #[must_use]
    pub fn pace(mut self, max_wait: Duration) -> Self {
        self.pace = Some(max_wait);
        self
    }

    /// Gives one key its own threshold.
    #[must_use]
    pub fn item(mut self, key: impl ToString, count: u64) -> Self {
        self.items.insert(key.to_string(), count);
        self
    }

    /// Shares the limit across a fleet.
    #[must_use]
    pub fn cluster(mut self, config: ClusterConfig) -> Self {
        self.cluster = Some(config);
        self
    }
}
