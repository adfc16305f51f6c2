//! Setting the link to a dashboard up, and starting it.

use std::{
    fmt, io,
    net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4},
    pin::pin,
    sync::Arc,
};

use futures::future;
use ipnet::IpNet;
use reqwest::Url;
use tokio::{net::TcpListener, task::AbortHandle};
use tower_sentinel_config::RuleSink;
use tower_sentinel_core::{Sentinel, adapter::WeakSentinel};

use crate::{
    commands::Commands,
    heartbeat::Heartbeat,
    port::{self, Peers},
    rules::Editor,
};

/// Java's ports start at 8719, which is the console's here.
const PORTS: std::ops::Range<u16> = 8720..8820;

/// Lists a service in Java Sentinel's dashboard, which then draws its traffic and edits its rules.
///
/// ```no_run
/// use tower_sentinel_config::RuleFile;
/// use tower_sentinel_core::Sentinel;
/// use tower_sentinel_dashboard::Dashboard;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let (sentinel, file) = (Sentinel::new(), RuleFile::new("rules.yaml"));
/// file.watch(&sentinel).await?;
/// Dashboard::unauthenticated(&sentinel, "shop", "dashboard.internal:8080").save_to(file.writable()).start().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "the dashboard hears nothing until this is started"]
pub struct Dashboard {
    sentinel: Sentinel,
    app: String,
    address: String,
    is_gateway: bool,
    listen: Option<SocketAddr>,
    advertised: Option<SocketAddrV4>,
    allowed: Vec<String>,
    sinks: Vec<Arc<dyn RuleSink>>,
}

impl Dashboard {
    /// Lists `sentinel` as `app` in the dashboard at `address`, which is `host:port` or a URL.
    ///
    /// The protocol has no authentication, so any program at the dashboard's address can change the rules. The command
    /// port refuses other addresses, and browsers.
    pub fn unauthenticated(sentinel: &Sentinel, app: impl Into<String>, address: impl Into<String>) -> Self {
        Self {
            sentinel: sentinel.clone(),
            app: app.into(),
            address: address.into(),
            is_gateway: false,
            listen: None,
            advertised: None,
            allowed: Vec::new(),
            sinks: Vec::new(),
        }
    }

    /// Saves edits of the kinds of rule that `sink` owns. Call it once for each writable source.
    ///
    /// An edit that cannot be saved is refused. Edits of other kinds last until the next reload or restart.
    pub fn save_to(mut self, sink: impl RuleSink) -> Self {
        self.sinks.push(Arc::new(sink));
        self
    }

    /// Lists the app as a gateway. The dashboard then shows its pages for gateway rules and API groups, in place of
    /// those for flow, param flow and authority rules. For both, join twice under two names.
    pub fn gateway(mut self) -> Self {
        self.is_gateway = true;
        self
    }

    /// Also answers `network`, such as `10.42.0.0/16` or `10.0.0.7`.
    ///
    /// A dashboard behind a load balancer or a Kubernetes Service calls from another address than its own.
    pub fn allow(mut self, network: impl Into<String>) -> Self {
        self.allowed.push(network.into());
        self
    }

    /// Sets the command port's address.
    ///
    /// The default is the first free port from 8720: on loopback if the dashboard is there, or else on every interface.
    pub fn listen(mut self, addr: SocketAddr) -> Self {
        self.listen = Some(addr);
        self
    }

    /// Tells the dashboard to call `addr`, where a port is mapped. The default is this machine's address on the route to
    /// the dashboard.
    pub fn advertise(mut self, addr: SocketAddrV4) -> Self {
        self.advertised = Some(addr);
        self
    }

    /// Opens the command port and starts the heartbeat, on a background task. The dashboard need not be up yet.
    ///
    /// The task ends when it is [stopped](Joined::stop), or when the `Sentinel` is shut down or its last clone dropped.
    pub async fn start(self) -> Result<Joined, DashboardError> {
        if self.app.trim().is_empty() || self.app.chars().count() > 256 {
            return Err(DashboardError::App);
        }
        let url = parse_address(&self.address).ok_or(DashboardError::Address(self.address))?;
        let network = |text: String| match (text.parse::<IpNet>(), text.parse::<IpAddr>()) {
            (Ok(network), _) => Ok(network),
            (_, Ok(address)) => Ok(address.into()),
            _ => Err(DashboardError::Network(text)),
        };
        let peers = Arc::new(Peers::new(self.allowed.into_iter().map(network).collect::<Result<_, _>>()?));
        let listener = bind(self.listen, &url).await.map_err(DashboardError::Listen)?;
        let addr = listener.local_addr().map_err(DashboardError::Listen)?;
        tracing::info!(target: "tower_sentinel", %addr, "the dashboard's command port is listening");

        let (app, is_gateway, advertised) = (self.app, self.is_gateway, self.advertised);
        let heartbeat = Heartbeat { url, app, is_gateway, listening: addr, advertised, peers: peers.clone() };
        let (sentinel, ended) = WeakSentinel::new(&self.sentinel);
        let commands = Arc::new(Commands { sentinel, editor: Editor::new(self.sinks) });
        let serving = port::serve(listener, peers, commands.clone());
        let work = future::join(heartbeat.run(move || commands.editor.forget_seen()), serving);
        let task = tokio::spawn(async { _ = future::select(pin!(ended), pin!(work)).await });
        Ok(Joined { addr, task: task.abort_handle() })
    }
}

fn parse_address(address: &str) -> Option<Url> {
    let scheme = if address.contains("://") { "" } else { "http://" };
    Url::parse(&format!("{scheme}{address}")).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

async fn bind(addr: Option<SocketAddr>, dashboard: &Url) -> io::Result<TcpListener> {
    let host = dashboard.host_str().unwrap_or_default();
    let is_local = host == "localhost" || host.parse().is_ok_and(|ip: Ipv4Addr| ip.is_loopback());
    let ip = if is_local { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };
    let addrs: Vec<_> = addr.map_or_else(|| PORTS.map(|port| (ip, port).into()).collect(), |addr| vec![addr]);
    TcpListener::bind(&*addrs).await.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", addrs[0])))
}

impl fmt::Debug for Dashboard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dashboard").field("app", &self.app).field("allowed", &self.allowed).finish_non_exhaustive()
    }
}

/// A running heartbeat and command port. Dropping this does not stop them.
#[derive(Clone, Debug)]
pub struct Joined {
    addr: SocketAddr,
    task: AbortHandle,
}

impl Joined {
    /// The address of the command port.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// Stops the heartbeat and closes the port. An edit that has begun is finished.
    pub fn stop(&self) {
        self.task.abort();
    }
}

/// Why a [`Dashboard`] did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DashboardError {
    /// The app's name is one that the dashboard refuses.
    #[error("the dashboard needs an app name of 1 to 256 characters")]
    App,
    /// The dashboard's address cannot be read.
    #[error("{0:?} is not a dashboard's address; give host:port or an http URL")]
    Address(String),
    /// An [allowed](Dashboard::allow) network cannot be read.
    #[error("{0:?} is neither an IP address nor a network such as 10.0.0.0/8")]
    Network(String),
    /// The command port cannot be opened.
    #[error("cannot open the dashboard's command port on {0}")]
    Listen(io::Error),
}
