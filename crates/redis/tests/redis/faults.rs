//! Redis is far away, full, replaced, or has a clock that steps.

use std::thread;

use futures::executor::block_on;

use crate::{
    topology::{Deployment, Topology},
    *,
};

fn far(round_trip: u64) -> Deployment {
    Deployment::start(Topology::Standalone, Duration::from_millis(round_trip), false)
}

/// A replica with the default timeout, which may not have connected yet.
fn starting(deployment: &Deployment, rules: &Rules) -> Sentinel {
    let sentinel = Sentinel::new();
    sentinel.load_rules(rules.clone()).unwrap();
    Redis::open(&deployment.url).unwrap().limits("shop").start(&sentinel).unwrap();
    sentinel
}

/// How many pass of `calls` that come to each replica at once.
fn admitted_together(fleet: &[Sentinel], calls: usize) -> usize {
    let calls = fleet.iter().flat_map(|sentinel| (0..calls).map(|_| sentinel.call("orders").arg("anyone").enter()));
    block_on(futures::future::join_all(calls)).iter().filter(|entry| entry.is_ok()).count()
}

#[test]
#[ignore = "needs redis-server"]
fn a_limit_holds_at_a_distance() {
    for round_trip in [60, 120] {
        let deployment = far(round_trip);
        let fleet = [(); 3].map(|()| starting(&deployment, &only(hourly(90))));
        assert_eq!((0..4).map(|_| admitted_together(&fleet, 20)).sum::<usize>(), 90);
        assert_eq!(fleet.map(|sentinel| sentinel.cluster_status().outages), [0; 3]);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn replicas_that_start_under_traffic_pass_nothing_of_a_spent_quota() {
    let (deployment, rules) = (far(40), only(hourly(100)));
    assert_eq!(admitted_together(&[starting(&deployment, &rules)], 100), 100);
    thread::scope(|scope| {
        let passed = [(); 18].map(|()| scope.spawn(|| admitted_together(&[starting(&deployment, &rules)], 10)));
        assert_eq!(passed.map(|passed| passed.join().unwrap()), [0; 18]);
    });
}

#[test]
#[ignore = "needs redis-server"]
fn a_step_of_the_clock_neither_locks_callers_out_nor_frees_a_long_quota() {
    let total = ClusterConfig::total;
    let per_second = [
        only(FlowRule::qps("orders", 5).cluster(total())),
        only(ParamFlowRule::new("orders", 0, KeyedLimit::qps(5).cluster(total()))),
    ];
    let day = 24 * HOUR;
    let per_day = [
        only(FlowRule::qps("orders", 30).per(day).cluster(total())),
        only(ParamFlowRule::new("orders", 0, KeyedLimit::qps(30).per(day).cluster(total()))),
    ];
    for (per_second, per_day) in per_second.iter().zip(&per_day) {
        let server = Server::on(server::free_port(), "", true);
        let (quick, slow) =
            ([replica(&open(&server), per_second, PATIENT)], [replica(&open(&server), per_day, PATIENT)]);
        let mut daily = 0;
        for step in [0, -3600, -5 * 3600, 3600] {
            server.set_clock(step);
            let mut passed = 0;
            eventually("more than a second's limit has passed", || {
                passed += admitted(&quick, 5);
                passed > 6
            });
            daily += admitted(&slow, 10);
        }
        assert_eq!(daily, 30);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn replicas_move_when_sentinel_names_another_master_and_lose_no_count() {
    let mut deployment = Deployment::start(Topology::Sentinel, Duration::ZERO, false);
    let fleet = fleet_on::<3>(&Redis::open(&deployment.url).unwrap(), &only(hourly(90)), PATIENT);
    assert_eq!(admitted(&fleet, 30), 30);
    deployment.fail_over();
    // Most likely these go to the old master.
    assert_eq!(admitted(&fleet, 30), 30);
    eventually("all have moved", || fleet.iter().all(|sentinel| sentinel.cluster_status().outages > 0));
    assert!(
        deployment.standbys[0].command::<String>("INFO replication").contains("role:master"),
        "it was noticed late"
    );
    await_connected(&fleet);
    let passed = admitted(&fleet[2..], 1) + admitted(&fleet, 60);
    assert!((28..=32).contains(&passed), "{passed}");
}

#[test]
#[ignore = "needs redis-server"]
fn a_quota_holds_through_resets_in_every_topology() {
    for topology in [Topology::Standalone, Topology::Sentinel, Topology::Cluster] {
        let deployment = Deployment::start(topology, Duration::from_millis(2), false);
        let fleet = fleet_on::<3>(&Redis::open(&deployment.url).unwrap(), &only(hourly(3000)), PATIENT);
        let mut passed = 0;
        for _ in 0..5 {
            deployment.reset_connections();
            passed += admitted(&fleet, 300);
            await_connected(&fleet);
        }
        passed += admitted(&fleet, 3000);
        assert!((2910..=3090).contains(&passed), "{topology:?}: {passed}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn shutting_down_returns_the_lease_and_leaves_the_fleet() {
    let server = Server::start();
    let [sentinel] = fleet(&server, &only(hourly(1000)));
    assert_eq!(admitted(std::slice::from_ref(&sentinel), 100), 100);
    block_on(sentinel.shutdown());
    assert_eq!((counted(&server), server.command::<u32>("EXISTS sentinel:v1:shop:replicas")), (100, 0));
    assert!(sentinel.call("orders").enter_blocking().is_ok());
}

#[test]
#[ignore = "needs redis-server"]
fn a_limit_holds_in_a_full_redis() {
    for policy in ["volatile-lru", "volatile-ttl"] {
        let server = Server::with(&format!("maxmemory 3mb\nmaxmemory-policy {policy}"));
        let [sentinel] = fleet(&server, &only(hourly_per_user(KeyedLimit::qps(50))));
        let mut passed = 0;
        for round in 0..100 {
            let flood = (0..300).map(|user| sentinel.call("orders").arg(300 * round + user).enter());
            block_on(futures::future::join_all(flood));
            passed += admitted_for(std::slice::from_ref(&sentinel), "ann", 1);
        }
        assert!(!server.command::<String>("INFO stats").contains("evicted_keys:0"));
        assert_eq!(passed, 50, "{policy}");
    }
}
