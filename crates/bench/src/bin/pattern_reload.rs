//! Times requests while API groups with regular expressions are reloaded, beside the same requests with no reload.

use std::{
    convert::Infallible,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use axum::{body::Body, extract::Request, response::Response};
use clap::Parser;
use futures::executor::block_on;
use rustix::time::{ClockId, clock_gettime};
use tower::{Layer, ServiceExt, service_fn};
use tower_sentinel::{
    Sentinel,
    layer::HttpLayer,
    rules::{ApiGroup, GatewayFlowRule, KeyedLimit, PathMatch, Rule, Rules},
};

/// Times requests while API groups with regular expressions are reloaded, beside the same requests with no reload.
#[derive(Parser)]
struct Args {
    /// The number of groups
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    groups: u32,
    /// The threads that make requests
    #[arg(long, default_value_t = 8)]
    workers: u32,
    /// The reloads in each row, a tenth of a second apart
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    reloads: u32,
    /// What each pattern starts with. `.*` leaves it no fixed start
    #[arg(long, default_value = "")]
    prefix: String,
}

/// Leaves the cores idle enough that a request's time is not mostly a wait for one.
const BETWEEN_REQUESTS: Duration = Duration::from_micros(500);

fn main() {
    let args = Args::parse();
    println!("| Patterns changed | Load, ms of CPU | Requests | Longest, ms | Longest, ms of CPU |");
    println!("|---|--:|--:|--:|--:|");
    for (label, changed) in [("No reload", None), ("One", Some(1)), ("All", Some(args.groups))] {
        let sentinel = Sentinel::new();
        sentinel.load_rules(rules(&args, 0, 0)).expect("the rules are valid");
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            let workers: Vec<_> =
                (0..args.workers).map(|_| scope.spawn(|| work(&sentinel, args.groups, &done))).collect();
            let mut loading = Duration::ZERO;
            for edit in 1..=args.reloads {
                thread::park_timeout(Duration::from_millis(100));
                if let Some(changed) = changed {
                    let edited = rules(&args, changed, edit);
                    loading += timed(|| sentinel.load_rules(edited).expect("the rules are valid"))[1];
                }
            }
            done.store(true, Ordering::Relaxed);
            let times: Vec<_> = workers.into_iter().flat_map(|worker| worker.join().expect("no panic")).collect();
            let millis = |time: Duration| time.as_secs_f64() * 1000.0;
            let [wall, cpu] =
                [0, 1].map(|clock| millis(times.iter().map(|time| time[clock]).max().unwrap_or_default()));
            println!("| {label} | {:.1} | {} | {wall:.2} | {cpu:.2} |", millis(loading / args.reloads), times.len());
        });
    }
}

/// The first `changed` groups have a pattern that differs with each `edit`.
fn rules(args: &Args, changed: u32, edit: u32) -> Rules {
    let group = |number: u32| {
        let edit = if number < changed { edit } else { 0 };
        let pattern = format!(r"{}/svc{number}/users/\w{{1,64}}(/v{edit})?", args.prefix);
        let name = format!("group-{number}");
        let limit = GatewayFlowRule::api_group(&name, KeyedLimit::qps(1_000_000));
        [Rule::from(ApiGroup::new(name, [PathMatch::Regex(pattern)])), limit.into()]
    };
    (0..args.groups).flat_map(group).collect()
}

fn work(sentinel: &Sentinel, groups: u32, done: &AtomicBool) -> Vec<[Duration; 2]> {
    let handler = service_fn(|_: Request| async { Ok::<_, Infallible>(Response::new(Body::empty())) });
    let service = HttpLayer::new(sentinel.clone()).layer(handler);
    let mut times = Vec::new();
    while !done.load(Ordering::Relaxed) {
        let path = format!("/svc{}/users/u{}", fastrand::u32(..groups), fastrand::u64(..));
        let request = Request::get(path).body(Body::empty()).expect("the path is valid");
        times.push(timed(|| assert!(block_on(service.clone().oneshot(request)).is_ok_and(|r| r.status() == 200))));
        thread::park_timeout(BETWEEN_REQUESTS);
    }
    times
}

/// The time that passes, and the part of it in which this thread runs.
fn timed(work: impl FnOnce()) -> [Duration; 2] {
    let cpu = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let (start, cpu_start) = (Instant::now(), cpu());
    work();
    [start.elapsed(), cpu() - cpu_start]
}
