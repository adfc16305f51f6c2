//! The control law of overload protection under seeded load, through the real engine on the manual clock.
//!
//! Every bound is a requirement, which every seed must meet. Ten seeds are tried, or as many as `SEEDS` says:
//! `SEEDS=40 cargo test -p tower-sentinel-core --test simulation -- --nocapture` also prints each result.

mod backend;
mod fairness;
mod healthy;
mod onset;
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
    let seeds = std::env::var("SEEDS").map_or(10, |seeds| seeds.parse().unwrap());
    let mut misses = Vec::new();
    for seed in 0..seeds {
        let report = server::run(scenario(), seed).since(since);
        println!("{}, seed {seed}: {report}", std::panic::Location::caller());
        if !claim(&report) {
            misses.push(format!("seed {seed}: {report}"));
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
}

fn keeps(goodput: f64, p99: f64) -> impl Fn(&Report) -> bool {
    move |report| report.goodput() >= goodput && report.p99() <= p99
}
