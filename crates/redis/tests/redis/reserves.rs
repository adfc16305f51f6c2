//! Calls that cannot wait for Redis.

use futures::{FutureExt, StreamExt, executor::block_on, future::ready, stream::FuturesUnordered};

use crate::{server::eventually, *};

/// A window and a token bucket.
const RULES: [fn(u32) -> Rules; 2] =
    [|count| only(hourly(count)), |count| only(hourly_per_user(KeyedLimit::qps(count.into())))];

fn tries(sentinel: &Sentinel) -> bool {
    sentinel.call("orders").arg("anyone").try_enter().is_ok()
}

fn reserves(server: &Server) -> usize {
    fields(server).iter().filter(|(field, _)| field.starts_with("reserve:")).count()
}

fn owed(server: &Server) -> u64 {
    fields(server).iter().filter(|(field, _)| field == "owed").map(|(_, owed)| owed.parse::<u64>().unwrap()).sum()
}

#[test]
#[ignore = "needs redis-server"]
fn the_first_try_for_each_value_passes_on_each_replica_and_is_counted() {
    let server = Server::start();
    let fleet = fleet::<3>(&server, &RULES[1](30));
    for (user, sentinel) in (0..200).flat_map(|user| fleet.iter().map(move |sentinel| (user, sentinel))) {
        drop(sentinel.call("orders").arg(user).try_enter().unwrap());
    }
    eventually("all are counted", || counted(&server) == 600);
}

#[test]
#[ignore = "needs redis-server"]
fn a_replica_that_is_alone_admits_exactly_its_limit_in_a_burst_of_tries() {
    for rules in RULES {
        let server = Server::start();
        let [sentinel] = fleet(&server, &rules(100));
        server.pause();
        assert_eq!((0..300).filter(|_| tries(&sentinel)).count(), 100);
        server.resume();
        eventually("they are counted", || counted(&server) == 100);
        assert!(!tries(&sentinel));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn past_a_limit_that_was_spent_elsewhere_a_replica_tries_one_share_once_and_the_fleet_owes_it() {
    for rules in RULES {
        let server = Server::start();
        let fleet = fleet::<3>(&server, &rules(30));
        assert_eq!(admitted(&fleet[..1], 31), 30);
        server.pause();
        assert_eq!(fleet.each_ref().map(|sentinel| (0..50).filter(|_| tries(sentinel)).count()), [0, 10, 10]);
        server.resume();
        eventually("it is owed", || owed(&server) == 20);
        assert_eq!(fleet.iter().cycle().take(90).filter(|sentinel| tries(sentinel)).count(), 0);

        // A higher threshold makes room, and the debt has the first of it.
        fleet[0].load_rules(rules(55)).unwrap();
        assert_eq!((admitted(&fleet[..1], 30), owed(&server)), (5, 0));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_changed_threshold_brings_no_fresh_credit() {
    for rules in RULES {
        let server = Server::start();
        let fleet = fleet::<1>(&server, &rules(50));
        assert_eq!(admitted(&fleet, 41), 41);
        // A heartbeat follows the driver's last look at the counter.
        let asked = fleet[0].cluster_status().round_trips;
        eventually("the replica has counted them", || fleet[0].cluster_status().round_trips > asked);
        server.pause();
        fleet[0].load_rules(rules(45)).unwrap();
        assert_eq!((0..50).filter(|_| tries(&fleet[0])).count(), 4);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_debt_of_whole_intervals_puts_the_retry_off_by_as_many() {
    for rules in RULES {
        let server = Server::start();
        let fleet = fleet::<4>(&server, &rules(1));
        assert_eq!(admitted(&fleet[..1], 1), 1);
        for (debt, sentinel) in (1..).zip(&fleet[1..]) {
            assert!(tries(sentinel));
            eventually("it is owed", || owed(&server) == debt);
        }
        let retry = fleet[3].call("orders").arg("anyone").enter_blocking().unwrap_err().retry_after().unwrap();
        assert!((HOUR * 39 / 10..HOUR * 41 / 10).contains(&retry), "{retry:?}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_debt_is_paid_without_waiting_for_a_burst_to_refill() {
    let server = Server::start();
    let fleet = fleet::<2>(&server, &only(hourly_per_user(KeyedLimit::qps(1).burst(99))));
    assert_eq!(admitted(&fleet[..1], 101), 100);
    assert!(tries(&fleet[1]));
    eventually("it is owed", || owed(&server) == 1);
    let retry = fleet[1].call("orders").arg("anyone").enter_blocking().unwrap_err().retry_after().unwrap();
    assert!((HOUR * 19 / 10..HOUR * 21 / 10).contains(&retry), "{retry:?}");
}

#[test]
#[ignore = "needs redis-server"]
fn credit_shrinks_as_the_fleet_grows() {
    for rules in RULES.map(|rules| rules(30)) {
        let server = Server::start();
        let [first] = fleet(&server, &rules);
        assert_eq!(admitted(std::slice::from_ref(&first), 3), 3);
        let [second, third] = [(); 2].map(|()| replica(&open(&server), &rules, PATIENT));
        let fleet = [first, second, third];
        await_connected(&fleet);
        assert_eq!(admitted(&fleet[1..], 30), 27);
        server.pause();
        assert_eq!((0..30).filter(|_| tries(&fleet[0])).count(), 9);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn credit_that_was_lost_with_redis_is_not_taken_again() {
    let mut server = Server::start();
    let fleet = fleet::<1>(&server, &RULES[1](30));
    assert_eq!(admitted(&fleet, 1), 1);
    server.pause();
    assert_eq!((0..50).filter(|_| tries(&fleet[0])).count(), 29);
    server.kill();
    await_fallback(&fleet);
    server.restart();
    await_connected(&fleet);
    server.pause();
    assert_eq!((0..50).filter(|_| tries(&fleet[0])).count(), 1);
}

#[test]
#[ignore = "needs redis-server"]
fn replicas_that_know_a_counter_use_all_of_its_limit_and_no_more() {
    for (rules, limit) in RULES.into_iter().flat_map(|rules| [(rules, 6), (rules, 2000)]) {
        let server = Server::start();
        let fleet = fleet::<3>(&server, &rules(limit));
        assert!(fleet.iter().all(tries));
        eventually("each has a reserve", || reserves(&server) == 3);
        let mut total = 3;
        eventually("the limit is used up", || {
            total +=
                fleet.iter().cycle().take(3.max(limit as usize / 50)).filter(|sentinel| tries(sentinel)).count() as u64;
            total >= limit.into()
        });
        eventually("Redis has counted it", || counted(&server) + owed(&server) >= total);
        assert_eq!((total, counted(&server), admitted(&fleet, 30)), (limit.into(), limit.into(), 0));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_quiet_replica_gives_its_reserve_up_to_one_that_is_starved() {
    let server = Server::start();
    let fleet = fleet::<3>(&server, &RULES[0](5));
    assert!(tries(&fleet[1]) && tries(&fleet[2]));
    eventually("both have a reserve", || reserves(&server) == 2);
    let mut total = 2;
    eventually("the busy replica has the rest", || {
        total += admitted(&fleet[..1], 1);
        total == 5
    });
    assert_eq!((reserves(&server), counted(&server)), (0, 5));
}

#[test]
#[ignore = "needs redis-server"]
fn a_reserve_goes_back_when_its_value_is_quiet_or_its_rule_is_changed() {
    for (rules, is_changed) in [(RULES[0], true), (RULES[1], false)] {
        let server = Server::start();
        let fleet = fleet::<2>(&server, &rules(5));
        assert!(tries(&fleet[0]));
        eventually("the reserve is there", || reserves(&server) == 1);
        if is_changed {
            fleet[0].load_rules(rules(6)).unwrap();
        }
        eventually("it has gone back", || reserves(&server) == 0);
        assert_eq!(admitted(&fleet[1..], 10), 4);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn the_reserve_of_a_replica_that_died_counts_as_used() {
    let server = Server::start();
    let fleet = fleet::<1>(&server, &only(hourly(5)));
    assert_eq!(admitted(&fleet, 1), 1);
    let [key]: [String; 1] = server.command("KEYS *:limit:*");
    server.command::<()>(&format!("EVAL redis.call('HSET',KEYS[1],'reserve:gone:1','2\\0321') 1 {key}"));
    assert_eq!(admitted(&fleet, 10), 2);
    assert_eq!((counted(&server), reserves(&server)), (5, 0));
}

#[test]
#[ignore = "needs redis-server"]
fn a_flood_of_values_leaves_a_bounded_number_of_reserves() {
    let server = Server::start();
    let fleet = fleet::<1>(&server, &RULES[1](5));
    (0..3000).for_each(|user| drop(fleet[0].call("orders").arg(user).try_enter()));
    eventually("all have gone back", || counted(&server) == 3000 && reserves(&server) == 0);
    // Renewing every one until its value has been quiet for 10 s would take 33,000.
    let round_trips = fleet[0].cluster_status().round_trips;
    assert!(round_trips < 20_000, "{round_trips} round trips");
}

#[test]
#[ignore = "needs redis-server"]
fn a_flood_of_waiting_calls_for_new_values_is_decided_by_redis() {
    let server = Server::start();
    let [sentinel] = fleet(&server, &RULES[1](5));
    server.pause();
    let calls = FuturesUnordered::from_iter((0..6000).map(|user| sentinel.call("orders").arg(user).enter()));
    let mut passed = calls.filter(|entry| ready(entry.is_ok())).count();
    assert_eq!((&mut passed).now_or_never(), None);
    server.resume();
    assert_eq!((block_on(passed), counted(&server), sentinel.cluster_status().fallbacks), (6000, 6000, 0));
}

#[test]
#[ignore = "needs redis-server"]
fn a_call_that_never_runs_gives_back_what_it_took_from_a_reserve() {
    let server = Server::start();
    let fleet = fleet::<1>(&server, &RULES[1](5));
    assert!(tries(&fleet[0]));
    let asked = fleet[0].cluster_status().round_trips;
    eventually("the lease has ended", || fleet[0].cluster_status().round_trips >= asked + 2 && reserves(&server) == 1);
    // The new rule makes the next call wait.
    fleet[0].load_rules(RULES[1](5).with(hourly(9))).unwrap();
    let call = fleet[0].call("orders").arg("anyone").admit();
    eventually("it is counted", || counted(&server) == 2);
    drop(call);
    eventually("it is refunded", || counted(&server) == 1);
}

#[test]
#[ignore = "needs redis-server"]
fn a_try_that_a_later_rule_refuses_leaves_no_debt() {
    let server = Server::start();
    let fleet = fleet::<1>(&server, &RULES[1](5).with(FlowRule::qps("orders", 0)));
    assert!((0..20).all(|_| !tries(&fleet[0])));
    fleet[0].load_rules(RULES[1](5)).unwrap();
    let mut total = 0;
    eventually("the whole limit has passed", || {
        total += admitted(&fleet, 1);
        total == 5
    });
}
