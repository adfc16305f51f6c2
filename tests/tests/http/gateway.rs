//! Gateway rules: routes, API groups and keys.

use std::net::SocketAddr;

use axum::{
    Router,
    extract::{ConnectInfo, Request},
    http::request::Builder,
    routing::get,
};

use crate::support::*;

const API: &str =
    r#""apiGroups": [{"apiName": "api", "predicateItems": [{"pattern": "/api/**", "matchStrategy": 1}]}]"#;

fn app(rules: &str) -> Router {
    let router = Router::new().route("/api/a", get("ok")).route("/api/b", get("ok")).fallback("ok");
    router.layer(layer(&sentinel(&format!(r#"{{{API}, "gatewayFlow": [{rules}]}}"#)).0))
}

fn once_for_each(item: &str) -> Router {
    app(&format!(r#"{{"resource": "api", "resourceMode": 1, "count": 1, "paramItem": {{{item}}}}}"#))
}

fn with(name: &str, lines: &[&str]) -> Builder {
    lines.iter().fold(Request::get("/api/a"), |request, line| request.header(name, line.as_bytes()))
}

async fn each<const N: usize>(app: &Router, requests: [Builder; N]) -> Vec<u16> {
    let mut statuses = Vec::new();
    for request in requests {
        statuses.push(status(app, request).await);
    }
    statuses
}

#[tokio::test]
async fn a_request_enters_its_route_and_its_groups_together_or_not_at_all() {
    let rules = r#"{"resource": "api", "resourceMode": 1, "count": 10, "intervalSec": 60},
                   {"resource": "/api/a", "count": 3, "intervalSec": 60}"#;
    let app = app(rules);
    assert_eq!(passes(&app, 5, || Request::get("/api/a")).await, 3);
    assert_eq!(passes(&app, 10, || Request::get("/api/b")).await, 7);
    assert_eq!(statuses(&app, ["/other"]).await, [200]);
}

#[tokio::test]
async fn a_refusal_by_the_group_leaves_the_routes_quota_untouched() {
    let app = app(
        r#"{"resource": "api", "resourceMode": 1, "count": 1, "paramItem": {"parseStrategy": 3, "fieldName": "k"}},
                     {"resource": "/api/a", "count": 2}"#,
    );
    assert_eq!(statuses(&app, ["/api/a?k=1", "/api/a?k=1", "/api/a?k=1", "/api/a?k=2"]).await, [200, 429, 429, 200]);
}

#[tokio::test]
async fn another_spelling_does_not_slip_past_a_group_on_the_wire() {
    let address = serve(app(r#"{"resource": "api", "resourceMode": 1, "count": 0}"#)).await;
    for version in VERSIONS {
        for path in ["/%61pi/a", "//api//a", "/x/../api/a", "/x/%2e%2E/api/a", "/api%2Fa", "/./api"] {
            assert_eq!(fetch_status(address, version, path).await, 429, "{path}");
        }
        assert_eq!(fetch_status(address, version, "/apiary?/api/a").await, 200);
    }
}

#[tokio::test]
async fn a_group_sees_the_whole_path_from_inside_a_nest() {
    let (sentinel, _) = sentinel(&format!(r#"{{{API}, "flow": [{{"resource": "api", "count": 0}}]}}"#));
    let app = Router::new().nest("/api", Router::new().route("/a", get("ok")).layer(layer(&sentinel)));
    assert_eq!(statuses(&app, ["/api/a"]).await, [429]);
}

#[tokio::test]
async fn the_application_can_name_routes() {
    let (sentinel, _) = sentinel(r#"{"gatewayFlow": [{"resource": "reads", "count": 1}]}"#);
    let layer = layer(&sentinel).route_id(|head| head.method.is_safe().then(|| "reads".into()));
    let app = Router::new().route("/a", get("ok").post("ok")).route("/b", get("ok")).layer(layer);
    assert_eq!(each(&app, [Request::get("/a"), Request::get("/b"), Request::post("/a")]).await, [200, 429, 200]);
    assert_eq!(names(&sentinel), ["/a", "reads"]);
}

#[tokio::test]
async fn keys_have_tiers_and_requests_without_a_required_key_share_a_limit() {
    let app = app(r#"{"resource": "api", "resourceMode": 1, "count": 100, "intervalSec": 60,
                      "paramItem": {"parseStrategy": 2, "fieldName": "X-Api-Key", "required": true},
                      "paramFlowItemList": [{"object": "gold", "count": 1000}]}"#);
    for (key, passed) in [(&["a"][..], 100), (&["b"], 100), (&["gold"], 1000), (&[], 100)] {
        assert_eq!(passes(&app, 1100, || with("x-api-key", key)).await, passed, "{key:?}");
    }
    assert_eq!(passes(&once_for_each(r#""parseStrategy": 2, "fieldName": "k""#), 3, || with("k", &[])).await, 3);
}

#[tokio::test]
async fn a_client_address_is_a_key_and_ipv6_is_keyed_by_network() {
    let from = |peer: &str| Request::get("/api/a").extension(ConnectInfo(peer.parse::<SocketAddr>().unwrap()));
    let peers = ["192.0.2.1:1", "192.0.2.1:2", "192.0.2.2:1", "[2001:db8::1]:1", "[2001:db8::2]:1"];
    assert_eq!(each(&once_for_each(r#""parseStrategy": 0"#), peers.map(from)).await, [200, 429, 200, 200, 429]);
}

#[tokio::test]
async fn a_host_is_one_key_however_it_is_written() {
    let app = once_for_each(r#""parseStrategy": 1"#);
    let hosts = ["a.test", "A.Test:8080", "a.test.", "b.test", "[::1]", "[::1]:80"];
    assert_eq!(each(&app, hosts.map(|host| with("host", &[host]))).await, [200, 429, 429, 200, 200, 429]);
    assert_eq!(statuses(&app, ["http://b.test/api/a"]).await, [429], "HTTP/2 has the host in the URI");
}

#[tokio::test]
async fn repeating_or_respelling_a_key_does_not_dodge_its_limit() {
    let app = once_for_each(r#""parseStrategy": 2, "fieldName": "k""#);
    let lines = [&["a", "a"][..], &["x", "a"], &["a", "x"], &["x"]];
    assert_eq!(each(&app, lines.map(|lines| with("k", lines))).await, [200, 429, 429, 200]);

    let app = once_for_each(r#""parseStrategy": 3, "fieldName": "k""#);
    let paths = ["/api/a?k=a+b", "/api/a?k=x&k=a%20b", "/api/a?%6B=%61+b&k=x", "/api/a?k=x"];
    assert_eq!(statuses(&app, paths).await, [200, 429, 429, 200]);

    let app = once_for_each(r#""parseStrategy": 4, "fieldName": "k""#);
    let lines = [&["j=1; k=a"][..], &["k=x;k=a"], &["k=x", r#"k="a""#], &["\u{e9}; k = %61"], &["kk=a; k=x"]];
    assert_eq!(each(&app, lines.map(|lines| with("cookie", lines))).await, [200, 429, 429, 429, 200]);
}

#[tokio::test]
async fn a_key_repeated_more_than_sixteen_times_is_a_bad_request() {
    let app = once_for_each(r#""parseStrategy": 3, "fieldName": "k""#);
    let path = |count| (0..count).fold("/api/a?".to_owned(), |path, n| format!("{path}&k={n}"));
    assert_eq!(statuses(&app, [&path(17), &path(16)]).await, [400, 200]);
}

#[tokio::test]
async fn only_values_that_match_the_pattern_are_limited() {
    for (strategy, pattern, matching, other) in
        [(0, "ab", "ab", "abc"), (1, "ab", "abc", "cab"), (2, "a.c", "abc", "abcd"), (3, "b", "abc", "aBc")]
    {
        let app = once_for_each(&format!(
            r#""parseStrategy": 2, "fieldName": "k", "pattern": "{pattern}", "matchStrategy": {strategy}"#
        ));
        assert_eq!(passes(&app, 3, || with("k", &[matching])).await, 1, "strategy {strategy}");
        assert_eq!(passes(&app, 3, || with("k", &[other])).await, 3, "strategy {strategy}");
    }
}

#[tokio::test]
async fn a_reload_is_followed_whether_or_not_it_changes_the_groups() {
    let rules =
        |groups: &str, count: u32| format!(r#"{{{groups}, "flow": [{{"resource": "api", "count": {count}}}]}}"#);
    let (sentinel, _) = sentinel(&rules(API, 0));
    let app = Router::new().route("/api/a", get("ok")).route("/v2/a", get("ok")).layer(layer(&sentinel));
    let load = |rules: String| sentinel.load_rules(tower_sentinel::Rules::from_json(&rules).unwrap()).unwrap();
    assert_eq!(statuses(&app, ["/api/a", "/v2/a"]).await, [429, 200]);
    load(rules(API, 1));
    assert_eq!(statuses(&app, ["/api/a", "/api/a", "/v2/a"]).await, [200, 429, 200]);
    load(rules(&API.replace("/api/", "/v2/"), 1));
    assert_eq!(statuses(&app, ["/api/a", "/v2/a"]).await, [200, 429]);
}

#[tokio::test]
async fn a_value_has_one_spelling_in_a_query_a_header_a_path_and_a_rule() {
    let limit = |item: &str| format!(r#"{{"resource": "/", "count": 1, "paramItem": {{{item}}}}}"#);
    let by_query = limit(r#""parseStrategy": 3, "fieldName": "user""#);
    let by_header = limit(r#""parseStrategy": 2, "fieldName": "x-id", "pattern": "07", "matchStrategy": 0"#);
    let zip = r#"{"object": "01234", "classType": "java.lang.String", "count": 2}"#;
    let by_path = format!(r#"{{"resource": "/{{id}}", "paramIdx": 0, "count": 1, "paramFlowItemList": [{zip}]}}"#);
    let (sentinel, _) = sentinel(&format!(r#"{{"gatewayFlow": [{by_query}, {by_header}], "paramFlow": [{by_path}]}}"#));
    let app = Router::new().route("/", get("ok")).route("/{id}", get("ok")).layer(layer(&sentinel));
    assert_eq!(statuses(&app, ["/?user=7", "/?user=07", "/?user=%2B007"]).await, [200, 429, 429]);
    assert_eq!(passes(&app, 3, || Request::get("/").header("x-id", "007")).await, 1);
    assert_eq!(statuses(&app, ["/01234"; 3]).await, [200, 200, 429]);
    let uuids = ["/67e55044-10b1-426f-9247-bb680e5fe0c8", "/67E55044-10B1-426F-9247-BB680E5FE0C8"];
    assert_eq!(statuses(&app, uuids).await, [200, 429]);
}
