//! How fast a replica decides keys that it has not seen, beside one awaited script call for each request.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::task::JoinSet;
use tower_sentinel::{Admission, Rules, Sentinel, redis::Redis};

use crate::{
    cost::FIXED_WINDOW,
    fleet::Fleet,
    replica::{DAY, Plan, Work},
    server::Server,
    topology::{Deployment, Topology},
    verdict,
};

const TASKS: u64 = 256;
const ROUND: Duration = Duration::from_millis(700);
const ROUNDS: usize = 5;

pub(crate) fn run() -> bool {
    let is_exact = at_a_distance();
    on_loopback() && is_exact
}

/// Both replicas get each key, and its limit is one.
fn at_a_distance() -> bool {
    let deployment = Deployment::start(Topology::Standalone, Duration::from_millis(25), false);
    let plan = Plan { work: Work::NewKeys, interval: DAY, ..Plan::new(&deployment.url, 1, 30_000.0, 4) };
    let reports = Fleet::of([plan.clone(), plan]).finish();
    let keys = reports.0.iter().map(|report| report.offered).max().unwrap_or(0);
    let (admitted, undecided) = (reports.admitted(0..u64::MAX), reports.sum(|report| report.fallbacks));
    let (met, wait) = (admitted == keys && undecided == 0, reports.longest_wait());
    println!("| Keys, 25 ms away | Admitted | Shed or fell back | Longest wait | |\n|---|---|---|---|---|");
    println!("| {keys} | {admitted} | {undecided} | {wait:.0?} | {} |\n", verdict(met));
    met
}

#[tokio::main(flavor = "current_thread")]
async fn on_loopback() -> bool {
    let server = Server::start();
    let connection = redis::Client::open(server.url()).unwrap().get_multiplexed_async_connection().await.unwrap();
    let script = Arc::new(redis::Script::new(FIXED_WINDOW));
    println!("| Rule | New keys a second | With a script call for each | Ratio | |\n|---|---|---|---|---|");
    let mut all_met = true;
    for (name, rules) in [
        (
            "Flow, for each origin",
            r#"{"flow": {"resource": "r", "limitApp": "other", "count": 5, "clusterMode": true}}"#,
        ),
        ("Param flow", r#"{"paramFlow": {"resource": "r", "paramIdx": 0, "count": 5, "clusterMode": true}}"#),
    ] {
        let sentinel = Sentinel::new();
        sentinel.load_rules(Rules::from_json(rules).unwrap()).unwrap();
        Redis::open(&server.url()).unwrap().limits("keys").start(&sentinel).unwrap();
        let (resource, mut rounds) = (sentinel.resource("r"), Vec::new());
        for round in 0..ROUNDS {
            let (resource, script, connection) = (resource.clone(), script.clone(), connection.clone());
            let enter = move |key: String| {
                let admission = resource.call().origin(&*key).arg(&*key).admit();
                async { if let Admission::Waiting(call) = admission { call.await.is_ok() } else { false } }
            };
            let ours = rate(&server, round, enter).await;
            let theirs = rate(&server, round, move |key| {
                let (script, mut connection) = (script.clone(), connection.clone());
                async move { script.key(key).arg(5).invoke_async(&mut connection).await.unwrap() }
            });
            rounds.push((ours, theirs.await));
        }
        rounds.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
        let (ours, theirs) = rounds[ROUNDS / 2];
        let met = ours >= 2.0 * theirs && sentinel.cluster_status().fallbacks == 0;
        println!("| {name} | {ours:.0} | {theirs:.0} | {:.2} | {} |", ours / theirs, verdict(met));
        all_met &= met;
    }
    all_met
}

/// The calls a second that tasks make, each awaiting one before its next.
async fn rate<F>(server: &Server, round: usize, call: impl Fn(String) -> F + Send + Sync + 'static) -> f64
where
    F: Future<Output = bool> + Send,
{
    server.command::<()>("FLUSHALL");
    let (began, call) = (Instant::now(), Arc::new(call));
    let work = |task| {
        let call = call.clone();
        async move {
            let mut calls = 0_u64;
            while began.elapsed() < ROUND {
                assert!(call(format!("user-{round}-{task}-{calls}")).await);
                calls += 1;
            }
            calls
        }
    };
    JoinSet::from_iter((0..TASKS).map(work)).join_all().await.iter().sum::<u64>() as f64 / began.elapsed().as_secs_f64()
}
