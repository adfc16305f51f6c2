//! Calls that cannot wait for Redis.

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

#[test]
#[ignore = "needs redis-server"]
fn try_enter_takes_nothing_from_a_limit_that_was_spent_elsewhere() {
    for rules in RULES {
        let server = Server::start();
        let fleet = fleet::<3>(&server, &rules(5));
        assert_eq!(admitted(&fleet[..1], 5), 5);
        assert_eq!(fleet.iter().cycle().take(30).filter(|sentinel| tries(sentinel)).count(), 0);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn try_enter_uses_all_of_a_limit_and_no_more() {
    for (rules, limit) in RULES.into_iter().flat_map(|rules| [(rules, 5), (rules, 2000)]) {
        let server = Server::start();
        let fleet = fleet::<3>(&server, &rules(limit as u32));
        let round = || fleet.iter().cycle().take(limit).filter(|sentinel| tries(sentinel)).count();
        let mut total = 0;
        eventually("the limit is used up", || {
            total += round();
            total >= limit
        });
        eventually("Redis has counted it", || counted(&server) >= limit as u64);
        assert_eq!((total + round() + admitted(&fleet, 30), counted(&server)), (limit, limit as u64));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_first_try_is_refused_and_sets_quota_aside_for_the_next() {
    for rules in RULES {
        let server = Server::start();
        let fleet = fleet::<2>(&server, &rules(5));
        let blocked = fleet[0].call("orders").arg("anyone").try_enter().unwrap_err();
        assert_eq!(blocked.retry_after(), Some(PATIENT));
        eventually("the reserve is there", || reserves(&server) == 1);
        assert_eq!(admitted(&fleet[1..], 10), 4);
        eventually("it is used", || tries(&fleet[0]));
        eventually("it is counted", || (counted(&server), reserves(&server)) == (5, 0));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_reserve_goes_back_when_its_value_is_quiet_or_its_rule_is_changed() {
    for (rules, is_changed) in [(RULES[0], true), (RULES[1], false)] {
        let server = Server::start();
        let fleet = fleet::<2>(&server, &rules(5));
        assert!(!tries(&fleet[0]));
        eventually("the reserve is there", || reserves(&server) == 1);
        if is_changed {
            fleet[0].load_rules(rules(6)).unwrap();
        }
        eventually("it has gone back", || reserves(&server) == 0);
        assert_eq!(admitted(&fleet[1..], 10), 5);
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
    eventually("each has been asked for", || requests(&server) >= 3000);
    eventually("all have gone back", || server.command::<Vec<String>>("KEYS *:limit:*").is_empty());
    // Renewing every one until its value has been quiet for 10 s would take 33,000.
    assert!(requests(&server) < 20_000, "{} requests", requests(&server));
}

#[test]
#[ignore = "needs redis-server"]
fn a_full_queue_of_requests_lets_no_try_pass() {
    let server = Server::start();
    let [sentinel] = fleet(&server, &RULES[1](5));
    server.pause();
    assert_eq!((0..5000).filter(|user| sentinel.call("orders").arg(*user).try_enter().is_ok()).count(), 0);
}

#[test]
#[ignore = "needs redis-server"]
fn a_call_that_never_runs_gives_back_what_it_took_from_a_reserve() {
    let server = Server::start();
    let fleet = fleet::<1>(&server, &RULES[1](5).with(hourly(9)));
    // The rule on the value refuses first, so only it gets a reserve, and the other makes the next call wait.
    assert!(!tries(&fleet[0]));
    let asked = fleet[0].cluster_status().round_trips;
    eventually("the lease has ended", || fleet[0].cluster_status().round_trips >= asked + 2 && reserves(&server) == 1);
    let call = fleet[0].call("orders").arg("anyone").admit();
    eventually("it is counted", || counted(&server) == 1);
    drop(call);
    eventually("it is refunded", || counted(&server) == 0);
}
