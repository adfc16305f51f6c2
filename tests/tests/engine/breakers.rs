//! Circuit breakers.

use tower_sentinel::{
    BreakerState::{Closed, HalfOpen, Open},
    Outcome,
    rules::{DegradeRule, FlowRule},
};

use crate::rig::*;

/// A breaker on `r` that opened at 0, at the moment when it takes probes.
fn due(rule: DegradeRule) -> Rig {
    let rig = Rig::new(rules![rule]);
    rig.fail("r");
    rig.at(10_000);
    rig
}

#[test]
fn of_two_open_breakers_the_longer_decides_and_one_success_closes_both() {
    let (rig, journal) = Rig::heard(rules![fuse("r"), DegradeRule::error_count("r", 0, secs(20)).min_calls(1)]);
    rig.fail("r");
    journal.take();
    assert_eq!(refusal(rig.at(11_000).call("r")).retry_after(), Some(secs(9)));
    assert_eq!((rig.states("r"), journal.take_breaker_changes()), (vec![Open, Open], vec![]));
    assert_eq!((rig.at(21_000).passes("r", 1), rig.states("r")), (1, vec![Closed, Closed]));
}

#[test]
fn a_cancelled_probe_is_given_back() {
    let rig = due(fuse("r"));
    let mut probe = rig.enter("r");
    assert_eq!((rig.states("r"), rig.passes("r", 1)), (vec![HalfOpen], 0));
    probe.set_outcome(Outcome::Cancelled);
    drop(probe);
    assert_eq!((rig.states("r"), rig.passes("r", 1), rig.states("r")), (vec![Open], 1, vec![Closed]));
}

#[test]
fn a_probe_that_is_dropped_while_it_waits_is_given_back() {
    let rig = Rig::new(rules![FlowRule::qps("r", 0.05).pace(secs(60)), fuse("r")]);
    rig.fail("r");
    drop(queued(rig.at(10_000).call("r")));
    drop(rig.serve(queued(rig.call("r"))));
    assert_eq!(rig.states("r"), [Closed]);
}

#[test]
fn a_probe_past_its_deadline_frees_its_place_and_its_late_verdict_counts() {
    for (outcome, state) in [(Outcome::Success, Closed), (Outcome::Failure, Open), (Outcome::Cancelled, HalfOpen)] {
        let rig = due(DegradeRule::error_count("r", 0, secs(2)).min_calls(1));
        let mut late = rig.enter("r");
        assert_eq!(rig.at(19_999).passes("r", 1), 0);
        let _second = rig.at(20_000).enter("r");
        rig.at(22_000);
        late.set_outcome(outcome);
        drop(late);
        assert_eq!(rig.states("r"), [state]);
    }
}

#[test]
fn a_late_verdict_counts_after_the_probe_that_replaced_it_was_cancelled() {
    let rig = due(fuse("r"));
    let late = rig.enter("r");
    rig.at(20_000).enter("r").set_outcome(Outcome::Cancelled);
    drop(late);
    assert_eq!(rig.states("r"), [Closed]);
}

#[test]
fn a_probe_from_before_the_breaker_opened_again_decides_nothing() {
    let rig = due(fuse("r"));
    let stale = rig.enter("r");
    rig.at(20_000).fail("r");
    let _probe = rig.at(30_000).enter("r");
    drop(stale);
    assert_eq!(rig.states("r"), [HalfOpen]);
}

#[test]
fn an_error_ratio_of_one_opens_only_when_every_call_failed() {
    for (successes, state) in [(0, Open), (1, Closed)] {
        let rig = Rig::new(rules![DegradeRule::error_ratio("r", 1.0, secs(10))]);
        rig.passes("r", successes);
        (successes..5).for_each(|_| rig.fail("r"));
        assert_eq!(rig.states("r"), [state]);
    }
}

#[test]
fn the_last_of_three_probes_closes_the_breaker() {
    let rig = due(fuse("r").probes(3));
    let probes = hold(5, || rig.call("r"));
    let states: Vec<_> = probes.into_iter().map(drop).flat_map(|()| rig.states("r")).collect();
    assert_eq!(states, [HalfOpen, HalfOpen, Closed]);
}

#[test]
fn any_failed_probe_opens_the_breaker_for_a_whole_period() {
    for successes in 0..3 {
        let rig = due(fuse("r").probes(3));
        rig.passes("r", successes);
        rig.fail("r");
        assert_eq!(refusal(rig.call("r")).retry_after(), Some(secs(10)));
    }
}

#[test]
fn a_call_from_before_the_breaker_opened_is_no_probe() {
    for outcome in [Outcome::Success, Outcome::Failure] {
        let rig = Rig::new(rules![fuse("r")]);
        let mut old = rig.enter("r");
        rig.fail("r");
        let _probe = rig.at(10_000).enter("r");
        old.set_outcome(outcome);
        drop(old);
        assert_eq!(rig.states("r"), [HalfOpen]);
    }
}

#[test]
fn a_cancelled_call_is_slow_only_if_it_had_already_run_too_long() {
    for (ran, state) in [(100, Closed), (101, Open)] {
        let rig = Rig::new(rules![DegradeRule::slow_ratio("r", ms(100), 0.5, secs(10)).min_calls(1), fuse("r")]);
        let mut entry = rig.enter("r");
        entry.set_outcome(Outcome::Cancelled);
        rig.at(ran);
        drop(entry);
        assert_eq!(rig.states("r"), [state, Closed]);
    }
}

#[test]
fn listeners_hear_each_change_in_order() {
    let (rig, journal) = Rig::heard(rules![fuse("r")]);
    rig.fail("r");
    rig.at(10_000).fail("r");
    rig.at(20_000).passes("r", 1);
    let changes =
        ["closed -> open", "open -> half-open", "half-open -> open", "open -> half-open", "half-open -> closed"];
    assert_eq!(journal.take_breaker_changes(), changes.map(|change| format!("r: {change}")));
}

#[test]
fn a_breaker_forced_open_stays_so_and_a_reset_starts_its_counts_from_zero() {
    let (rig, journal) = Rig::heard(rules![DegradeRule::error_count("r", 1, secs(1)).min_calls(1).per(secs(3600))]);
    let breaker = &rig.resource("r").breakers()[0];
    rig.fail("r");
    breaker.force_open();
    assert_eq!((rig.at(60_000).passes("r", 1), breaker.is_forced()), (0, true));
    breaker.reset();
    assert_eq!(journal.take_breaker_changes(), ["r: closed -> open, forced", "r: open -> closed, forced"]);
    assert_eq!([(); 2].map(|()| (rig.fail("r"), breaker.state()).1), [Closed, Open]);
}

#[test]
fn a_breaker_forced_closed_ignores_failures() {
    let rig = Rig::new(rules![fuse("r")]);
    rig.resource("r").breakers()[0].force_closed();
    (0..5).for_each(|_| rig.fail("r"));
    assert_eq!(rig.states("r"), [Closed]);
}

#[test]
fn each_resource_without_a_breaker_has_its_own_default_one() {
    let lenient = |name| DegradeRule::error_count(name, 100, secs(1));
    let rig = Rig::new(rules![fuse("*"), lenient("own"), lenient("pat.*").regex()]);
    ["a", "own", "pattern"].into_iter().for_each(|name| rig.fail(name));
    assert_eq!(["a", "b", "own", "pattern"].map(|name| rig.passes(name, 1)), [0, 1, 1, 1]);
}
