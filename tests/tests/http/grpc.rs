//! A real tonic server and client.

#[path = "../../../examples/grpc/echo.rs"]
mod echo;

use axum::{
    Router,
    body::Body,
    extract::Request,
    routing::{any, post},
};
use tokio::net::TcpListener;
use tonic::{
    Code,
    service::Routes,
    transport::{
        Channel, Endpoint, Server,
        server::{TcpConnectInfo, TcpIncoming},
    },
};
use tower::{Layer, ServiceExt};
use tower_sentinel::{
    Blocked, Sentinel,
    layer::{GuardLayer, HttpLayer, OriginSource, UNMATCHED},
};

use crate::support::*;

async fn connect(address: std::net::SocketAddr) -> Channel {
    Endpoint::try_from(format!("http://{address}")).unwrap().connect().await.unwrap()
}

async fn serve_with(layer: HttpLayer) -> Channel {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(
        Server::builder().layer(layer).add_service(echo::Echo).serve_with_incoming(TcpIncoming::from(listener)),
    );
    connect(address).await
}

async fn server(sentinel: &Sentinel) -> Channel {
    serve_with(HttpLayer::new(sentinel.clone())).await
}

async fn code(channel: &Channel, method: &str) -> Code {
    echo::call(channel.clone(), method, "hi").await.map_or_else(|status| status.code(), |_| Code::Ok)
}

#[tokio::test]
async fn a_method_is_a_resource_and_a_refusal_is_a_status() {
    let (sentinel, _) = sentinel(&qps("demo.Echo/Say", 1));
    let channel = server(&sentinel).await;
    assert_eq!(echo::call(channel.clone(), "Say", "hi").await.unwrap(), "hi");
    let status = echo::call(channel.clone(), "Say", "hi").await.unwrap_err();
    assert_eq!((status.code(), status.message()), (Code::ResourceExhausted, "too many requests"));
    assert_eq!(status.metadata().get("grpc-retry-pushback-ms").unwrap(), "1000");
    assert_eq!(code(&channel, "Miss").await, Code::NotFound);
    assert_eq!(names(&sentinel), ["demo.Echo/Miss", "demo.Echo/Say"]);
}

#[tokio::test]
async fn lists_and_system_rules_have_their_own_codes() {
    let list = |name| format!(r#"{{"authority": [{{"resource": "demo.Echo/Say", "limitApp": "{name}"}}]}}"#);
    for (rules, expected) in [
        (list("ops"), Code::PermissionDenied),
        (list("127.0.0.1"), Code::Ok),
        (r#"{"system": [{"qps": 0}]}"#.into(), Code::Unavailable),
    ] {
        let layer = HttpLayer::new(sentinel(&rules).0)
            .origin(OriginSource::client_ip())
            .peer_address(|head| Some(head.extensions.get::<TcpConnectInfo>()?.remote_addr()?.ip()));
        assert_eq!(code(&serve_with(layer).await, "Say").await, expected);
    }
}

#[tokio::test]
async fn a_failure_in_the_trailers_opens_a_breaker_and_a_callers_fault_does_not() {
    let (sentinel, _) = sentinel(&breaker("*"));
    let channel = server(&sentinel).await;
    for _ in 0..3 {
        assert_eq!([code(&channel, "Break").await, code(&channel, "Miss").await], [Code::Internal, Code::NotFound]);
    }
    assert_eq!([code(&channel, "Break").await, code(&channel, "Miss").await], [Code::Unavailable, Code::NotFound]);
}

#[tokio::test]
async fn a_stream_holds_its_slot_and_leaving_it_is_no_failure() {
    let (sentinel, _) = sentinel(&concurrency("demo.Echo/Watch", 1));
    let channel = server(&sentinel).await;
    let watching = echo::open(channel.clone(), "Watch", "hi").await.unwrap();
    assert_eq!(code(&channel, "Watch").await, Code::ResourceExhausted);
    drop(watching);
    until_in_flight(&sentinel, "demo.Echo/Watch", 0).await;
    let total = sentinel.resource("demo.Echo/Watch").stats().total;
    assert_eq!((total.errors, total.cancelled), (0, 1));
}

const CONTENT_TYPES: [Option<&str>; 4] =
    [Some("application/grpc"), Some("application/grpc-web+proto"), Some("text/plain"), None];

/// A server that answers every path, behind `HttpLayer` and as a router's `/shop.Admin/{*rest}`.
fn servers(sentinel: &Sentinel) -> [Router; 2] {
    let plain = HttpLayer::new(sentinel.clone()).layer(Router::new().fallback("ok"));
    [
        Router::new().fallback_service(plain),
        Router::new().route("/shop.Admin/{*rest}", any("ok")).layer(layer(sentinel)),
    ]
}

async fn is_served(app: &Router, path: &str, content_type: Option<&str>) -> bool {
    let request =
        content_type.into_iter().fold(Request::post(path), |request, value| request.header("content-type", value));
    text(send(app, request).await).await == "ok"
}

#[tokio::test]
async fn a_pattern_refuses_the_first_call_of_a_method_under_any_content_type_and_in_any_flood() {
    let (sentinel, _) =
        sentinel(r#"{"authority": [{"resource": "shop\\.Admin/.+", "regex": true, "limitApp": "ops"}]}"#);
    for (server, app) in servers(&sentinel).iter().enumerate() {
        for n in 0..2000 {
            let content_type = CONTENT_TYPES[n % CONTENT_TYPES.len()];
            assert!(!is_served(app, &format!("/shop.Admin/Drop{server}x{n}"), content_type).await, "{n}");
        }
    }
}

#[tokio::test]
async fn a_flood_of_invented_methods_crowds_out_nothing_and_makes_way_when_it_ends() {
    for server in 0..2 {
        let (sentinel, clock) = sentinel(&qps("shop.Admin/Named", 1));
        let (app, grpc) = (&servers(&sentinel)[server], CONTENT_TYPES[0]);
        assert!(is_served(app, "/shop.Admin/Busy", grpc).await);
        for n in 0..12_000 {
            assert!(is_served(app, &format!("/shop.Admin/Made{n}"), grpc).await);
        }
        assert_eq!(names(&sentinel).len(), 1000 + 1);
        assert!(is_served(app, "/shop.Admin/Named", grpc).await && !is_served(app, "/shop.Admin/Named", grpc).await);
        drop(sentinel.call("db").try_enter());

        clock.advance(61 * SECOND);
        assert!(is_served(app, "/shop.Admin/Busy", grpc).await && is_served(app, "/shop.Admin/Late", grpc).await);
        let left = ["__overflow__", "db", "shop.Admin/Busy", "shop.Admin/Late", "shop.Admin/Named"];
        assert_eq!((names(&sentinel), sentinel.inbound_stats().total.passed), (left.map(String::from).into(), 12_004));
    }
}

#[tokio::test]
async fn a_flood_frees_no_method_from_a_limit_that_a_pattern_gives_it() {
    let (sentinel, clock) =
        sentinel(r#"{"flow": [{"resource": ".+/Reset", "regex": true, "count": 1, "statIntervalMs": 3600000}]}"#);
    let ([app, _], grpc) = (servers(&sentinel), CONTENT_TYPES[0]);
    for round in 0..3 {
        assert_eq!(is_served(&app, "/shop.Admin/Reset", grpc).await, round == 0);
        clock.advance(61 * SECOND);
        for n in 0..1100 {
            is_served(&app, &format!("/shop.Admin/Made{round}x{n}"), grpc).await;
        }
    }
}

#[tokio::test]
async fn a_plain_request_for_a_path_like_an_own_resources_name_leaves_that_resource_alone() {
    let (sentinel, _) = sentinel(&qps("stripe/charge", 5));
    let [app, _] = servers(&sentinel);
    assert_eq!(statuses(&app, ["/stripe/charge"; 10]).await, [200; 10]);
    assert_eq!(names(&sentinel), [UNMATCHED]);
}

#[tokio::test]
async fn the_content_type_dodges_no_rule() {
    let (sentinel, _) =
        sentinel(r#"{"flow": [{"resource": "demo.Echo/Say", "count": 0}, {"resource": "/v1.0/{*rest}", "count": 0}]}"#);
    let bare = Request::post("/demo.Echo/Say").body(tonic::body::Body::new(Body::empty())).unwrap();
    assert_eq!(server(&sentinel).await.oneshot(bare).await.unwrap().status(), 429);

    let app = Router::new().route("/v1.0/{*rest}", post("ok")).layer(layer(&sentinel));
    let disguised = send(&app, Request::post("/v1.0/b").header("content-type", "application/grpc")).await;
    assert_eq!(disguised.headers()["grpc-status"], "8");
}

#[tokio::test]
async fn claiming_to_be_grpc_dodges_no_rule_on_the_route() {
    let (sentinel, _) = sentinel(
        r#"{"flow": [{"resource": "__unmatched__", "count": 0}, {"resource": "/shop.Admin/{*rest}", "count": 0},
                     {"resource": "shop.Admin/Named", "count": 100}]}"#,
    );
    let [plain, router] = servers(&sentinel);
    for content_type in CONTENT_TYPES {
        assert!(!is_served(&plain, "/shop.Admin/Other", content_type).await);
        assert!(!is_served(&router, "/shop.Admin/Other", content_type).await);
        assert!(
            is_served(&plain, "/shop.Admin/Named", content_type).await,
            "a method that a rule names is not unmatched"
        );
    }
}

#[tokio::test]
async fn claiming_to_be_grpc_dodges_no_pattern_or_method_rule_on_the_route() {
    for rules in [
        r#"[{"resource": "__un.*", "regex": true, "count": 0}, {"resource": "/shop.*", "regex": true, "count": 0}]"#,
        r#"[{"resource": "POST:__unmatched__", "count": 0}, {"resource": "POST:/shop.Admin/{*rest}", "count": 0}]"#,
        r#"[{"resource": "POST:[_/].*", "regex": true, "count": 0}]"#,
    ] {
        for app in servers(&sentinel(&format!(r#"{{"flow": {rules}}}"#)).0) {
            for content_type in CONTENT_TYPES {
                assert!(!is_served(&app, "/shop.Admin/Other", content_type).await, "{rules} {content_type:?}");
            }
        }
    }
}

#[tokio::test]
async fn invented_methods_do_not_undo_an_exclusion() {
    let (sentinel, _) = sentinel(r#"{"system": [{"qps": 0}]}"#);
    let channel = serve_with(HttpLayer::new(sentinel).exclude("demo.Echo/Say")).await;
    for n in 0..10 {
        assert_eq!(code(&channel, &format!("Made{n}")).await, Code::Unavailable);
    }
    assert_eq!(code(&channel, "Say").await, Code::Ok);
}

#[tokio::test]
async fn methods_keep_their_names_in_an_axum_router() {
    let (sentinel, _) = sentinel(&qps("demo.Echo/Say", 1));
    let channel = connect(serve(Routes::new(echo::Echo).into_axum_router().layer(layer(&sentinel))).await).await;
    assert_eq!([code(&channel, "Say").await, code(&channel, "Say").await], [Code::Ok, Code::ResourceExhausted]);
}

#[tokio::test]
async fn a_clients_breaker_reads_trailers_and_spares_the_server() {
    let ((remote, _), (local, _)) = (sentinel("{}"), sentinel(&breaker("demo.Echo/Break")));
    let client = HttpLayer::new(local.clone()).outbound().layer(server(&remote).await);
    for expected in [Code::Internal, Code::Internal, Code::Internal, Code::Unavailable] {
        assert_eq!(echo::call(client.clone(), "Break", "hi").await.unwrap_err().code(), expected);
    }
    assert_eq!(echo::call(client, "Say", "hi").await.unwrap(), "hi");
    assert_eq!(remote.resource("demo.Echo/Break").stats().total.passed, 3);
    assert_eq!(local.inbound_stats().total.passed, 0);
}

#[tokio::test]
async fn a_guard_puts_one_breaker_around_a_whole_channel() {
    let (local, _) = sentinel(&breaker("echo"));
    let client = GuardLayer::new(local.resource("echo")).http().layer(server(&sentinel("{}").0).await);
    for _ in 0..3 {
        assert_eq!(echo::call(client.clone(), "Break", "hi").await.unwrap_err().code(), Code::Internal);
    }
    let status = echo::call(client, "Say", "hi").await.unwrap_err();
    assert!(std::error::Error::source(&status).unwrap().is::<Blocked>());
}

#[tokio::test]
async fn a_cancelled_status_from_a_servers_timeout_is_a_failure_of_its_client() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let hang = Routes::from(Router::new().fallback(std::future::pending::<()>));
    tokio::spawn(
        Server::builder().timeout(SECOND / 100).add_routes(hang).serve_with_incoming(TcpIncoming::from(listener)),
    );
    let (channel, (local, _)) = (connect(address).await, sentinel(&breaker("*")));
    let layered = HttpLayer::new(local.clone()).outbound().layer(channel.clone());
    let guarded = GuardLayer::new(local.resource("echo")).http().layer(channel);
    for _ in 0..3 {
        assert_eq!(echo::call(layered.clone(), "Say", "hi").await.unwrap_err().code(), Code::Cancelled);
        assert_eq!(echo::call(guarded.clone(), "Say", "hi").await.unwrap_err().code(), Code::Cancelled);
    }
    assert!(["demo.Echo/Say", "echo"].iter().all(|name| local.resource(name).try_enter().is_err()));
}

#[tokio::test]
async fn a_clients_timeout_ends_a_stream_that_stalls_with_its_own_status() {
    let (local, clock) = sentinel("{}");
    let client = HttpLayer::new(local.clone()).outbound().timeout(SECOND).layer(server(&sentinel("{}").0).await);
    let mut replies = echo::open(client, "Watch", "hi").await.unwrap();
    assert_eq!(replies.message().await.unwrap().unwrap(), "hi");
    clock.advance(SECOND);
    assert_eq!(replies.message().await.unwrap_err().code(), Code::DeadlineExceeded);
    assert_eq!(local.resource("demo.Echo/Watch").stats().total.errors, 1);
}

#[tokio::test]
async fn a_servers_pushback_pauses_the_method_on_its_client() {
    let ((remote, _), (local, clock)) = (sentinel(&qps("demo.Echo/Say", 1)), sentinel("{}"));
    let client = HttpLayer::new(local).outbound().obey_retry_after(60 * SECOND).layer(server(&remote).await);
    echo::call(client.clone(), "Say", "hi").await.unwrap();
    assert_eq!(echo::call(client.clone(), "Say", "hi").await.unwrap_err().code(), Code::ResourceExhausted);
    clock.advance(SECOND / 4);
    let status = echo::call(client, "Say", "hi").await.unwrap_err();
    assert_eq!(
        (status.code(), status.metadata().get("grpc-retry-pushback-ms").unwrap()),
        (Code::Unavailable, &750.into())
    );
    assert_eq!(remote.resource("demo.Echo/Say").stats().total.blocked, 1);
}

#[tokio::test]
async fn pushback_in_trailers_pauses_it_too_unless_it_is_negative_or_the_call_succeeded() {
    for (code, pushback, pause) in [("14", "2000", Some(2 * SECOND)), ("14", "-1", None), ("0", "2000", None)] {
        let answer = async move || {
            let trailers = [("grpc-status", code), ("grpc-retry-pushback-ms", pushback)];
            let trailers = trailers.into_iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            let frames =
                futures::stream::iter([Ok::<_, tonic::Status>(hyper::body::Frame::trailers(trailers.collect()))]);
            ([("content-type", "application/grpc")], Body::new(http_body_util::StreamBody::new(frames)))
        };
        let (channel, (local, _)) = (connect(serve(Router::new().fallback(answer)).await).await, sentinel("{}"));
        let client = GuardLayer::new(local.resource("echo")).http().obey_retry_after(60 * SECOND).layer(channel);
        assert_eq!(echo::call(client, "Say", "hi").await.is_ok(), code == "0");
        assert_eq!(local.resource("echo").try_enter().err().and_then(|blocked| blocked.retry_after()), pause);
    }
}
