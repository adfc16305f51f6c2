//! A refusal further in says nothing of the health of what encloses it.

use std::convert::Infallible;

use axum::{
    Router,
    extract::Request,
    http::{Response, StatusCode},
    response::IntoResponse,
    routing::get,
};
use tower::{Layer, ServiceExt, service_fn};
use tower_sentinel::{
    Blocked, Rules, Sentinel,
    layer::{GuardLayer, HttpLayer, UNMATCHED},
    rules::{DegradeRule, FlowRule},
    sentinel_resource,
};

use crate::support::*;

/// A `Sentinel` on which the breaker of `name` is open.
fn broken(name: &str) -> Sentinel {
    let (sentinel, _) = sentinel("{}");
    sentinel.load_rules(Rules::new().with(DegradeRule::error_count(name, 0, 10 * SECOND).min_calls(1))).unwrap();
    sentinel.resource(name).try_enter().unwrap().fail();
    sentinel
}

fn cancelled_and_failed(sentinel: &Sentinel, name: &str) -> (u64, u64) {
    let total = sentinel.resource(name).stats().total;
    (total.cancelled, total.errors)
}

#[sentinel_resource(name = "db")]
async fn query() -> anyhow::Result<()> {
    Ok(())
}

#[tokio::test]
async fn an_answer_to_a_nested_refusal_is_no_failure_of_the_route() {
    async fn busy(_: Blocked) -> impl IntoResponse {
        tokio::task::yield_now().await;
        (StatusCode::SERVICE_UNAVAILABLE, "busy")
    }
    #[sentinel_resource(name = "db", block_handler = busy)]
    async fn annotated() -> impl IntoResponse {
        "ok"
    }
    fn own_answer(error: anyhow::Error) -> axum::response::Response {
        let mut response = StatusCode::INTERNAL_SERVER_ERROR.into_response();
        error.downcast::<Blocked>().into_iter().for_each(|blocked| blocked.mark(&mut response));
        response
    }

    let sentinel = broken("db");
    let db = sentinel.resource("db");
    let app = Router::new()
        .route("/default", get(async move || db.try_enter().map(drop)))
        .route("/annotated", get(annotated))
        .route("/own-answer", get(async || query().await.map_err(own_answer)))
        .layer(layer(&sentinel));
    let routes = ["/default", "/annotated", "/own-answer"];
    assert_eq!(statuses(&app, routes).await, [503, 503, 500]);
    assert_eq!(routes.map(|route| cancelled_and_failed(&sentinel, route)), [(1, 0); 3]);
}

#[tokio::test]
async fn a_route_that_carries_on_after_a_refusal_has_its_own_outcome() {
    let sentinel = broken("db");
    let app = Router::new()
        .route("/fails", get(async || query().await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)))
        .route("/grpc", get(async || query().await.map_err(|_| tonic::Status::unavailable("").into_http::<String>())))
        .route("/copes", get(async || query().await.map_or("cached", |()| "fresh")))
        .route("/missing", get(async || query().await.map_err(|_| StatusCode::NOT_FOUND)))
        .layer(layer(&sentinel));
    let routes = ["/fails", "/grpc", "/copes", "/missing"];
    assert_eq!(statuses(&app, routes).await, [500, 200, 200, 404]);
    assert_eq!(routes.map(|route| cancelled_and_failed(&sentinel, route)), [(0, 1), (0, 1), (0, 0), (0, 0)]);
}

#[tokio::test]
async fn failures_that_follow_an_answered_refusal_open_the_routes_breaker() {
    #[sentinel_resource(name = "hint", block_handler = |_| "none")]
    async fn hint() -> &'static str {
        "fresh"
    }

    let (sentinel, _) = sentinel("{}");
    let rules = Rules::new().with(FlowRule::qps("hint", 1)).with(DegradeRule::error_ratio("/", 0.5, 10 * SECOND));
    sentinel.load_rules(rules).unwrap();
    let app = Router::new()
        .route("/", get(async || (StatusCode::INTERNAL_SERVER_ERROR, hint().await)))
        .layer(layer(&sentinel));
    assert_eq!(statuses(&app, ["/"; 100]).await[..], [&[500; 5][..], &[503; 95]].concat());
    assert_eq!(cancelled_and_failed(&sentinel, "/"), (0, 5));
}

#[tokio::test]
async fn an_inner_layers_refusal_is_no_failure_under_the_outer_one() {
    let sentinel = broken("/api/users");
    let api = Router::new().route("/users", get("ok")).layer(layer(&sentinel));
    let app = Router::new().nest_service("/api", api).layer(layer(&sentinel));
    assert_eq!(statuses(&app, ["/api/users"]).await, [503]);
    assert_eq!(cancelled_and_failed(&sentinel, UNMATCHED), (1, 0));
}

#[tokio::test]
async fn an_upstreams_open_breaker_is_no_failure_of_a_proxys_route() {
    let sentinel = broken("upstream");
    let route = HttpLayer::new(sentinel.clone()).route_id(|_| Some("route".into()));
    let client = service_fn(async |_: Request<String>| Ok::<_, Infallible>(Response::new(String::new())));
    let as_error = GuardLayer::new(sentinel.resource("upstream")).layer(client);
    assert!(route.layer(as_error).oneshot(Request::default()).await.unwrap_err().is::<Blocked>());
    let as_response = HttpLayer::new(sentinel.clone()).outbound().route_id(|_| Some("upstream".into())).layer(client);
    assert_eq!(route.layer(as_response).oneshot(Request::default()).await.unwrap().status(), 503);
    assert_eq!(cancelled_and_failed(&sentinel, "route"), (2, 0));
}

#[tokio::test]
async fn a_guard_finds_a_refusal_among_an_errors_sources() {
    let sentinel = broken("db");
    let db = sentinel.resource("db");
    let with_context = service_fn(|()| async { anyhow::Context::context(query().await, "loading") });
    let from_run = service_fn(|()| db.run(async { std::io::Result::Ok(()) }));
    let guard = GuardLayer::new(sentinel.resource("outer"));
    assert!(guard.layer(with_context).oneshot(()).await.is_err() && guard.layer(from_run).oneshot(()).await.is_err());
    assert_eq!(cancelled_and_failed(&sentinel, "outer"), (2, 0));
}
