//! Work that cannot be called back is kept out from the first second of an overload.

use super::{
    backend::Backend,
    check, keeps,
    report::Report,
    workload::{Scenario, Traffic, Work},
};

/// Ten times the capacity, after `warm` milliseconds at half of it.
fn holds(backend: (f64, f64), time: f64, warm: f64) -> (impl Fn() -> Scenario, impl Fn(&Report) -> bool) {
    let capacity = backend.0 * 1000.0 / time;
    let scenario = move || {
        let calls = Traffic::new(10.0 * capacity, move |_, rng| vec![Work::Backend(time * (0.9 + 0.2 * rng.f64()))]);
        let traffic = if warm > 0.0 { calls.after(0.5 * capacity, warm) } else { calls };
        Scenario { backend: Backend::new(backend.0, backend.1), length: warm + 8000.0, ..traffic.into() }
    };
    let claim = move |report: &Report| {
        let second = |n: u32| report.between(warm + f64::from(n) * 1000.0..warm + f64::from(n + 1) * 1000.0);
        (0..8).all(|n| second(n).goodput() >= 0.6 * capacity)
            && keeps(0.9 * capacity, 100.0)(&report.since(warm + 2000.0))
    };
    (scenario, claim)
}

#[test]
fn a_hash_on_blocking_threads_is_served_from_the_first_second() {
    for (cores, time) in [(1.0, 3.0), (1.0, 10.0), (1.0, 25.0), (8.0, 30.0)] {
        for warm in [0.0, 5000.0] {
            let (scenario, claim) = holds((cores, 1.0), time, warm);
            check(scenario, warm + 0.0, claim);
        }
    }
}

#[test]
fn a_database_that_slows_as_it_is_crowded_is_served_from_the_first_second() {
    for (backend, time) in [((10.0, 1.0), 10.0), ((4.0, 1.3), 5.0), ((16.0, 1.5), 20.0), ((40.0, 1.2), 40.0)] {
        for warm in [0.0, 5000.0] {
            let (scenario, claim) = holds(backend, time, warm);
            check(scenario, warm + 0.0, claim);
        }
    }
}

#[test]
fn a_database_with_slow_queries_is_not_buried_by_a_process_that_starts_in_an_overload() {
    for (cores, time) in [(8.0, 80.0), (32.0, 80.0), (8.0, 120.0), (16.0, 150.0)] {
        let (scenario, _) = holds((cores, 1.0), time, 0.0);
        check(scenario, 2000.0, |report| report.goodput() >= 0.9 * cores * 1000.0 / time);
    }
}
