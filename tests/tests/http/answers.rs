//! What a refused caller is told.

use std::time::Duration;

use axum::{
    Json, Router,
    extract::Request,
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
    routing::get,
};
use serde_json::{Value, json};
use tower_sentinel::{BlockKind, Blocked, axum::OriginSource};

use crate::support::*;

#[tokio::test]
async fn each_kind_of_rule_has_its_status_and_a_body_that_reveals_nothing() {
    for (rules, status, title) in [
        (&*qps("/{id}", 0), 429, "Too Many Requests"),
        (r#"{"paramFlow": [{"resource": "/{id}", "paramIdx": 0, "count": 0}]}"#, 429, "Too Many Requests"),
        (r#"{"gatewayFlow": [{"resource": "/{id}", "count": 0}]}"#, 429, "Too Many Requests"),
        (r#"{"system": [{"qps": 0}]}"#, 503, "Service Unavailable"),
        (r#"{"authority": [{"resource": "/{id}", "limitApp": "ops"}]}"#, 403, "Forbidden"),
    ] {
        let address = serve(Router::new().route("/{id}", get("ok")).layer(layer(&sentinel(rules).0))).await;
        for version in VERSIONS {
            let (response, _connection) = fetch(address, version, Request::get("/1")).await;
            assert_eq!(response.status(), status);
            assert_eq!(response.headers()["content-type"], "application/problem+json");
            assert!(response.headers().contains_key("content-length"));
            let body: Value = serde_json::from_str(&text(response).await).unwrap();
            assert_eq!(body, json!({"title": title, "status": status}));
        }
    }
}

#[tokio::test]
async fn retry_after_is_rounded_up_and_a_retry_then_passes() {
    for (period, left, seconds) in [(1000, 200, 1), (2000, 1200, 2), (60_000, 41_500, 42)] {
        let rules = format!(r#"{{"flow": [{{"resource": "/", "count": 1, "statIntervalMs": {period}}}]}}"#);
        let (sentinel, clock) = sentinel(&rules);
        let app = Router::new().route("/", get("ok")).layer(layer(&sentinel));
        assert_eq!(statuses(&app, ["/"]).await, [200]);
        clock.advance(Duration::from_millis(period - left));
        assert_eq!(send(&app, Request::get("/")).await.headers()["retry-after"], seconds.to_string());
        clock.advance(seconds * SECOND);
        assert_eq!(statuses(&app, ["/"]).await, [200]);
    }
}

#[tokio::test]
async fn the_handler_of_the_route_comes_before_that_of_the_kind_and_the_general_one() {
    async fn general(head: Parts, blocked: Blocked) -> impl IntoResponse {
        tokio::task::yield_now().await;
        (StatusCode::IM_A_TEAPOT, Json([head.uri.path(), blocked.resource(), blocked.kind().as_str()].join(" ")))
    }
    let (sentinel, _) = sentinel(
        r#"{"flow": [{"resource": "/a/{id}", "count": 0}],
            "authority": [{"resource": "/b", "limitApp": "ops"}, {"resource": "GET:/c", "limitApp": "ops"}]}"#,
    );
    let layer = layer(&sentinel)
        .route_block_handler("/c", async |_, _| "route")
        .kind_block_handler(BlockKind::Authority, |_, _| "kind")
        .block_handler(general);
    let app = Router::new().route("/a/{id}", get("")).route("/b", get("")).route("/c", get("")).layer(layer);
    assert_eq!(statuses(&app, ["/a/1"]).await, [418]);
    for (path, body) in [("/a/1", r#""/a/1 /a/{id} flow""#), ("/b", "kind"), ("/c", "route")] {
        assert_eq!(text(send(&app, Request::get(path)).await).await, body);
    }
}

#[tokio::test]
async fn a_request_may_cost_more_than_one_and_never_nothing() {
    let (sentinel, _) = sentinel(&qps("/", 10));
    let layer = layer(&sentinel).cost(|head| head.uri.query().and_then(|cost| cost.parse().ok()).unwrap_or(1));
    let app = Router::new().route("/", get("ok")).layer(layer);
    assert_eq!(statuses(&app, ["/?6", "/?6", "/?3", "/?0", "/?0"]).await, [200, 429, 200, 200, 429]);
}

fn quota(response: &Response) -> [&str; 3] {
    ["limit", "remaining", "reset"].map(|name| response.headers()[format!("ratelimit-{name}")].to_str().unwrap())
}

#[tokio::test]
async fn rate_limit_headers_are_opt_in_and_report_the_limit_with_least_left() {
    let (sentinel, clock) = sentinel(
        r#"{"flow": [{"resource": "/", "count": 5, "statIntervalMs": 60000},
                     {"resource": "/", "count": 3, "statIntervalMs": 30000, "limitApp": "other"},
                     {"resource": "/", "count": 1, "shadow": true}]}"#,
    );
    let (router, layer) = (Router::new().route("/", get("ok")).route("/free", get("ok")), layer(&sentinel));
    let app = router.clone().layer(layer.clone().origin(OriginSource::header("x-caller")).rate_limit_headers());
    for (caller, status, expected) in [
        ("a", 200, ["3", "2", "30"]),
        ("a", 200, ["3", "1", "29"]),
        ("a", 200, ["3", "0", "28"]),
        ("a", 429, ["3", "0", "27"]),
        ("b", 200, ["5", "1", "56"]),
    ] {
        let response = send(&app, Request::get("/").header("x-caller", caller)).await;
        assert_eq!((response.status().as_u16(), quota(&response)), (status, expected));
        clock.advance(SECOND);
    }
    assert!(!send(&app, Request::get("/free")).await.headers().contains_key("ratelimit-limit"));
    assert!(!send(&router.layer(layer), Request::get("/")).await.headers().contains_key("ratelimit-limit"));
}

#[tokio::test]
async fn rate_limit_headers_follow_the_tier_of_a_key() {
    let (sentinel, clock) = sentinel(
        r#"{"paramFlow": [{"resource": "GET:/{key}", "paramIdx": 0, "count": 1, "durationInSec": 60,
                           "paramFlowItemList": [{"object": "gold", "count": 1000}]}]}"#,
    );
    let app = Router::new().route("/{key}", get("ok")).layer(layer(&sentinel).rate_limit_headers());
    assert_eq!(quota(&send(&app, Request::get("/gold")).await)[..2], ["1000", "999"]);
    let response = send(&app, Request::get("/tin")).await;
    assert_eq!(quota(&response)[..2], ["1", "0"]);
    clock.advance(quota(&response)[2].parse::<u32>().unwrap() * SECOND);
    assert_eq!(statuses(&app, ["/tin", "/tin"]).await, [200, 429]);
}

#[tokio::test]
async fn every_answer_to_a_refusal_has_the_blocked_extension() {
    let (sentinel, _) = sentinel(&qps("/", 0));
    for layer in [
        layer(&sentinel),
        layer(&sentinel).block_handler(|_, _| "cached"),
        layer(&sentinel).block_handler(async |_, _| StatusCode::BAD_GATEWAY),
    ] {
        let app = Router::new().route("/", get("ok")).layer(layer);
        for content_type in ["text/plain", "application/grpc"] {
            let response = send(&app, Request::get("/").header("content-type", content_type)).await;
            assert_eq!(response.extensions().get().map(Blocked::kind), Some(BlockKind::Flow));
        }
    }
}

#[tokio::test]
async fn a_block_handlers_429_or_503_gets_retry_after_unless_it_has_one() {
    let (sentinel, _) = sentinel(r#"{"flow": [{"resource": "/", "count": 1, "statIntervalMs": 60000}]}"#);
    let _first = sentinel.call("/").try_enter();
    for (layer, expected) in [
        (layer(&sentinel).block_handler(|_, _| (StatusCode::TOO_MANY_REQUESTS, "Slow down")), Some("60")),
        (layer(&sentinel).route_block_handler("/", async |_, _| StatusCode::SERVICE_UNAVAILABLE), Some("60")),
        (layer(&sentinel).block_handler(|_, _| (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "7")])), Some("7")),
        (layer(&sentinel).block_handler(|_, _| "cached"), None),
    ] {
        let response = send(&Router::new().route("/", get("ok")).layer(layer), Request::get("/")).await;
        let found =
            Vec::from_iter(response.headers().get_all("retry-after").iter().map(|value| value.to_str().unwrap()));
        assert_eq!(found, expected.as_slice());
    }
}
