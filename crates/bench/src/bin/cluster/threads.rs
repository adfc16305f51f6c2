//! What a call under a rule in cluster mode costs on threads that call without pause, beside the same local rule.

use std::{
    hint::black_box,
    sync::Barrier,
    thread,
    time::{Duration, Instant},
};

use tower_sentinel::{
    Rules, Sentinel,
    redis::Redis,
    rules::{ClusterConfig, FlowRule, KeyedLimit, ParamFlowRule},
};

use crate::server::Server;

/// Never reached.
const LIMIT: u32 = 1_000_000_000;
const WARM_UP: Duration = Duration::from_millis(400);
/// Two buckets, so that it includes the ends of leases.
const TIMED: Duration = Duration::from_secs(1);

pub(crate) fn run() -> bool {
    let server = Server::start();
    println!("| Rule | Threads | Local | Cluster | Ratio | Calls per round trip |\n|---|---|---|---|---|---|");
    let mut all_shared = true;
    for (name, keys) in [("Flow", 0), ("Per key, 1 key", 1), ("Per key, 1000 keys", 1000)] {
        let keys = Vec::from_iter((0..keys).map(|key| format!("user-{key}")));
        for threads in [1, 2, 16] {
            let (local, shared) = (Sentinel::new(), Sentinel::new());
            local.load_rules(rules(keys.is_empty(), None)).unwrap();
            shared.load_rules(rules(keys.is_empty(), Some(ClusterConfig::total()))).unwrap();
            let namespace = format!("threads-{}-{threads}", keys.len());
            // With more threads than cores, the thread that talks to Redis must wait for its turn too.
            let limits = Redis::open(&server.url()).unwrap().limits(namespace).timeout(Duration::from_secs(1));
            limits.start(&shared).unwrap();

            let alone = time(&local, &keys, threads, TIMED / 4).0;
            time(&shared, &keys, threads, WARM_UP);
            let before = shared.cluster_status().round_trips;
            let (each, calls) = time(&shared, &keys, threads, TIMED);
            let status = shared.cluster_status();
            let per_trip = calls / (status.round_trips - before);
            println!("| {name} | {threads} | {alone:.0} ns | {each:.0} ns | {:.1} | {per_trip} |", each / alone);
            all_shared &= status.fallbacks == 0;
        }
    }
    all_shared
}

fn rules(whole: bool, cluster: Option<ClusterConfig>) -> Rules {
    let (mut flow, mut limit) = (FlowRule::qps("orders", LIMIT), KeyedLimit::qps(LIMIT.into()));
    (flow.cluster, limit.cluster) = (cluster.clone(), cluster);
    if whole { Rules::new().with(flow) } else { Rules::new().with(ParamFlowRule::new("orders", 0, limit)) }
}

/// The nanoseconds that a core spends on a call and its end, waits included, and the number of calls.
fn time(sentinel: &Sentinel, keys: &[String], threads: usize, length: Duration) -> (f64, u64) {
    let (orders, barrier) = (sentinel.resource("orders"), Barrier::new(threads));
    let began = Instant::now();
    let work = |seed| {
        let (mut random, mut calls) = (fastrand::Rng::with_seed(seed), 0);
        barrier.wait();
        while began.elapsed() < length {
            for _ in 0..256 {
                let call = match keys.len() {
                    0 => orders.call(),
                    keys_in_use => orders.call().arg(keys[random.usize(..keys_in_use)].as_str()),
                };
                drop(black_box(call.enter_blocking().expect("the limit is never reached")));
            }
            calls += 256;
        }
        calls
    };
    let calls: u64 = thread::scope(|scope| {
        let workers = Vec::from_iter((0..threads as u64).map(|seed| scope.spawn(move || work(seed))));
        workers.into_iter().map(|worker| worker.join().unwrap()).sum()
    });
    let cores = threads.min(thread::available_parallelism().map_or(1, usize::from));
    (began.elapsed().as_nanos() as f64 * cores as f64 / calls as f64, calls)
}
