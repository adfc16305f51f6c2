//! One port for the console of each engine: the main one's at `/`, and a Java namespace's at `/namespaces/NAME/`.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{Router, extract::ConnectInfo};
use hyper::{Request, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tower::ServiceExt;
use tower_sentinel_console::{Console, ConsoleError};
use tower_sentinel_core::Sentinel;

use crate::port::Ports;

const MAX_CONNECTIONS: usize = 128;
/// It also ends a connection that is idle for this long.
const HEADER_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Consoles {
    token: Option<String>,
    hosts: Vec<String>,
    /// The main engine's is under the empty name.
    routers: Arc<Mutex<HashMap<String, Router>>>,
}

impl Consoles {
    /// Without a `token`, the port must be on loopback.
    pub(crate) fn new(token: Option<String>, hosts: Vec<String>) -> Self {
        Self { token, hosts, routers: Arc::default() }
    }

    pub(crate) fn add(&self, namespace: &str, sentinel: Sentinel) -> Result<(), ConsoleError> {
        let console = self.hosts.iter().fold(Console::new(sentinel), Console::allow_host);
        let router = match &self.token {
            Some(token) => console.token(token).router()?,
            None => console.authenticated_by_app().router()?,
        };
        let nested = |router| Router::new().nest_service(&format!("/namespaces/{namespace}"), router);
        self.routers.lock().insert(namespace.into(), if namespace.is_empty() { router } else { nested(router) });
        Ok(())
    }

    pub(crate) fn remove(&self, namespace: &str) {
        self.routers.lock().remove(namespace);
    }

    fn router(&self, path: &str) -> Router {
        let namespace = path.strip_prefix("/namespaces/").and_then(|rest| rest.split('/').next());
        self.routers.lock().get(namespace.unwrap_or_default()).cloned().unwrap_or_default()
    }

    pub(crate) fn serve(self, ports: &Ports, listener: TcpListener) {
        ports.open(listener, MAX_CONNECTIONS, move |socket, closing| {
            let (consoles, peer) = (self.clone(), socket.peer_addr().ok());
            let service = service_fn(move |mut request: Request<Incoming>| {
                peer.into_iter().for_each(|peer| _ = request.extensions_mut().insert(ConnectInfo(peer)));
                consoles.router(request.uri().path()).oneshot(request)
            });
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(HEADER_DEADLINE);
            closing.run_until_cancelled_owned(http.serve_connection(TokioIo::new(socket), service))
        });
    }
}
