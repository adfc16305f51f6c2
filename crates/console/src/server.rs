//! The console's own server. Unlike `axum::serve`, it bounds its connections, which share the application's descriptors.

use std::{io, net::SocketAddr, time::Duration};

use axum::{Extension, Router, extract::ConnectInfo, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::TcpListener,
    task::{AbortHandle, JoinSet},
};
use tokio_io_timeout::TimeoutWriter;
use tower::Layer;

/// Further connections wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 128;
/// It also ends a connection that is idle for this long.
const HEADER_DEADLINE: Duration = Duration::from_secs(30);
/// How long a client may take none of its answer, which can be megabytes.
const WRITE_DEADLINE: Duration = Duration::from_secs(30);

/// A console's own server. Dropping this does not stop it.
#[derive(Clone, Debug)]
pub struct Serving {
    addr: SocketAddr,
    task: AbortHandle,
}

impl Serving {
    pub(crate) fn start(listener: TcpListener, router: Router) -> io::Result<Self> {
        let addr = listener.local_addr()?;
        tracing::info!(target: "tower_sentinel", %addr, "the console is listening");
        Ok(Self { addr, task: tokio::spawn(serve(listener, router)).abort_handle() })
    }

    /// The address that it listens on.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// Closes the port and its connections. A change of rules that has begun is finished.
    pub fn stop(&self) {
        self.task.abort();
    }
}

async fn serve(mut listener: TcpListener, router: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_DEADLINE);
    let mut connections = JoinSet::new();
    loop {
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let (socket, peer) = Listener::accept(&mut listener).await;
        let service = TowerToHyperService::new(Extension(ConnectInfo(peer)).layer(router.clone()));
        let mut socket = TimeoutWriter::new(socket);
        socket.set_timeout(Some(WRITE_DEADLINE));
        connections.spawn(http.serve_connection(TokioIo::new(Box::pin(socket)), service));
    }
}
