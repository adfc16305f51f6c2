//! System rules: limits on all inbound calls together.

use std::time::Duration;

/// Limits on all inbound calls together. Over several rules, the smallest value of each field wins.
///
/// ```
/// use tower_sentinel_rules::SystemRule;
///
/// let rule = SystemRule::new().qps(5000).cpu(0.9);
/// assert_eq!(rule.qps, Some(5000.0));
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct SystemRule {
    /// A label for logs and reports.
    pub id: Option<String>,
    /// Whether the rule only reports what it would refuse.
    pub shadow: bool,
    /// The most calls a second.
    pub qps: Option<f64>,
    /// A call is refused while more than this many others are running, so one more than this can run at once.
    pub max_thread: Option<u64>,
    /// Calls are refused while the last second's mean response time is above this.
    pub avg_rt: Option<Duration>,
    /// Above this one-minute load average, calls beyond the estimated capacity are refused: `highestSystemLoad`.
    pub load: Option<f64>,
    /// Calls are refused while CPU usage, from 0 to 1, is above this: `highestCpuUsage`.
    pub cpu: Option<f64>,
    /// Sheds load when the service is overloaded, with no threshold to tune.
    pub adaptive: bool,
}

impl SystemRule {
    /// A rule with no limit set yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sheds load when the service is overloaded, with no threshold to tune.
    pub fn adaptive() -> Self {
        Self { adaptive: true, ..Self::default() }
    }

    common_builders!();

    /// Admits `count` inbound calls a second.
    #[must_use]
    pub fn qps(mut self, count: impl Into<f64>) -> Self {
        self.qps = Some(count.into());
        self
    }

    /// Refuses a call while more than `count` others are running.
    #[must_use]
    pub fn max_thread(mut self, count: u64) -> Self {
        self.max_thread = Some(count);
        self
    }

    /// Refuses calls while the last second's mean response time is above `limit`.
    #[must_use]
    pub fn avg_rt(mut self, limit: Duration) -> Self {
        self.avg_rt = Some(limit);
        self
    }

    /// Refuses calls beyond the estimated capacity while the load average is above `limit`.
    #[must_use]
    pub fn load(mut self, limit: impl Into<f64>) -> Self {
        self.load = Some(limit.into());
        self
    }

    /// Refuses calls while CPU usage, from 0 to 1, is above `limit`.
    #[must_use]
    pub fn cpu(mut self, limit: f64) -> Self {
        self.cpu = Some(limit);
        self
    }
}
