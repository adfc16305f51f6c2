//! Services that cannot keep up go on working at capacity, and quickly.

use std::cell::Cell;

use tower_sentinel_core::rules::SystemRule;

use super::{
    AWAIT_THEN_COMPUTE, CAPACITY, CPU, POOL, check, keeps, mixed_queries,
    report::Report,
    workload::{Scenario, Traffic, Work, Work::*, exponential},
};

/// When the overload begins, and when protection must have taken hold.
const ONSET: f64 = 1000.0;
const SETTLED: f64 = ONSET + 2000.0;
/// Uneven calls take longer to measure. Their p99 may be 100 ms more than it is with no queue.
const UNEVEN_SETTLED: f64 = 10_000.0;

fn flood(load: f64, work: &'static [Work]) -> Traffic {
    Traffic::fixed(load * CAPACITY, work).after(0.5 * CAPACITY, ONSET)
}

#[test]
fn without_the_rule_the_model_collapses() {
    for work in [CPU, POOL] {
        let unprotected = || Scenario { protected_from: 1e6, ..flood(3.0, work).into() };
        check(unprotected, SETTLED, |report| report.p99() > 900.0);
    }
}

#[test]
fn a_busy_cpu_stays_busy_and_quick() {
    check(|| flood(1.25, CPU), SETTLED + 1000.0, keeps(0.95 * CAPACITY, 100.0));
    check(|| flood(3.0, CPU), SETTLED, keeps(0.95 * CAPACITY, 100.0));
    check(|| flood(10.0, CPU), SETTLED, keeps(0.9 * CAPACITY, 100.0));
    check(|| Scenario { workers: 2, ..flood(6.0, CPU).into() }, SETTLED, keeps(1.9 * CAPACITY, 100.0));
    check(|| Scenario::from(Traffic::fixed(60.0, &[Compute(50.0)])).lasting(20_000.0), 10_000.0, keeps(19.0, 250.0));
    check(|| Scenario { streams: 200, ..flood(10.0, CPU).into() }, SETTLED, keeps(0.9 * CAPACITY, 100.0));
    check(|| Scenario { streams: 100, ..flood(10.0, CPU).into() }, SETTLED + 1500.0, keeps(0.9 * CAPACITY, 100.0));
    check(|| Scenario::from(Traffic::fixed(12_000.0, &[Compute(0.2)])).lasting(4000.0), 2000.0, keeps(3800.0, 100.0));
}

#[test]
fn a_full_pool_stays_full_and_quick() {
    check(|| flood(3.0, POOL), SETTLED, keeps(0.95 * CAPACITY, 54.0));
    check(|| flood(10.0, POOL), SETTLED, keeps(0.95 * CAPACITY, 54.0));
    check(|| Traffic::fixed(10.0 * CAPACITY, POOL), 2000.0, keeps(0.95 * CAPACITY, 54.0));
    check(|| Scenario { workers: 2, ..flood(10.0, POOL).into() }, SETTLED, keeps(0.95 * CAPACITY, 54.0));
    check(|| Scenario { hangs_up: false, ..flood(10.0, POOL).into() }, SETTLED, keeps(0.9 * CAPACITY, 75.0));
    check(|| Scenario { streams: 200, ..flood(10.0, POOL).into() }, SETTLED, keeps(0.95 * CAPACITY, 75.0));
    check(|| flood(3.0, POOL).in_bursts(30), SETTLED, keeps(0.88 * CAPACITY, 110.0));
}

#[test]
fn pools_of_any_size_and_speed_are_found() {
    for (connections, time) in [(1, 10.0), (2, 50.0), (4, 2.0), (50, 100.0), (200, 40.0), (30, 300.0)] {
        let capacity = connections as f64 * 1000.0 / time;
        // The fewer calls there are, the longer it takes to learn from them.
        let hundred_calls = 1e5 / capacity;
        let query = move |_, rng: &mut fastrand::Rng| vec![Query(time * (0.8 + 0.4 * rng.f64()))];
        let traffic = || Traffic::new(3.0 * capacity, query).after(0.3 * capacity, hundred_calls + 2.0 * time);
        let settled = 2000.0 + 20.0 * time + 2.0 * hundred_calls;
        let length = 3.0 * settled;
        check(
            || Scenario { connections, length, ..traffic().into() },
            settled,
            keeps(0.9 * capacity, 3.0 * time + 30.0),
        );
    }
}

#[test]
fn uneven_queries_keep_the_pool_full() {
    let for_long = |traffic| Scenario::from(traffic).lasting(60_000.0);
    check(
        || for_long(Traffic::new(3.0 * CAPACITY, mixed_queries)),
        UNEVEN_SETTLED,
        keeps(0.9 * CAPACITY, 155.0 + 100.0),
    );
    let random = || Traffic::new(3.0 * CAPACITY, |_, rng| vec![Query(exponential(20.0, rng))]);
    check(|| for_long(random()), UNEVEN_SETTLED, keeps(0.9 * CAPACITY, 92.0 + 100.0));
    let cached = || Traffic::new(6.0 * CAPACITY, |_, rng| vec![if rng.bool() { Query(20.0) } else { Compute(0.02) }]);
    check(|| for_long(cached()), SETTLED, keeps(1.9 * CAPACITY, 75.0));
}

#[test]
fn a_handler_that_awaits_and_then_computes_is_held_too() {
    check(|| flood(3.0, AWAIT_THEN_COMPUTE), SETTLED, keeps(0.95 * CAPACITY, 100.0));
    check(|| flood(10.0, AWAIT_THEN_COMPUTE), SETTLED, keeps(0.9 * CAPACITY, 100.0));
    check(|| flood(3.0, &[Await(1.0), Compute(2.0)]), SETTLED, keeps(0.95 * CAPACITY, 100.0));
    check(|| flood(10.0, &[Await(5.0), Compute(2.0)]), SETTLED + 1000.0, keeps(0.9 * CAPACITY, 100.0));
    check(
        || Scenario::from(flood(3.0, &[Await(100.0), Compute(2.0)])).lasting(14_000.0),
        7000.0,
        keeps(0.9 * CAPACITY, 300.0),
    );
    check(|| flood(3.0, &[Compute(1.0), Await(10.0), Compute(1.0)]), SETTLED, keeps(0.95 * CAPACITY, 100.0));
    let two = || Scenario { workers: 2, ..flood(6.0, AWAIT_THEN_COMPUTE).into() };
    check(two, SETTLED, keeps(1.9 * CAPACITY, 100.0));
}

#[test]
fn a_stall_as_an_overload_begins_does_not_hide_it() {
    let stalling = || {
        let stalled = Cell::new(false);
        let time = move |now| if now > ONSET - 20.0 && !stalled.replace(true) { 150.0 } else { 2.0 };
        let traffic = Traffic::new(10.0 * CAPACITY, move |now, _| vec![Await(20.0), Compute(time(now))]);
        traffic.after(0.5 * CAPACITY, ONSET)
    };
    for streams in [200, usize::MAX] {
        check(|| Scenario { streams, length: 16_000.0, ..stalling().into() }, 10_000.0, keeps(0.9 * CAPACITY, 100.0));
    }
}

#[test]
fn a_slow_start_is_not_taken_for_the_usual_latency() {
    for (slow_call, time) in [(0, 200.0), (0, 400.0), (8, 400.0)] {
        let cold_start = || {
            let calls = Cell::new(0);
            let time = move || if calls.replace(calls.get() + 1) == slow_call { time } else { 2.0 };
            Traffic::new(10.0 * CAPACITY, move |_, _| vec![Await(20.0), Compute(time())])
        };
        check(|| Scenario::from(cold_start()).lasting(14_000.0), 7000.0, keeps(0.9 * CAPACITY, 100.0));
    }
}

#[test]
fn a_dependency_that_hangs_does_not_hold_back_another_routes_pool() {
    for (time, connections, share) in [(20.0, 10, 1.0), (20.0, 10, 0.85), (200.0, 100, 1.0)] {
        let beside_a_hang = |load: f64| {
            let hangs = move |now, rng: &mut fastrand::Rng| now > 2000.0 && rng.f64() < share;
            let hung = Traffic::new(300.0, move |now, rng| vec![Await(if hangs(now, rng) { 1e6 } else { 20.0 })]);
            let pool = Traffic::new(load * CAPACITY, move |_, _| vec![Query(time)]);
            let pool = pool.after(3.0 * CAPACITY, 8000.0).after(0.5 * CAPACITY, ONSET);
            Scenario { connections, length: 24_000.0, ..Scenario::of([pool, hung.on("hung")]) }
        };
        check(|| beside_a_hang(3.0), 10_000.0, |report| report.of(0).goodput() >= 0.95 * CAPACITY);
        check(|| beside_a_hang(0.85), 10_000.0, |report| report.of(0).lost() == 0.0);
    }
}

#[test]
fn a_full_pool_does_not_shed_another_route() {
    let routes = || Scenario::of([flood(10.0, POOL), Traffic::fixed(100.0, &[Await(5.0)]).on("healthy")]);
    check(routes, 0.0, |report| report.of(1).lost() == 0.0);
}

#[test]
fn calls_that_cost_no_more_than_a_refusal_are_never_shed() {
    let routes = || Scenario::of([flood(3.0, CPU), Traffic::fixed(100.0, &[Compute(0.005)]).on("ping")]);
    check(routes, SETTLED, |report| report.of(1).lost() == 0.0);
}

#[test]
fn routes_that_share_a_pool_do_not_bid_each_other_up() {
    for rates in [[400.0; 4], [1200.0, 200.0, 100.0, 20.0]] {
        let routes = || {
            rates
                .map(|rate| Traffic::fixed(rate, POOL).after(rate / 5.0, ONSET))
                .into_iter()
                .zip('a'..)
                .map(|(t, name)| t.on(name))
        };
        check(|| Scenario::of(routes()).lasting(40_000.0), 20_000.0, keeps(0.92 * CAPACITY, 500.0));
    }
}

#[test]
fn prioritized_calls_are_shed_last() {
    for work in [CPU, POOL, AWAIT_THEN_COMPUTE] {
        let both = || Scenario::of([flood(3.0, work), Traffic::fixed(0.3 * CAPACITY, work).prioritized()]);
        check(both, SETTLED, |report| report.of(1).lost() == 0.0 && report.of(0).lost() > 0.5);
        check(|| flood(3.0, work).prioritized(), SETTLED, keeps(0.9 * CAPACITY, 1000.0));
    }
}

#[test]
fn refusals_stop_within_a_second_of_the_overload() {
    for work in [CPU, POOL, AWAIT_THEN_COMPUTE] {
        let ending = || Traffic::fixed(0.7 * CAPACITY, work).after(10.0 * CAPACITY, 4000.0);
        check(ending, 5000.0, |report| report.lost() == 0.0);
    }
}

#[test]
fn the_limit_does_not_creep_in_ten_minutes() {
    let steady = |report: &Report| {
        let in_bounds = |limit: &Option<u32>| limit.is_some_and(|limit| (10..=20).contains(&limit));
        let mean_of_minute =
            |from: usize| f64::from(report.limits[from..from + 60].iter().flatten().sum::<u32>()) / 60.0;
        let is_level = mean_of_minute(540) < mean_of_minute(10) + 1.0;
        is_level && report.limits[10..600].iter().all(in_bounds) && keeps(0.95 * CAPACITY, 75.0)(report)
    };
    check(|| Scenario::from(flood(1.25, POOL)).lasting(600_000.0), 5000.0, steady);
}

#[test]
fn the_limit_follows_a_dependency_that_changes_under_load() {
    for (before, after) in [(20.0, 100.0), (100.0, 20.0), (20.0, 5.0)] {
        let traffic = || Traffic::new(3000.0, move |now, _| vec![Query(if now < 4000.0 { before } else { after })]);
        check(|| Scenario::from(traffic()).lasting(16_000.0), 10_000.0, keeps(9500.0 / after, 3.0 * after + 30.0));
    }
}

#[test]
fn a_route_comes_back_after_its_dependency_hangs() {
    let traffic =
        || Traffic::new(300.0, |now, _| vec![Await(if (2000.0..6000.0).contains(&now) { 1e6 } else { 20.0 })]);
    for hangs_up in [true, false] {
        check(|| Scenario { hangs_up, length: 12_000.0, ..traffic().into() }, 8000.0, |report| report.lost() == 0.0);
    }
}

#[test]
fn a_busy_route_comes_back_at_once_after_a_long_hang() {
    let traffic =
        || Traffic::new(2000.0, |now, _| vec![Await(if (2000.0..22_000.0).contains(&now) { 1e6 } else { 100.0 })]);
    check(|| Scenario::from(traffic()).lasting(30_000.0), 24_000.0, |report| report.lost() == 0.0);
}

#[test]
fn a_full_pool_comes_back_after_its_dependency_hangs() {
    let traffic =
        || Traffic::new(1500.0, |now, _| vec![Query(if (4000.0..9000.0).contains(&now) { 1e6 } else { 20.0 })]);
    check(|| Scenario::from(traffic()).lasting(17_000.0), 11_000.0, keeps(0.95 * CAPACITY, 75.0));
}

#[test]
fn a_full_pool_is_still_protected_after_a_freeze_that_no_timeout_ends() {
    for freeze in [3000.0, 5000.0, 8000.0] {
        let thaw = 4000.0 + freeze;
        let frozen = move |now| if (4000.0..thaw).contains(&now) { thaw - now } else { 0.0 };
        let traffic = || Traffic::new(1500.0, move |now, _| vec![Await(frozen(now)), Query(20.0)]);
        let scenario = || Scenario { hangs_up: false, length: thaw + 10_000.0, ..traffic().into() };
        check(scenario, thaw + 4000.0, keeps(0.9 * CAPACITY, 100.0));
    }
}

#[test]
fn the_limit_follows_a_pool_that_is_suddenly_needed_or_not() {
    let changing = |first: Work, then: Work| {
        let traffic = Traffic::new(2000.0, move |now, _| vec![Await(40.0), if now < 4000.0 { first } else { then }]);
        Scenario::from(traffic).lasting(14_000.0)
    };
    check(|| changing(Query(20.0), Await(20.0)), 6000.0, |report| report.lost() == 0.0);
    check(|| changing(Query(8.0), Query(50.0)), 9000.0, keeps(180.0, 250.0));
}

#[test]
fn queries_with_a_long_tail_keep_the_pool_full() {
    // Pareto's distribution, with a mean of about 20 ms.
    let query = |_, rng: &mut fastrand::Rng| vec![Query((8.0 / (1.0 - rng.f64()).powf(0.625)).min(900.0))];
    check(
        || Scenario::from(Traffic::new(3.0 * CAPACITY, query)).lasting(30_000.0),
        UNEVEN_SETTLED,
        keeps(0.9 * CAPACITY, 200.0),
    );
}

#[test]
fn a_route_that_costs_a_few_refusals_is_shed() {
    let traffic = || Traffic::fixed(30_000.0, &[Compute(0.04)]);
    check(|| Scenario::from(traffic()).lasting(3500.0), 2500.0, keeps(11_000.0, 100.0));
}

#[test]
fn the_rule_can_be_switched_on_during_an_overload() {
    for work in [CPU, POOL] {
        let late = || Scenario { protected_from: 3000.0, length: 16_000.0, ..flood(3.0, work).into() };
        check(late, 10_000.0, keeps(0.95 * CAPACITY, 100.0));
    }
}

#[test]
fn a_shadow_rule_reports_the_excess_and_nothing_else() {
    let shadow = |load| Scenario { rules: vec![SystemRule::adaptive().shadow().into()], ..flood(load, POOL).into() };
    let share = |report: &Report| report.would_block as f64 / report.calls.len() as f64;
    check(|| shadow(3.0), 0.0, |report| (0.5..0.75).contains(&share(report)) && report.p99() > 900.0);
    check(|| shadow(0.7), 0.0, |report| report.would_block == 0);
}

#[test]
fn a_shadow_rule_reports_the_share_that_a_busy_cpu_cannot_serve() {
    for load in [1.25, 3.0] {
        let shadow = || Scenario {
            rules: vec![SystemRule::adaptive().shadow().into()],
            length: 20_000.0,
            ..flood(load, CPU).into()
        };
        check(shadow, 0.0, |report| {
            (report.would_block as f64 / report.entered as f64 - (1.0 - 1.0 / load)).abs() < 0.06
        });
    }
}
