//! Redis is down, silent or empty.

use std::time::Duration;

use futures::FutureExt;
use tower_sentinel_core::rules::ClusterConfig;

use crate::{server::free_port, *};

/// How many of `calls` pass. None may wait.
fn admitted_at_once(sentinel: &Sentinel, calls: usize) -> usize {
    let call = || sentinel.call("orders").arg("anyone").enter().now_or_never().expect("the call should not wait");
    (0..calls).filter(|_| call().is_ok()).count()
}

#[test]
#[ignore = "needs redis-server"]
fn without_redis_each_replica_enforces_its_share() {
    let per_replica = hourly(10).cluster(ClusterConfig::per_replica());
    for rules in [only(hourly(30)), only(per_replica), only(hourly_per_user(KeyedLimit::qps(30)))] {
        let mut server = Server::start();
        let fleet = fleet::<3>(&server, &rules);
        assert_eq!(admitted(&fleet[..1], 4), 4);
        server.kill();
        await_fallback(&fleet);
        assert_eq!(fleet.each_ref().map(|sentinel| admitted_at_once(sentinel, 50)), [8, 10, 10]);
        let status = fleet[0].cluster_status();
        assert_eq!((status.fallbacks, status.outages, status.replicas), (50, 1, 3));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn in_a_pause_a_caller_goes_on_and_is_then_told_to_retry_soon() {
    let server = Server::start();
    let fleet = fleet_on::<3>(&open(&server), &only(hourly(1000)), Duration::from_secs(1));
    assert_eq!(admitted(&fleet[..1], 400), 400);
    eventually("the lease has gone back", || counted(&server) == 400);
    server.pause();
    assert_eq!(admitted(&fleet[..1], 1), 1);
    await_fallback(&fleet[..1]);
    assert_eq!(admitted_at_once(&fleet[0], 500), 199);
    let retry = fleet[0].call("orders").try_enter().unwrap_err().retry_after().unwrap();
    assert!(retry <= Duration::from_secs(2), "{retry:?}");

    server.resume();
    await_connected(&fleet);
    eventually("all is reported once", || counted(&server) == 600);
}

#[test]
#[ignore = "needs redis-server"]
fn a_spent_limit_stays_spent_in_an_outage_unless_the_rule_fails_open() {
    for (config, expected) in [(ClusterConfig::total(), 0), (ClusterConfig::total().fail_open(), 50)] {
        let mut server = Server::start();
        let fleet = fleet::<2>(&server, &only(hourly(6).cluster(config)));
        assert_eq!((admitted(&fleet[..1], 6), admitted(&fleet, 6)), (6, 0));
        server.kill();
        await_fallback(&fleet);
        assert_eq!(admitted_at_once(&fleet[1], 50), expected);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_silent_redis_delays_only_the_first_calls() {
    let server = Server::start();
    let fleet = fleet_on::<2>(&open(&server), &only(hourly(20)), Duration::from_secs(1));
    server.pause();
    assert_eq!(admitted(&fleet[..1], 1), 1);
    await_fallback(&fleet);
    assert_eq!(admitted_at_once(&fleet[0], 50), 9);

    server.resume();
    await_connected(&fleet);
    eventually("what passed meanwhile is counted", || counted(&server) == 10);
    assert_eq!(admitted(&fleet[1..], 15), 10);
}

#[test]
#[ignore = "needs redis-server"]
fn the_fleet_puts_its_counts_back_in_a_redis_that_restarted_empty() {
    for rules in [only(hourly(30)), only(hourly_per_user(KeyedLimit::qps(30)))] {
        let mut server = Server::start();
        let fleet = fleet::<3>(&server, &rules);
        assert_eq!(admitted(&fleet, 6), 6);
        server.kill();
        await_fallback(&fleet);
        server.restart();
        await_connected(&fleet);
        assert_eq!((admitted(&fleet[2..], 20), admitted(&fleet, 25)), (20, 4));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn flushed_scripts_cause_no_outage() {
    let server = Server::start();
    let fleet = fleet::<2>(&server, &only(hourly(10)));
    assert_eq!(admitted(&fleet, 4), 4);
    server.command::<()>("SCRIPT FLUSH");
    assert_eq!(admitted(&fleet, 20), 6);
    assert_eq!(fleet.map(|sentinel| sentinel.cluster_status().outages), [0, 0]);
}

#[test]
fn a_replica_that_starts_without_redis_assumes_the_expected_fleet() {
    let fleet = [Sentinel::new()];
    fleet[0].load_rules(only(hourly(20))).unwrap();
    // This accepts connections, and never answers.
    let silent = std::net::TcpListener::bind(("127.0.0.1", free_port())).unwrap();
    let redis = Redis::open(&format!("redis://{}", silent.local_addr().unwrap())).unwrap();
    redis.limits("shop").expected_replicas(4).start(&fleet[0]).unwrap();
    assert_eq!(admitted(&fleet, 20), 5);
    await_fallback(&fleet);
}
