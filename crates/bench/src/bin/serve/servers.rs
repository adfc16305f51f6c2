//! The servers that are compared, each in a process of its own.

use std::{
    env,
    error::Error,
    fs, io,
    net::{Ipv4Addr, TcpStream},
    path::Path,
    process::{Child, Command},
};

use tempfile::TempDir;
use tokio::net::TcpListener;
use tower_sentinel::redis::Redis;
use tower_sentinel_server::{
    Options, Server,
    envoy::{messages::RateLimitResponse, serve_connection},
};

use crate::redis_server::{eventually, free_port};

const LIMITS: &str = "
domain: bench
descriptors:
  - {key: plenty, rate_limit: {unit: minute, requests_per_unit: 1000000000}}
  - {key: spent, rate_limit: {unit: minute, requests_per_unit: 10}}
";

pub(crate) fn config() -> io::Result<TempDir> {
    let folder = TempDir::new()?;
    fs::create_dir_all(folder.path().join("ratelimit/config"))?;
    fs::write(folder.path().join("ratelimit/config/bench.yaml"), LIMITS)?;
    Ok(folder)
}

pub(crate) struct Contender {
    pub(crate) name: &'static str,
    pub(crate) port: u16,
    process: Child,
}

impl Contender {
    pub(crate) fn own(name: &'static str, folder: &Path, redis: u16) -> io::Result<Self> {
        let (mut command, port) = (Command::new(env::current_exe()?), free_port());
        command
            .arg(name)
            .arg(folder.join("ratelimit/config"))
            .args([format!("redis://127.0.0.1:{redis}"), port.to_string()]);
        Self::start(name, port, command)
    }

    /// `window` is how long it gathers commands for Redis.
    pub(crate) fn peer(name: &'static str, path: &str, window: &str, folder: &Path, redis: u16) -> io::Result<Self> {
        let (mut command, port) = (Command::new(path), free_port());
        command.envs(["HOST", "GRPC_HOST", "DEBUG_HOST"].map(|name| (name, "127.0.0.1")));
        command.envs(
            [("GRPC_PORT", port), ("PORT", free_port()), ("DEBUG_PORT", free_port())]
                .map(|(name, port)| (name, port.to_string())),
        );
        command.envs([("USE_STATSD", "false"), ("DISABLE_STATS", "true"), ("LOG_LEVEL", "error")]);
        command.envs([
            ("REDIS_SOCKET_TYPE", "tcp"),
            ("REDIS_URL", &format!("127.0.0.1:{redis}")),
            ("REDIS_PIPELINE_WINDOW", window),
        ]);
        command
            .env("RUNTIME_ROOT", folder)
            .envs([("RUNTIME_SUBDIRECTORY", "ratelimit"), ("RUNTIME_WATCH_ROOT", "false")]);
        Self::start(name, port, command)
    }

    fn start(name: &'static str, port: u16, mut command: Command) -> io::Result<Self> {
        let contender = Self { name, port, process: command.spawn()? };
        eventually("it listens", || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok());
        Ok(contender)
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// What a process from [`Contender::own`] runs.
#[tokio::main]
pub(crate) async fn serve(
    name: &str,
    folder: &str,
    redis: &str,
    port: u16,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let addr = (Ipv4Addr::LOCALHOST, port).into();
    if name == "nothing" {
        let listener = TcpListener::bind(addr).await?;
        loop {
            let (socket, _) = listener.accept().await?;
            socket.set_nodelay(true)?;
            let pass = async |_| Ok(RateLimitResponse { overall_code: 1, ..Default::default() });
            tokio::spawn(serve_connection(socket, Default::default(), pass));
        }
    }
    let (envoy_config, redis, console) = (Some(folder.into()), Some(Redis::open(redis)?), Some("127.0.0.1:0".parse()?));
    let _server =
        Server::start(Options { envoy_config, redis, rls: Some(addr), console, ..Options::default() }).await?;
    std::future::pending().await
}
