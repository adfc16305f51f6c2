//! Calls that cannot wait for Redis.

use crate::*;

fn tries(sentinel: &Sentinel, calls: usize) -> usize {
    (0..calls).filter(|_| sentinel.call("orders").arg("anyone").try_enter().is_ok()).count()
}

fn both_sorts(count: u32) -> [Rules; 2] {
    [only(hourly(count)), only(hourly_per_user(KeyedLimit::qps(count.into())))]
}

#[test]
#[ignore = "needs redis-server"]
fn a_replica_that_is_alone_admits_exactly_its_limit_in_a_burst_of_tries() {
    for (count, rules) in [5, 5000].into_iter().flat_map(|count| both_sorts(count).map(|rules| (count, rules))) {
        let server = Server::start();
        let [sentinel] = fleet(&server, &rules);
        let mut total = 0;
        eventually("all is counted", || {
            total += tries(&sentinel, 10_000);
            counted(&server) >= count.into() && total >= count as usize
        });
        eventually("what is left of the lease has gone back", || counted(&server) == u64::from(count));
        assert_eq!(total + tries(&sentinel, 100), count as usize);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn ten_replicas_pass_a_bounded_excess_and_the_next_hour_is_whole() {
    for rules in both_sorts(5) {
        let server = Server::on(server::free_port(), "", true);
        let fleet = fleet::<10>(&server, &rules);
        server.pause();
        assert_eq!(fleet.each_ref().map(|sentinel| tries(sentinel, 20)), [1; 10]);
        server.resume();
        eventually("all is counted", || counted(&server) == 10);
        drop(fleet);

        server.set_clock(3602);
        assert_eq!(admitted(&[replica(&open(&server), &rules, PATIENT)], 20), 5);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_try_that_a_later_rule_refuses_costs_nothing() {
    let server = Server::start();
    let [_, rules] = both_sorts(5);
    let fleet = fleet::<1>(&server, &rules.clone().with(FlowRule::qps("orders", 0)));
    assert_eq!(tries(&fleet[0], 2000), 0);
    fleet[0].load_rules(rules).unwrap();
    let mut total = 0;
    eventually("the whole limit has passed", || {
        total += admitted(&fleet, 1);
        total == 5
    });
    assert_eq!(admitted(&fleet, 5), 0);
}

#[test]
#[ignore = "needs redis-server"]
fn a_flood_of_values_is_admitted_and_counted_in_batches() {
    let server = Server::start();
    let [sentinel] = fleet(&server, &both_sorts(5)[1]);
    server.pause();
    assert!((0..10_000).all(|user| sentinel.call("orders").arg(user).try_enter().is_ok()));
    server.resume();
    eventually("all are counted", || server.command::<u32>("DBSIZE") > 10_000);
    assert!(sentinel.cluster_status().round_trips < 200, "{:?}", sentinel.cluster_status());
}

#[test]
#[ignore = "needs redis-server"]
fn a_shadow_rule_delays_no_call() {
    let server = Server::start();
    let [sentinel] = fleet(&server, &only(hourly(2).shadow()));
    server.pause();
    assert!((0..10).all(|_| matches!(sentinel.call("orders").admit(), tower_sentinel_core::Admission::Admitted(_))));
    server.resume();
    eventually("the calls that it would pass are counted", || counted(&server) == 2);
}
