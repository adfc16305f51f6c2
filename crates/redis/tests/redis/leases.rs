//! How quota reaches a replica, and goes back.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use futures::{FutureExt, executor::block_on, future::join_all};
use tower_sentinel_core::Admission;

use crate::{server::eventually, *};

#[test]
#[ignore = "needs redis-server"]
fn racing_threads_use_all_of_a_leased_limit_and_no_more() {
    const LIMIT: usize = 50_000;
    for rules in [only(hourly(LIMIT as u32)), only(hourly_per_user(KeyedLimit::qps(LIMIT as u64)))] {
        let server = Server::start();
        let fleet = fleet::<3>(&server, &rules);
        let total = AtomicUsize::new(0);
        thread::scope(|scope| {
            for replica in fleet.chunks(1).chain(fleet.chunks(1)) {
                scope.spawn(|| total.fetch_add(admitted(replica, LIMIT / 3), Ordering::Relaxed));
            }
        });
        let mut total = total.into_inner();
        eventually("the limit is used up", || {
            total += admitted(&fleet, 3000);
            total >= LIMIT
        });
        assert_eq!(total + admitted(&fleet, 3000), LIMIT);
        assert!(requests(&server) < LIMIT as u64 / 100, "{} requests", requests(&server));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_value_far_below_its_limit_leases_from_its_second_call() {
    let server = Server::start();
    let fleet = fleet::<1>(&server, &only(hourly_per_user(KeyedLimit::qps(100_000))));
    let mut users = 0..;
    // On a busy machine, two calls can be too far apart to count as recent.
    eventually("a third call needs no answer", || {
        let user = users.next().unwrap().to_string();
        assert_eq!(admitted_for(&fleet, &user, 2), 2);
        matches!(fleet[0].call("orders").arg(&user).admit(), Admission::Admitted(_))
    });
}

#[test]
#[ignore = "needs redis-server"]
fn a_replica_that_goes_quiet_refunds_its_lease() {
    let server = Server::start();
    let fleet = fleet::<2>(&server, &only(hourly(1000)));
    assert_eq!(admitted(&fleet[..1], 300), 300);
    eventually("only the calls are counted", || counted(&server) == 300);
    assert_eq!(admitted(&fleet[1..], 1000), 700);
}

#[test]
#[ignore = "needs redis-server"]
fn a_replica_that_is_dropped_refunds_its_lease() {
    let server = Server::start();
    assert_eq!(admitted(&fleet::<1>(&server, &only(hourly(1000))), 300), 300);
    eventually("only the calls are counted", || counted(&server) == 300);
}

#[test]
#[ignore = "needs redis-server"]
fn concurrent_misses_share_a_request() {
    let server = Server::start();
    let [sentinel] = fleet(&server, &only(hourly(50)));
    server.pause();
    let mut calls: Vec<_> = (0..80).map(|_| sentinel.call("orders").enter().boxed()).collect();
    assert!(calls.iter_mut().all(|call| call.now_or_never().is_none()));
    server.resume();
    assert_eq!(block_on(join_all(calls)).iter().filter(|entry| entry.is_ok()).count(), 50);
    // The first may have left before the other calls came.
    assert!(requests(&server) <= 2, "{} requests", requests(&server));
}

#[test]
#[ignore = "needs redis-server"]
fn a_call_that_is_dropped_while_it_waits_consumes_nothing() {
    let server = Server::start();
    let fleet = fleet::<2>(&server, &only(hourly(5)));
    let mut call = fleet[0].call("orders").enter().boxed();
    server.pause();
    assert!((&mut call).now_or_never().is_none());
    server.resume();
    eventually("its quota is granted", || counted(&server) == 1);
    drop(call);
    eventually("its quota is refunded", || counted(&server) == 0);
    assert_eq!(admitted(&fleet[1..], 10), 5);
}

#[test]
#[ignore = "needs redis-server"]
fn a_call_that_a_lease_serves_allocates_nothing() {
    const CALLS: usize = 10_000;
    for rules in [only(hourly(1_000_000)), only(hourly_per_user(KeyedLimit::qps(1_000_000)))] {
        let server = Server::start();
        let fleet = fleet::<1>(&server, &rules);
        let orders = fleet[0].resource("orders");
        let (mut leased, mut allocating) = (0, 0);
        while leased < CALLS {
            let mut admission = None;
            let allocations = allocation_counter::measure(|| admission = Some(orders.call().arg("ann").admit()));
            match admission.unwrap() {
                Admission::Waiting(call) => drop(block_on(call)),
                _ => (leased, allocating) = (leased + 1, allocating + allocations.count_total.min(1)),
            }
        }
        // The statistics allocate now and then, as their windows fill.
        assert!(allocating < CALLS as u64 / 200, "{allocating} calls allocated");
    }
}
