//! Adding a Layer switches no rule off, and charges no rule twice. A sub-request is a request.

use axum::{
    Router,
    body::Body,
    extract::Request,
    http::{StatusCode, request::Builder},
    middleware::{Next, from_fn, map_request},
    routing::{any, get},
};
use tower::{Layer, ServiceExt};
use tower_http::classify::StatusInRangeAsFailures;
use tower_sentinel::{
    BreakerState, Sentinel,
    axum::{OriginSource, SentinelLayer},
    layer::HttpLayer,
};

use crate::support::*;

fn naming(sentinel: &Sentinel) -> SentinelLayer {
    layer(sentinel).origin(OriginSource::header("x-caller"))
}

fn from(caller: &str, path: &str) -> Builder {
    Request::get(path).header("x-caller", caller)
}

/// `/api/{id}` behind a Layer that names callers, with and without others around it or inside it.
fn stacks(sentinel: &Sentinel) -> [Router; 9] {
    let (plain, naming, route) = (layer(sentinel), naming(sentinel), || Router::new().route("/api/{id}", get("ok")));
    let nested = || Router::new().route("/{id}", get("ok")).layer(naming.clone());
    let spawn = from_fn(async |request: Request, next: Next| tokio::spawn(next.run(request)).await.unwrap());
    [
        route().layer(naming.clone()),
        route().layer(naming.clone()).layer(plain.clone()),
        route().layer(plain.clone()).layer(naming.clone()),
        route().layer(naming.clone()).layer(naming.clone()),
        route().layer(plain.clone()).layer(naming.clone()).layer(plain.clone()),
        route().layer(naming.clone()).layer(spawn).layer(plain.clone()),
        Router::new().nest("/api", nested()).layer(plain.clone()),
        Router::new().nest_service("/api", nested()).layer(plain),
        Router::new().fallback_service(HttpLayer::new(sentinel.clone()).layer(route().layer(naming.clone()))),
    ]
}

/// Gives each stack a `Sentinel` of its own with `rules`.
fn each_stack(rules: &str) -> impl Iterator<Item = (usize, Sentinel, Router)> {
    (0..9).map(move |stack| {
        let (sentinel, _) = sentinel(rules);
        (stack, sentinel.clone(), stacks(&sentinel)[stack].clone())
    })
}

const GROUP: &str =
    r#""apiGroups": [{"apiName": "api", "predicateItems": [{"pattern": "/api/**", "matchStrategy": 1}]}]"#;

#[tokio::test]
async fn a_deny_list_holds_whichever_layer_knows_the_caller() {
    for resource in [r#""/api/{id}""#, r#""GET:/api/{id}""#, r#""api""#, r#""/api/.+", "regex": true"#] {
        let rules =
            format!(r#"{{{GROUP}, "authority": [{{"resource": {resource}, "limitApp": "bot", "strategy": 1}}]}}"#);
        for (stack, _, app) in each_stack(&rules) {
            let statuses = [status(&app, from("bot", "/api/1")).await, status(&app, from("ada", "/api/1")).await];
            assert_eq!(statuses, [403, 200], "stack {stack}, {resource}");
        }
    }
}

#[tokio::test]
async fn each_limit_charges_a_request_once() {
    for rule in [
        r#""flow": [{"resource": "/api/{id}", "count": 4}]"#,
        r#""flow": [{"resource": "/api/{id}", "count": 4, "limitApp": "other"}]"#,
        r#""flow": [{"resource": "/api/{id}", "count": 4, "limitApp": "ada"}]"#,
        r#""flow": [{"resource": "GET:/api/{id}", "count": 4}]"#,
        r#""flow": [{"resource": ".*/api/.+", "regex": true, "count": 4}]"#,
        r#""flow": [{"resource": "api", "count": 4}]"#,
        r#""paramFlow": [{"resource": "/api/{id}", "paramIdx": 0, "count": 4}]"#,
        r#""gatewayFlow": [{"resource": "api", "resourceMode": 1, "count": 4,
                            "paramItem": {"parseStrategy": 2, "fieldName": "x-caller"}}]"#,
        r#""system": [{"qps": 4}]"#,
    ] {
        for (stack, _, app) in each_stack(&format!("{{{GROUP}, {rule}}}")) {
            assert_eq!(passes(&app, 9, || from("ada", "/api/1")).await, 4, "stack {stack}, {rule}");
        }
    }
}

#[tokio::test]
async fn a_request_takes_one_place_and_is_counted_once() {
    for (stack, sentinel, app) in each_stack(&concurrency("/api/{id}", 1)) {
        assert_eq!(passes(&app, 3, || from("ada", "/api/1")).await, 3, "stack {stack}");
        let route = sentinel.resource("/api/{id}");
        let counts = [sentinel.inbound_stats(), route.stats(), route.origins()["ada"]];
        assert_eq!(
            counts.map(|stats| (stats.total.passed, stats.total.completed, stats.in_flight)),
            [(3, 3, 0); 3],
            "{stack}"
        );
    }
}

#[tokio::test]
async fn a_limit_for_each_origin_holds_for_both_where_the_layers_name_different_ones() {
    let (sentinel, _) = sentinel(r#"{"flow": [{"resource": "/", "count": 2, "limitApp": "other"}]}"#);
    let by_team = layer(&sentinel).origin(OriginSource::header("x-team"));
    let app = Router::new().route("/", get("ok")).layer(naming(&sentinel)).layer(by_team);
    let mut statuses = Vec::new();
    for (caller, team) in [("ada", "a"), ("ada", "b"), ("ada", "c"), ("bob", "a"), ("eve", "a")] {
        statuses.push(status(&app, from(caller, "/").header("x-team", team)).await);
    }
    assert_eq!(statuses, [200, 200, 429, 200, 429]);
}

#[tokio::test]
async fn a_key_that_is_added_between_the_layers_is_limited() {
    let (sentinel, _) = sentinel(
        r#"{"gatewayFlow": [{"resource": "/", "count": 2, "paramItem": {"parseStrategy": 2, "fieldName": "x-user"}}]}"#,
    );
    let authenticate = map_request(async |mut request: Request| {
        request.headers_mut().insert("x-user", "ada".parse().unwrap());
        request
    });
    let app = Router::new().route("/", get("ok")).layer(layer(&sentinel)).layer(authenticate).layer(layer(&sentinel));
    assert_eq!(passes(&app, 5, || Request::get("/")).await, 2);
}

#[tokio::test]
async fn the_larger_cost_is_charged_in_either_order() {
    for (inner, outer) in [(10, 1), (1, 10), (10, 10)] {
        let (sentinel, _) = sentinel(&qps("/", 30));
        let costing = |cost| layer(&sentinel).cost(move |_| cost);
        let app = Router::new().route("/", get("ok")).layer(costing(inner)).layer(costing(outer));
        assert_eq!(passes(&app, 9, || Request::get("/")).await, 3, "{inner} inside {outer}");
    }
}

#[tokio::test]
async fn a_breaker_hears_each_request_once_and_by_the_classifier_of_either_layer() {
    for is_inner in [true, false] {
        let (sentinel, clock) = sentinel(&breaker("/"));
        let mut layers = [layer(&sentinel), layer(&sentinel).classifier(StatusInRangeAsFailures::new(404..=404))];
        layers.rotate_left(is_inner.into());
        let app = layers.into_iter().fold(Router::new().route("/", get(StatusCode::NOT_FOUND)), Router::layer);
        assert_eq!(statuses(&app, ["/"; 4]).await, [404, 404, 404, 503]);
        clock.advance(10 * SECOND);
        assert_eq!(statuses(&app, ["/"; 2]).await, [404, 503], "the inner Layer lets the outer one's probe by");
        assert_eq!(sentinel.resource("/").breakers()[0].state(), BreakerState::Open);
    }
}

#[tokio::test]
async fn a_paced_request_waits_for_one_turn() {
    let (sentinel, clock) = sentinel(r#"{"flow": [{"resource": "/", "count": 10, "controlBehavior": 2}]}"#);
    let app = Router::new().route("/", get("ok")).layer(layer(&sentinel)).layer(layer(&sentinel));
    assert_eq!(statuses(&app, ["/"]).await, [200]);
    let mut second = Box::pin(statuses(&app, ["/"]));
    assert!(futures::poll!(&mut second).is_pending());
    clock.advance(SECOND / 10);
    assert_eq!(futures::poll!(second), [200].into());
}

/// A router whose `/batch/{n}` passes a request for `/admin/7` to the same routes, in the same task.
fn with_batch(sentinel: &Sentinel, prefix: &str, reuses_request: bool) -> Router {
    let admin = Router::new().route("/admin/{id}", any("secret")).layer(naming(sentinel));
    let batch = async move |mut request: Request| {
        if !reuses_request {
            let headers = request.headers().clone();
            request = Request::new(Body::empty());
            *request.headers_mut() = headers;
        }
        *request.uri_mut() = "/admin/7".parse().unwrap();
        admin.oneshot(request).await.unwrap()
    };
    let batch = Router::new().route("/batch/{n}", any(batch));
    if prefix.is_empty() { batch } else { Router::new().nest(prefix, batch) }.layer(naming(sentinel))
}

#[tokio::test]
async fn a_sub_request_meets_the_lists_on_its_own_names() {
    let group =
        r#""apiGroups": [{"apiName": "admin", "predicateItems": [{"pattern": "/admin/**", "matchStrategy": 1}]}]"#;
    for resource in ["admin", "/admin/{id}", "GET:/admin/{id}"] {
        for (prefix, reuses_request) in [("", false), ("", true), ("/v1", false), ("/v1", true)] {
            let (sentinel, _) =
                sentinel(&format!(r#"{{{group}, "authority": [{{"resource": "{resource}", "limitApp": "ops"}}]}}"#));
            let (app, path) = (with_batch(&sentinel, prefix, reuses_request), format!("{prefix}/batch/1"));
            let statuses = [status(&app, from("guest", &path)).await, status(&app, from("ops", &path)).await];
            assert_eq!(statuses, [403, 200], "{resource}, {prefix}, {reuses_request}");
        }
    }
}

#[tokio::test]
async fn a_sub_request_is_charged_as_a_request_with_its_own_parameters() {
    for reuses_request in [false, true] {
        let (system, _) = sentinel(r#"{"system": [{"qps": 4}]}"#);
        assert_eq!(passes(&with_batch(&system, "", reuses_request), 5, || Request::get("/batch/1")).await, 2);

        let (by_id, _) = sentinel(r#"{"paramFlow": [{"resource": "/admin/{id}", "paramIdx": 0, "count": 1}]}"#);
        assert_eq!(statuses(&with_batch(&by_id, "", reuses_request), ["/batch/1", "/batch/2"]).await, [200, 429]);
    }
}

#[tokio::test]
async fn a_sub_request_of_an_excluded_route_meets_its_own_rules() {
    let (sentinel, _) = sentinel(r#"{"authority": [{"resource": "/admin/{id}", "limitApp": "ops"}]}"#);
    let admin = Router::new().route("/admin/{id}", any("secret")).layer(naming(&sentinel));
    let batch = async move |mut request: Request| {
        *request.uri_mut() = "/admin/7".parse().unwrap();
        admin.oneshot(request).await.unwrap()
    };
    let app = Router::new().route("/batch", any(batch)).layer(naming(&sentinel).exclude("/batch"));
    assert_eq!([status(&app, from("guest", "/batch")).await, status(&app, from("ops", "/batch")).await], [403, 200]);
}

#[tokio::test]
async fn a_system_rule_charges_one_call_whatever_the_costs() {
    for costs in [[1, 3, 3], [3, 1, 1], [1, 2, 3], [3, 3, 3]] {
        let (sentinel, _) = sentinel(r#"{"system": [{"qps": 6}]}"#);
        let [outer, middle, inner] = costs.map(|cost| layer(&sentinel).cost(move |_| cost));
        let nested = Router::new().route("/{id}", get("ok")).layer(inner).layer(middle);
        let app = Router::new().nest_service("/api", nested).layer(outer);
        assert_eq!(passes(&app, 7, || Request::get("/api/1")).await, 6, "{costs:?}");
    }
}
