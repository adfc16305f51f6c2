//! Loading rules, and what a reload keeps.

use std::{
    sync::{Arc, OnceLock, mpsc},
    thread,
};

use tower_sentinel::{
    BreakerEvent,
    BreakerState::{Closed, Open},
    Listener, Rules, Sentinel,
    rules::{DegradeRule, FlowRule, KeyedLimit, ParamFlowRule, Rule, RuleKind, SystemRule},
};

use crate::rig::*;

#[test]
fn a_changed_threshold_meets_what_has_been_used() {
    let limits: [fn(u32) -> Rule; 4] = [
        |count| FlowRule::qps("r", count).into(),
        |count| FlowRule::qps("r", count).per(secs(60)).per_origin().into(),
        |count| ParamFlowRule::new("r", 0, KeyedLimit::qps(count.into())).into(),
        |count| SystemRule::new().qps(count).into(),
    ];
    for limit in limits {
        let rig = Rig::new(rules![]);
        let passed = [10, 12, 5].map(|count| {
            rig.load(rules![limit(count)]);
            passes(20, || rig.call("r").origin("a").arg("v").inbound())
        });
        assert_eq!(passed, [10, 2, 0], "{}", limit(10));
    }
}

#[test]
fn a_new_rule_meets_the_calls_that_came_before_it() {
    let rig = Rig::new(rules![]);
    let (mut running, _) = (hold(3, || rig.call("c")), rig.passes("q", 3));
    rig.load(rules![FlowRule::qps("q", 5), FlowRule::concurrency("c", 4)]);
    assert_eq!((rig.passes("q", 9), hold(9, || rig.call("c")).len()), (2, 1));
    running.clear();
    assert_eq!(hold(9, || rig.call("c")).len(), 4);
}

#[test]
fn an_invalid_rule_is_named_and_the_old_rules_stay() {
    let cases: [(Rule, &str); 6] = [
        (FlowRule::qps("r", 1).per(ms(0)).into(), "statIntervalMs"),
        (fuse("r").per(ms(0)).into(), "statIntervalMs"),
        (ParamFlowRule::new("r", 0, KeyedLimit::qps(1).per(ms(0))).into(), "durationInSec"),
        (FlowRule::qps("r", -1).into(), "count"),
        (FlowRule::qps("r", f64::NAN).into(), "count"),
        (FlowRule::qps("(", 1).regex().into(), "resource"),
    ];
    let rig = Rig::new(rules![FlowRule::qps("r", 0)]);
    for (rule, field) in cases {
        let error = rig.load_rules(rules![rule.clone(), FlowRule::qps("r", 9)]).unwrap_err();
        assert_eq!((error.kind(), error.index(), error.field()), (Some(rule.kind()), Some(0), Some(field)));
    }
    assert_eq!((rig.passes("r", 1), rig.rules_version()), (0, 1));
}

#[test]
fn unknown_codes_and_invalid_items_are_errors() {
    for rules in [
        r#"{"flow": [{"resource": "r", "count": 1, "controlBehavior": 4}]}"#,
        r#"{"flow": [{"resource": "r", "count": 1, "strategy": 3}]}"#,
        r#"{"authority": [{"resource": "r", "limitApp": "a", "strategy": 2}]}"#,
        r#"{"paramFlow": [{"resource": "r", "paramIdx": 0, "count": 1, "grade": 2}]}"#,
        r#"{"paramFlow": [{"resource": "r", "paramIdx": 0, "count": 1, "paramFlowItemList": [{"object": "a", "count": -1}]}]}"#,
    ] {
        assert!(Rules::from_json(rules).is_err(), "{rules}");
    }
}

#[test]
fn one_kind_can_be_replaced_alone() {
    let rig = Rig::new(rules![FlowRule::qps("a", 0), fuse("b")]);
    rig.fail("b");
    rig.load_kinds(&[RuleKind::Flow], rules![]).unwrap();
    assert!(rig.load_kinds(&[RuleKind::Flow], rules![fuse("c")]).is_err());
    assert_eq!([rig.passes("a", 1), rig.passes("b", 1)], [1, 0]);
}

#[test]
fn unchanged_rules_keep_their_queue_warmth_and_open_breakers() {
    let kept = rules![
        FlowRule::qps("paced", 10).pace(ms(500)),
        FlowRule::qps("warm", 30).warm_up(secs(2)),
        fuse("exact"),
        fuse("pat.*").regex(),
        fuse("*"),
    ];
    let (rig, broken) = (Rig::new(kept.clone()), ["exact", "pattern", "default"]);
    (0..6).for_each(|second| _ = rig.at(second * 1000).passes("warm", 50));
    rig.at(6000).passes("paced", 1);
    broken.into_iter().for_each(|name| rig.fail(name));

    let lenient = |name| DegradeRule::error_count(name, 50, secs(1));
    let added = kept.with(FlowRule::concurrency("paced", 9)).with(FlowRule::concurrency("warm", 9));
    rig.load(added.with(lenient("exact")).with(lenient("pat.*").regex()).with(lenient("*")));
    assert_eq!((queued(rig.call("paced")).delay(), rig.passes("warm", 50)), (ms(100), 30));
    assert_eq!(broken.map(|name| rig.states(name)), [[Open, Closed]; 3]);
}

#[test]
fn removing_one_param_rule_keeps_the_running_counts_of_another() {
    let slots = ParamFlowRule::new("r", 0, KeyedLimit::concurrency(1));
    let rig = Rig::new(rules![ParamFlowRule::new("r", 0, KeyedLimit::qps(9)), slots.clone()]);
    let running = hold(1, || rig.call("r").arg("v"));
    rig.load(rules![slots]);
    assert_eq!(rig.passes_with("r", "v", 1), 0);
    drop(running);
    assert_eq!(rig.passes_with("r", "v", 1), 1);
}

#[test]
fn editing_one_breaker_takes_effect_is_announced_and_leaves_the_others_open() {
    let (rig, journal) = Rig::heard(rules![fuse("a"), fuse("b")]);
    ["a", "b"].into_iter().for_each(|name| rig.fail(name));
    journal.take();
    rig.load(rules![fuse("a"), fuse("b").min_calls(2)]);
    assert_eq!(journal.take(), ["b: open -> closed"]);
    assert_eq!(rig.states("a"), [Open]);
    assert_eq!([(); 2].map(|()| (rig.fail("b"), rig.states("b")).1), [[Closed], [Open]]);
}

#[test]
fn editing_a_breaker_does_not_overrule_the_operator_who_forced_it() {
    let rig = Rig::new(rules![fuse("r")]);
    rig.resource("r").breakers()[0].force_open();
    rig.load(rules![fuse("r").min_calls(2)]);
    assert_eq!(rig.passes("r", 1), 0);
}

#[test]
fn two_identical_breaker_rules_count_a_call_once_and_close_after_a_reload() {
    let twice = DegradeRule::error_count("r", 1, secs(10)).min_calls(1);
    let rig = Rig::new(rules![twice.clone(), twice.clone()]);
    rig.load(rules![twice.clone(), twice, fuse("other")]);
    (0..2).for_each(|_| rig.fail("r"));
    assert_eq!([0, 10_000].map(|time| rig.at(time).passes("r", 5)), [0, 5]);
}

#[test]
fn a_rule_is_unmet_until_it_applies_to_a_call() {
    let (typo, for_origin) = (FlowRule::qps("ordres", 1), FlowRule::qps("orders", 1).origin("web"));
    let (param, system) = (ParamFlowRule::new("orders", 0, KeyedLimit::qps(1)), SystemRule::new().qps(9));
    let loose = rules![FlowRule::qps("orders", 9), FlowRule::qps("orders", 99), FlowRule::qps("ord.*", 9).regex()];
    let rig = Rig::new(loose.with(typo.clone()).with(for_origin.clone()).with(param.clone()).with(system.clone()));
    rig.passes("orders", 1);
    assert_eq!(rig.unmet_rules(), [typo.clone().into(), for_origin.into(), system.into(), param.into()]);
    passes(1, || rig.call("orders").origin("web").arg(1).inbound());
    assert_eq!(rig.unmet_rules(), [typo.into()]);
}

#[test]
fn while_the_switch_is_off_every_call_passes_and_is_counted() {
    let rig = Rig::new(rules![FlowRule::qps("r", 0), FlowRule::concurrency("c", 1)]);
    let running = rig.enter("c");
    rig.set_enabled(false);
    assert_eq!((rig.passes("r", 3), rig.passes("c", 3), rig.stats("r").total.passed), (3, 3, 3));
    drop(running);
    rig.set_enabled(true);
    assert_eq!((rig.passes("r", 3), hold(3, || rig.call("c")).len()), (0, 1));
}

#[test]
fn many_like_rules_on_one_resource_each_keep_their_own_state_when_reordered() {
    let breakers = || (0..50).map(|errors| DegradeRule::error_count("r", errors, secs(10)).min_calls(1));
    let rig = Rig::new(breakers().collect());
    rig.fail("r");
    rig.load(breakers().rev().collect());
    assert_eq!(rig.states("r"), [vec![Closed; 49], vec![Open]].concat());
}

#[test]
fn a_new_concurrency_rule_counts_older_calls_while_its_own_are_queued() {
    let paced = FlowRule::qps("r", 10).pace(secs(9));
    let rig = Rig::new(rules![]);
    let mut older = hold(2, || rig.call("r"));
    rig.load(rules![FlowRule::concurrency("r", 5), paced]);
    let (first, second, third) = (rig.enter("r"), queued(rig.call("r")), queued(rig.call("r")));
    assert_eq!(waits(9, || rig.call("r")).len(), 0);

    // A call counts once, whether it is queued or running, and not at all once it has given up.
    let second = rig.serve(second);
    drop(third);
    assert_eq!(waits(9, || rig.call("r")).len(), 1);
    older.pop();
    assert_eq!(waits(9, || rig.at(5000).call("r")).len(), 2);
    older.pop();
    assert_eq!([6000, 8000].map(|time| waits(9, || rig.at(time).call("r")).len()), [3, 3]);
    drop((first, second));
    assert_eq!(waits(9, || rig.call("r")).len(), 5);
}

#[test]
fn a_listener_that_hears_of_a_reload_can_wait_for_another_thread_to_load_rules() {
    struct Delegating(Arc<OnceLock<Sentinel>>, Journal);

    impl Listener for Delegating {
        fn on_breaker(&self, _: &BreakerEvent<'_>) {
            let (Some(sentinel), (done, loaded)) = (self.0.get().cloned(), mpsc::channel()) else { return };
            thread::spawn(move || done.send(sentinel.load_rules(rules![FlowRule::qps("r", 0)])));
            self.1.write(format!("{:?}", loaded.recv_timeout(secs(5))));
        }
    }

    let (sentinel, journal) = (Arc::new(OnceLock::new()), Journal::default());
    let rig =
        Rig::build(Sentinel::builder().listener(Delegating(sentinel.clone(), journal.clone())), rules![fuse("r")]);
    rig.fail("r");
    sentinel.set(Sentinel::clone(&rig)).unwrap();
    rig.load(rules![]);
    assert_eq!((journal.take(), rig.passes("r", 1)), (vec!["Ok(Ok(()))".to_owned()], 0));
}

#[test]
fn updates_from_several_threads_lose_no_rule() {
    let rig = Rig::new(rules![]);
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let rig = &rig;
            let add =
                move |number| rig.update_rules(|rules| rules.with(FlowRule::qps(format!("{thread}-{number}"), 1)));
            scope.spawn(move || (0..50).try_for_each(add).unwrap());
        }
    });
    assert_eq!(rig.rules().len(), 200);
}

#[test]
fn a_changed_interval_meets_what_has_been_used() {
    use tower_sentinel::rules::{KeyedLimit, ParamFlowRule, Rule};

    let limits: [fn(u64) -> Rule; 6] = [
        |seconds| FlowRule::qps("r", 10).per(secs(seconds)).into(),
        |seconds| FlowRule::qps("r", 10).per(secs(seconds)).per_origin().into(),
        |seconds| FlowRule::qps("r.*", 10).per(secs(seconds)).regex().into(),
        |seconds| FlowRule::qps("r.*", 10).per(secs(seconds)).per_origin().regex().into(),
        |seconds| ParamFlowRule::new("r", 0, KeyedLimit::qps(10).per(secs(seconds))).into(),
        |seconds| ParamFlowRule::new("r.*", 0, KeyedLimit::qps(10).per(secs(seconds))).regex().into(),
    ];
    for (limit, (old, new)) in
        limits.into_iter().flat_map(|limit| [(60, 120), (120, 60), (1, 3600)].map(|edit| (limit, edit)))
    {
        let rig = Rig::new(rules![limit(old)]);
        let at = |millis| passes(20, || rig.at(millis).call("r").origin("web").arg("v"));
        assert_eq!(at(0), 10);
        rig.load(rules![limit(new)]);
        assert_eq!([at(500), at(new * 1000 - 1), at(new * 1000 + 1)], [0, 0, 10], "{}", limit(new));
    }
    // Late in a long bucket, the calls are not taken to be as old as the bucket.
    for limit in limits {
        let rig = Rig::new(rules![limit(600)]);
        let at = |millis| passes(20, || rig.at(millis).call("r").origin("web").arg("v"));
        assert_eq!(at(25_000), 10);
        rig.load(rules![limit(10)]);
        assert_eq!([at(25_500), at(35_001)], [0, 10], "{}", limit(10));
    }
}
