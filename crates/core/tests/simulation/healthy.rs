//! Services that can keep up, however uneven things are, lose next to nothing.

use super::{
    AWAIT_THEN_COMPUTE, CAPACITY, CPU, POOL, check, mixed_queries,
    report::Report,
    workload::{Scenario, Traffic, Work::*, exponential},
};

fn nothing_lost(report: &Report) -> bool {
    report.lost() == 0.0
}

fn little_lost(report: &Report) -> bool {
    report.lost() <= 0.005
}

fn for_a_minute(traffic: Traffic) -> Scenario {
    Scenario::from(traffic).lasting(60_000.0)
}

#[test]
fn nothing_is_refused_at_a_steady_load() {
    for work in [CPU, POOL, AWAIT_THEN_COMPUTE] {
        check(|| Traffic::fixed(0.7 * CAPACITY, work), 0.0, nothing_lost);
        check(|| Traffic::fixed(0.9 * CAPACITY, work), 0.0, nothing_lost);
    }
}

#[test]
fn a_few_long_computations_are_not_a_standing_queue() {
    check(|| for_a_minute(Traffic::fixed(14.0, &[Compute(50.0)])), 0.0, |report| report.lost() <= 0.01);
    check(
        || Scenario { deadline: 10_000.0, ..for_a_minute(Traffic::fixed(1.0, &[Compute(500.0)])) },
        0.0,
        nothing_lost,
    );
}

#[test]
fn bursts_at_half_load_are_served() {
    for work in [CPU, POOL, AWAIT_THEN_COMPUTE] {
        check(
            || Scenario::from(Traffic::fixed(0.5 * CAPACITY, work).in_bursts(30)).lasting(180_000.0),
            0.0,
            |report| report.lost() <= 0.01,
        );
    }
}

#[test]
fn bursts_to_a_dependency_with_room_are_served_from_a_cold_start() {
    for time in [5.0, 50.0, 100.0, 150.0, 300.0, 500.0] {
        check(|| Traffic::new(400.0, move |_, _| vec![Await(time)]).in_bursts(200), 0.0, nothing_lost);
        check(
            || Scenario::from(Traffic::new(2000.0, move |_, _| vec![Await(time)])).lasting(3000.0),
            0.0,
            nothing_lost,
        );
    }
}

#[test]
fn such_bursts_are_not_even_delayed_once_the_like_has_been_served() {
    let bursts = || Scenario::from(Traffic::fixed(400.0, &[Await(300.0)]).in_bursts(200)).lasting(20_000.0);
    check(bursts, 10_000.0, |report| report.p99() < 310.0);
}

#[test]
fn mixed_costs_are_not_taken_for_a_queue() {
    check(|| for_a_minute(Traffic::new(0.7 * CAPACITY, mixed_queries)), 0.0, nothing_lost);
    let rare_and_slow = || Traffic::new(100.0, |_, rng| vec![Query(if rng.u8(..20) == 0 { 800.0 } else { 10.0 })]);
    check(|| for_a_minute(rare_and_slow()), 0.0, little_lost);
    let mostly_cached =
        || Traffic::new(1000.0, |_, rng| vec![if rng.u8(..10) == 0 { Await(400.0) } else { Compute(0.02) }]);
    check(mostly_cached, 0.0, nothing_lost);
}

#[test]
fn an_occasional_stall_is_ridden_out() {
    let stalls = || Traffic::fixed(0.5, &[Compute(150.0)]).on("stall");
    for work in [CPU, POOL] {
        check(|| Scenario::of([Traffic::fixed(0.6 * CAPACITY, work), stalls()]).lasting(60_000.0), 0.0, little_lost);
    }
}

#[test]
fn a_slow_handler_is_served_from_a_cold_start() {
    check(|| Traffic::fixed(500.0, &[Await(300.0)]), 0.0, nothing_lost);
    for mean in [300.0, 3000.0] {
        let traffic = || Traffic::new(300.0, move |_, rng| vec![Await(exponential(mean, rng))]);
        check(|| Scenario { deadline: 20.0 * mean, ..Scenario::from(traffic()).lasting(30_000.0) }, 0.0, nothing_lost);
    }
}

#[test]
fn a_dependency_that_slows_down_but_has_room_loses_nothing() {
    for (before, after) in [(20.0, 100.0), (1.0, 200.0), (100.0, 600.0)] {
        let step = move |now| if now < 3000.0 { before } else { after };
        check(|| Traffic::new(350.0, move |now, _| vec![Await(step(now))]), 0.0, nothing_lost);
        let uneven = || Traffic::new(350.0, move |now, rng| vec![Await(step(now) * (0.5 + rng.f64()))]);
        check(uneven, 0.0, nothing_lost);
    }
    check(|| Traffic::new(350.0, |now, _| vec![Await(20.0 + now / 20.0)]), 0.0, nothing_lost);
}

#[test]
fn a_dependency_that_slows_down_under_little_traffic_loses_nothing() {
    for (rate, after) in [(2.0, 3000.0), (6.0, 600.0), (6.0, 2000.0), (20.0, 600.0), (60.0, 600.0)] {
        let traffic = || Traffic::new(rate, move |now, _| vec![Await(if now < 30_000.0 { 80.0 } else { after })]);
        check(|| Scenario { deadline: 5.0 * after, ..for_a_minute(traffic()) }, 0.0, nothing_lost);
    }
}

#[test]
fn long_polls_are_left_alone() {
    let polls = || Traffic::new(100.0, |_, rng| vec![Await(if rng.bool() { 30_000.0 } else { 30_000.0 * rng.f64() })]);
    check(|| Scenario { deadline: 31_000.0, ..for_a_minute(polls()) }, 0.0, nothing_lost);
}
