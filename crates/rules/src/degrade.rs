//! Degrade rules: circuit breakers.

use std::time::Duration;

/// A circuit breaker. One on the resource `*` is the default breaker, which guards every resource that has none.
///
/// ```
/// use std::time::Duration;
/// use tower_sentinel_rules::DegradeRule;
///
/// let rule = DegradeRule::error_ratio("payments", 0.5, Duration::from_secs(10)).min_calls(20).probes(3);
/// assert_eq!(rule.probes, 3);
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DegradeRule {
    /// The resource's name, or a pattern if `regex` is set.
    pub resource: String,
    /// Whether `resource` is a pattern.
    pub regex: bool,
    /// A label for logs and reports.
    pub id: Option<String>,
    /// Whether the rule only reports what it would refuse.
    pub shadow: bool,
    /// What opens the breaker.
    pub trip: Trip,
    /// How long it stays open before it lets a probe through: Sentinel's `timeWindow`.
    pub open_for: Duration,
    /// The calls that a window needs before it can open the breaker: Sentinel's `minRequestAmount`.
    pub min_calls: u32,
    /// The length of the fixed window in which calls are counted, in whole milliseconds.
    pub interval: Duration,
    /// The probes that must succeed to close it: `probeNum`.
    pub probes: u32,
}

/// What opens a breaker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trip {
    /// More than `ratio` of the calls, or all of them, took longer than `max_rt`.
    SlowRatio {
        /// The longest acceptable response time. It is rounded to whole milliseconds.
        max_rt: Duration,
        /// From 0 to 1.
        ratio: f64,
    },
    /// More than this share of the calls, or all of them, failed.
    ErrorRatio(f64),
    /// More than this many calls failed.
    ErrorCount(f64),
}

impl DegradeRule {
    /// The resource name of the default breaker.
    pub const DEFAULT_RESOURCE: &str = "*";

    /// Opens for `open_for` when more than `ratio` of the calls take longer than `max_rt`.
    pub fn slow_ratio(resource: impl Into<String>, max_rt: Duration, ratio: f64, open_for: Duration) -> Self {
        Self::new(resource.into(), Trip::SlowRatio { max_rt, ratio }, open_for)
    }

    /// Opens for `open_for` when more than `ratio` of the calls fail.
    pub fn error_ratio(resource: impl Into<String>, ratio: f64, open_for: Duration) -> Self {
        Self::new(resource.into(), Trip::ErrorRatio(ratio), open_for)
    }

    /// Opens for `open_for` when more than `count` calls fail.
    pub fn error_count(resource: impl Into<String>, count: impl Into<f64>, open_for: Duration) -> Self {
        Self::new(resource.into(), Trip::ErrorCount(count.into()), open_for)
    }

    fn new(resource: String, trip: Trip, open_for: Duration) -> Self {
        let interval = Duration::from_secs(1);
        Self { resource, regex: false, id: None, shadow: false, trip, open_for, min_calls: 5, interval, probes: 1 }
    }

    common_builders!(regex);

    /// Sets the calls that a window needs before it can open the breaker. The default is 5.
    #[must_use]
    pub fn min_calls(mut self, calls: u32) -> Self {
        self.min_calls = calls;
        self
    }

    /// Sets the window in which calls are counted. The default is a second.
    #[must_use]
    pub fn per(mut self, interval: Duration) -> Self {
        self.interval = interval;
        self
    }

    /// Sets the probes that must succeed to close the breaker. The default is 1.
    #[must_use]
    pub fn probes(mut self, probes: u32) -> Self {
        self.probes = probes;
        self
    }

    /// Whether it is the default breaker, which each resource without one of its own gets.
    pub fn is_default(&self) -> bool {
        !self.regex && self.resource == Self::DEFAULT_RESOURCE
    }
}
