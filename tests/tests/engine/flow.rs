//! Flow rules that reject.

use tower_sentinel::{
    BlockKind, Rules,
    rules::{AuthorityRule, FlowRule, KeyedLimit, ParamFlowRule, SystemRule},
};

use crate::rig::*;

#[test]
fn a_limit_per_second_and_one_per_minute_both_hold() {
    let rig = Rig::new(rules![FlowRule::qps("r", 10), FlowRule::qps("r", 15).per(secs(60))]);
    assert_eq!([0, 2000, 125_000].map(|time| rig.at(time).passes("r", 20)), [10, 5, 10]);
}

#[test]
fn a_refusal_names_its_rule_and_the_first_moment_at_which_a_retry_passes() {
    let rule = FlowRule::qps("r", 2).id("two");
    let rig = Rig::new(rules![FlowRule::qps("r", 5), rule.clone()]);
    rig.at(600).passes("r", 2);
    let blocked = refusal(rig.at(700).call("r"));
    assert_eq!((blocked.resource(), blocked.rule(), blocked.retry_after()), ("r", Some(&rule.into()), Some(ms(800))));
    assert_eq!([1499, 1500].map(|time| rig.at(time).passes("r", 1)), [0, 1]);
}

#[test]
fn a_batch_that_does_not_fit_leaves_the_quota_to_smaller_calls() {
    let rig = Rig::new(rules![FlowRule::qps("r", 10)]);
    assert_eq!(passes(3, || rig.call("r").count(4)), 2);
    assert_eq!(passes(1, || rig.call("r").count(u32::MAX)), 0);
    assert_eq!(rig.passes("r", 5), 2);
}

#[test]
fn a_concurrency_slot_is_free_as_soon_as_its_call_ends() {
    let rig = Rig::new(rules![FlowRule::concurrency("r", 2)]);
    let mut running = hold(5, || rig.call("r"));
    assert_eq!((running.len(), refusal(rig.call("r")).retry_after()), (2, None));
    running.pop();
    assert_eq!(hold(5, || rig.call("r")).len(), 1);
}

#[test]
fn other_gives_each_unnamed_origin_its_own_quota() {
    let rig = Rig::new(rules![FlowRule::qps("r", 4).origin("vip"), FlowRule::qps("r", 2).per_origin()]);
    assert_eq!(["vip", "a", "b", ""].map(|origin| rig.passes_from("r", origin, 9)), [4, 2, 2, 9]);
    assert_eq!(passes(9, || rig.call("r").anonymous()), 2);
}

#[test]
fn a_rule_that_names_an_ipv6_address_meets_it_as_text_and_as_an_address() {
    let rig = Rig::new(rules![FlowRule::qps("r", 2).origin("2001:db8::1")]);
    assert_eq!(rig.passes_from("r", "2001:db8::1", 1), 1);
    assert_eq!(passes(5, || rig.call("r").origin("2001:db8::1".parse::<std::net::IpAddr>().unwrap())), 1);
}

#[test]
fn a_relate_rule_reads_the_other_resource_and_adds_nothing_to_it() {
    let rig = Rig::new(rules![FlowRule::qps("read", 3).relate("write")]);
    assert_eq!([rig.passes("write", 2), rig.passes("read", 50)], [2, 50]);
    assert_eq!([rig.passes("write", 9), rig.passes("read", 1)], [9, 0]);
    assert_eq!(rig.at(1000).passes("read", 1), 1);
}

#[test]
fn a_relate_rule_treats_a_resource_that_was_never_called_as_an_idle_one() {
    let rig = Rig::new(rules![FlowRule::qps("read", 3).relate("write")]);
    assert_eq!([3, 4].map(|count| passes(1, || rig.call("read").count(count))), [1, 0]);
}

#[test]
fn a_chain_rule_limits_one_entrance() {
    let rig = Rig::new(rules![FlowRule::qps("db", 2).chain("search")]);
    assert_eq!(["search", "checkout"].map(|name| passes(5, || rig.call("db").entrance(name))), [2, 5]);
}

#[test]
fn a_pattern_covers_whole_names_and_limits_each_resource_separately() {
    let rig = Rig::new(rules![FlowRule::qps(".*", 5).regex(), FlowRule::qps("a|b", 1).regex()]);
    assert_eq!(["x", "ab", "a"].map(|name| rig.passes(name, 9)), [5, 5, 1]);
}

#[test]
fn a_late_refusal_hands_back_everything_that_earlier_rules_reserved() {
    let limits = rules![
        SystemRule::new().qps(2).max_thread(0),
        ParamFlowRule::new("r", 0, KeyedLimit::qps(2)),
        ParamFlowRule::new("r", 0, KeyedLimit::concurrency(1)),
        FlowRule::qps("r", 2).per_origin(),
        FlowRule::qps("r", 2),
        FlowRule::concurrency("r", 1),
        fuse("r"),
    ];
    let rig = Rig::new(limits);
    let (call, breaker) = (|| rig.call("r").origin("a").arg("v").inbound(), &rig.resource("r").breakers()[0]);
    breaker.force_open();
    (0..10).for_each(|_| assert_eq!(refuser(call()), BlockKind::Degrade));
    breaker.reset();
    assert_eq!(passes(10, call), 2);
}

#[test]
fn the_slots_refuse_in_sentinels_order() {
    let mut limits = rules![
        AuthorityRule::deny("r", ["a"]),
        SystemRule::new().qps(0),
        ParamFlowRule::new("r", 0, KeyedLimit::qps(0)),
        FlowRule::qps("r", 0),
        fuse("r"),
    ];
    let rig = Rig::new(limits.clone());
    rig.resource("r").breakers()[0].force_open();
    let mut refuser_without = |remove: fn(&mut Rules)| {
        remove(&mut limits);
        rig.load(limits.clone());
        refuser(rig.call("r").origin("a").arg(1).inbound())
    };
    assert_eq!(refuser_without(|_| ()), BlockKind::Authority);
    assert_eq!(refuser_without(|rules| rules.authority.clear()), BlockKind::System);
    assert_eq!(refuser_without(|rules| rules.system.clear()), BlockKind::ParamFlow);
    assert_eq!(refuser_without(|rules| rules.param_flow.clear()), BlockKind::Flow);
    assert_eq!(refuser_without(|rules| rules.flow.clear()), BlockKind::Degrade);
}

#[test]
fn rules_of_one_kind_run_in_list_order_with_patterns_last() {
    let shut = |resource, seconds: u64| FlowRule::qps(resource, 0).per(secs(seconds)).id(seconds.to_string());
    let param =
        |seconds: u64| ParamFlowRule::new("p", 0, KeyedLimit::qps(0).per(secs(seconds))).id(seconds.to_string());
    for (first, second) in [(1, 2), (2, 1)] {
        let patterns = [shut("[rs]", first + 2).regex(), shut("r|s", second + 2).regex()];
        let rules = Rules::from_iter(patterns).with(shut("r", first)).with(shut("r", second));
        let rig = Rig::new(rules.with(param(first)).with(param(second)));
        let id = |name| refusal(rig.call(name).arg(1)).rule().unwrap().id().unwrap().parse::<u64>().unwrap();
        assert_eq!(["r", "p", "s"].map(id), [first, first, first + 2]);
    }
}

#[test]
fn a_clock_that_steps_back_wipes_no_bucket_and_changes_no_decision() {
    const HOUR: u64 = 3_600_000;
    let rig = Rig::new(rules![FlowRule::qps("r", 5), FlowRule::qps("r", 5).per_origin(), fuse("r")]);
    assert_eq!(rig.at(HOUR).passes_from("r", "a", 3), 3);
    assert_eq!(rig.at(HOUR - 1).passes_from("r", "a", 1), 1);
    assert_eq!(rig.at(0).passes_from("r", "a", 9), 1);
    assert_eq!((rig.at(HOUR).passes_from("r", "a", 9), rig.stats("r").second.passed), (0, 5));
    assert_eq!(rig.at(HOUR + 1000).passes_from("r", "a", 9), 5);
}

#[test]
fn more_than_sixty_four_rules_on_one_resource_all_let_go_of_a_call() {
    let windows = (1..=70).map(|seconds| FlowRule::qps("r", 1000).per(secs(seconds)));
    let rig = Rig::new(Rules::from_iter(windows).with(FlowRule::concurrency("r", 1)));
    assert_eq!((rig.passes("r", 3), hold(3, || rig.call("r")).len()), (3, 1));
}

#[test]
fn each_of_many_named_origins_meets_its_own_rules_and_the_common_ones() {
    let tenant = |number: usize| format!("tenant{number}");
    let own = (0..200).map(|number| FlowRule::qps("r", (number % 5) as u32).origin(tenant(number)));
    let rules =
        own.collect::<tower_sentinel::Rules>().with(FlowRule::qps("r", 7).per_origin()).with(FlowRule::qps("r", 420));
    let rig = Rig::new(rules.with(FlowRule::concurrency("r", 1).origin("tenant199")));

    let running = hold(2, || rig.call("r").origin("tenant199"));
    assert_eq!(running.len(), 1);
    drop(running);
    assert_eq!(rig.call("r").origin("tenant199").quota().map(|quota| quota.remaining), Some(3));
    assert_eq!(rig.passes_from("r", "tenant199", 9), 3);
    (0..199).for_each(|number| assert_eq!(rig.passes_from("r", &tenant(number), 9), number % 5));
    assert_eq!((rig.passes_from("r", "stranger", 9), rig.passes("r", 99)), (7, 13));
}
