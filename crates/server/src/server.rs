//! Starting and stopping the server.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use futures::{Stream, StreamExt, future::join_all};
use tokio::{net::TcpListener, time::timeout};
use tower_sentinel_config::{RuleFile, adapter::unblocked, watch};
use tower_sentinel_console::ConsoleError;
use tower_sentinel_core::{Rules, Sentinel, rules::RuleError};
use tower_sentinel_redis::Redis;

use crate::{
    console::Consoles,
    envoy::{self, Limiter},
    port::Ports,
    tokens::{self, Namespaces},
};

/// The namespace in Redis of Envoy's limits, and of Java clients that name none.
const DEFAULT_NAMESPACE: &str = "default";
/// How long requests that are under way are given at shutdown.
const DRAIN: Duration = Duration::from_secs(5);

/// What a [`Server`] serves, and where.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The rules of Java's token clients, which ask for those that have a `flowId`.
    pub rules: Option<RuleFile>,
    /// A folder of envoyproxy/ratelimit's YAML files.
    pub envoy_config: Option<PathBuf>,
    /// Where servers share their counts. Without it, they are in memory.
    pub redis: Option<Redis>,
    /// The namespace in Redis of all counts. Without it, Envoy's are in `default`, and a Java client's in its own.
    pub namespace: Option<String>,
    /// The address of Envoy's rate-limit service. The default is `127.0.0.1:8081`.
    pub rls: Option<SocketAddr>,
    /// The address of the token server. The default is `127.0.0.1:18730`.
    pub tokens: Option<SocketAddr>,
    /// The address of the console and its metrics. The default is `127.0.0.1:8719`, or a free port if that is taken.
    pub console: Option<SocketAddr>,
    /// The console's token, which it needs to listen beyond loopback.
    pub console_token: Option<String>,
    /// The names by which the console is reached, beside `localhost` and addresses.
    pub console_hosts: Vec<String>,
    /// The engine, such as one with a manual clock. The default is a new one.
    pub sentinel: Option<Sentinel>,
}

/// Why a [`Server`] did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The options ask for a port without the limits that it serves, or for nothing.
    #[error("{0}")]
    Options(&'static str),
    /// The rules or Envoy's configuration cannot be loaded.
    #[error(transparent)]
    Rules(#[from] RuleError),
    /// The limits cannot be shared.
    #[error(transparent)]
    Redis(#[from] tower_sentinel_redis::Error),
    /// The console cannot be served as asked.
    #[error(transparent)]
    Console(#[from] ConsoleError),
    /// Too many namespaces have clients.
    #[error("clients of {0} namespaces are connected, which is the limit")]
    Namespaces(usize),
    /// A port cannot be opened.
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
}

/// A running server.
#[derive(Debug)]
#[non_exhaustive]
pub struct Server {
    /// The address of Envoy's rate-limit service, if it is served.
    pub rls: Option<SocketAddr>,
    /// The address of the token server, if it is served.
    pub tokens: Option<SocketAddr>,
    /// The address of the console.
    pub console: SocketAddr,
    ports: Ports,
    namespaces: Arc<Namespaces>,
}

impl Server {
    /// Loads the limits, and then opens the ports.
    pub async fn start(options: Options) -> Result<Self, Error> {
        let Options {
            rules,
            envoy_config,
            redis,
            namespace,
            rls,
            tokens,
            console,
            console_token,
            console_hosts,
            sentinel,
        } = options;
        match (&rules, tokens, &envoy_config, rls) {
            (None, _, None, _) => {
                return Err(Error::Options("give --envoy-config for Envoy, or --rules for Java clients"));
            }
            (None, Some(_), ..) => return Err(Error::Options("--tokens needs --rules")),
            (.., None, Some(_)) => return Err(Error::Options("--rls needs --envoy-config")),
            _ => {}
        }
        if let (Some(exposed), None) = (console.filter(|addr| !addr.ip().to_canonical().is_loopback()), &console_token)
        {
            return Err(ConsoleError::Exposed(exposed).into());
        }
        let (sentinel, consoles) = (sentinel.unwrap_or_default(), Consoles::new(console_token, console_hosts));
        let shared = redis.clone().map(|redis| tokens::Shared {
            redis,
            main: namespace.clone().unwrap_or(DEFAULT_NAMESPACE.into()),
            follows_clients: namespace.is_none(),
            serves_envoy: envoy_config.is_some(),
        });
        let namespaces = Arc::new(Namespaces::new(sentinel.clone(), shared, consoles.clone())?);
        let limiter = Arc::new(Limiter::new(sentinel.clone(), redis.is_some()));
        if let Some(file) = &rules {
            let namespaces = namespaces.clone();
            follow(&sentinel, file.changes(), move |rules| namespaces.load(&rules)).await?;
        }
        if let Some(folder) = &envoy_config {
            let limiter = limiter.clone();
            follow(&sentinel, envoy::changes(folder.clone()), move |config| limiter.load(config)).await?;
        }

        let mut rls_port = None;
        if envoy_config.is_some() {
            rls_port = Some(bind(rls.unwrap_or(loopback(8081))).await?);
        }
        let mut token_port = None;
        if rules.is_some() {
            token_port = Some(bind(tokens.unwrap_or(loopback(18730))).await?);
        }
        let (console_listener, console) = match bind(console.unwrap_or(loopback(8719))).await {
            // A second server can run beside the first.
            Err(_) if console.is_none() => bind(loopback(0)).await?,
            bound => bound?,
        };

        let (ports, mut rls, mut tokens) = (Ports::default(), None, None);
        if let Some((listener, addr)) = rls_port {
            envoy::serve(&ports, listener, limiter);
            rls = Some(addr);
        }
        if let Some((listener, addr)) = token_port {
            tokens::serve(&ports, listener, namespaces.clone());
            tokens = Some(addr);
        }
        consoles.serve(&ports, console_listener);
        Ok(Self { rls, tokens, console, ports, namespaces })
    }

    /// Closes the ports, answers the requests that are under way, and gives leased quota back to Redis.
    pub async fn shutdown(self) {
        timeout(DRAIN, self.ports.close()).await.ok();
        join_all(self.namespaces.sentinels().iter().map(Sentinel::shutdown)).await;
    }
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

async fn bind(addr: SocketAddr) -> Result<(TcpListener, SocketAddr), Error> {
    let bound = TcpListener::bind(addr).await.and_then(|listener| listener.local_addr().map(|addr| (listener, addr)));
    bound.map_err(|error| Error::Listen(addr, error))
}

/// Gives `load` each of `changes`, with failures reported as those of any rule source.
async fn follow<T: Send + 'static>(
    sentinel: &Sentinel,
    changes: impl Stream<Item = Result<T, RuleError>> + Send + 'static,
    load: impl Fn(T) -> Result<(), RuleError> + Clone + Send + 'static,
) -> Result<(), RuleError> {
    // Both sources make flow rules, so each replaces its own, and neither owns a kind.
    let loads = changes.then(move |change| {
        let load = load.clone();
        unblocked(move || load(change?).map(|()| Rules::new()))
    });
    watch(sentinel, &[], loads).await.map(drop)
}
