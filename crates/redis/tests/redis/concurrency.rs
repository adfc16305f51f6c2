//! Limits on the calls that run at once in a fleet.

use tower_sentinel_core::Entry;

use crate::{proxy::Proxy, *};

fn at_once(count: u32) -> Rules {
    only(FlowRule::concurrency("orders", count).cluster(ClusterConfig::total()))
}

fn hold(fleet: &[Sentinel], user: &str, calls: usize) -> Vec<Entry> {
    let enter = |sentinel: &Sentinel| sentinel.call("orders").arg(user).enter_blocking().ok();
    fleet.iter().cycle().take(calls).filter_map(enter).collect()
}

#[test]
#[ignore = "needs redis-server"]
fn a_slot_that_one_replica_frees_serves_another() {
    let per_user = ParamFlowRule::new("orders", 0, KeyedLimit::concurrency(4).cluster(ClusterConfig::total()));
    for (rules, limit) in [(at_once(4), 4), (only(per_user), 4), (at_once(300), 300)] {
        let server = Server::start();
        let fleet = fleet::<3>(&server, &rules);
        let mut running = hold(&fleet[..1], "ann", limit - 1);
        eventually("the last slot is taken", || {
            running.extend(hold(&fleet[1..], "ann", 5));
            running.len() >= limit
        });
        assert_eq!((running.len(), hold(&fleet, "ann", 9).len()), (limit, 0));
        running.drain(..2);
        eventually("two slots are free", || {
            running.extend(hold(&fleet[2..], "ann", 5));
            running.len() >= limit
        });
        assert_eq!(running.len(), limit);
        drop(running);
        eventually("nothing is left in Redis", || fields(&server).is_empty());
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_long_call_keeps_its_slot_and_a_dead_replica_loses_its_own() {
    let server = Server::start();
    let proxy = Proxy::to(server.port, Duration::ZERO);
    let doomed = [replica(&Redis::open(&format!("redis://127.0.0.1:{}", proxy.port)).unwrap(), &at_once(5), PATIENT)];
    let [long, other] = [(); 2].map(|()| [replica(&open(&server), &at_once(5), PATIENT)]);
    let running = [hold(&long, "ann", 2), hold(&doomed, "ann", 9)];
    assert_eq!(running.each_ref().map(Vec::len), [2, 3]);
    drop(proxy);
    let mut taken = Vec::new();
    eventually("its slots come back", || {
        taken.extend(hold(&other, "ann", 1));
        taken.len() >= 3
    });
    assert!(hold(&other, "ann", 3).is_empty());
}

#[test]
#[ignore = "needs redis-server"]
fn calls_that_cannot_wait_and_never_overlap_all_pass() {
    let server = Server::start();
    let [sentinel] = fleet(&server, &at_once(1));
    assert!((0..20_000).all(|_| sentinel.call("orders").try_enter().is_ok()));
    let _running = sentinel.call("orders").try_enter().unwrap();
    assert!(sentinel.call("orders").try_enter().is_err());
}

#[test]
#[ignore = "needs redis-server"]
fn without_redis_each_replica_has_its_share_of_the_slots() {
    let mut server = Server::start();
    let fleet = fleet::<2>(&server, &at_once(6));
    server.kill();
    await_fallback(&fleet);
    let running = hold(&fleet[..1], "ann", 9);
    assert_eq!(running.len(), 3);
    server.restart();
    await_connected(&fleet);
    eventually("they are reported", || !fields(&server).is_empty());
    assert_eq!(hold(&fleet[1..], "ann", 9).len(), 3);
}
