//! Tests against real servers: `cargo test -p tower-sentinel-redis -- --include-ignored`.
//!
//! Each `Sentinel` here is a replica with its own connection. Windows are long, so that no count depends on how fast
//! the machine is. Rates against the clock are measured by the `cluster` benchmark.

mod concurrency;
mod deployments;
mod faults;
mod leases;
mod limits;
mod outages;
mod proxy;
mod quotas;
mod rules;
mod server;
mod setup;
mod shares;
mod topology;
mod upgrade;

use std::time::Duration;

use tower_sentinel_core::{
    Rules, Sentinel,
    cluster::ClusterState,
    rules::{ClusterConfig, FlowRule, KeyedLimit, ParamFlowRule, Rule},
};
use tower_sentinel_redis::Redis;

use crate::server::{Server, eventually};

const HOUR: Duration = Duration::from_secs(3600);
/// Long enough that a busy machine never looks like an outage.
const PATIENT: Duration = Duration::from_secs(20);

fn hourly(count: u32) -> FlowRule {
    FlowRule::qps("orders", count).per(HOUR).cluster(ClusterConfig::total())
}

fn hourly_per_user(limit: KeyedLimit) -> ParamFlowRule {
    ParamFlowRule::new("orders", 0, limit.per(HOUR).cluster(ClusterConfig::total()))
}

fn only(rule: impl Into<Rule>) -> Rules {
    Rules::new().with(rule)
}

fn replica(redis: &Redis, rules: &Rules, timeout: Duration) -> Sentinel {
    let sentinel = Sentinel::new();
    sentinel.load_rules(rules.clone()).unwrap();
    redis.limits("shop").timeout(timeout).start(&sentinel).unwrap();
    sentinel
}

/// Replicas that are connected, and know of each other.
fn fleet_on<const N: usize>(redis: &Redis, rules: &Rules, timeout: Duration) -> [Sentinel; N] {
    let fleet = [(); N].map(|()| replica(redis, rules, timeout));
    await_connected(&fleet);
    fleet
}

fn fleet<const N: usize>(server: &Server, rules: &Rules) -> [Sentinel; N] {
    fleet_on(&open(server), rules, PATIENT)
}

fn open(server: &Server) -> Redis {
    Redis::open(&server.url()).unwrap()
}

#[track_caller]
fn await_connected(fleet: &[Sentinel]) {
    let ready = (ClusterState::Connected, fleet.len() as u32);
    let statuses = || fleet.iter().map(Sentinel::cluster_status);
    eventually("the fleet is connected", || statuses().all(|status| (status.state, status.replicas) == ready));
}

#[track_caller]
fn await_fallback(fleet: &[Sentinel]) {
    let falls_back = |sentinel: &Sentinel| sentinel.cluster_status().state == ClusterState::FallingBack;
    eventually("the fleet falls back", || fleet.iter().all(falls_back));
}

/// How many of `calls` pass, when they go to each replica in turn.
fn admitted(fleet: &[Sentinel], calls: usize) -> usize {
    admitted_for(fleet, "anyone", calls)
}

fn admitted_for(fleet: &[Sentinel], user: &str, calls: usize) -> usize {
    let passes = |sentinel: &&Sentinel| sentinel.call("orders").origin(user).arg(user).enter_blocking().is_ok();
    fleet.iter().cycle().take(calls).filter(passes).count()
}

/// The scripts run so far for limits, which unlike heartbeats each read a hash.
fn requests(server: &Server) -> u64 {
    let stats: String = server.command("INFO commandstats");
    let calls = stats.split_once("cmdstat_hgetall:calls=").and_then(|(_, rest)| rest.split(',').next());
    calls.map_or(0, |calls| calls.parse().unwrap())
}

/// The fields of every counter.
fn fields(server: &Server) -> Vec<(String, String)> {
    let keys: Vec<String> = server.command("KEYS *:limit:*");
    keys.iter().flat_map(|key| server.command::<Vec<_>>(&format!("HGETALL {key}"))).collect()
}

/// What the only rule has counted, in its buckets or as `used`.
fn counted(server: &Server) -> u64 {
    let counts = fields(server).into_iter().filter(|(field, _)| field == "used" || field.parse::<u64>().is_ok());
    counts.map(|(_, count)| count.parse::<u64>().unwrap()).sum()
}
