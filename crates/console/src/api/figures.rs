//! The engine's figures as the API writes them.

use std::time::Duration;

use serde::Serialize;
use tower_sentinel_core::{
    Counts, NodeStats,
    rules::{DegradeRule, FlowRule, Grade, LimitApp, Rule, Strategy, Trip},
};

pub(super) fn millis(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Period {
    pub(super) passed: u64,
    pub(super) blocked: u64,
    pub(super) completed: u64,
    pub(super) errors: u64,
    pub(super) cancelled: u64,
    pub(super) mean_rt_ms: Option<f64>,
}

impl Period {
    pub(super) fn calls(&self) -> u64 {
        self.passed + self.blocked
    }
}

impl From<Counts> for Period {
    fn from(counts: Counts) -> Self {
        let Counts { passed, blocked, completed, errors, cancelled, .. } = counts;
        Self { passed, blocked, completed, errors, cancelled, mean_rt_ms: counts.mean_rt().map(millis) }
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Stats {
    /// The last whole second.
    pub(super) second: Period,
    pub(super) minute: Period,
    pub(super) total: Period,
    pub(super) in_flight: u64,
}

impl From<NodeStats> for Stats {
    fn from(stats: NodeStats) -> Self {
        let NodeStats { last_second, minute, total, in_flight, .. } = stats;
        Self { second: last_second.into(), minute: minute.into(), total: total.into(), in_flight }
    }
}

#[derive(Serialize)]
pub(super) struct Second {
    /// Its start, in seconds since the Unix epoch.
    time: u64,
    #[serde(flatten)]
    counts: Period,
}

/// The whole seconds of a history. The last is in progress, and would always look like a dip.
pub(super) fn whole_seconds(mut history: Vec<(Duration, Counts)>) -> Vec<Second> {
    history.pop();
    history.into_iter().map(|(start, counts)| Second { time: start.as_secs(), counts: counts.into() }).collect()
}

/// The tightest thresholds that hold for all callers together, which are those that a chart of the total can show.
#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Limits {
    pub(super) per_second: Option<f64>,
    concurrency: Option<f64>,
    rt_ms: Option<f64>,
}

impl Limits {
    pub(super) fn of<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> Self {
        let mut limits = Self::default();
        for rule in rules.into_iter().filter(|rule| !rule.is_shadow()) {
            match rule {
                Rule::Flow(
                    rule @ FlowRule {
                        limit_app: LimitApp::Default, strategy: Strategy::Direct, adaptive: false, ..
                    },
                ) => {
                    limits.add(rule.grade, rule.count, rule.interval);
                }
                Rule::GatewayFlow(rule) if rule.key.is_none() => {
                    limits.add(rule.limit.grade, rule.limit.count as f64, rule.limit.interval);
                }
                Rule::Degrade(DegradeRule { trip: Trip::SlowRatio { max_rt, .. }, .. }) => {
                    tighten(&mut limits.rt_ms, Some(millis(*max_rt)));
                }
                Rule::System(rule) => {
                    tighten(&mut limits.per_second, rule.qps);
                    tighten(&mut limits.concurrency, rule.max_thread.map(|others| others as f64 + 1.0));
                    tighten(&mut limits.rt_ms, rule.avg_rt.map(millis));
                }
                _ => {}
            }
        }
        limits
    }

    fn add(&mut self, grade: Grade, count: f64, interval: Duration) {
        match grade {
            Grade::Qps => tighten(&mut self.per_second, Some(count / interval.as_secs_f64())),
            Grade::Concurrency => tighten(&mut self.concurrency, Some(count)),
        }
    }
}

fn tighten(limit: &mut Option<f64>, other: Option<f64>) {
    *limit = limit.iter().copied().chain(other).reduce(f64::min);
}

/// A rule as it stands in the document, with the name of its list and a line of plain words.
#[derive(Serialize)]
pub(super) struct Described {
    list: &'static str,
    summary: String,
    rule: Rule,
}

impl From<Rule> for Described {
    fn from(rule: Rule) -> Self {
        let summary = rule.summary().to_string();
        Self { list: rule.kind().key(), summary, rule }
    }
}
