//! The rules, which keep changing under the load.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower_sentinel::{
    Rules, Sentinel,
    rules::{DegradeRule, FlowRule, KeyedLimit, ParamFlowRule, RuleKind},
};

use crate::Finding;

// The most that any round allows.
pub(crate) const ROUTE_QPS: u32 = 100;
pub(crate) const FUNCTION_QPS: u32 = 60;
pub(crate) const ORIGIN_QPS: u32 = 20;
pub(crate) const KEY_QPS: u32 = 10;
pub(crate) const CONCURRENCY: u32 = 4;

/// The dashboard edits authority rules.
const KINDS: [RuleKind; 3] = [RuleKind::Flow, RuleKind::ParamFlow, RuleKind::Degrade];

/// Odd rounds lower the thresholds, and each round names a new resource.
pub(crate) fn of_round(round: u32) -> Rules {
    let now = |most: u32| most - round % 2;
    Rules::new()
        .with(FlowRule::qps("/limited", now(ROUTE_QPS)))
        .with(FlowRule::qps("lookup", now(FUNCTION_QPS)))
        .with(FlowRule::qps("/per-origin", now(ORIGIN_QPS)).per_origin())
        .with(ParamFlowRule::new("/items/{id}", 0, KeyedLimit::qps(now(KEY_QPS).into())))
        .with(FlowRule::concurrency("/slow", now(CONCURRENCY)))
        .with(FlowRule::concurrency("/stream", now(CONCURRENCY)))
        .with(FlowRule::qps("/paced", 50).pace(Duration::from_millis(40)))
        .with(FlowRule::concurrency("/queued", now(2)).queue(Duration::from_millis(40)))
        .with(FlowRule::adaptive("/adaptive"))
        .with(FlowRule::qps("/quota", now(ORIGIN_QPS)).per_origin().tier("pro", 1000))
        // These are never reached, unless a panic leaks a slot.
        .with(FlowRule::concurrency("/panic/handler", 10))
        .with(FlowRule::concurrency("/panic/slot", 10))
        .with(FlowRule::concurrency("/panic/listener", 10))
        .with(FlowRule::qps("/panic/block-handler", 0))
        .with(DegradeRule::error_ratio("/flaky/{n}", 0.3, Duration::from_millis(300)))
        .with(FlowRule::qps(format!("campaign-{round}"), 1))
}

/// Loads the next round's rules, and then invalid ones, four times a second.
pub(crate) async fn keep_reloading(sentinel: &Sentinel, duration: Duration) -> Finding {
    let (end, mut rounds, mut wrong) = (Instant::now() + duration, 0, 0);
    while Instant::now() < end {
        sleep(Duration::from_millis(250)).await;
        rounds += 1;
        wrong += u32::from(sentinel.load_kinds(&KINDS, of_round(rounds)).is_err());
        wrong += u32::from(sentinel.load_rules(Rules::new().with(FlowRule::qps("/limited", -1))).is_ok());
    }
    Finding { holds: wrong == 0, text: format!("reloads: {rounds} valid and {rounds} invalid, {wrong} misjudged") }
}
