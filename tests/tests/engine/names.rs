//! One call under several names.

use tower_sentinel::{
    BreakerState,
    rules::{FlowRule, SystemRule},
};

use crate::rig::*;

#[test]
fn a_call_enters_all_of_its_names_or_none() {
    let rig = Rig::new(rules![FlowRule::qps("route", 5), FlowRule::qps("group", 10), FlowRule::qps("method", 3)]);
    let (group, method) = (rig.resource("group"), rig.resource("method"));
    let names = [&group, &method];
    assert_eq!(passes(9, || rig.call("route").also(&names)), 3);
    assert_eq!(refusal(rig.call("route").also(&names)).resource(), "method");
    assert_eq!(["route", "group", "method"].map(|name| rig.stats(name).total.blocked), [7, 0, 7]);
    assert_eq!([rig.passes("route", 20), rig.passes("group", 20)], [2, 7]);
}

#[test]
fn system_rules_patterns_the_default_breaker_and_listeners_meet_the_call_once() {
    let (rig, journal) = Rig::heard(rules![SystemRule::new().qps(1), FlowRule::qps("gr.*", 0).regex(), fuse("*")]);
    rig.call("route").inbound().also(&[&rig.resource("group")]).try_enter().unwrap().fail();
    assert_eq!(journal.take(), ["pass route", "route: closed -> open", "exit route Failure 0ns"]);
    assert_eq!((rig.inbound_stats().total.passed, rig.call_tree().stats.total.passed), (1, 1));
}

#[test]
fn every_name_sees_the_outcome_and_frees_its_slot() {
    let rig = Rig::new(rules![FlowRule::concurrency("group", 1), fuse("group")]);
    let mut entry = rig.call("route").origin("web").also(&[&rig.resource("group")]).try_enter().unwrap();
    assert_eq!((rig.passes("group", 1), rig.resource("group").origins()["web"].in_flight), (0, 1));
    entry.fail();
    drop(entry);
    assert_eq!((rig.states("group"), rig.at(10_000).passes("group", 1)), (vec![BreakerState::Open], 1));
}

#[test]
fn a_name_given_twice_is_entered_once() {
    let rig = Rig::new(rules![FlowRule::qps("route", 2), FlowRule::qps("group", 2)]);
    let (route, group) = (rig.resource("route"), rig.resource("group"));
    let names = [&group, &route, &group];
    assert_eq!(passes(5, || route.call().also(&names)), 2);
}

#[test]
fn a_further_name_can_make_the_call_wait_and_a_dropped_waiter_leaves_them_all() {
    let rig = Rig::new(rules![FlowRule::concurrency("route", 1), FlowRule::qps("group", 10).pace(ms(500))]);
    let group = rig.resource("group");
    rig.passes("group", 1);
    drop(queued(rig.call("route").also(&[&group])));
    let waiting = queued(rig.call("route").also(&[&group]));
    assert_eq!(waiting.delay(), ms(100));
    let _entry = rig.serve(waiting);
    assert_eq!(["route", "group"].map(|name| rig.stats(name).in_flight), [1, 1]);
}

#[test]
fn a_name_is_never_taken_for_that_of_another_sentinel_on_the_same_thread() {
    let (open, shut) = (Rig::new(rules![]), Rig::new(rules![FlowRule::qps("r", 0)]));
    for _ in 0..3 {
        assert_eq!((open.passes("r", 2), shut.passes("r", 2)), (2, 0));
        assert_eq!(Rig::new(rules![FlowRule::qps("r", 1)]).passes("r", 2), 1);
    }
}
