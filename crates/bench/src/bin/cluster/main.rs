//! Three replica processes on one limit, against a `redis-server` that this starts on loopback.
//!
//! `cargo run --release -p tower-sentinel-bench --features redis --bin cluster -- limits|faults|quota|keys|cost|threads`

mod cost;
mod faults;
mod fleet;
mod keys;
mod limits;
#[path = "../../../../redis/tests/redis/proxy.rs"]
mod proxy;
mod quota;
mod replica;
#[path = "../../../../redis/tests/redis/server.rs"]
mod server;
mod threads;
#[path = "../../../../redis/tests/redis/topology.rs"]
mod topology;

use std::{process::ExitCode, time::Duration};

use clap::{Args, Parser};

use crate::topology::{Deployment, Topology};

#[derive(Args)]
struct Site {
    /// The sort of deployment.
    #[arg(long, default_value = "standalone", value_parser = ["standalone", "sentinel", "cluster"])]
    topology: String,
    /// What a relay adds to each round trip, in milliseconds.
    #[arg(long, default_value_t = 1)]
    round_trip: u64,
}

impl Site {
    fn start(&self, has_own_clock: bool) -> Deployment {
        let topology = match &*self.topology {
            "sentinel" => Topology::Sentinel,
            "cluster" => Topology::Cluster,
            _ => Topology::Standalone,
        };
        Deployment::start(topology, Duration::from_millis(self.round_trip), has_own_clock)
    }
}

#[derive(Parser)]
enum Command {
    /// What the fleet admits at twice and at half its limit.
    Limits {
        #[command(flatten)]
        site: Site,
        /// Calls with `try_enter`.
        #[arg(long)]
        try_enter: bool,
        /// The limits to try, in calls a second.
        #[arg(default_values_t = [5, 1000, 100_000])]
        limits: Vec<u32>,
    },
    /// What it does when Redis or a replica fails.
    Faults,
    /// What it admits of a day's quota, through one fault after another.
    Quota(Site),
    /// How fast it decides keys that it has not seen.
    Keys,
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
        Command::Limits { site, try_enter, limits } => limits::run(&site.start(false).url, try_enter, &limits),
        Command::Faults => faults::run(),
        Command::Quota(site) => quota::run(&mut site.start(true)),
        Command::Keys => keys::run(),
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
