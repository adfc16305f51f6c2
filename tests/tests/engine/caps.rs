//! Whatever a caller can grow has a cap, and reaching it never switches protection off.

use std::thread;

use tower_sentinel::{
    Rules, Sentinel,
    rules::{AuthorityRule, FlowRule, KeyedLimit, ParamFlowRule, SystemRule},
};

use crate::rig::*;

fn full_of_resources() -> Rig {
    let rig = Rig::build(Sentinel::builder().max_resources(10), rules![]);
    (0..100).for_each(|n| _ = rig.passes(&format!("filler{n}"), 1));
    rig
}

fn room_for_a_thousand_keys(limit: KeyedLimit) -> Rig {
    Rig::build(Sentinel::builder().max_keys(1000), rules![ParamFlowRule::new("r", 0, limit)])
}

#[test]
fn names_beyond_the_cap_are_counted_together() {
    let rig = full_of_resources();
    assert_eq!((rig.resources().len(), rig.health().resource_overflows), (11, 90));
    assert_eq!(rig.find_resource("__overflow__").unwrap().stats().total.passed, 90);
}

#[test]
fn a_resource_that_a_rule_names_is_protected_though_the_table_is_full() {
    let rig = full_of_resources();
    let early_handle = rig.resource("new");
    rig.load(rules![FlowRule::qps("new", 0)]);
    assert_eq!((rig.passes("new", 1), early_handle.try_enter().is_ok(), rig.passes("filler99", 1)), (0, false, 1));
}

/// A thread keeps the resources that it has called for some seconds, or until it ends.
fn on_a_passing_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join().unwrap())
}

#[test]
fn resources_that_only_removed_rules_named_do_not_pile_up_past_the_cap() {
    let rig = full_of_resources();
    for n in 0..50 {
        rig.load(rules![FlowRule::qps(format!("job{n}"), 1), FlowRule::qps(format!("batch{n}-.*"), 1).regex()]);
        let names = [format!("job{n}"), format!("batch{n}-a")];
        assert_eq!(on_a_passing_thread(|| names.map(|name| rig.passes(&name, 2))), [1, 1]);
    }
    assert_eq!(rig.resources().len(), 11 + 2);
}

#[test]
fn a_handle_that_outlives_its_rule_shares_the_limit_of_the_next() {
    let rig = full_of_resources();
    rig.load(rules![FlowRule::qps("job", 1)]);
    let handle = rig.resource("job");
    rig.load(rules![]);
    rig.load(rules![FlowRule::qps("job", 3)]);
    assert_eq!((passes(2, || handle.call()), rig.passes("job", 2)), (2, 1));
}

#[test]
fn an_annotated_function_that_outlives_its_rule_is_not_taken_for_another_resource() {
    #[tower_sentinel::sentinel_resource(name = "job")]
    fn job() -> Result<(), tower_sentinel::Blocked> {
        Ok(())
    }

    let rig = full_of_resources();
    rig.load(rules![FlowRule::qps("job", 1)]);
    on_a_passing_thread(|| rig.context("cron").in_scope(job)).unwrap();
    for n in 0..300 {
        rig.load(rules![FlowRule::qps(format!("shut{n}"), 0)]);
        rig.passes(&format!("shut{n}"), 1);
    }
    assert!(rig.context("cron").in_scope(job).is_ok());
    rig.load(rules![FlowRule::qps("job", 0)]);
    assert!(rig.context("cron").in_scope(job).is_err());
}

#[test]
fn names_beyond_the_cap_stay_under_pattern_and_system_rules() {
    let rig = full_of_resources();
    rig.load(rules![FlowRule::qps("api.*", 2).regex(), SystemRule::new().qps(3)]);
    assert_eq!((rig.passes("api1", 9), passes(9, || rig.call("unlisted").inbound())), (2, 3));
}

#[test]
fn calls_through_any_number_of_entrances_are_checked() {
    let rig = Rig::new(rules![FlowRule::qps("r", 2500), FlowRule::qps("r", 0).chain("last")]);
    let through = |entrance: &str| passes(1, || rig.call("r").entrance(entrance));
    assert_eq!((0..3000).map(|n| through(&n.to_string())).sum::<usize>(), 2500);
    rig.at(1000);
    assert_eq!((through("last"), rig.stats("r").total.passed), (0, 2500));
    assert!(rig.resource("r").entrances().len() <= 1001);
}

#[test]
fn origins_beyond_the_cap_share_a_row_and_keep_their_own_limits() {
    let rig = Rig::build(Sentinel::builder().max_origins(5), rules![FlowRule::qps("r", 2).per_origin()]);
    (0..100).for_each(|n| assert_eq!(rig.passes_from("r", &n.to_string(), 3), 2));
    let origins = rig.resource("r").origins();
    assert_eq!((origins.len(), origins["__overflow__"].total.passed), (6, 190));
    assert!(origins.values().all(|node| node.in_flight == 0));
}

#[test]
fn an_origin_that_has_been_idle_for_a_minute_makes_way() {
    let rig = Rig::build(Sentinel::builder().max_origins(1), rules![]);
    rig.passes_from("r", "old", 1);
    for time in [1000, 2000, 70_000] {
        rig.at(time).passes("r", 1);
    }
    rig.passes_from("r", "new", 1);
    assert_eq!(Vec::from_iter(rig.resource("r").origins().into_keys()), ["new"]);
}

#[test]
fn a_flood_of_values_neither_frees_a_throttled_one_nor_locks_newcomers_out() {
    let rig = room_for_a_thousand_keys(KeyedLimit::qps(2).per(secs(3600)));
    assert_eq!(rig.passes_with("r", "throttled", 3), 2);
    assert!((0..100_000).all(|n| rig.passes_with("r", &n.to_string(), 2) == 2));
    assert_eq!((rig.passes_with("r", "throttled", 3), rig.passes_with("r", "newcomer", 3)), (0, 2));
    assert!(rig.health().key_evictions >= 99_000, "no more than a thousand are kept");
}

#[test]
fn a_value_that_is_throttled_in_the_middle_of_a_flood_stays_so_while_it_keeps_calling() {
    let rig = room_for_a_thousand_keys(KeyedLimit::qps(2).per(secs(3600)));
    let passed = (0..50_000).map(|n| {
        rig.passes_with("r", &n.to_string(), 2);
        if n >= 10_000 && n % 1000 == 0 { rig.passes_with("r", "throttled", 3) } else { 0 }
    });
    assert_eq!(passed.sum::<usize>(), 2);
}

#[test]
fn a_flood_of_values_never_makes_a_rule_forget_a_running_call() {
    let rig = room_for_a_thousand_keys(KeyedLimit::concurrency(1));
    let _running: Vec<_> = (0..3000).map(|n| rig.call("r").arg(n).try_enter().unwrap()).collect();
    (3000..20_000).for_each(|n| _ = rig.passes_with("r", &n.to_string(), 1));
    assert!((0..3000).all(|n| rig.call("r").arg(n).try_enter().is_err()));
}

#[test]
fn long_keys_that_differ_only_at_the_end_are_limited_apart_and_shown_short() {
    let rig = room_for_a_thousand_keys(KeyedLimit::qps(1));
    assert_eq!(["a", "b"].map(|end| rig.passes_with("r", &("é".repeat(50_000) + end), 2)), [1, 1]);
    assert!(rig.resource("r").hot_keys()[0].keys.iter().all(|(key, _)| key.len() <= 200));
}

#[test]
fn a_flood_gives_nothing_extra_to_a_key_that_keeps_recovering() {
    use tower_sentinel::{ManualClock, Rules, Sentinel, rules};

    let clock = ManualClock::new();
    let sentinel = Sentinel::builder().clock(clock.clone()).max_keys(64).build();
    sentinel.load_rules(Rules::new().with(rules::ParamFlowRule::new("r", 0, rules::KeyedLimit::qps(10)))).unwrap();
    let passes = |key: &str| sentinel.call("r").arg(key).try_enter().is_ok();
    assert_eq!((0..20).filter(|_| passes("hot")).count(), 10);
    for second in 0..5 {
        clock.advance(std::time::Duration::from_millis(1001));
        let after_a_flood = |call: &u32| {
            assert!((0..200).all(|key| passes(&format!("{second}-{call}-{key}"))));
            passes("hot")
        };
        assert_eq!((0..20).filter(after_a_flood).count(), 10);
    }
}

#[test]
fn the_inbound_total_keeps_the_calls_of_removed_resources_and_counts_them_once() {
    let rig = full_of_resources();
    let rules = || rules![FlowRule::qps("job", 100), FlowRule::qps("batch-.*", 100).regex()];
    for round in 1..=3 {
        rig.load(rules());
        on_a_passing_thread(|| ["job", "batch-a"].map(|name| passes(2, || rig.call(name).inbound())));
        assert_eq!(rig.inbound_stats().total.passed, 4 * round);
        rig.load(rules![]);
        assert!(rig.find_resource("job").is_none());
        assert_eq!(rig.inbound_stats().total.passed, 4 * round);
    }
}

#[test]
fn a_name_beyond_the_cap_counts_on_the_overflow_of_each_of_its_patterns() {
    let rig = full_of_resources();
    rig.load(["a.", ".b"].into_iter().map(|pattern| FlowRule::qps(pattern, 9).regex()).collect());
    assert_eq!((rig.passes("ab", 1), rig.passes("ax", 2)), (1, 2));
    let passed = |name| rig.find_resource(name).unwrap().stats().total.passed;
    assert_eq!((passed("__overflow__ a."), passed("__overflow__ .b")), (3, 1));
}

#[test]
fn every_pattern_applies_beyond_the_cap_however_many_sets_of_them_there_are() {
    let rig = full_of_resources();
    let bits = (0..12).map(|bit| FlowRule::qps(format!(".{{{bit}}}1.*"), 1000).regex());
    rig.load(bits.collect::<Rules>().with(AuthorityRule::allow(".*/admin", ["ops"]).regex()));
    for name in (1..4096).map(|n| format!("{n:012b}/admin")) {
        assert_eq!((rig.passes_from(&name, "guest", 1), rig.passes_from(&name, "ops", 1)), (0, 1), "{name}");
    }
}

#[test]
fn a_name_beyond_the_cap_has_its_own_limits_and_keeps_them_when_there_is_room_again() {
    let hourly = || FlowRule::qps("api.*", 2).per(secs(3600)).regex();
    let by_key = ParamFlowRule::new("api.*", 0, KeyedLimit::qps(1).per(secs(3600)).item("v", 2)).regex();
    for rules in [rules![hourly()], rules![hourly().per_origin()], rules![by_key]] {
        let rig = full_of_resources();
        rig.load(rules);
        let passed = |name| passes(9, || rig.call(name).origin("web").arg("v"));
        assert_eq!(["api1", "api2"].map(passed), [2, 2]);
        assert_eq!(rig.call("api1").origin("web").arg("v").quota().map(|quota| quota.remaining), Some(0));
        rig.at(600_000);
        assert_eq!(["api3", "api1"].map(passed), [2, 0]);
        assert!(rig.find_resource("api3").is_some());
    }
}

#[test]
fn idle_resources_make_way_at_the_cap_unless_something_would_be_lost() {
    let rules = rules![FlowRule::qps("named", 9), FlowRule::qps("hourly.*", 1).per(secs(3600)).regex(), fuse("*")];
    let rig = Rig::build(Sentinel::builder().max_resources(10), rules);
    let (_held, _running) = (rig.resource("held"), rig.enter("running"));
    rig.resource("forced").breakers()[0].force_open();
    ["named", "hourly1", "idle"].into_iter().for_each(|name| _ = rig.passes(name, 1));
    rig.at(600_000).passes("busy", 1);
    assert!(rig.find_resource("idle").is_some(), "nothing makes way below the cap");

    (0..100).for_each(|n| _ = rig.passes(&format!("flood{n}"), 1));
    (601..=730).for_each(|second| _ = rig.at(second * 1000).passes("busy", 1));
    assert_eq!(rig.passes("flood0", 1), 1);
    let names = Vec::from_iter(rig.resources().iter().map(|resource| resource.name().to_owned()));
    assert_eq!(names, ["__overflow__", "busy", "flood0", "forced", "held", "hourly1", "named", "running"]);
    assert_eq!((rig.stats("flood0").total.passed, rig.passes("hourly1", 1)), (1, 0));
}

#[test]
fn a_patterns_cap_on_keys_is_for_all_its_resources_and_each_has_its_own_counts_and_hot_keys() {
    let rule = ParamFlowRule::new("r.", 0, KeyedLimit::qps(1).per(secs(3600))).regex();
    let rig = Rig::build(Sentinel::builder().max_keys(1000), rules![rule]);
    assert_eq!(
        (rig.passes_with("r0", "a", 3), rig.passes_with("r1", "a", 1), rig.passes_with("r1", "b", 2)),
        (1, 1, 1)
    );
    let hot = |name| rig.resource(name).hot_keys().remove(0).keys;
    assert_eq!((hot("r0"), hot("r1")), (vec![("a".into(), 2)], vec![("b".into(), 1)]));
    assert!((0..10_000).all(|n| rig.passes_with(&format!("r{}", n % 10), &(n / 10).to_string(), 1) == 1));
    assert!(rig.health().key_evictions >= 9000);
}

#[test]
fn a_table_that_grows_keeps_what_its_first_keys_used_and_were_refused() {
    let rig = Rig::new(rules![ParamFlowRule::new("r", 0, KeyedLimit::qps(2).per(secs(60)))]);
    let all = |keys: usize, calls| (0..keys).map(|key| rig.passes_with("r", &key.to_string(), calls)).sum::<usize>();
    assert_eq!(all(10, 5), 20);
    assert_eq!(all(1000, 2), 1980);
    let hot = rig.resource("r").hot_keys().remove(0).keys;
    assert_eq!(hot, (0..10).map(|key| (key.to_string(), 5)).collect::<Vec<_>>());
}

#[test]
fn a_call_that_is_kept_while_its_resource_makes_way_meets_the_new_limit() {
    let rig = Rig::build(Sentinel::builder().max_resources(10), rules![FlowRule::qps("job-.*", 1).regex()]);
    let kept = rig.call("job-a");
    (0..100).for_each(|n| _ = rig.passes(&format!("filler{n}"), 1));
    (1..=180).for_each(|second| _ = rig.at(1000 * second).passes("filler0", 1));
    assert!(rig.find_resource("job-a").is_none());
    assert_eq!((rig.passes("job-a", 1), kept.try_enter().is_ok()), (1, false));
}

#[test]
fn rare_failures_open_a_default_breaker_though_the_table_is_full() {
    let rig = Rig::build(
        Sentinel::builder().max_resources(10),
        Rules::from_json(r#"{"degrade": [{"resource": "*", "grade": 1, "count": 0.5, "timeWindow": 600}]}"#).unwrap(),
    );
    let mut admitted = 0;
    for second in 0..1500 {
        if second % 150 == 0
            && let Ok(mut entry) = rig.call("rare").try_enter()
        {
            entry.set_outcome(tower_sentinel::Outcome::Failure);
            admitted += u32::from(second <= 1050);
        }
        rig.at(1000 * second).passes(&format!("filler{second}"), 1);
    }
    assert_eq!(admitted, 5);
}
