//! The control law under seeded load, through the real engine on the manual clock.
//!
//! `SEEDS=40 cargo test -p tower-sentinel-core simulation -- --nocapture` tries more seeds, and prints each result.
//! The bounds hold for those forty, which a change to the control law should be run with.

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
    for seed in 0..std::env::var("SEEDS").map_or(1, |seeds| seeds.parse().unwrap()) {
        let report = server::run(scenario(), seed).since(since);
        println!("{}, seed {seed}: {report}", std::panic::Location::caller());
        assert!(claim(&report), "seed {seed}: {report}");
    }
}
