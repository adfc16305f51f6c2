//! Loaded rules at work, and reloads under load.

use std::{sync::Barrier, thread, time::Duration};

use futures::{StreamExt, channel::mpsc, stream};
use tower_sentinel::{
    ManualClock, Sentinel,
    config::watch,
    rules::{FlowRule, RuleError, RuleKind, Rules, SystemRule},
};

use crate::{Log, assert_says, limit, read};

fn on_manual_clock() -> (Sentinel, ManualClock) {
    let clock = ManualClock::new();
    (Sentinel::builder().clock(clock.clone()).build(), clock)
}

#[test]
fn a_thousand_reloads_under_load_neither_overshoot_nor_refuse_under_the_limit() {
    const ROUNDS: usize = 1000;
    const CALLS: usize = 20;
    const THREADS: usize = 3;
    // Reached exactly half-way through. The fraction and the item change the rule, but not the limit.
    const LIMIT: usize = ROUNDS / 2 * CALLS * THREADS;
    for (kind, rule) in [
        (RuleKind::Flow, r#""resource": "orders", "count": LIMIT.ROUND"#),
        (RuleKind::Flow, r#""resource": "orders", "count": LIMIT.ROUND, "grade": 0"#),
        (RuleKind::Flow, r#""resource": "ord.*", "regex": true, "count": LIMIT.ROUND, "limitApp": "other""#),
        (RuleKind::System, r#""qps": LIMIT.ROUND"#),
        (
            RuleKind::ParamFlow,
            r#""resource": "orders", "paramIdx": 0, "count": LIMIT, "paramFlowItemList": {"object": "x", "count": ROUND}"#,
        ),
    ] {
        let (sentinel, _clock) = on_manual_clock();
        let reload = |round: usize| {
            let rule = rule.replace("LIMIT", &LIMIT.to_string()).replace("ROUND", &round.to_string());
            sentinel.load_rules(read(kind, &format!("{{{rule}}}"))).unwrap();
        };
        reload(0);
        let (orders, start) = (sentinel.resource("orders"), Barrier::new(THREADS + 1));
        let round = || {
            start.wait();
            let calls = (0..CALLS).map(|_| orders.call().inbound().origin("web").arg("u1").try_enter());
            calls.flatten().collect::<Vec<_>>()
        };
        let entries = thread::scope(|scope| {
            let callers = [(); THREADS].map(|()| scope.spawn(|| (0..ROUNDS).map(|_| round()).collect::<Vec<_>>()));
            for round in 1..=ROUNDS {
                start.wait();
                reload(round);
            }
            callers.map(|caller| caller.join().unwrap())
        });
        for (round, admitted) in entries.iter().flat_map(|rounds| rounds.iter().enumerate()) {
            assert_eq!(admitted.len(), if round < ROUNDS / 2 { CALLS } else { 0 }, "round {round} of {rule}");
        }
    }
}

#[test]
fn the_dashboards_nested_rule_and_interval_are_enforced() {
    let (sentinel, clock) = on_manual_clock();
    let json = r#"{
        "paramFlow": [{"id": 1, "rule": {"resource": "hot", "paramIdx": 0, "count": 1}}],
        "gatewayFlow": [{"resource": "route", "count": 1, "interval": 2, "intervalUnit": 1}]}"#;
    sentinel.load_rules(Rules::from_json(json).unwrap()).unwrap();
    let passes = |name| sentinel.resource(name).call().arg("u1").try_enter().is_ok();
    assert_eq!([passes("hot"), passes("hot"), passes("route"), passes("route")], [true, false, true, false]);
    clock.advance(Duration::from_secs(119));
    assert!(!passes("route"));
    clock.advance(Duration::from_secs(2));
    assert!(passes("route"));
}

#[test]
fn a_rule_on_a_mistyped_resource_is_listed_as_unmet() {
    let sentinel = Sentinel::new();
    sentinel.load_rules(limit(5).with(FlowRule::qps("ordres", 5))).unwrap();
    assert!(sentinel.resource("orders").try_enter().is_ok());
    let unmet: Vec<_> = sentinel.unmet_rules().iter().map(ToString::to_string).collect();
    assert_eq!(unmet, [r#"flow rule on "ordres": 5 per 1s"#]);
}

#[tokio::test(start_paused = true)]
async fn any_stream_is_a_source_and_a_lasting_failure_is_reported_once() {
    let log = Log::capture();
    let (sentinel, (sender, source)) = (Sentinel::new(), mpsc::unbounded());
    let send = async |item| {
        sender.unbounded_send(item).unwrap();
        tokio::time::sleep(Duration::from_millis(1)).await;
        (sentinel.rules().flow[0].count, sentinel.health().reload_failures)
    };
    watch(&sentinel, &[RuleKind::Flow], stream::iter([Ok(limit(1))]).chain(source)).await.unwrap();
    let outage = || Err(RuleError::new("no connection"));
    assert_eq!(send(outage()).await, (1.0, 1));
    assert_eq!(send(outage()).await, (1.0, 1));
    assert_eq!(send(Ok(limit(2))).await, (2.0, 1));
    assert_eq!(send(outage()).await, (2.0, 2));
    assert_eq!(send(Ok(limit(3).with(FlowRule::qps("a", -1)))).await, (2.0, 3));
    assert_eq!(send(Ok(limit(3).with(SystemRule::new()))).await, (2.0, 4), "it does not own system rules");
    assert_eq!(log.count("no connection"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_source_is_watched_for_as_long_as_its_sentinel_is_used_and_no_longer() {
    let (sentinel, (sender, source)) = (Sentinel::new(), mpsc::unbounded());
    watch(&sentinel, RuleKind::ALL, stream::iter([Ok(limit(1))]).chain(source)).await.unwrap();
    let orders = sentinel.resource("orders");
    let settle = || tokio::time::sleep(Duration::from_millis(1));
    drop(sentinel);
    sender.unbounded_send(Ok(limit(0))).unwrap();
    settle().await;
    assert!(orders.try_enter().is_err(), "a resource is enough to keep the rules coming");

    drop(orders);
    settle().await;
    assert!(sender.is_closed(), "the source is dropped");
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test]
async fn a_source_that_ends_at_once_is_an_error() {
    assert_says(&watch(&Sentinel::new(), RuleKind::ALL, stream::empty()).await.unwrap_err(), "ended");
}
