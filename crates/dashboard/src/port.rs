//! The command port: who may call it, and how a request becomes a command.

use std::{convert::Infallible, net::IpAddr, sync::Arc, time::Duration};

use http_body_util::{BodyExt, Limited};
use hyper::{
    Request, Response, StatusCode,
    body::Incoming,
    header::{CONTENT_TYPE, HeaderValue, ORIGIN, REFERER, USER_AGENT, X_CONTENT_TYPE_OPTIONS},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use ipnet::IpNet;
use parking_lot::Mutex;
use tokio::{
    net::TcpListener,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tower_sentinel_core::rules::format::MAX_BYTES;

use crate::commands::{Command, Commands};

/// Further connections wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 32;
/// A connection carries one command. The dashboard gives up on it after 10 s.
const DEADLINE: Duration = Duration::from_secs(30);
/// The least time between warnings about other addresses, which a scan could otherwise fill the log with.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// The addresses that the port answers.
pub(crate) struct Peers {
    allowed: Vec<IpNet>,
    dashboards: Mutex<Vec<IpAddr>>,
}

impl Peers {
    pub(crate) fn new(allowed: Vec<IpNet>) -> Self {
        Self { allowed, dashboards: Mutex::default() }
    }

    pub(crate) fn set_dashboards(&self, addresses: Vec<IpAddr>) {
        *self.dashboards.lock() = addresses;
    }

    fn contains(&self, peer: IpAddr) -> bool {
        self.dashboards.lock().contains(&peer) || self.allowed.iter().any(|network| network.contains(&peer))
    }
}

pub(crate) async fn serve(listener: TcpListener, peers: Arc<Peers>, commands: Arc<Commands>) {
    let (mut connections, mut next_warning) = (JoinSet::new(), Instant::now());
    loop {
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((socket, peer)) = listener.accept().await else {
            // Most likely the process is out of descriptors.
            sleep(Duration::from_secs(1)).await;
            continue;
        };
        let peer = peer.ip().to_canonical();
        if peers.contains(peer) {
            let commands = commands.clone();
            let service = service_fn(move |request| answer(request, peer, commands.clone()));
            let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), service);
            connections.spawn(timeout(DEADLINE, connection));
        } else if Instant::now() >= next_warning {
            next_warning = Instant::now() + WARNING_INTERVAL;
            tracing::warn!(
                target: "tower_sentinel",
                %peer,
                "the command port refused an address that is not the dashboard's; if it is, pass it to `Dashboard::allow`"
            );
        }
    }
}

async fn answer(
    request: Request<Incoming>,
    peer: IpAddr,
    commands: Arc<Commands>,
) -> Result<Response<String>, Infallible> {
    let (status, text) = if is_from_browser(&request) {
        (StatusCode::FORBIDDEN, "the command port does not answer browsers".into())
    } else {
        // On a task of its own, so that a client that hangs up cannot leave the rules saved but not loaded.
        let outcome = tokio::spawn(async move { commands.run(read(request, peer).await?).await }).await;
        match outcome {
            Ok(Ok(text)) => (StatusCode::OK, text),
            Ok(Err(reason)) => (StatusCode::BAD_REQUEST, reason),
            Err(_) => (StatusCode::INTERNAL_SERVER_ERROR, "Command server error".into()),
        }
    };
    let mut response = Response::new(text);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=UTF-8"));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    Ok(response)
}

/// A web page on the dashboard's machine can send a request here. An image's may have no header but the agent.
fn is_from_browser(request: &Request<Incoming>) -> bool {
    [ORIGIN.as_str(), REFERER.as_str(), "sec-fetch-site"].iter().any(|name| request.headers().contains_key(*name))
        || agent_is(request, "Mozilla/")
}

fn agent_is(request: &Request<Incoming>, product: &str) -> bool {
    request.headers().get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(product.as_bytes()))
}

async fn read(request: Request<Incoming>, peer: IpAddr) -> Result<Command, String> {
    let is_from_dashboard = agent_is(&request, "Apache-HttpAsyncClient/");
    let (head, body) = request.into_parts();
    let body = Limited::new(body, MAX_BYTES as usize).collect().await.map_err(|error| error.to_string())?.to_bytes();
    let query = head.uri.query().unwrap_or_default().as_bytes();
    let parameters = form_urlencoded::parse(query).chain(form_urlencoded::parse(&body));
    Ok(Command {
        name: head.uri.path().trim_start_matches('/').into(),
        parameters: parameters.take(100).map(|(name, value)| (name.into(), value.into())).collect(),
        peer,
        is_from_dashboard,
    })
}
