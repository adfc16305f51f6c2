//! The thresholds that a table or a chart shows beside the traffic.

use std::time::Duration;

use serde::Serialize;
use tower_sentinel_core::rules::{DegradeRule, Grade, LimitApp, Period, Rule, Strategy, ThresholdType, Trip};
use tower_sentinel_fleet::View;

use super::figures::millis;

/// A table's cell has no room for more.
const MAX_THRESHOLDS: usize = 3;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Limits {
    /// The tightest that hold for all callers together, which are those that a chart of the total can show.
    per_second: Option<f64>,
    concurrency: Option<f64>,
    rt_ms: Option<f64>,
    /// As the rules have them, and the number that are left out.
    thresholds: Vec<Threshold>,
    more: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Threshold {
    /// An adaptive rule has none.
    count: Option<f64>,
    /// Neither for a limit on concurrency.
    interval_ms: Option<f64>,
    period: Option<&'static str>,
    /// The calls that it counts.
    of: Calls,
    /// Whether each replica of the fleet has it to itself.
    per_replica: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
enum Calls {
    All,
    EachOrigin,
    EachKey,
    /// Those of one origin or entrance, or of a related resource.
    Some,
}

impl Limits {
    /// The limits of `rules`, in this process or else in the whole `fleet`.
    pub(super) fn of<'a>(rules: impl IntoIterator<Item = &'a Rule>, fleet: Option<&View>) -> Self {
        let mut limits = Self::default();
        for rule in rules.into_iter().filter(|rule| !rule.is_shadow()) {
            let is_total = rule.cluster().is_some_and(|cluster| cluster.threshold == ThresholdType::Total);
            let replicas = fleet.filter(|_| !is_total).map(|view| view.live().count().max(1) as f64);
            let mut add = |count: Option<f64>, grade, interval: Duration, period, of| {
                let total = count.filter(|_| of == Calls::All).map(|count| count * replicas.unwrap_or(1.0));
                match grade {
                    Grade::Qps => tighten(&mut limits.per_second, total.map(|total| total / interval.as_secs_f64())),
                    Grade::Concurrency => tighten(&mut limits.concurrency, total),
                }
                let interval_ms = (grade == Grade::Qps).then(|| millis(interval));
                limits.thresholds.push(Threshold { count, interval_ms, period, of, per_replica: replicas.is_some() });
            };
            let second = Duration::from_secs(1);
            match rule {
                Rule::Flow(rule) => {
                    let of = match (&rule.limit_app, &rule.strategy) {
                        (LimitApp::Default, Strategy::Direct) => Calls::All,
                        (LimitApp::Other, Strategy::Direct) => Calls::EachOrigin,
                        _ => Calls::Some,
                    };
                    let period = rule.period.map(|period| if period == Period::Day { "day" } else { "month" });
                    add((!rule.adaptive).then_some(rule.count), rule.grade, rule.interval, period, of);
                }
                Rule::ParamFlow(rule) => {
                    add(Some(rule.limit.count as f64), rule.limit.grade, rule.limit.interval, None, Calls::EachKey)
                }
                Rule::GatewayFlow(rule) => {
                    let of = if rule.key.is_some() { Calls::EachKey } else { Calls::All };
                    add(Some(rule.limit.count as f64), rule.limit.grade, rule.limit.interval, None, of);
                }
                Rule::System(rule) => {
                    rule.qps.into_iter().for_each(|qps| add(Some(qps), Grade::Qps, second, None, Calls::All));
                    let running = rule.max_thread.map(|others| others as f64 + 1.0);
                    running.into_iter().for_each(|most| add(Some(most), Grade::Concurrency, second, None, Calls::All));
                    tighten(&mut limits.rt_ms, rule.avg_rt.map(millis));
                }
                Rule::Degrade(DegradeRule { trip: Trip::SlowRatio { max_rt, .. }, .. }) => {
                    tighten(&mut limits.rt_ms, Some(millis(*max_rt)));
                }
                _ => {}
            }
        }
        let rate = |one: &Threshold| one.count.unwrap_or(0.0) / one.interval_ms.unwrap_or(1000.0);
        limits.thresholds.sort_by(|a, b| (a.of as u8).cmp(&(b.of as u8)).then(rate(a).total_cmp(&rate(b))));
        limits.more = limits.thresholds.len().saturating_sub(MAX_THRESHOLDS);
        limits.thresholds.truncate(MAX_THRESHOLDS);
        limits
    }
}

fn tighten(limit: &mut Option<f64>, other: Option<f64>) {
    *limit = limit.iter().copied().chain(other).reduce(f64::min);
}
