//! A rule or a setting that matches nothing says so, once.

use axum::{Router, extract::Request, routing::get};
use tower_sentinel::axum::{OriginSource, SentinelLayer};

use crate::support::*;

type App = fn(SentinelLayer) -> Router;

/// The warnings after a quarter of an hour of requests for `/orders` and `/health`.
async fn after_traffic(rules: &str, app: App) -> Warnings {
    let (warnings, (sentinel, clock)) = (Warnings::capture(), sentinel(rules));
    let app = app(layer(&sentinel));
    for path in ["/orders?user=7", "/health"].repeat(450) {
        send(&app, Request::get(path).header("x-api-key", "secret").header("cookie", "session=secret")).await;
        clock.advance(SECOND);
    }
    assert_eq!(warnings.count("secret"), 0);
    warnings
}

fn routes() -> Router {
    Router::new().route("/orders", get("ok")).route("/health", get("ok"))
}

fn keyed(strategy: u8, name: &str) -> String {
    let item = format!(r#"{{"parseStrategy": {strategy}, "fieldName": "{name}"}}"#);
    format!(r#"{{"gatewayFlow": [{{"resource": "/orders", "count": 9, "paramItem": {item}}}]}}"#)
}

#[tokio::test]
async fn a_rule_that_matches_nothing_is_reported_once_with_its_cause_or_the_nearest_name() {
    for (rules, hint) in [
        (qps("/ordres", 9), r#"nearest="/orders""#),
        (qps("GET:/helth", 9), r#"nearest="/health""#),
        (keyed(2, "X-Apikey"), r#"nearest="x-api-key""#),
        (keyed(3, "usr"), r#"nearest="user""#),
        (keyed(4, "sesion"), r#"nearest="session""#),
        (
            r#"{"flow": [{"resource": "/orders", "count": 9, "limitApp": "other"}]}"#.into(),
            "give the Layer an `origin`",
        ),
        (
            r#"{"paramFlow": [{"resource": "/orders", "count": 9, "paramIdx": 0}]}"#.into(),
            "no call has had its argument",
        ),
    ] {
        let warnings = after_traffic(&rules, |layer| routes().layer(layer)).await;
        assert_eq!((warnings.count("WARN"), warnings.count(hint)), (1, 1), "{rules}");
    }
}

#[tokio::test]
async fn so_is_one_on_a_route_that_was_added_after_the_layer() {
    let app = |layer| Router::new().route("/health", get("ok")).layer(layer).route("/orders", get("ok"));
    let warnings = after_traffic(&qps("/orders", 9), app).await;
    assert_eq!((warnings.count("WARN"), warnings.count("added before the Layer")), (1, 1));
}

#[tokio::test]
async fn so_are_typos_in_exclude_and_in_the_origins_header() {
    let apps: [(App, _); 3] = [
        (|layer| routes().layer(layer.exclude("/helth")), r#"nearest="/health""#),
        (|layer| routes().layer(layer.origin(OriginSource::header("x-apikey"))), r#"nearest="x-api-key""#),
        (|layer| routes().layer(layer.origin(OriginSource::header("x-customer"))), "no request has had an origin"),
    ];
    for (app, hint) in apps {
        let warnings = after_traffic("{}", app).await;
        assert_eq!((warnings.count("WARN"), warnings.count(hint)), (1, 1), "{hint}");
    }
}

#[tokio::test]
async fn what_matches_is_not_reported_nor_is_anything_without_traffic() {
    let app = |layer: SentinelLayer| {
        routes().layer(layer.exclude("/health").exclude("/ready").origin(OriginSource::header("x-api-key")))
    };
    assert_eq!(after_traffic(&keyed(2, "X-Api-Key"), app).await.count("WARN"), 0);

    let (warnings, (sentinel, clock)) = (Warnings::capture(), sentinel(&qps("/ordres", 9)));
    for _ in 0..5 {
        drop(sentinel.call("job").try_enter());
        clock.advance(3600 * SECOND);
    }
    assert_eq!(warnings.count("WARN"), 0);
}

#[tokio::test]
async fn a_reload_reports_only_its_new_rules_and_many_are_summed_up() {
    let (warnings, (sentinel, clock)) = (Warnings::capture(), sentinel("{}"));
    for (rules, total) in [(1, 1), (2, 2), (500, 2 + 20 + 1)] {
        sentinel
            .load_rules((0..rules).map(|n| tower_sentinel::rules::FlowRule::qps(format!("idle{n}"), 9)).collect())
            .unwrap();
        for _ in 0..100 {
            drop(sentinel.call("job").try_enter());
            clock.advance(SECOND);
        }
        assert_eq!(warnings.count("WARN"), total);
    }
}
