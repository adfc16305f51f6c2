//! The control law of overload protection under seeded load, through the real engine on the manual clock.
//!
//! `SEEDS=40 cargo test -p tower-sentinel-core --test simulation -- --nocapture` tries more seeds, and prints each result.
//! The tests pass with those forty, which a change to the control law should be run with.

mod healthy;
mod overloaded;
mod report;
mod server;
mod workload;

use self::{
    report::Report,
    workload::{Scenario, Work},
};

/// Each of these serves 500 calls a second, with one worker and ten connections.
const CPU: &[Work] = &[Work::Compute(2.0)];
const POOL: &[Work] = &[Work::Query(20.0)];
const AWAIT_THEN_COMPUTE: &[Work] = &[Work::Await(20.0), Work::Compute(2.0)];
const CAPACITY: f64 = 500.0;

/// Queries that also take 20 ms on average, of which one in ten takes 31 times as long as the rest.
fn mixed_queries(_: f64, rng: &mut fastrand::Rng) -> Vec<Work> {
    vec![Work::Query(if rng.u8(..10) == 0 { 155.0 } else { 5.0 })]
}

/// Asserts `claim` of the calls sent from the time `since` on, for each seed.
#[track_caller]
fn check<S: Into<Scenario>>(scenario: impl Fn() -> S, since: f64, claim: impl Fn(&Report) -> bool) {
    check_share(1.0, scenario, since, claim);
}

/// Asserts it for four seeds in five, and so for the only seed of an ordinary run.
#[track_caller]
fn check_most<S: Into<Scenario>>(scenario: impl Fn() -> S, since: f64, claim: impl Fn(&Report) -> bool) {
    check_share(0.8, scenario, since, claim);
}

#[track_caller]
fn check_share<S: Into<Scenario>>(share: f64, scenario: impl Fn() -> S, since: f64, claim: impl Fn(&Report) -> bool) {
    let seeds = std::env::var("SEEDS").map_or(1, |seeds| seeds.parse().unwrap());
    let mut misses = Vec::new();
    for seed in 0..seeds {
        let report = server::run(scenario(), seed).since(since);
        println!("{}, seed {seed}: {report}", std::panic::Location::caller());
        if !claim(&report) {
            misses.push(format!("seed {seed}: {report}"));
        }
    }
    assert!((seeds - misses.len() as u64) as f64 >= share * seeds as f64, "{misses:#?}");
}
