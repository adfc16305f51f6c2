//! Flow rules: limits on the rate or the concurrency of a resource.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use super::ClusterConfig;

/// A limit on the rate or the concurrency of a resource.
///
/// ```
/// use std::time::Duration;
/// use tower_sentinel_rules::{FlowRule, Rules};
///
/// let rules = Rules::new()
///     .with(FlowRule::qps("orders", 100))
///     .with(FlowRule::qps("orders", 600).per(Duration::from_secs(60)).per_origin())
///     .with(FlowRule::concurrency("reports", 4));
/// assert_eq!(rules.len(), 3);
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FlowRule {
    /// The resource's name, or a pattern if `regex` is set.
    pub resource: String,
    /// Whether `resource` is a pattern.
    pub regex: bool,
    /// A label for logs and reports.
    pub id: Option<String>,
    /// Whether the rule only reports what it would refuse.
    pub shadow: bool,
    /// The threshold.
    pub count: f64,
    /// What `count` limits.
    pub grade: Grade,
    /// The callers that the rule applies to.
    pub limit_app: LimitApp,
    /// The traffic that the rule measures.
    pub strategy: Strategy,
    /// The time that a cold resource takes to rise from a third of `count` to all of it, in whole seconds.
    pub warm_up: Option<Duration>,
    /// Spaces calls evenly, and lets each wait this long at most.
    pub pace: Option<Duration>,
    /// The period that `count` is per, in whole milliseconds.
    pub interval: Duration,
    /// The number of buckets in the window. The default is 2 for a second or less, and 20 for longer.
    pub sample_count: Option<u32>,
    /// Shares the limit across a fleet.
    pub cluster: Option<ClusterConfig>,
    /// The thresholds of the calls that name a tier, in place of `count`.
    pub tiers: BTreeMap<String, f64>,
    /// What a call uses of the limit.
    pub counts: Counts,
    /// Makes `count` a limit for each day or month of the calendar, in place of `interval`.
    pub period: Option<Period>,
    /// Lets a call that finds a concurrency limit full wait this long at most for a slot.
    pub queue: Option<Duration>,
    /// Makes it a limit on concurrency that finds its own threshold, in place of `count`.
    pub adaptive: bool,
    /// Lowers the threshold as memory fills.
    pub memory: Option<MemoryLimit>,
}

/// How a flow rule's threshold falls as memory fills. The marks are shares of the container's limit.
///
/// Up to `low` the threshold is the rule's, and from `high` on it is this `count`. In between it falls evenly.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct MemoryLimit {
    /// The low water mark, from 0 to 1.
    pub low: f64,
    /// The high water mark.
    pub high: f64,
    /// The threshold at the high water mark.
    pub count: f64,
}

/// What a call uses of a flow rule's limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Counts {
    /// Its cost: the estimate with which it is admitted, and then what it is settled for.
    Cost,
    /// One, whatever its cost.
    Calls,
}

/// A part of the calendar, in UTC. A limit starts afresh with each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Period {
    /// From midnight to midnight.
    Day,
    /// From the first of one month to the first of the next.
    Month,
}

impl Period {
    pub(crate) fn as_str(self) -> &'static str {
        ["day", "month"][self as usize]
    }

    /// The longest that it is.
    pub(crate) fn length(self) -> Duration {
        Duration::from_secs(86_400 * [1, 31][self as usize])
    }
}

/// What a threshold limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Grade {
    /// Calls running at once.
    Concurrency,
    /// Calls admitted per period.
    Qps,
}

/// The callers that a flow rule applies to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LimitApp {
    /// All callers, together.
    Default,
    /// Each origin that no other flow rule of the resource names, separately.
    Other,
    /// One origin.
    Origin(String),
}

impl LimitApp {
    /// Reads Sentinel's `limitApp`, in which two names are reserved.
    pub(super) fn named(name: &str) -> Self {
        match name.trim() {
            word if word.is_empty() || word.eq_ignore_ascii_case("default") => Self::Default,
            word if word.eq_ignore_ascii_case("other") => Self::Other,
            origin => Self::Origin(origin.to_owned()),
        }
    }
}

/// The traffic that a flow rule measures.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Strategy {
    /// The resource's own.
    Direct,
    /// That of another resource, which this one gives way to.
    Relate(String),
    /// The resource's calls that came through this entrance.
    Chain(String),
}

impl FlowRule {
    /// Admits `count` calls a second.
    pub fn qps(resource: impl Into<String>, count: impl Into<f64>) -> Self {
        Self {
            resource: resource.into(),
            regex: false,
            id: None,
            shadow: false,
            count: count.into(),
            grade: Grade::Qps,
            limit_app: LimitApp::Default,
            strategy: Strategy::Direct,
            warm_up: None,
            pace: None,
            interval: Duration::from_secs(1),
            sample_count: None,
            cluster: None,
            tiers: BTreeMap::new(),
            counts: Counts::Cost,
            period: None,
            queue: None,
            adaptive: false,
            memory: None,
        }
    }

    /// Lets `count` calls run at once.
    pub fn concurrency(resource: impl Into<String>, count: impl Into<f64>) -> Self {
        Self { grade: Grade::Concurrency, ..Self::qps(resource, count) }
    }

    /// Finds the number of calls that the resource can run at once, and refuses those that it cannot get to.
    pub fn adaptive(resource: impl Into<String>) -> Self {
        Self { adaptive: true, ..Self::concurrency(resource, 0) }
    }

    common_builders!(regex);

    /// Lowers the threshold evenly to `count`, as the share of the container's memory in use rises through `marks`.
    #[must_use]
    pub fn memory(mut self, marks: Range<f64>, count: impl Into<f64>) -> Self {
        self.memory = Some(MemoryLimit { low: marks.start, high: marks.end, count: count.into() });
        self
    }

    /// Makes `count` a limit per `interval` instead of per second.
    #[must_use]
    pub fn per(mut self, interval: Duration) -> Self {
        self.interval = interval;
        self
    }

    /// Makes `count` a limit for each day or month of the calendar.
    #[must_use]
    pub fn period(mut self, period: Period) -> Self {
        (self.period, self.interval) = (Some(period), period.length());
        self
    }

    /// Gives the calls that name `tier` their own threshold. A caller keeps one count, whatever its tier.
    #[must_use]
    pub fn tier(mut self, tier: impl Into<String>, count: impl Into<f64>) -> Self {
        self.tiers.insert(tier.into(), count.into());
        self
    }

    /// Sets what a call uses of the limit. The default is its cost.
    #[must_use]
    pub fn counts(mut self, counts: Counts) -> Self {
        self.counts = counts;
        self
    }

    /// Lets calls wait for a slot of a concurrency limit, first come first served, for `max_wait` at most.
    #[must_use]
    pub fn queue(mut self, max_wait: Duration) -> Self {
        self.queue = Some(max_wait);
        self
    }

    /// Sets the number of buckets in the window. More buckets allow a smaller burst at a bucket's edge.
    #[must_use]
    pub fn sample_count(mut self, buckets: u32) -> Self {
        self.sample_count = Some(buckets);
        self
    }

    /// Applies the rule to one origin only.
    #[must_use]
    pub fn origin(mut self, origin: impl Into<String>) -> Self {
        self.limit_app = LimitApp::Origin(origin.into());
        self
    }

    /// Gives each origin that no other rule names its own limit: Sentinel's `other`.
    #[must_use]
    pub fn per_origin(mut self) -> Self {
        self.limit_app = LimitApp::Other;
        self
    }

    /// Refuses calls while the traffic of `resource` is over the threshold.
    #[must_use]
    pub fn relate(mut self, resource: impl Into<String>) -> Self {
        self.strategy = Strategy::Relate(resource.into());
        self
    }

    /// Limits only the calls that came through `entrance`.
    #[must_use]
    pub fn chain(mut self, entrance: impl Into<String>) -> Self {
        self.strategy = Strategy::Chain(entrance.into());
        self
    }

    /// Starts a cold resource at a third of the rate, and raises it over `period`.
    #[must_use]
    pub fn warm_up(mut self, period: Duration) -> Self {
        self.warm_up = Some(period);
        self
    }

    /// Spaces calls evenly. A call waits for its turn, or is refused if that is more than `max_wait` away.
    #[must_use]
    pub fn pace(mut self, max_wait: Duration) -> Self {
        self.pace = Some(max_wait);
        self
    }

    /// Shares the limit across a fleet.
    #[must_use]
    pub fn cluster(mut self, config: ClusterConfig) -> Self {
        self.cluster = Some(config);
        self
    }

    /// The number of buckets in the window, with the default filled in.
    pub fn buckets(&self) -> u32 {
        self.sample_count.unwrap_or(match self.interval.as_millis() {
            _ if self.period.is_some() => 1,
            0..=1 => 1,
            2..=1000 => 2,
            _ => 20,
        })
    }
}
