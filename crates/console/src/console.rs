//! Setting a console up, and starting it.

use std::{fmt, io, net::Ipv4Addr, sync::Arc};

use axum::Router;
use tokio::net::{TcpListener, ToSocketAddrs};
use tower_sentinel_config::RuleSink;
use tower_sentinel_core::Sentinel;

use crate::{
    ConsoleError, Metrics, Serving, api,
    guard::{Guard, Token},
    page,
    store::Store,
};

/// The web page at `/`, the admin API under `/api`, and Prometheus metrics at `/metrics`.
///
/// Whoever can use it can change every rule, so it listens only on loopback unless it has a [`token`](Self::token).
///
/// ```
/// use tower_sentinel_console::Console;
/// use tower_sentinel_core::Sentinel;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let sentinel = Sentinel::new();
/// let console = Console::new(sentinel.clone()).start_on("127.0.0.1:0").await?;
/// println!("http://{}", console.addr());
///
/// assert!(Console::new(sentinel).start_on("0.0.0.0:8719").await.is_err());
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "a console does nothing until it is started or made into a router"]
pub struct Console {
    sentinel: Sentinel,
    token: Option<Token>,
    authenticated_by_app: bool,
    hosts: Vec<String>,
    sinks: Vec<Arc<dyn RuleSink>>,
}

impl Console {
    /// A console that shows and steers `sentinel`.
    pub fn new(sentinel: Sentinel) -> Self {
        Self { sentinel, token: None, authenticated_by_app: false, hosts: Vec::new(), sinks: Vec::new() }
    }

    /// Requires `Authorization: Bearer <token>` for the API and the metrics. The page asks for it.
    ///
    /// It must be 16 or more visible ASCII characters, so that an empty setting cannot leave the console open.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.token = Some(Token::new(token.into()));
        self
    }

    /// States that the application lets only operators reach the [`router`](Self::router), so that it needs no token.
    pub fn authenticated_by_app(mut self) -> Self {
        self.authenticated_by_app = true;
        self
    }

    /// Answers requests for the host `name`, on any port.
    ///
    /// Other names than `localhost` are refused by default, since a web page can point its own name at any address.
    pub fn allow_host(mut self, name: impl Into<String>) -> Self {
        self.hosts.push(name.into());
        self
    }

    /// Saves edits of the kinds of rule that `sink` owns. Call it once for each writable source.
    ///
    /// A save is refused if the source holds anything that this process has not loaded, until the operator insists.
    /// Edits of other kinds last until the next reload or restart, and the page says so.
    pub fn save_to(mut self, sink: impl RuleSink) -> Self {
        self.sinks.push(Arc::new(sink));
        self
    }

    /// Serves on `127.0.0.1:8719`, from a background task.
    pub async fn start(self) -> Result<Serving, ConsoleError> {
        self.start_on((Ipv4Addr::LOCALHOST, 8719)).await
    }

    /// Serves on `addr`, from a background task. Without a token, it must be a loopback address.
    pub async fn start_on(self, addr: impl ToSocketAddrs) -> Result<Serving, ConsoleError> {
        let addrs: Vec<_> = tokio::net::lookup_host(addr).await.map_err(ConsoleError::Listen)?.collect();
        if let (None, Some(exposed)) = (&self.token, addrs.iter().find(|addr| !addr.ip().to_canonical().is_loopback()))
        {
            return Err(ConsoleError::Exposed(*exposed));
        }
        let authenticated = self.token.is_some();
        let router = self.build(authenticated)?;
        let serving = TcpListener::bind(&*addrs).await.and_then(|listener| Serving::start(listener, router));
        serving.map_err(|error| ConsoleError::Listen(io::Error::new(error.kind(), format!("{addrs:?}: {error}"))))
    }

    /// A router to nest at any path. It needs a [`token`](Self::token) or
    /// [`authenticated_by_app`](Self::authenticated_by_app).
    ///
    /// Nest it after adding the Sentinel layer, so that no rule can lock the operator out.
    ///
    /// ```
    /// # use tower_sentinel_console::Console;
    /// # let (sentinel, token) = (tower_sentinel_core::Sentinel::new(), "a-long-random-token");
    /// let console = Console::new(sentinel).token(token).allow_host("shop.example");
    /// let app: axum::Router = axum::Router::new().nest_service("/sentinel", console.router()?);
    /// # Ok::<(), tower_sentinel_console::ConsoleError>(())
    /// ```
    pub fn router<S: Clone + Send + Sync + 'static>(self) -> Result<Router<S>, ConsoleError> {
        if self.token.is_none() && !self.authenticated_by_app {
            return Err(ConsoleError::Unauthenticated);
        }
        self.build(true)
    }

    fn build<S: Clone + Send + Sync + 'static>(self, authenticated: bool) -> Result<Router<S>, ConsoleError> {
        let guard = Guard::new(self.token, self.hosts, authenticated)?;
        let store = Store::new(self.sentinel.clone(), self.sinks);
        let data = api::router(self.sentinel.clone(), store).merge(Metrics::new(self.sentinel).router());
        Ok(guard.protect(page::router(), data).with_state(()))
    }
}

impl fmt::Debug for Console {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut console = f.debug_struct("Console");
        console.field("has_token", &self.token.is_some()).field("hosts", &self.hosts).finish_non_exhaustive()
    }
}
