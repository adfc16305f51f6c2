//! One process of the fleet: makes calls at a steady rate, and prints what became of them.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant, SystemTime},
};

use futures::{StreamExt, stream::FuturesUnordered};
use serde::{Deserialize, Serialize};
use tokio::time::{MissedTickBehavior, interval};
use tower_sentinel::{
    Admission, Rules, Sentinel,
    cluster::ClusterState,
    redis::Redis,
    rules::{ClusterConfig, FlowRule, KeyedLimit, ParamFlowRule},
};

use crate::cost;

/// Times are in milliseconds on the wall clock, which on one machine is Redis's too.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(crate) url: String,
    pub(crate) namespace: String,
    pub(crate) count: u32,
    pub(crate) interval: u64,
    pub(crate) per_replica: bool,
    pub(crate) try_enter: bool,
    /// This replica's calls a second.
    pub(crate) rate: f64,
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) work: Work,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Work {
    /// Calls arrive whether or not earlier ones are waiting, and each decision is recorded.
    Decisions,
    /// The same, where each key comes once, in the same order on every replica.
    NewKeys,
    /// Calls are made one after another, and timed.
    TimedCalls,
    /// The same, with a script call in place of each.
    TimedScripts,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) offered: u64,
    pub(crate) refused: u64,
    /// The admitted calls, by the buckets in which they arrived and were answered.
    pub(crate) admitted: Vec<((u64, u64), u64)>,
    pub(crate) longest_wait: Duration,
    pub(crate) round_trips: u64,
    pub(crate) fallbacks: u64,
    /// When the replica last lost or found Redis, or saw the fleet change, and whether it was then connected.
    pub(crate) last_change: Option<(u64, bool)>,
    /// The time spent in timed calls.
    pub(crate) busy: Duration,
}

pub(crate) const BUCKET: u64 = 500;
pub(crate) const DAY: u64 = 86_400_000;

fn wall_clock() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

pub(crate) fn now() -> u64 {
    wall_clock().as_millis() as u64
}

/// Hands out the calls that fall due, a millisecond's worth at a time.
pub(crate) struct Pacer<'a> {
    plan: &'a Plan,
    ticks: tokio::time::Interval,
    offered: u64,
}

impl<'a> Pacer<'a> {
    pub(crate) fn new(plan: &'a Plan) -> Self {
        let mut ticks = interval(Duration::from_millis(1));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        Self { plan, ticks, offered: 0 }
    }

    pub(crate) async fn next(&mut self) -> Option<u64> {
        self.ticks.tick().await;
        let elapsed = wall_clock().saturating_sub(Duration::from_millis(self.plan.start));
        let total = (elapsed.as_secs_f64() * self.plan.rate).ceil() as u64;
        let due = total.saturating_sub(self.offered);
        self.offered += due;
        (now() < self.plan.end).then_some(due)
    }
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(plan: &Plan) {
    let config = if plan.per_replica { ClusterConfig::per_replica() } else { ClusterConfig::total() };
    let sentinel = Sentinel::new();
    let (interval, rules) = (Duration::from_millis(plan.interval), Rules::new());
    let rules = match plan.work {
        Work::NewKeys => rules.with(ParamFlowRule::new(
            "orders",
            0,
            KeyedLimit::qps(plan.count.into()).per(interval).cluster(config),
        )),
        _ => rules.with(FlowRule::qps("orders", plan.count).per(interval).cluster(config)),
    };
    sentinel.load_rules(rules).unwrap();
    Redis::open(&plan.url).unwrap().limits(&plan.namespace).start(&sentinel).unwrap();
    tokio::time::sleep(Duration::from_millis(plan.start.saturating_sub(now()))).await;

    let before = sentinel.cluster_status().round_trips;
    let mut report = match plan.work {
        Work::Decisions | Work::NewKeys => decide(plan, &sentinel).await,
        Work::TimedCalls => cost::time_calls(plan, &sentinel).await,
        Work::TimedScripts => cost::time_scripts(plan).await,
    };
    let status = sentinel.cluster_status();
    (report.round_trips, report.fallbacks) = (status.round_trips - before, status.fallbacks + status.shed);
    sentinel.shutdown().await;
    println!("{}", serde_json::to_string(&report).unwrap());
}

async fn decide(plan: &Plan, sentinel: &Sentinel) -> Report {
    let (orders, mut pacer, mut waiting) = (sentinel.resource("orders"), Pacer::new(plan), FuturesUnordered::new());
    let (mut report, mut admitted, mut refused) = (Report::default(), BTreeMap::new(), 0);
    let mut record = |arrival: u64, passed: bool| match passed {
        true => *admitted.entry((arrival / BUCKET, now() / BUCKET)).or_insert(0) += 1,
        false => refused += 1,
    };
    let (mut pacing, mut seen) = (true, None);
    while pacing || !waiting.is_empty() {
        tokio::select! {
            biased;
            Some((arrival, wait, passed)) = waiting.next() => {
                record(arrival, passed);
                report.longest_wait = report.longest_wait.max(wait);
            }
            due = pacer.next(), if pacing => {
                pacing = due.is_some();
                for _ in 0..due.unwrap_or(0) {
                    report.offered += 1;
                    let arrival = now();
                    if plan.try_enter {
                        record(arrival, orders.try_enter().is_ok());
                        continue;
                    }
                    let call = if let Work::NewKeys = plan.work { orders.call().arg(report.offered) } else { orders.call() };
                    match call.admit() {
                        Admission::Waiting(call) => {
                            let began = Instant::now();
                            waiting.push(async move {
                                let passed = call.await.is_ok();
                                (arrival, began.elapsed(), passed)
                            });
                        }
                        decided => record(arrival, matches!(decided, Admission::Admitted(_))),
                    }
                }
                let status = sentinel.cluster_status();
                let state = (status.state == ClusterState::Connected, status.replicas);
                if seen.replace(state).is_some_and(|seen| seen != state) {
                    report.last_change = Some((now(), state.0));
                }
            }
        }
    }
    Report { refused, admitted: admitted.into_iter().collect(), ..report }
}
