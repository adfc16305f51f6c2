//! Those who cause an overload are the ones who are shed.

use tower_sentinel_core::rules::{FlowRule, Rule, SystemRule};

use super::{
    AWAIT_THEN_COMPUTE, CAPACITY, CPU, POOL, check, keeps,
    report::Report,
    workload::{Scenario, Traffic, Work, Work::*},
};

const SETTLED: f64 = 2000.0;

fn quiet(work: &'static [Work]) -> Traffic {
    Traffic::fixed(0.15 * CAPACITY, work).from(|_| Some("quiet".into()))
}

/// The second kind of traffic is served from the start, and the service stays busy.
fn spares_the_second(goodput: f64) -> impl Fn(&Report) -> bool {
    move |report| report.of(1).lost() <= 0.03 && report.since(SETTLED).goodput() >= goodput
}

#[test]
fn a_quiet_caller_is_served_beside_a_heavy_one() {
    for work in [CPU, POOL, AWAIT_THEN_COMPUTE] {
        let heavy = || Traffic::fixed(5.0 * CAPACITY, work).from(|_| Some("heavy".into()));
        check(|| Scenario::of([heavy(), quiet(work)]), 0.0, spares_the_second(0.9 * CAPACITY));
    }
}

#[test]
fn a_caller_gains_nothing_by_new_names_or_by_none() {
    for work in [CPU, POOL] {
        let names: [fn(&mut fastrand::Rng) -> _; 3] =
            [|rng| Some(rng.u64(..).to_string()), |rng| Some(rng.u64(..5000).to_string()), |_| None];
        for name in names {
            let flood = || Traffic::fixed(5.0 * CAPACITY, work).from(name);
            check(|| Scenario::of([flood(), quiet(work)]), 0.0, spares_the_second(0.9 * CAPACITY));
        }
    }
}

#[test]
fn many_small_callers_are_served_beside_a_heavy_one() {
    for work in [CPU, POOL] {
        let heavy = || Traffic::fixed(5.0 * CAPACITY, work).from(|_| Some("heavy".into()));
        let crowd = || Traffic::fixed(0.25 * CAPACITY, work).from(|rng| Some(rng.u64(..).to_string()));
        check(|| Scenario::of([heavy(), crowd()]), 0.0, spares_the_second(0.9 * CAPACITY));
    }
}

#[test]
fn heavy_callers_get_equal_shares() {
    for work in [CPU, POOL] {
        let callers = || {
            let first = Traffic::fixed(5.0 * CAPACITY, work).from(|_| Some("first".into()));
            Scenario::of([first, Traffic::fixed(CAPACITY, work).from(|_| Some("second".into()))])
        };
        check(callers, SETTLED, |report| {
            report.of(1).goodput() >= 0.4 * CAPACITY && report.goodput() >= 0.9 * CAPACITY
        });
        let fifty = || Traffic::fixed(5.0 * CAPACITY, work).from(|rng| Some(rng.u8(..50).to_string()));
        check(fifty, SETTLED, keeps(0.9 * CAPACITY, 200.0));
    }
}

#[test]
fn a_light_route_is_served_beside_a_heavy_one() {
    for light in [&[Compute(0.1)][..], &[Compute(0.05), Await(5.0), Compute(0.05)]] {
        for (heavy, workers) in [(CPU, 1), (CPU, 2), (AWAIT_THEN_COMPUTE, 1)] {
            let capacity = CAPACITY * workers as f64;
            let routes = || {
                [
                    Traffic::fixed(3.0 * capacity, heavy).after(0.5 * capacity, 500.0),
                    Traffic::fixed(200.0, light).on("light"),
                ]
            };
            let scenario = || Scenario { workers, ..Scenario::of(routes()) };
            check(scenario, 0.0, spares_the_second(200.0 + 0.9 * capacity));
        }
    }
}

#[test]
fn priority_comes_before_fairness() {
    for work in [CPU, POOL] {
        let urgent = || Traffic::fixed(2.0 * CAPACITY, work).from(|_| Some("heavy".into())).prioritized();
        check(|| Scenario::of([urgent(), quiet(work)]), SETTLED, |report| report.of(1).lost() > 0.9);
    }
}

#[test]
fn a_rule_on_the_query_sheds_misses_and_no_hits() {
    let query = Rule::from(FlowRule::adaptive("query"));
    for rules in [vec![query.clone()], vec![query, SystemRule::adaptive().into()]] {
        let cached = || {
            let misses = Traffic::fixed(3.0 * 200.0, &[Guarded, Query(20.0)]);
            let hits = Traffic::fixed(27.0 * 200.0, &[Compute(0.01)]);
            Scenario { connections: 4, rules: rules.clone(), ..Scenario::of([misses, hits]) }
        };
        check(cached, 0.0, |report| report.of(1).lost() == 0.0 && keeps(180.0, 200.0)(&report.of(0).since(SETTLED)));
    }
}

#[test]
fn a_route_that_is_light_on_the_cpu_keeps_its_own_limit() {
    let hash = || Traffic::fixed(1000.0, &[Backend(10.0)]).on("login");
    let routes = || Scenario::of([Traffic::fixed(3.0 * CAPACITY, CPU).after(0.5 * CAPACITY, 500.0), hash()]);
    check(|| routes().lasting(14_000.0), 8000.0, |report| keeps(50.0, 400.0)(&report.of(1)));
}
