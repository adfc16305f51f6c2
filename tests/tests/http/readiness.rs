//! Readiness, and requests that wait for their turn.

use std::{convert::Infallible, time::Duration};

use axum::{Router, extract::Request, http::Response, routing::get};
use futures::{FutureExt, poll};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_sentinel::layer::{GuardLayer, HttpLayer};

use crate::support::*;

const PACED: &str = r#"{"flow": [{"resource": "/", "count": 10, "controlBehavior": 2, "maxQueueingTimeMs": 250}]}"#;

/// Fails unless the very instance that is called was polled ready.
#[derive(Default)]
struct Strict(bool);

impl Clone for Strict {
    fn clone(&self) -> Self {
        Self(false)
    }
}

impl Service<Request<String>> for Strict {
    type Response = Response<String>;
    type Error = Infallible;
    type Future = std::future::Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), Infallible>> {
        self.0 = true;
        Ok(()).into()
    }

    fn call(&mut self, _: Request<String>) -> Self::Future {
        assert!(std::mem::take(&mut self.0), "called without being ready");
        std::future::ready(Ok(Response::default()))
    }
}

#[tokio::test]
async fn being_ready_reserves_nothing() {
    let (sentinel, _) = sentinel(&concurrency("/", 1));
    let service = HttpLayer::new(sentinel).route_id(|_| Some("/".into())).layer(Strict::default());
    let mut idle = vec![service.clone(); 10];
    for clone in &mut idle {
        clone.ready().await.unwrap();
    }
    assert_eq!(service.oneshot(Request::default()).await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_queued_request_calls_the_instance_that_was_ready() {
    let (sentinel, clock) = sentinel(PACED);
    let mut http = HttpLayer::new(sentinel.clone()).route_id(|_| Some("/".into())).layer(Strict::default());
    let mut guard = GuardLayer::new(sentinel.resource("/")).layer(Strict::default());
    let first = http.ready().await.unwrap().call(Request::default());
    let mut second = http.ready().await.unwrap().call(Request::default()).boxed();
    let mut third = guard.ready().await.unwrap().call(Request::default()).boxed();
    assert_eq!(first.await.unwrap().status(), 200);
    assert!(poll!(&mut second).is_pending() && poll!(&mut third).is_pending());
    clock.advance(Duration::from_millis(200));
    assert_eq!(second.await.unwrap().status(), 200);
    assert_eq!(third.await.unwrap().status(), 200);
}

#[tokio::test]
async fn paced_requests_start_in_turn_and_one_that_leaves_gives_its_turn_back() {
    let (sentinel, clock) = sentinel(PACED);
    let app = Router::new().route("/", get("ok")).layer(layer(&sentinel));
    let request = || statuses(&app, ["/"]).boxed();
    assert_eq!(request().await, [200]);
    let (mut second, mut third, mut fourth) = (request(), request(), request());
    assert!(poll!(&mut second).is_pending() && poll!(&mut third).is_pending());
    assert_eq!(request().await, [429]);
    drop(third);
    assert!(poll!(&mut fourth).is_pending());

    clock.advance(Duration::from_millis(100));
    assert_eq!(second.await, [200]);
    assert!(poll!(&mut fourth).is_pending());
    clock.advance(Duration::from_millis(100));
    assert_eq!(fourth.await, [200]);
}

#[tokio::test]
async fn a_request_with_priority_waits_for_the_next_bucket() {
    let (sentinel, clock) = sentinel(&qps("/", 1));
    let app = Router::new().route("/", get("ok")).layer(layer(&sentinel).priority(|head| head.uri.query().is_some()));
    assert_eq!(statuses(&app, ["/"]).await, [200]);
    clock.advance(Duration::from_millis(800));
    assert_eq!(statuses(&app, ["/"]).await, [429]);
    let mut urgent = statuses(&app, ["/?urgent"]).boxed();
    assert!(poll!(&mut urgent).is_pending());
    clock.advance(Duration::from_millis(200));
    assert_eq!(urgent.await, [200]);
}

#[tokio::test]
async fn the_plain_layer_keeps_the_services_error_and_takes_a_block_handler() {
    let (sentinel, _) = sentinel(&breaker("/"));
    let layer = HttpLayer::new(sentinel)
        .route_id(|_| Some("/".into()))
        .block_handler(async |_, blocked| Response::new(blocked.kind().to_string()));
    let service = layer.layer(service_fn(async |_: Request<String>| Err::<Response<String>, _>("down")));
    for _ in 0..3 {
        assert_eq!(service.clone().oneshot(Request::default()).await.unwrap_err(), "down");
    }
    assert_eq!(text(service.oneshot(Request::default()).await.unwrap()).await, "degrade");
}

#[tokio::test]
async fn dropping_the_app_drops_what_its_layer_holds() {
    let held = std::sync::Arc::new(());
    let watch = std::sync::Arc::downgrade(&held);
    let layer = layer(&sentinel("{}").0).cost(move |_| std::sync::Arc::strong_count(&held) as u32);
    let app = Router::new().route("/", get("ok")).layer(layer).with_state(());
    assert_eq!(statuses(&app, ["/", "/"]).await, [200, 200]);
    drop(app);
    assert_eq!(watch.strong_count(), 0);
}
