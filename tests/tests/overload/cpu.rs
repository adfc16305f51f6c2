//! Handlers that compute, so that the queue is the runtime's.

use std::time::Duration;

use axum::{Router, body::Body, extract::Request, http::StatusCode, response::Response, routing::get};
use futures::{FutureExt, future::try_join_all};
use tokio::net::TcpListener;
use tower::ServiceExt;
use tower_sentinel::{BlockKind, ManualClock, Sentinel, axum::SentinelLayer};

use crate::{ADAPTIVE, SHADOW, load, send, sentinel_with};

/// Two seconds' work.
const FLOOD: usize = 200;

fn app(layer: SentinelLayer, clock: &ManualClock) -> Router {
    let clock = clock.clone();
    let work = get(async move || clock.advance(Duration::from_millis(10)));
    Router::new().route("/work", work.clone()).route("/health", work).layer(layer)
}

fn served(rules: &str) -> (Sentinel, ManualClock, Router) {
    let (sentinel, clock) = sentinel_with(rules);
    let app = app(SentinelLayer::new(sentinel.clone()), &clock);
    (sentinel, clock, app)
}

async fn at_once(app: &Router, uri: &str, count: usize) -> Vec<Response> {
    try_join_all((0..count).map(|_| send(app, uri))).await.unwrap()
}

fn refused(responses: &[Response]) -> usize {
    responses.iter().filter(|response| response.status() != StatusCode::OK).count()
}

#[tokio::test]
async fn a_shed_request_gets_503_and_is_counted() {
    let (sentinel, _, app) = served(ADAPTIVE);
    let responses = at_once(&app, "/work", FLOOD).await;

    assert!((100..FLOOD - 30).contains(&refused(&responses)), "{}", refused(&responses));
    let shed = responses.iter().find(|response| response.status() != StatusCode::OK).unwrap();
    assert_eq!(shed.status(), StatusCode::SERVICE_UNAVAILABLE);
    assert_eq!(shed.headers()["retry-after"], "1");
    assert_eq!(sentinel.resource("/work").snapshot().blocked_by(BlockKind::System), refused(&responses) as u64);
}

#[tokio::test]
async fn a_shed_request_goes_to_the_block_handler() {
    let (sentinel, clock) = sentinel_with(ADAPTIVE);
    let app = app(SentinelLayer::new(sentinel).block_handler(|_, _| StatusCode::IM_A_TEAPOT), &clock);
    let responses = at_once(&app, "/work", FLOOD).await;
    assert!(responses.iter().any(|response| response.status() == StatusCode::IM_A_TEAPOT));
}

#[tokio::test]
async fn a_burst_is_served_unless_it_meets_an_overload() {
    let (_, clock, app) = served(ADAPTIVE);
    assert_eq!(refused(&at_once(&app, "/work", 30).await), 0);
    at_once(&app, "/work", FLOOD).await;
    assert!(refused(&at_once(&app, "/work", 30).await) > 20);
    clock.advance(Duration::from_secs(1));
    assert_eq!(refused(&at_once(&app, "/work", 30).await), 0);
}

#[tokio::test]
async fn prioritized_and_excluded_requests_get_through() {
    let (sentinel, clock) = sentinel_with(ADAPTIVE);
    let layer = SentinelLayer::new(sentinel).exclude("/health").priority(|request| request.uri.query() == Some("vip"));
    let app = app(layer, &clock);
    at_once(&app, "/work", FLOOD).await;

    let (ordinary, vip, health) =
        tokio::join!(at_once(&app, "/work", 50), at_once(&app, "/work?vip", 10), at_once(&app, "/health", 10));
    assert!(refused(&ordinary) > 40);
    assert_eq!((refused(&vip), refused(&health)), (0, 0));
}

#[tokio::test]
async fn a_shadow_rule_reports_and_refuses_nothing() {
    let (sentinel, _, app) = served(SHADOW);
    assert_eq!(refused(&at_once(&app, "/work", FLOOD).await), 0);
    assert!(sentinel.resource("/work").snapshot().would_block(BlockKind::System) > 100);
}

#[tokio::test]
async fn the_rule_is_switched_live() {
    let (sentinel, _, app) = served("{}");
    assert_eq!(refused(&at_once(&app, "/work", FLOOD).await), 0);
    load(&sentinel, ADAPTIVE);
    assert!(refused(&at_once(&app, "/work", FLOOD).await) > 100);
    load(&sentinel, "{}");
    assert_eq!(refused(&at_once(&app, "/work", FLOOD).await), 0);
}

#[tokio::test]
async fn without_the_rule_a_request_does_not_yield() {
    let (sentinel, _, app) = served("{}");
    assert!(app.oneshot(Request::get("/work").body(Body::empty()).unwrap()).now_or_never().is_some());
    assert_eq!(sentinel.scheduling_delay(), None);
}

#[tokio::test]
async fn the_delay_can_be_read_and_goes_stale() {
    let (sentinel, clock, app) = served(ADAPTIVE);
    at_once(&app, "/work", 10).await;
    assert_eq!(sentinel.scheduling_delay(), Some(Duration::from_millis(90)));
    clock.advance(Duration::from_secs(2));
    assert_eq!(sentinel.scheduling_delay(), Some(Duration::ZERO));
}

#[tokio::test]
async fn blocking_entry_does_not_wait_on_the_runtime_that_it_blocks() {
    let (sentinel, _) = sentinel_with(ADAPTIVE);
    assert!(sentinel.call("job").inbound().enter_blocking().is_ok());
}

#[tokio::test]
async fn streams_of_one_http2_connection_are_shed() {
    let (_, _, app) = served(ADAPTIVE);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/work", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());

    let client = reqwest::Client::builder().no_proxy().http2_prior_knowledge().build().unwrap();
    let responses = try_join_all((0..3 * FLOOD).map(|_| client.get(&url).send())).await.unwrap();
    let count = |status| responses.iter().filter(|response| response.status() == status).count();
    assert!(count(StatusCode::OK) > 30 && count(StatusCode::SERVICE_UNAVAILABLE) > FLOOD);
}
