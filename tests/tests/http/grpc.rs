//! A real tonic server and client.

#[path = "../../../examples/grpc/echo.rs"]
mod echo;

use axum::{Router, body::Body, extract::Request, routing::post};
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
    Blocked, Rules, Sentinel,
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

#[tokio::test]
async fn invented_methods_make_a_handful_of_resources_and_real_ones_still_get_theirs() {
    let (sentinel, _) = sentinel(&qps("demo.Echo/Break", 0));
    let channel = server(&sentinel).await;
    for n in 0..200 {
        assert_eq!(code(&channel, &format!("Made{n}")).await, Code::Unimplemented);
    }
    assert_eq!(code(&channel, "Break").await, Code::ResourceExhausted);
    assert_eq!([code(&channel, "Say").await, code(&channel, "Say").await], [Code::Ok; 2]);
    assert!(names(&sentinel).contains(&"demo.Echo/Say".into()));
    assert_eq!(names(&sentinel).len(), 11);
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
async fn claiming_to_be_grpc_dodges_no_rule_on_unmatched_requests() {
    let (sentinel, _) = sentinel("{}");
    let app = Router::new().fallback("ok").layer(layer(&sentinel));
    let claim = |path| Request::post(path).header("content-type", "application/grpc");
    send(&app, claim("/files/early")).await;
    assert_eq!(statuses(&app, ["/files/early"]).await, [200]);
    assert_eq!(sentinel.resource(UNMATCHED).stats().total.passed, 1, "one caller's claim renames no other's request");

    sentinel.load_rules(Rules::from_json(&qps(UNMATCHED, 0)).unwrap()).unwrap();
    for path in ["/files/early", "/files/late"] {
        assert_eq!(send(&app, claim(path)).await.headers().get("grpc-status").unwrap(), "8");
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
