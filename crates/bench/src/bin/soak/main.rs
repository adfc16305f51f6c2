//! A soak test on loopback: mixed load with disconnects, panics, reloads, and ever-new paths, origins and keys.
//!
//! It fails unless memory goes flat, no limit is exceeded, and every call that started has ended.

mod app;
mod load;
mod memory;
mod meters;
mod rules;
mod services;

use std::{error::Error, process::ExitCode, sync::Arc, time::Duration};

use clap::Parser;
use tokio::{net::TcpListener, time::sleep};
use tower_sentinel::{Counts, Resource, Sentinel};

use crate::{app::Faulty, load::Load, meters::Meters};

/// Puts a server of its own under mixed load, on loopback, and checks the limits, the memory and the statistics.
#[derive(Parser)]
struct Args {
    /// How long the load lasts
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u64).range(8..=86_400))]
    seconds: u64,
}

/// One claim of the run, with what was seen.
struct Finding {
    holds: bool,
    text: String,
}

#[tokio::main]
async fn main() -> Result<ExitCode, Box<dyn Error>> {
    let duration = Duration::from_secs(Args::parse().seconds);
    app::hush_planned_panics();
    // The caps are low so that the run spends most of its time at them.
    let sentinel = Sentinel::builder().max_keys(64).max_resources(200).slot(0, Faulty).listener(Faulty).build();
    sentinel.load_rules(rules::of_round(0))?;
    let meters = Arc::new(Meters::new(sentinel.clock().clone()));

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let load = Load::new(listener.local_addr()?, sentinel.clone(), meters.clone());
    let app = app::router(sentinel.clone(), meters.clone());
    tokio::spawn(axum::serve(listener, app).into_future());

    println!("Soaking for {duration:?}");
    let (load, reloads, memory, serve, dashboard) = tokio::join!(
        load.run(duration),
        rules::keep_reloading(&sentinel, duration),
        memory::watch(duration),
        services::serve(duration),
        services::dashboard(&sentinel, duration),
    );
    // The server needs a moment to notice the last disconnects.
    sleep(Duration::from_secs(1)).await;

    let mut findings = vec![load?, reloads, memory?, serve?, dashboard?, every_call_ended(&sentinel)];
    findings.extend(meters.findings());
    for Finding { holds, text } in &findings {
        println!("{:<7}{text}", if *holds { "ok" } else { "FAILED" });
    }
    Ok(if findings.iter().all(|finding| finding.holds) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn every_call_ended(sentinel: &Sentinel) -> Finding {
    let stats: Vec<_> = sentinel.resources().iter().map(|resource| resource.stats()).collect();
    let sum = |read: fn(&tower_sentinel::NodeStats) -> u64| stats.iter().map(read).sum::<u64>();
    let (passed, completed) = (sum(|stats| stats.total.passed), sum(|stats| stats.total.completed));
    let cancelled = sum(|stats| stats.total.cancelled);
    let in_flight = sum(|stats| stats.in_flight) + sentinel.inbound_stats().in_flight;
    // A call that is dropped while it waits is cancelled and has never passed, so there the sum is only a bound.
    let adds_up = |resource: &Resource| {
        let Counts { passed, completed, cancelled, .. } = resource.stats().total;
        let can_wait = ["/paced", "/queued", "/adaptive"].contains(&resource.name());
        passed == completed + cancelled || can_wait && (completed..completed + cancelled).contains(&passed)
    };
    let health = sentinel.health();
    Finding {
        holds: in_flight == 0 && sentinel.resources().iter().all(adds_up) && cancelled > 0,
        text: format!(
            "calls: {passed} passed, {completed} completed, {cancelled} cancelled, {in_flight} in flight ({} keys \
             evicted, {} names over the cap)",
            health.key_evictions, health.resource_overflows
        ),
    }
}
