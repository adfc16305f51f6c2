//! Three replica processes on one limit, against a `redis-server` that this starts on loopback.
//!
//! `cargo run --release -p tower-sentinel-bench --features redis --bin cluster -- limits|faults|cost|threads`

mod cost;
mod faults;
mod fleet;
mod limits;
mod replica;
#[path = "../../../../redis/tests/redis/server.rs"]
mod server;
mod threads;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
enum Command {
    /// What the fleet admits at twice and at half its limit.
    Limits {
        /// Uses a three-node Redis Cluster.
        #[arg(long)]
        redis_cluster: bool,
        /// Calls with `try_enter`.
        #[arg(long)]
        try_enter: bool,
        /// The limits to try, in calls a second.
        #[arg(default_values_t = [5, 1000, 10_000, 100_000])]
        limits: Vec<u32>,
    },
    /// What it does when Redis or a replica fails.
    Faults,
    /// What a call costs, beside one script call for each request.
    Cost {
        /// The fleet's calls a second.
        #[arg(default_values_t = [10_000, 100_000, 1_000_000])]
        rates: Vec<u32>,
    },
    /// What a leased call costs on busy threads, beside the same rule enforced locally.
    Threads,
    /// One process of the fleet. Its plan is JSON.
    #[command(hide = true)]
    Replica { plan: String },
}

fn main() -> ExitCode {
    let met = match Command::parse() {
        Command::Limits { redis_cluster, try_enter, limits } => limits::run(redis_cluster, try_enter, &limits),
        Command::Faults => faults::run(),
        Command::Cost { rates } => cost::run(&rates),
        Command::Threads => threads::run(),
        Command::Replica { plan } => {
            replica::run(&serde_json::from_str(&plan).expect("a plan"));
            true
        }
    };
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn verdict(met: bool) -> &'static str {
    if met { "ok" } else { "MISSED" }
}
