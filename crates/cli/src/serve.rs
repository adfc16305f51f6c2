//! `sentinel serve`: runs the server until it is told to stop.

use std::{
    error::Error,
    io::{self, Write},
    net::SocketAddr,
    path::PathBuf,
};

use tower_sentinel_config::RuleFile;
use tower_sentinel_core::rules::RuleKind;
use tower_sentinel_redis::Redis;
use tower_sentinel_server::{Options, Server};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The rules of Java's token clients, which ask for those that have a flowId
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// The kind of a bare list of rules: flow or param-flow
    #[arg(long, requires = "rules")]
    kind: Option<RuleKind>,
    /// A folder of envoyproxy/ratelimit's YAML files
    #[arg(long, value_name = "DIR")]
    envoy_config: Option<PathBuf>,
    /// Share the counts with other servers through this Redis [default: count in memory]
    #[arg(long, value_name = "URL", env = "SENTINEL_REDIS", hide_env_values = true)]
    redis: Option<String>,
    /// The namespace in Redis of all counts [default: "default" for Envoy, and a Java client's own for it]
    #[arg(long, value_name = "NAME", requires = "redis")]
    namespace: Option<String>,
    /// The address of Envoy's rate-limit service [default: 127.0.0.1:8081]
    #[arg(long, value_name = "ADDR")]
    rls: Option<SocketAddr>,
    /// The address of the token server [default: 127.0.0.1:18730]
    #[arg(long, value_name = "ADDR")]
    tokens: Option<SocketAddr>,
    /// The address of the console and /metrics. Beyond loopback it needs a token in SENTINEL_CONSOLE_TOKEN
    /// [default: 127.0.0.1:8719, or a free port if that is taken]
    #[arg(long, value_name = "ADDR")]
    console: Option<SocketAddr>,
    /// Answer requests for this host name on the console's port, beside localhost and addresses; may be repeated
    #[arg(long, value_name = "NAME")]
    console_host: Vec<String>,
}

#[tokio::main]
pub(crate) async fn run(args: Args, out: &mut impl Write) -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    // Many systems start a process with room for only 1024 connections. If that cannot be raised, it still runs.
    rlimit::increase_nofile_limit(65_536).ok();
    let stop = stop_signal()?;
    let options = Options {
        rules: args.rules.map(|path| args.kind.into_iter().fold(RuleFile::new(path), RuleFile::kind)),
        envoy_config: args.envoy_config,
        redis: args.redis.as_deref().map(Redis::open).transpose()?,
        namespace: args.namespace,
        rls: args.rls,
        tokens: args.tokens,
        console: args.console,
        console_token: std::env::var("SENTINEL_CONSOLE_TOKEN").ok(),
        console_hosts: args.console_host,
        sentinel: None,
    };
    let server = Server::start(options).await?;
    server.rls.iter().try_for_each(|addr| writeln!(out, "Rate-limit service on {addr}"))?;
    server.tokens.iter().try_for_each(|addr| writeln!(out, "Token server on {addr}"))?;
    writeln!(out, "Console on http://{}", server.console)?;
    stop.await;
    server.shutdown().await;
    Ok(())
}

#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    Ok(async { _ = tokio::signal::ctrl_c().await })
}
