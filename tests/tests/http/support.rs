//! A Sentinel on a manual clock, requests made in process, and real connections.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::Request,
    http::{Version, request::Builder},
    response::Response,
};
use http_body_util::BodyExt;
use hyper::{body::Incoming, client::conn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Error};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tower::ServiceExt;
use tower_sentinel::{Blocked, ManualClock, Rules, Sentinel, axum::SentinelLayer, layer::ReqwestGuard};

pub(crate) const VERSIONS: [Version; 2] = [Version::HTTP_11, Version::HTTP_2];
pub(crate) const SECOND: Duration = Duration::from_secs(1);

pub(crate) fn sentinel(rules: &str) -> (Sentinel, ManualClock) {
    let clock = ManualClock::new();
    let sentinel = Sentinel::builder().clock(clock.clone()).build();
    sentinel.load_rules(Rules::from_json(rules).unwrap()).unwrap();
    (sentinel, clock)
}

pub(crate) fn layer(sentinel: &Sentinel) -> SentinelLayer {
    SentinelLayer::new(sentinel.clone())
}

/// A rule under which the third failure of `resource` opens a breaker for ten seconds.
pub(crate) fn breaker(resource: &str) -> String {
    let rule = r#""grade": 2, "count": 2, "minRequestAmount": 3, "timeWindow": 10"#;
    format!(r#"{{"degrade": [{{"resource": "{resource}", {rule}}}]}}"#)
}

pub(crate) fn concurrency(resource: &str, count: u32) -> String {
    format!(r#"{{"flow": [{{"resource": "{resource}", "grade": 0, "count": {count}}}]}}"#)
}

pub(crate) fn qps(resource: &str, count: u32) -> String {
    format!(r#"{{"flow": [{{"resource": "{resource}", "count": {count}}}]}}"#)
}

pub(crate) fn names(sentinel: &Sentinel) -> Vec<String> {
    let mut names: Vec<_> = sentinel.resources().iter().map(|resource| resource.name().to_owned()).collect();
    names.sort();
    names
}

pub(crate) async fn send(app: &Router, request: Builder) -> Response {
    app.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap()
}

pub(crate) async fn status(app: &Router, request: Builder) -> u16 {
    send(app, request).await.status().as_u16()
}

/// The statuses of GET requests for `paths`, made in turn.
pub(crate) async fn statuses<const N: usize>(app: &Router, paths: [&str; N]) -> [u16; N] {
    let mut statuses = [0; N];
    for (found, path) in statuses.iter_mut().zip(paths) {
        *found = status(app, Request::get(path)).await;
    }
    statuses
}

/// How many of `tries` such requests get 200.
pub(crate) async fn passes(app: &Router, tries: usize, request: impl Fn() -> Builder) -> usize {
    let mut passed = 0;
    for _ in 0..tries {
        passed += usize::from(status(app, request()).await == 200);
    }
    passed
}

pub(crate) async fn text<B: BodyExt<Error: std::fmt::Debug>>(response: Response<B>) -> String {
    String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap()
}

/// Serves `app` on loopback until the test ends.
pub(crate) async fn serve(app: Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).into_future());
    address
}

/// Makes a request on a connection of its own, which closes when the set that comes with the response is dropped.
pub(crate) async fn fetch(
    address: SocketAddr,
    version: Version,
    request: Builder,
) -> (Response<Incoming>, JoinSet<()>) {
    let (io, mut connection) = (TokioIo::new(TcpStream::connect(address).await.unwrap()), JoinSet::new());
    let mut request = request.body(Body::empty()).unwrap();
    let response = if version == Version::HTTP_2 {
        *request.uri_mut() = format!("http://{address}{}", request.uri()).parse().unwrap();
        let (mut sender, driver) = conn::http2::handshake(TokioExecutor::new(), io).await.unwrap();
        connection.spawn(async { _ = driver.await });
        sender.send_request(request).await
    } else {
        let (mut sender, driver) = conn::http1::handshake(io).await.unwrap();
        connection.spawn(async { _ = driver.await });
        sender.send_request(request).await
    };
    (response.unwrap(), connection)
}

pub(crate) async fn fetch_status(address: SocketAddr, version: Version, path: &str) -> u16 {
    fetch(address, version, Request::get(path)).await.0.status().as_u16()
}

pub(crate) fn client(guard: ReqwestGuard) -> ClientWithMiddleware {
    ClientBuilder::new(reqwest::Client::builder().no_proxy().build().unwrap()).with(guard).build()
}

pub(crate) fn is_blocked(error: Error) -> bool {
    matches!(error, Error::Middleware(error) if error.is::<Blocked>())
}

/// Waits for a server to see what has happened on its sockets.
pub(crate) async fn until_in_flight(sentinel: &Sentinel, resource: &str, count: u64) {
    let resource = sentinel.resource(resource);
    let wait = async {
        while resource.stats().in_flight != count {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(20 * SECOND, wait).await.unwrap_or_else(|_| panic!("never {count} in flight"));
}

/// The warnings logged on this thread while it lives.
pub(crate) struct Warnings {
    log: Log,
    _guard: tracing::subscriber::DefaultGuard,
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Warnings {
    pub(crate) fn capture() -> Self {
        // With one subscriber only, tracing would remember another thread's lack of interest in a warning.
        static SECOND_SUBSCRIBER: std::sync::OnceLock<tracing::Dispatch> = std::sync::OnceLock::new();
        SECOND_SUBSCRIBER.get_or_init(|| tracing_subscriber::fmt().with_writer(io::sink).finish().into());
        let log = Log::default();
        let writer = log.clone();
        let subscriber =
            tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(move || writer.clone());
        Self { log, _guard: tracing::subscriber::set_default(subscriber.finish()) }
    }

    pub(crate) fn count(&self, text: &str) -> usize {
        String::from_utf8_lossy(&self.log.0.lock()).matches(text).count()
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
