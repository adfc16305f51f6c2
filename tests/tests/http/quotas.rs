//! Tiers, settling and truthful headers through the Layer.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::Request,
    http::{StatusCode, Uri},
    response::Response,
    routing::get,
};
use futures::{FutureExt, StreamExt, future::join_all, stream};
use tokio::sync::Semaphore;
use tower_sentinel::{
    Rules, Sentinel,
    axum::{OriginSource, SentinelLayer, Usage},
};

use crate::support::*;

fn headers<'a, const N: usize>(response: &'a Response, names: [&str; N]) -> [&'a str; N] {
    names.map(|name| response.headers().get(name).map_or("", |value| value.to_str().unwrap()))
}

const USUAL: [&str; 4] = ["ratelimit-limit", "ratelimit-remaining", "ratelimit-reset", "retry-after"];

fn by_caller(sentinel: &Sentinel) -> SentinelLayer {
    layer(sentinel).origin(OriginSource::header("x-caller"))
}

fn from_acme(path: &str) -> axum::http::request::Builder {
    Request::get(path).header("x-caller", "acme")
}

fn used(sentinel: &Sentinel) -> Vec<u64> {
    let quotas = sentinel.call("/").origin("acme").quotas().now_or_never().unwrap().unwrap();
    quotas.iter().map(|quota| quota.used).collect()
}

const TOKENS: &str = r#"{"flow": [
    {"resource": "/", "limitApp": "other", "count": 10000, "statIntervalMs": 60000, "id": "tokens"},
    {"resource": "/", "limitApp": "other", "count": 30, "statIntervalMs": 60000, "counts": "calls"}]}"#;

/// Streams 6000 tokens, and settles at the end.
async fn chat(usage: Usage) -> Body {
    let settle = stream::once(async move { usage.settle(6000) }).map(|()| "");
    Body::from_stream(stream::iter(["token "; 3]).chain(settle).map(Ok::<_, Infallible>))
}

#[tokio::test]
async fn twenty_streams_are_counted_in_full_and_nothing_passes_until_there_is_room() {
    let (sentinel, clock) = sentinel(TOKENS);
    let app = Router::new().route("/", get(chat)).layer(by_caller(&sentinel).cost(|_| 100).rate_limit_headers());
    let streams = join_all((0..20).map(|_| send(&app, from_acme("/")))).await;
    assert_eq!((used(&sentinel), headers(&streams[19], USUAL)), (vec![2000, 20], ["30", "10", "60", ""]));
    clock.advance(30 * SECOND);
    join_all(streams.into_iter().map(text)).await;
    assert_eq!(used(&sentinel), [120_000, 20]);

    assert_eq!(headers(&send(&app, from_acme("/")).await, USUAL), ["10000", "0", "60", "60"]);
    clock.advance(59 * SECOND);
    assert_eq!(status(&app, from_acme("/")).await, 429);
    clock.advance(SECOND);
    assert_eq!(status(&app, from_acme("/")).await, 200);
}

#[tokio::test]
async fn stacked_layers_are_settled_once_and_each_sentinel_is() {
    let [(first, _), (second, _)] = [TOKENS; 2].map(sentinel);
    let twice = async |one: Usage, other: Usage| [one, other].map(|usage| usage.settle(700)).len().to_string();
    let layers = [by_caller(&second), by_caller(&first).cost(|_| 2000), by_caller(&first).count_if(|_| true)];
    let app = layers.into_iter().fold(Router::new().route("/", get(twice)), Router::layer);
    assert_eq!(status(&app, from_acme("/")).await, 200);
    assert_eq!([used(&first), used(&second)], [[700, 1], [700, 1]]);
    assert_eq!(status(&Router::new().route("/", get(twice)), from_acme("/")).await, 200);
}

#[tokio::test]
async fn only_failed_logins_count_and_guesses_made_at_once_cannot_outrun_that() {
    let (sentinel, _) =
        sentinel(r#"{"flow": {"resource": "/", "limitApp": "other", "count": 3, "statIntervalMs": 900000}}"#);
    let database = Arc::new(Semaphore::new(1));
    let held = database.clone();
    let login = async move |uri: Uri| {
        let _turn = held.acquire().await;
        if uri.query() == Some("right") { StatusCode::OK } else { StatusCode::UNAUTHORIZED }
    };
    let app =
        Router::new().route("/", get(login)).layer(by_caller(&sentinel).count_if(|response| response.status == 401));
    assert_eq!(passes(&app, 10, || from_acme("/?right")).await, 10);

    let (busy, mut guesses) =
        (database.acquire().await, Box::pin(join_all((0..10).map(|_| status(&app, from_acme("/?wrong"))))));
    assert!((&mut guesses).now_or_never().is_none());
    drop(busy);
    assert_eq!(guesses.await.iter().filter(|status| **status == 401).count(), 3);
    assert_eq!(status(&app, from_acme("/?right")).await, 429);
}

#[tokio::test]
async fn the_layer_names_the_tier() {
    let (sentinel, _) =
        sentinel(r#"{"flow": {"resource": "/", "limitApp": "other", "count": 1, "tiers": {"pro": 3}}}"#);
    let app =
        Router::new().route("/", get("ok")).layer(by_caller(&sentinel).tier(|head| head.uri.query().map(Into::into)));
    for (path, passed) in [("/", 1), ("/?gold", 0), ("/?pro", 2)] {
        assert_eq!(passes(&app, 5, || from_acme(path)).await, passed);
    }
}

#[tokio::test]
async fn a_cost_is_not_charged_to_concurrency_or_system_rules() {
    let (sentinel, _) = sentinel(
        r#"{"flow": [{"resource": "/", "grade": 0, "count": 100}, {"resource": "/", "grade": 0, "count": 1, "limitApp": "other"}],
            "system": {"qps": 200}}"#,
    );
    let app = Router::new().route("/", get("ok")).layer(by_caller(&sentinel).cost(|_| 500));
    assert_eq!(passes(&app, 210, || from_acme("/")).await, 200);
}

#[tokio::test]
async fn retry_after_and_the_headers_are_of_the_limit_that_lasts_longest() {
    let [second, hour] =
        [1000, 3_600_000].map(|millis| format!(r#"{{"resource": "/", "count": 2, "statIntervalMs": {millis}}}"#));
    let flow = |rules: &[&str]| sentinel(&format!(r#"{{"flow": [{}]}}"#, rules.join(","))).0;
    for sentinels in
        [vec![flow(&[&second, &hour])], vec![flow(&[&hour, &second])], vec![flow(&[&second]), flow(&[&hour])]]
    {
        let layers = sentinels.iter().map(|sentinel| layer(sentinel).rate_limit_headers());
        let app = layers.fold(Router::new().route("/", get("ok")), Router::layer);
        assert_eq!(passes(&app, 2, || Request::get("/")).await, 2);
        assert_eq!(headers(&send(&app, Request::get("/")).await, USUAL), ["2", "0", "3600", "3600"]);
    }
}

#[tokio::test]
async fn the_headers_cover_every_layer() {
    let hourly = sentinel(r#"{"flow": {"resource": "/", "count": 3, "statIntervalMs": 3600000}}"#).0;
    let app = |outer: &Sentinel, has_inner_headers: bool| {
        let inner = layer(&sentinel(&qps("/", 1)).0);
        let inner = if has_inner_headers { inner.rate_limit_headers() } else { inner };
        Router::new().route("/", get("ok")).layer(inner).layer(layer(outer).rate_limit_headers())
    };
    let both = app(&sentinel(&qps("/", 100)).0, true);
    assert_eq!(headers(&send(&both, Request::get("/")).await, USUAL), ["1", "0", "1", ""]);
    assert_eq!(headers(&send(&both, Request::get("/")).await, USUAL), ["1", "0", "1", "1"]);

    // The outer Layer has charged the requests that the inner one refuses, and the last of them spends its limit.
    let outer_only = app(&hourly, false);
    send(&outer_only, Request::get("/")).await;
    assert_eq!(headers(&send(&outer_only, Request::get("/")).await, USUAL), ["1", "0", "1", "1"]);
    assert_eq!(headers(&send(&outer_only, Request::get("/")).await, USUAL), ["3", "0", "3600", "3600"]);
}

#[tokio::test]
async fn the_ietf_headers_list_each_policy_and_no_text_can_break_out() {
    let (sentinel, _) = sentinel(TOKENS);
    let app = Router::new().route("/", get("ok")).layer(by_caller(&sentinel).cost(|_| 4000).ietf_rate_limit_headers());
    let response = send(&app, from_acme("/")).await;
    let expected = [r#""tokens";q=10000;w=60, "30-per-60s";q=30;w=60"#, r#""tokens";r=6000;t=60"#, ""];
    assert_eq!(headers(&response, ["ratelimit-policy", "ratelimit", "ratelimit-limit"]), expected);

    sentinel.load_rules(Rules::from_json(&TOKENS.replace("tokens", r#"a\"\r\nb"#)).unwrap()).unwrap();
    assert_eq!(headers(&send(&app, from_acme("/")).await, ["ratelimit"]), [r#""10000-per-60s";r=2000;t=60"#]);
}

#[tokio::test]
async fn a_log_shows_addresses_and_no_other_text_of_callers_unless_it_is_asked_to() {
    let rules = r#"{"flow": {"resource": "/", "limitApp": "sk_live_1", "count": 0},
                    "authority": {"resource": "/b", "limitApp": "sk_live_2,192.0.2.0/24", "strategy": 1}}"#;
    for (builder, shown) in [(Sentinel::builder(), 0), (Sentinel::builder().log_callers(), 3)] {
        let (warnings, sentinel) = (Warnings::capture(), builder.build());
        sentinel.load_rules(Rules::from_json(rules).unwrap()).unwrap();
        let app = Router::new().route("/", get("ok")).route("/b", get("ok")).layer(by_caller(&sentinel));
        assert_eq!(status(&app, Request::get("/").header("x-caller", "sk_live_1")).await, 429);
        assert_eq!(status(&app, Request::get("/b").header("x-caller", "192.0.2.7")).await, 403);
        assert_eq!(
            [warnings.count("blocking calls"), warnings.count("sk_live"), warnings.count("192.0.2.7")],
            [2, shown, 1]
        );
    }
}

#[tokio::test]
async fn count_if_refunds_its_own_route_and_no_wider_limit_of_an_outer_layer() {
    let (sentinel, _) = sentinel(
        r#"{"flow": [{"resource": "/login", "limitApp": "other", "count": 1}, {"resource": "all", "count": 5}],
            "apiGroups": {"apiName": "all", "predicateItems": {"pattern": "/**", "matchStrategy": 1}}}"#,
    );
    let login = get("ok").layer(by_caller(&sentinel).count_if(|response| response.status == 401));
    let app = Router::new().route("/login", login).layer(by_caller(&sentinel));
    assert_eq!(passes(&app, 9, || from_acme("/login")).await, 5);
}
