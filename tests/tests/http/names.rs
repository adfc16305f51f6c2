//! Which resource a request is, wherever the Layer sits.

use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    http::StatusCode,
    routing::{any, get},
};
use futures::future::join_all;
use tower::{Layer, ServiceExt};
use tower_sentinel::{BreakerState, Rules, axum::OriginSource, layer::UNMATCHED};

use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_limit_of_five_passes_five_of_twenty_connections_wherever_the_layer_is_added() {
    async fn stateful(State(text): State<&'static str>) -> &'static str {
        text
    }
    for version in VERSIONS {
        for placement in 0..6 {
            let (sentinel, _) = sentinel(&qps("/a", 5));
            let (layer, plain) = (layer(&sentinel), get(async || "ok"));
            let app = match placement {
                0 => Router::new().route("/a", plain).layer(layer),
                1 => Router::new().route("/a", plain).route_layer(layer),
                2 => Router::new().route("/a", plain.layer(layer)),
                3 => Router::new().route("/a", get(stateful)).layer(layer).with_state("ok"),
                4 => Router::new().route("/a", get(stateful)).route_layer(layer).with_state("ok"),
                _ => Router::new().route("/a", get(stateful).layer(layer)).with_state("ok"),
            };
            let address = serve(app).await;
            let mut statuses = join_all((0..20).map(|_| fetch_status(address, version, "/a"))).await;
            statuses.sort_unstable();
            assert_eq!(statuses, [&[200; 5][..], &[429; 15]].concat(), "{version:?}, placement {placement}");
        }
    }
}

#[tokio::test]
async fn callers_cannot_make_resources_with_ids_paths_or_methods() {
    let (sentinel, _) = sentinel("{}");
    let app = Router::new().route("/user/{id}", any("ok")).layer(layer(&sentinel));
    for n in 1..=10_000 {
        assert_eq!(statuses(&app, [&format!("/user/{n}"), &format!("/unknown/{n}")]).await, [200, 404]);
        assert_eq!(status(&app, Request::builder().method(&*format!("M{n}")).uri("/user/1")).await, 200);
    }
    assert_eq!(names(&sentinel), ["/user/{id}", UNMATCHED]);
}

#[tokio::test]
async fn path_parameters_are_arguments_and_integers_match_by_value() {
    let (sentinel, _) = sentinel(
        r#"{"paramFlow": [{"resource": "/item/{id}", "paramIdx": 0, "count": 1},
                          {"resource": "GET:/shop/{shop}/item/{name}", "paramIdx": 1, "count": 1}]}"#,
    );
    let shop = Router::new().route("/item/{name}", get("ok"));
    let app = Router::new().route("/item/{id}", get("ok")).nest("/shop/{shop}", shop).layer(layer(&sentinel));
    assert_eq!(statuses(&app, ["/item/1", "/item/1", "/item/2"]).await, [200, 429, 200]);
    assert_eq!(statuses(&app, ["/item/001", "/item/+1", "/item/%31", "/item/-1"]).await, [429, 429, 429, 200]);
    assert_eq!(statuses(&app, ["/shop/a/item/x", "/shop/b/item/%78", "/shop/a/item/y"]).await, [200, 429, 200]);
}

#[tokio::test]
async fn a_parameter_that_is_not_utf8_dodges_no_rule_on_another() {
    let (sentinel, _) = sentinel(r#"{"paramFlow": [{"resource": "/{tenant}/{*rest}", "paramIdx": 0, "count": 1}]}"#);
    let routes = Router::new().route("/{tenant}/{*rest}", get("ok")).route("/{free}", get("ok"));
    let app = routes.layer(layer(&sentinel));
    assert_eq!(statuses(&app, ["/a/x", "/a/x", "/a/%FF", "/%FF"]).await, [200, 429, 400, 200]);
}

#[tokio::test]
async fn a_shadow_rule_refuses_no_parameter_that_is_not_utf8() {
    let (sentinel, _) =
        sentinel(r#"{"paramFlow": [{"resource": "/{id}", "paramIdx": 0, "count": 0, "shadow": true}]}"#);
    let app = Router::new().route("/{id}", get("ok")).layer(layer(&sentinel));
    assert_eq!(statuses(&app, ["/a", "/%FF"]).await, [200, 200]);
    assert_eq!(sentinel.rule_statuses()[0].would_block, 1);
}

#[tokio::test]
async fn while_the_switch_is_off_no_rule_makes_a_request_invalid() {
    let (sentinel, _) = sentinel(
        r#"{"paramFlow": [{"resource": "/{id}", "paramIdx": 0, "count": 1}],
            "gatewayFlow": [{"resource": "/{id}", "count": 1, "paramItem": {"parseStrategy": 3, "fieldName": "k"}}]}"#,
    );
    let app = Router::new().route("/{id}", get("ok")).layer(layer(&sentinel));
    let crowded = format!("/a?{}", "k=1&".repeat(17));
    assert_eq!(statuses(&app, ["/%FF", &crowded]).await, [400, 400]);
    sentinel.set_enabled(false);
    assert_eq!(statuses(&app, ["/%FF", &crowded]).await, [200, 200]);
}

#[tokio::test]
async fn a_rule_on_a_method_applies_to_that_method_only() {
    let (sentinel, _) = sentinel(
        r#"{"flow": [{"resource": "GET:/orders", "count": 1}, {"resource": "POST:/orders", "count": 2},
                     {"resource": "PURGE:/orders", "count": 0}, {"resource": "/orders", "count": 5}]}"#,
    );
    let app = Router::new().route("/orders", any("ok")).layer(layer(&sentinel));
    for (method, passed) in [("GET", 1), ("POST", 2), ("PURGE", 0), ("PUT", 2)] {
        assert_eq!(passes(&app, 3, || Request::builder().method(method).uri("/orders")).await, passed, "{method}");
    }
    assert_eq!(sentinel.inbound_stats().total.passed, 5);
}

#[tokio::test]
async fn head_meets_the_rules_of_get() {
    let (sentinel, _) = sentinel(&qps("GET:/orders", 0));
    let app = Router::new().route("/orders", get("ok")).layer(layer(&sentinel));
    assert_eq!(status(&app, Request::head("/orders")).await, 429);
}

#[tokio::test]
async fn a_reload_reaches_routes_that_have_been_served() {
    let (sentinel, _) = sentinel("{}");
    let app = Router::new().route("/item/{id}", get("ok")).layer(layer(&sentinel));
    let by_group = r#"{"apiGroups": [{"apiName": "g", "predicateItems": [{"pattern": "/item/1"}]}],
                       "gatewayFlow": [{"resource": "g", "resourceMode": 1, "count": 0}]}"#;
    let by_param = r#"{"paramFlow": [{"resource": "/item/{id}", "paramIdx": 0, "count": 0}]}"#;
    for (rules, expected) in
        [("{}", 200), (&qps("GET:/item/{id}", 0), 429), (by_param, 429), (by_group, 429), ("{}", 200)]
    {
        sentinel.load_rules(Rules::from_json(rules).unwrap()).unwrap();
        assert_eq!(statuses(&app, ["/item/1"]).await, [expected], "{rules}");
    }
}

#[tokio::test]
async fn excluded_requests_answer_under_a_system_limit_of_zero() {
    let (sentinel, _) = sentinel(r#"{"system": [{"qps": 0}]}"#);
    let layer = layer(&sentinel).exclude("/health").exclude("/robots.txt").exclude_if(|head| head.method == "OPTIONS");
    let app = Router::new().route("/health", get("ok")).route("/a", any("ok")).fallback("ok").layer(layer);
    assert_eq!(statuses(&app, ["/health", "/robots.txt", "/a", "/health/../a"]).await, [200, 200, 503, 503]);
    assert_eq!(status(&app, Request::options("/a")).await, 200);
    assert_eq!(names(&sentinel), ["/a", UNMATCHED]);
}

#[tokio::test]
async fn a_layer_that_never_sees_a_template_warns_once() {
    let (warnings, (sentinel, _)) = (Warnings::capture(), sentinel("{}"));
    let router = Router::new().route("/a", get("ok"));
    assert_eq!(statuses(&router.clone().layer(layer(&sentinel)), ["/nothing", "/a"]).await, [404, 200]);
    assert_eq!(warnings.count("Router::layer"), 0);

    let around = layer(&sentinel).layer(router);
    for _ in 0..3 {
        around.clone().oneshot(Request::get("/a").body(Body::empty()).unwrap()).await.unwrap();
    }
    assert_eq!(warnings.count("Router::layer"), 1);
}

#[tokio::test]
async fn a_pattern_sees_the_method() {
    for pattern in ["POST:/admin/.+", "(POST|PURGE):/admin/.*", "P[A-Z]+:/admin/.+"] {
        let (sentinel, _) =
            sentinel(&format!(r#"{{"authority": [{{"resource": "{pattern}", "regex": true, "limitApp": "ops"}}]}}"#));
        let routes = Router::new().route("/admin/{id}", any("ok")).route("/shop", any("ok"));
        let app = routes.layer(layer(&sentinel).origin(OriginSource::header("x-caller")));
        let mut statuses = Vec::new();
        for (method, path, caller) in [
            ("POST", "/admin/1", "guest"),
            ("POST", "/admin/1", "ops"),
            ("GET", "/admin/1", "guest"),
            ("POST", "/shop", "guest"),
            ("PURGE", "/admin/1", "guest"),
        ] {
            statuses.push(status(&app, Request::builder().method(method).uri(path).header("x-caller", caller)).await);
        }
        assert_eq!(statuses, [403, 200, 200, 200, if pattern.starts_with("POST") { 200 } else { 403 }], "{pattern}");
    }
}

#[tokio::test]
async fn a_pattern_that_matches_a_route_with_and_without_its_method_charges_it_once() {
    let (sentinel, _) =
        sentinel(r#"{"flow": [{"resource": ".*/a", "regex": true, "count": 3}, {"resource": "GET:/a", "count": 9}]}"#);
    let app = Router::new().route("/a", any("ok")).layer(layer(&sentinel));
    assert_eq!(passes(&app, 2, || Request::get("/a")).await + passes(&app, 2, || Request::post("/a")).await, 3);
    assert_eq!(names(&sentinel), ["/a", "GET:/a"]);
}

#[tokio::test]
async fn invented_methods_meet_a_pattern_and_make_few_resources() {
    let (sentinel, _) = sentinel(r#"{"authority": [{"resource": ".+:/a", "regex": true, "limitApp": "ops"}]}"#);
    let app = Router::new().route("/a", any("ok")).layer(layer(&sentinel));
    for n in 0..3000 {
        assert_eq!(status(&app, Request::builder().method(&*format!("M{n}")).uri("/a")).await, 403);
    }
    assert_eq!(names(&sentinel).len(), 1002);
}

#[tokio::test]
async fn a_request_with_no_route_touches_no_resource_of_the_applications() {
    for name in ["stripe/charge", "shop.Orders/Place"] {
        let (sentinel, clock) = sentinel(&format!(
            r#"{{"flow": [{{"resource": "{name}", "count": 5}}],
                "degrade": [{{"resource": "{name}", "grade": 2, "count": 0, "minRequestAmount": 1, "timeWindow": 10}}]}}"#
        ));
        let own = sentinel.resource(name);
        own.try_enter().unwrap().fail();
        clock.advance(10 * SECOND);
        let app = Router::new().route("/", get("ok")).layer(layer(&sentinel));
        for content_type in ["text/plain", "application/grpc", "application/grpc-web+proto"] {
            for method in ["GET", "POST"] {
                let request =
                    Request::builder().method(method).uri(format!("/{name}")).header("content-type", content_type);
                assert_eq!(status(&app, request).await, 404);
            }
        }
        assert_eq!((own.stats().total.passed, own.breakers()[0].state()), (1, BreakerState::Open));
        assert_eq!(sentinel.resource(UNMATCHED).stats().total.passed, 6);
    }
}

#[tokio::test]
async fn a_layer_in_a_nested_service_sees_the_whole_template_and_adds_no_inbound_call() {
    let (sentinel, _) = sentinel(&qps("/api/users/{id}", 1));
    let api = Router::new().route("/users/{id}", get("ok")).layer(layer(&sentinel));
    let app = Router::new().nest_service("/api", api).layer(layer(&sentinel));
    assert_eq!(statuses(&app, ["/api/users/1"]).await, [200]);
    assert_eq!(sentinel.inbound_stats().total.passed, 1);
    assert_eq!(statuses(&app, ["/api/users/2"]).await, [429]);
}

#[tokio::test]
async fn layers_of_two_sentinels_both_check() {
    let ((outer, _), (inner, _)) = (sentinel("{}"), sentinel(&qps("/a", 0)));
    let app = Router::new().route("/a", get("ok")).layer(layer(&inner)).layer(layer(&outer));
    assert_eq!(statuses(&app, ["/a"]).await, [429]);
}

#[tokio::test]
async fn the_route_is_the_entrance_of_its_handlers_calls() {
    let (sentinel, _) = sentinel(r#"{"flow": [{"resource": "db", "strategy": 2, "refResource": "/a", "count": 0}]}"#);
    let db = sentinel.resource("db");
    let query = get(async move || db.try_enter().map(|_| StatusCode::OK));
    let app = Router::new().route("/a", query.clone()).route("/b", query).layer(layer(&sentinel));
    assert_eq!(statuses(&app, ["/a", "/b"]).await, [429, 200]);
}

#[tokio::test]
async fn a_rule_on_a_method_holds_for_a_route_beyond_the_cap() {
    let (sentinel, _) = sentinel(&qps("GET:last", 1));
    let app =
        Router::new().route("/", get("ok")).layer(layer(&sentinel).route_id(|head| head.uri.query().map(Into::into)));
    for n in 0..17_000 {
        assert_eq!(statuses(&app, [&format!("/?{n}")]).await, [200]);
    }
    assert_eq!(statuses(&app, ["/?last"; 2]).await, [200, 429]);
}
