//! Guards around hyper's and reqwest's clients.

use std::{io, net::SocketAddr};

use axum::{Router, body::Body, extract::Request, http::StatusCode, routing::get};
use futures::{StreamExt, stream};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use reqwest_middleware::Error;
use tower::{Layer, ServiceExt};
use tower_sentinel::{
    Blocked,
    axum::OriginSource,
    layer::{GuardLayer, ReqwestGuard},
};

use crate::support::*;

async fn dependency() -> SocketAddr {
    let endless = async || Body::from_stream(stream::iter([io::Result::Ok("a")]).chain(stream::pending()));
    let app = Router::new().route("/", get("ok")).route("/fail", get(StatusCode::BAD_GATEWAY));
    serve(app.route("/endless", get(endless))).await
}

#[tokio::test]
async fn a_breaker_guards_a_hyper_client() {
    for http2 in [false, true] {
        let (address, (sentinel, clock)) = (dependency().await, sentinel(&breaker("dependency")));
        let client = Client::builder(TokioExecutor::new()).http2_only(http2).build_http();
        let client = GuardLayer::new(sentinel.resource("dependency")).http().layer(client);
        let get =
            |path| client.clone().oneshot(Request::get(format!("http://{address}{path}")).body(Body::empty()).unwrap());
        for _ in 0..3 {
            assert_eq!(get("/fail").await.unwrap().status(), 502);
        }
        assert!(get("/").await.unwrap_err().is::<Blocked>());
        clock.advance(10 * SECOND);
        assert_eq!(text(get("/").await.unwrap()).await, "ok");
    }
}

#[tokio::test]
async fn each_host_of_a_reqwest_client_has_its_own_breaker() {
    let (failing, healthy, (sentinel, _)) = (dependency().await, dependency().await, sentinel(&breaker("*")));
    let client = client(ReqwestGuard::per_host(sentinel.clone()));
    for _ in 0..3 {
        assert_eq!(client.get(format!("http://user:secret@{failing}/fail")).send().await.unwrap().status(), 502);
    }
    assert!(is_blocked(client.get(format!("http://{failing}/")).send().await.unwrap_err()));
    assert_eq!(client.get(format!("http://{healthy}/")).send().await.unwrap().text().await.unwrap(), "ok");
    assert_eq!(sentinel.resource(&failing.to_string()).stats().total.errors, 3);
}

#[tokio::test]
async fn a_connection_that_breaks_is_a_failure() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, (sentinel, _)) = (listener.local_addr().unwrap(), sentinel("{}"));
    tokio::spawn(async move { drop(listener.accept().await) });
    let result = client(ReqwestGuard::new(sentinel.resource("gone"))).get(format!("http://{address}/")).send().await;
    assert!(matches!(result, Err(Error::Reqwest(_))));
    assert_eq!(sentinel.resource("gone").stats().total.errors, 1);
}

#[tokio::test]
async fn a_reqwest_response_holds_its_slot_until_its_body_ends_and_keeps_its_url() {
    let (address, (sentinel, _)) = (dependency().await, sentinel(&concurrency("dependency", 1)));
    let (client, url) = (client(ReqwestGuard::new(sentinel.resource("dependency"))), format!("http://{address}/"));
    let mut endless = client.get(format!("{url}endless")).send().await.unwrap();
    assert_eq!(endless.chunk().await.unwrap().unwrap(), "a");
    assert!(is_blocked(client.get(&url).send().await.unwrap_err()));
    drop(endless);
    for _ in 0..2 {
        let response = client.get(&url).send().await.unwrap();
        assert_eq!((response.url().as_str(), response.content_length()), (&*url, Some(2)));
        assert_eq!(response.remote_addr(), Some(address));
        assert_eq!(response.text().await.unwrap(), "ok");
    }
}

#[tokio::test]
async fn an_outbound_call_has_the_origin_of_the_request_that_makes_it() {
    let (sentinel, _) = sentinel(r#"{"authority": [{"resource": "dependency", "limitApp": "web"}]}"#);
    let (address, client) = (dependency().await, client(ReqwestGuard::new(sentinel.resource("dependency"))));
    let handler = async move || client.get(format!("http://{address}/")).send().await.is_ok().to_string();
    let app = Router::new().route("/", get(handler)).layer(layer(&sentinel).origin(OriginSource::header("x-caller")));
    for (caller, sent) in [("web", "true"), ("bot", "false")] {
        assert_eq!(text(send(&app, Request::get("/").header("x-caller", caller)).await).await, sent);
    }
}

#[tokio::test]
async fn a_reqwest_timeout_is_a_failure() {
    let address = serve(Router::new().route("/", get(std::future::pending::<()>))).await;
    let (sentinel, clock) = sentinel("{}");
    let client = client(ReqwestGuard::new(sentinel.resource("slow")).timeout(SECOND));
    let sending = tokio::spawn(client.get(format!("http://{address}/")).send());
    until_in_flight(&sentinel, "slow", 1).await;
    clock.advance(SECOND);
    assert!(matches!(sending.await.unwrap(), Err(Error::Middleware(error)) if error.is::<tower_sentinel::TimedOut>()));
    assert_eq!(sentinel.resource("slow").stats().total.errors, 1);
}
