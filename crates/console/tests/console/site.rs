//! An application and its console, each on a loopback port, on a clock that the test moves.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use axum::{Router, http::StatusCode, routing::get};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use reqwest::{Client, Method, RequestBuilder};
use serde_json::Value;
use tokio::{
    net::TcpListener,
    time::{sleep, timeout},
};
use tower_sentinel_axum::SentinelLayer;
use tower_sentinel_console::Console;
use tower_sentinel_core::{
    ManualClock, Rules, Sentinel,
    outlier::{Endpoint, Endpoints},
};
use tracing::subscriber::DefaultGuard;

pub(crate) const TOKEN: &str = "correct-horse-battery";
pub(crate) const MARKUP: &str = "<img src=x onerror=document.title='owned'>";

#[derive(Clone)]
pub(crate) struct Site {
    pub(crate) sentinel: Sentinel,
    pub(crate) clock: ManualClock,
    pub(crate) console: String,
    pub(crate) app: String,
    client: Client,
}

pub(crate) async fn serve(router: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

pub(crate) fn client() -> Client {
    Client::builder().no_proxy().build().unwrap()
}

impl Site {
    pub(crate) async fn new(rules: &str) -> Self {
        Self::with(rules, |console| console).await
    }

    pub(crate) async fn with(rules: &str, set_up: impl FnOnce(Console) -> Console) -> Self {
        let clock = ManualClock::new();
        let sentinel = Sentinel::builder().clock(clock.clone()).build();
        sentinel.load_rules(Rules::from_json(rules).unwrap()).unwrap();
        Self::of(sentinel, clock, set_up).await
    }

    /// A site in another process.
    pub(crate) fn at(app: &str, console: &str) -> Self {
        let (sentinel, clock) = Default::default();
        Self { sentinel, clock, console: console.into(), app: app.into(), client: client() }
    }

    pub(crate) async fn of(sentinel: Sentinel, clock: ManualClock, set_up: impl FnOnce(Console) -> Console) -> Self {
        let app = Router::new()
            .route("/products/{id}", get("a product"))
            .route("/broken", get(StatusCode::INTERNAL_SERVER_ERROR))
            .layer(SentinelLayer::new(sentinel.clone()));
        let console = set_up(Console::new(sentinel.clone())).start_on("127.0.0.1:0").await.unwrap();
        Self { sentinel, clock, console: format!("http://{}", console.addr()), app: serve(app).await, client: client() }
    }

    /// Sends `count` requests to the application, eight at a time, and counts each status.
    pub(crate) async fn load(&self, path: &str, count: usize) -> BTreeMap<u16, usize> {
        let url = format!("{}{path}", self.app);
        let requests: Vec<_> = (0..count).map(|_| self.client.get(&url).send()).collect();
        let (mut responses, mut statuses) = (stream::iter(requests).buffer_unordered(8), BTreeMap::new());
        while let Some(response) = responses.next().await {
            let response = response.unwrap();
            *statuses.entry(response.status().as_u16()).or_default() += 1;
            response.bytes().await.unwrap();
        }
        statuses
    }

    pub(crate) fn call(&self, resource: &str, count: usize) {
        (0..count).for_each(|_| drop(self.sentinel.resource(resource).try_enter()));
    }

    /// Gives `resource` the endpoints `good` and `bad`, of which the second is ejected, and pauses the resource
    /// `paused`.
    pub(crate) fn trouble_upstream(&self, resource: &str, bad: &str) -> [Endpoint; 2] {
        let resource = self.sentinel.resource(resource);
        let pool = Endpoints::new(&resource);
        let endpoints = ["good", bad].map(|name| pool.add(name));
        for mut entry in [(); 5].map(|()| resource.try_enter().unwrap()) {
            endpoints[1].serve(&mut entry);
            entry.fail();
        }
        self.sentinel.resource("paused").try_enter().unwrap().pause_resource(Duration::from_secs(30));
        endpoints
    }

    pub(crate) fn next_second(&self) {
        self.clock.advance(Duration::from_secs(1));
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.console))
    }

    pub(crate) fn put_rules(&self, document: &str) -> RequestBuilder {
        self.request(Method::PUT, "/api/rules").body(document.to_owned())
    }

    pub(crate) async fn get(&self, path: &str) -> Value {
        let (status, body) = answer(self.request(Method::GET, path)).await;
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    #[track_caller]
    pub(crate) fn assert_rules(&self, document: &str) {
        assert_eq!(self.sentinel.rules(), Rules::from_json(document).unwrap());
    }
}

pub(crate) async fn status(request: RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

pub(crate) async fn answer(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

/// Waits for a source to deliver. The deadline only turns a hang into a failure.
pub(crate) async fn eventually(holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(Duration::from_secs(60), wait).await.unwrap();
}

/// What this thread logs, which on a test's single-threaded runtime includes its servers.
#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    pub(crate) fn capture() -> (Self, DefaultGuard) {
        // With one subscriber alone, tracing asks only the first thread to reach an event whether it is wanted.
        let _ = tracing::subscriber::set_global_default(tracing_subscriber::fmt().with_writer(io::sink).finish());
        let log = Self::default();
        let writer = log.clone();
        let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
        (log, tracing::subscriber::set_default(subscriber.with_writer(move || writer.clone()).finish()))
    }

    pub(crate) fn lines_with(&self, text: &str) -> Vec<String> {
        String::from_utf8_lossy(&self.0.lock()).lines().filter(|line| line.contains(text)).map(Into::into).collect()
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
