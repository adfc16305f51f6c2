//! A small shop behind tower-sentinel: the Layer, the `Origin` extractor and the macro, under rules from a live file.
//!
//! Run `cargo run --release --example shop`, and edit `examples/shop/rules.yaml` while it serves.

mod api;
mod crowd;
mod services;
mod source;
#[cfg(test)]
mod tests;
mod traffic;

use std::{error::Error, io, net::SocketAddr, process::ExitCode};

use clap::{Parser, builder::ArgPredicate};
use tokio::{net::TcpListener, task::JoinHandle};
use tower_sentinel::{
    Sentinel,
    console::{Console, ConsoleError},
    dashboard::Dashboard,
    redis::Redis,
};

/// A small shop behind tower-sentinel. It serves until Ctrl-C.
#[derive(Parser)]
#[command(name = "shop")]
struct Args {
    /// The address to serve on; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// The rules, whose changes apply while the shop runs: a file, etcd://HOST:PORT/KEY, consul://HOST:PORT/KEY or
    /// nacos://HOST:PORT/DATA_ID?group=GROUP&namespace=ID. A URL's query also takes kind=KIND and optional
    #[arg(long, value_name = "FILE|URL", default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/shop/rules.yaml"))]
    #[arg(default_value_if("redis", ArgPredicate::IsPresent, concat!(env!("CARGO_MANIFEST_DIR"), "/shop/fleet.yaml")))]
    rules: String,
    /// The console's address, on loopback [default: 127.0.0.1:8719, or a free port if that is taken]
    #[arg(long, value_name = "ADDR")]
    console: Option<SocketAddr>,
    /// Share the limits in cluster mode and the console's view through this Redis; the default rules are then
    /// shop/fleet.yaml
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// Join Java Sentinel's dashboard at this address, as the apps shop and shop-gateway
    #[arg(long, value_name = "ADDR")]
    dashboard: Option<String>,
    /// Only serve: do not send the sample requests
    #[arg(long)]
    no_traffic: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    match run(args).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("shop: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(args: Args) -> Result<(), Box<dyn Error>> {
    let Shop { sentinel, address, console, server } = open(&args).await?;
    println!("Listening on http://{address}");
    println!("Console on http://{console}");
    println!("Watching {} (rules: {})", args.rules, sentinel.rules().len());

    if !args.no_traffic {
        tokio::spawn(traffic::demonstrate(address, console, sentinel.clone()));
    }
    tokio::select! {
        served = server => served??,
        interrupted = tokio::signal::ctrl_c() => interrupted?,
    }
    sentinel.shutdown().await;
    Ok(())
}

struct Shop {
    sentinel: Sentinel,
    address: SocketAddr,
    console: SocketAddr,
    server: JoinHandle<io::Result<()>>,
}

/// Loads the rules, and starts the API and the console.
async fn open(args: &Args) -> Result<Shop, Box<dyn Error>> {
    let sentinel = Sentinel::new();
    if let Some(url) = &args.redis {
        Redis::open(url)?.limits("shop").start(&sentinel)?;
    }
    let sink = source::watch(&sentinel, &args.rules).await?;

    let listener = TcpListener::bind(args.listen)
        .await
        .map_err(|error| format!("cannot listen on {}: {error}; choose another address with --listen", args.listen))?;
    let address = listener.local_addr()?;
    let console = sink.clone().into_iter().fold(Console::new(sentinel.clone()), Console::save_to);
    let console = start_console(console, args.console).await?;
    if let Some(dashboard) = &args.dashboard {
        // The dashboard shows an app either its gateway pages or its others.
        let app = |name| Dashboard::unauthenticated(&sentinel, name, dashboard);
        for app in [app("shop"), app("shop-gateway").gateway()] {
            sink.clone().into_iter().fold(app, Dashboard::save_to).start().await?;
        }
    }
    let app = api::router(sentinel.clone()).into_make_service_with_connect_info::<SocketAddr>();
    Ok(Shop { sentinel, address, console, server: tokio::spawn(axum::serve(listener, app).into_future()) })
}

async fn start_console(console: Console, address: Option<SocketAddr>) -> Result<SocketAddr, ConsoleError> {
    let serving = match address {
        Some(address) => console.start_on(address).await?,
        // A second shop can run beside the first.
        None => match console.clone().start().await {
            Ok(serving) => serving,
            Err(_) => console.start_on("127.0.0.1:0").await?,
        },
    };
    Ok(serving.addr())
}
