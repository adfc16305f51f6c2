//! What each sort of rule admits across a fleet.

use std::time::Duration;

use tower_sentinel_core::{
    Arg, BlockKind, GatewayRequest, Rules, Sentinel,
    rules::{ClusterConfig, FlowRule, GatewayFlowRule, KeySource, KeyedLimit, ParamFlowRule, ParamItem},
};

use crate::{server::eventually, *};

#[test]
#[ignore = "needs redis-server"]
fn a_small_limit_is_exact_however_the_traffic_is_spread() {
    let server = Server::start();
    let fleet = fleet::<3>(&server, &only(hourly(20)));
    assert_eq!(admitted(&fleet[..1], 17), 17);
    assert_eq!(admitted(&fleet[1..], 30), 3);
    assert_eq!(admitted(&fleet, 30), 0);
}

#[test]
#[ignore = "needs redis-server"]
fn a_limit_per_replica_follows_the_size_of_the_fleet() {
    let server = Server::start();
    let rules = only(hourly(4).cluster(ClusterConfig::per_replica()));
    let mut fleet = Vec::from(fleet::<2>(&server, &rules));
    assert_eq!(admitted(&fleet[..1], 20), 8);

    fleet.push(replica(&open(&server), &rules, PATIENT));
    await_connected(&fleet);
    assert_eq!(admitted(&fleet[..1], 20), 4);

    fleet.pop();
    await_connected(&fleet);
}

#[test]
#[ignore = "needs redis-server"]
fn each_value_has_its_own_bucket_with_its_burst_and_its_tier() {
    let server = Server::start();
    let fleet = fleet::<3>(&server, &only(hourly_per_user(KeyedLimit::qps(3).burst(1).item("gold", 7).item("ban", 0))));
    assert_eq!(["ann", "bob", "gold", "ban"].map(|user| admitted_for(&fleet, user, 12)), [4, 4, 8, 0]);
}

#[test]
#[ignore = "needs redis-server"]
fn origins_are_limited_by_name_and_each_other_one_apart() {
    let server = Server::start();
    let fleet = fleet::<2>(&server, &only(hourly(5).origin("web")).with(hourly(2).per_origin()));
    assert_eq!(["web", "ann", "bob"].map(|origin| admitted_for(&fleet, origin, 12)), [5, 2, 2]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_gateway_rule_limits_each_key_and_requests_without_one_together() {
    struct ApiKey(Option<&'static str>);
    impl GatewayRequest for ApiKey {
        fn value(&self, _source: &KeySource) -> Arg<'_> {
            self.0.map_or_else(Arg::missing, Arg::from)
        }
    }
    let server = Server::start();
    let limit = KeyedLimit::qps(3).per(HOUR).cluster(ClusterConfig::total());
    let key = ParamItem::new(KeySource::Header("x-api-key".into())).required();
    let fleet = fleet::<2>(&server, &only(GatewayFlowRule::route("orders", limit).key(key)));
    for key in [Some("a"), Some("b"), None].map(ApiKey) {
        let passes = |sentinel: &&Sentinel| sentinel.call("orders").request(&key).enter_blocking().is_ok();
        assert_eq!(fleet.iter().cycle().take(10).filter(passes).count(), 3);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_batch_is_all_or_nothing() {
    let server = Server::start();
    let [a, b] = fleet(&server, &only(hourly(10)));
    let batch = |sentinel: &Sentinel, count| sentinel.call("orders").count(count).enter_blocking().map(drop);
    assert_eq!(batch(&a, 11).unwrap_err().retry_after(), None);
    assert!(batch(&a, 7).is_ok());
    assert!(batch(&b, 4).is_err());
    assert!(batch(&b, 3).is_ok());
    assert!(batch(&a, 1).is_err());
}

#[test]
#[ignore = "needs redis-server"]
fn a_spent_limit_refuses_without_asking_and_says_when_to_retry() {
    for rules in [only(hourly(3)), only(hourly_per_user(KeyedLimit::qps(3)))] {
        let server = Server::start();
        let fleet = fleet::<2>(&server, &rules);
        assert_eq!(admitted(&fleet, 6), 3);
        let before = requests(&server);
        assert_eq!(admitted(&fleet, 1000), 0);
        assert!(requests(&server) <= before + 2, "each replica may have looked once for a refund");
        let retry = fleet[0].call("orders").arg("anyone").try_enter().unwrap_err().retry_after().unwrap();
        assert!((HOUR * 9 / 10..HOUR + Duration::from_secs(1)).contains(&retry), "{retry:?}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn quota_comes_back_with_time_and_the_keys_then_expire() {
    let server = Server::start();
    let flow = FlowRule::qps("orders", 2).cluster(ClusterConfig::total());
    let param = ParamFlowRule::new("orders", 0, KeyedLimit::qps(2).cluster(ClusterConfig::total()));
    for rules in [only(flow), only(param)] {
        let fleet = fleet::<1>(&server, &rules);
        eventually("a call is refused", || admitted(&fleet, 5) < 5);
        eventually("a call passes again", || admitted(&fleet, 1) == 1);
        drop(fleet);
        // The fleet view lists a replica for two minutes after it has gone.
        let is_going = |key: &String| {
            key.contains(":{fleet}:") && (1..=120_000).contains(&server.command::<i64>(&format!("PTTL {key}")))
        };
        eventually("every other key has expired", || server.command::<Vec<String>>("KEYS *").iter().all(is_going));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_long_window_survives_a_restart_of_every_replica() {
    let server = Server::start();
    let rules = only(hourly(10)).with(hourly_per_user(KeyedLimit::qps(6)));
    assert_eq!(admitted_for(&fleet::<2>(&server, &rules), "ann", 4), 4);
    let fleet = fleet::<2>(&server, &rules);
    assert_eq!(["ann", "bob"].map(|user| admitted_for(&fleet, user, 10)), [2, 4]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_changed_threshold_meets_what_has_been_used() {
    let server = Server::start();
    let fleet = fleet::<2>(&server, &only(hourly(5)));
    assert_eq!(admitted(&fleet, 10), 5);
    fleet.iter().for_each(|sentinel| sentinel.load_rules(only(hourly(8))).unwrap());
    assert_eq!(admitted(&fleet, 10), 3);

    // The rule is unchanged this time, so even the refusal is remembered.
    let before = requests(&server);
    let rules = only(hourly(8)).with(FlowRule::concurrency("orders", 9));
    fleet.iter().for_each(|sentinel| sentinel.load_rules(rules.clone()).unwrap());
    assert!(admitted(&fleet, 10) == 0 && requests(&server) <= before + 2);
}

#[test]
#[ignore = "needs redis-server"]
fn rules_share_a_counter_only_by_their_flow_id() {
    let server = Server::start();
    let twins = fleet::<1>(&server, &only(hourly(6)).with(hourly(8)));
    assert_eq!(admitted(&twins, 20), 6);

    let other_service = Sentinel::new();
    let shared = |resource| FlowRule::qps(resource, 4).per(HOUR).cluster(ClusterConfig::total().flow_id(7));
    other_service.load_rules(Rules::new().with(hourly(6)).with(shared("a")).with(shared("b"))).unwrap();
    open(&server).limits("billing").timeout(PATIENT).start(&other_service).unwrap();
    let passes = |name: &&&str| other_service.call(name).enter_blocking().is_ok();
    assert_eq!(["a", "b"].iter().cycle().take(20).filter(passes).count(), 4);
    assert_eq!(admitted(&[other_service], 20), 6);
}

#[test]
#[ignore = "needs redis-server"]
fn a_call_that_a_local_rule_refuses_costs_the_fleet_nothing() {
    let server = Server::start();
    let fleet =
        fleet::<1>(&server, &only(hourly_per_user(KeyedLimit::qps(3))).with(FlowRule::concurrency("orders", 1)));
    let running = fleet[0].call("orders").arg("anyone").enter_blocking().unwrap();
    assert_eq!((admitted(&fleet, 10), requests(&server)), (0, 1));
    drop(running);
    assert_eq!(admitted(&fleet, 10), 2);
}

#[test]
#[ignore = "needs redis-server"]
fn quota_is_refunded_when_a_later_cluster_rule_refuses() {
    let server = Server::start();
    let per_user = only(hourly_per_user(KeyedLimit::qps(1)));
    let [a, b] = fleet(&server, &per_user.clone().with(hourly(1)));
    assert!(a.call("orders").arg("ann").enter_blocking().is_ok());
    assert_eq!(b.call("orders").arg("bob").enter_blocking().unwrap_err().kind(), BlockKind::Flow);
    eventually("another replica finds bob's token", || {
        admitted_for(&[replica(&open(&server), &per_user, PATIENT)], "bob", 1) == 1
    });
}

#[test]
#[ignore = "needs redis-server"]
fn a_shadow_rule_refuses_nothing_and_takes_nothing_from_a_real_one() {
    let server = Server::start();
    let fleet = fleet::<2>(&server, &only(hourly(2).shadow()).with(hourly(6)));
    assert_eq!(admitted(&fleet, 10), 6);
}

#[test]
#[ignore = "needs redis-server"]
fn keys_have_the_documented_form_whatever_a_caller_sends() {
    let server = Server::start();
    let fleet = fleet::<1>(&server, &only(hourly_per_user(KeyedLimit::qps(1))));
    let long = "x".repeat(100_000);
    for user in ["ann", "{tag} *\r\nFLUSHALL\0", &long, &format!("{long}y")] {
        assert_eq!(admitted_for(&fleet, user, 3), 1);
    }
    let keys: Vec<String> = server.command("KEYS sentinel:v1:shop:limit:*");
    // SHA-256 of `["param-flow","orders",["0"],3600000,0,true,false]#1`, and of `ann`. A change here splits a fleet.
    let ann = "sentinel:v1:shop:limit:0197233e77fb90d63123853c167818f1:49915e0d7d4b402e3017d010bc1c0e83";
    assert!(keys.iter().any(|key| key == ann), "{keys:?}");
    assert_eq!(keys.iter().map(String::len).collect::<Vec<_>>(), [ann.len(); 4]);
    assert!(keys.iter().all(|key| (1..=3601).contains(&server.command::<i64>(&format!("TTL {key}")))));
}

#[test]
#[ignore = "needs redis-server"]
fn a_flood_of_values_past_the_cap_frees_no_spent_one() {
    let server = Server::start();
    let fleet = [Sentinel::builder().max_keys(64).build()];
    fleet[0].load_rules(only(hourly_per_user(KeyedLimit::qps(1)))).unwrap();
    open(&server).limits("shop").timeout(PATIENT).start(&fleet[0]).unwrap();
    let flood = || (0..500).map(|user| admitted_for(&fleet, &user.to_string(), 1)).sum::<usize>();
    assert_eq!(flood(), 500);
    assert_eq!(flood(), 0);
    assert!(requests(&server) >= 1000 - 64, "the replica remembered more values than its cap");
}
