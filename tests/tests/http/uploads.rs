//! What a caller does with its request's body opens no breaker.

use std::{convert::Infallible, io, net::SocketAddr, time::Duration};

use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
    extract::Request,
    http::StatusCode,
    response::Response,
    routing::post,
};
use futures::{FutureExt, channel::mpsc};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tower::{Layer, ServiceExt, service_fn};
use tower_sentinel::{BreakerState, Sentinel, layer::HttpLayer};

use crate::support::*;

const SLOW_CALLS: &str = r#"{"degrade": [{"resource": "/", "count": 200, "timeWindow": 10, "statIntervalMs": 60000}]}"#;
const TRICKLE: Duration = Duration::from_millis(300);

fn state(sentinel: &Sentinel) -> BreakerState {
    sentinel.resource("/").breakers()[0].state()
}

fn upload() -> (mpsc::UnboundedSender<io::Result<Bytes>>, Request) {
    let (sender, chunks) = mpsc::unbounded();
    (sender, Request::post("/").body(Body::from_stream(chunks)).unwrap())
}

/// Sends ten requests with the header `framing`, each of whose `body` follows 300 ms after the head.
async fn trickle(
    address: SocketAddr,
    (sentinel, clock): &(Sentinel, tower_sentinel::ManualClock),
    framing: &str,
    body: &str,
) {
    for _ in 0..10 {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(format!("POST / HTTP/1.1\r\nhost: a\r\n{framing}\r\n\r\n").as_bytes()).await.unwrap();
        until_in_flight(sentinel, "/", 1).await;
        clock.advance(TRICKLE);
        stream.write_all(body.as_bytes()).await.unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
    }
}

const CHUNKED: (&str, &str) = ("transfer-encoding: chunked", "2\r\nhi\r\n0\r\n\r\n");

#[tokio::test]
async fn slow_uploads_to_an_instant_handler_leave_a_slow_call_breaker_closed() {
    for (framing, body) in [("content-length: 2", "hi"), CHUNKED] {
        let rig = sentinel(SLOW_CALLS);
        let app = Router::new().route("/", post(async |_: Bytes| ())).layer(layer(&rig.0));
        trickle(serve(app).await, &rig, framing, body).await;
        let total = rig.0.resource("/").stats().total;
        assert_eq!((state(&rig.0), total.mean_rt()), (BreakerState::Closed, Some(Duration::ZERO)));
    }
}

#[tokio::test]
async fn large_uploads_to_a_plain_hyper_server_leave_it_closed_too() {
    let large = "x".repeat(20_000);
    for (framing, body) in [("content-length: 20000", &*large), CHUNKED] {
        let (rig, listener) = (sentinel(SLOW_CALLS), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let read = service_fn(async |request: Request<Incoming>| {
            request.into_body().collect().await.map(|_| Response::new(String::new()))
        });
        let service = HttpLayer::new(rig.0.clone()).route_id(|_| Some("/".into())).layer(read);
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let service = TowerToHyperService::new(service.clone());
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service),
                );
            }
        });
        trickle(address, &rig, framing, body).await;
        assert_eq!(state(&rig.0), BreakerState::Closed);
    }
}

#[tokio::test]
async fn a_handler_that_is_slow_after_its_upload_opens_it() {
    let (sentinel, clock) = sentinel(SLOW_CALLS);
    let working = clock.clone();
    let app = Router::new().route("/", post(async move |_: Bytes| working.advance(TRICKLE))).layer(layer(&sentinel));
    for _ in 0..5 {
        let (sender, request) = upload();
        let mut response = app.clone().oneshot(request);
        assert!((&mut response).now_or_never().is_none());
        clock.advance(TRICKLE);
        drop(sender);
        response.await.unwrap();
    }
    assert_eq!((state(&sentinel), sentinel.resource("/").stats().total.mean_rt()), (BreakerState::Open, Some(TRICKLE)));
}

#[tokio::test]
async fn uploads_that_stall_are_not_overdue_even_if_another_task_reads_them() {
    let (sentinel, clock) = sentinel(SLOW_CALLS);
    let handler = async |body: Body| tokio::spawn(to_bytes(body, 100)).await.unwrap().unwrap();
    let app = Router::new().route("/", post(handler)).layer(layer(&sentinel));
    let uploads =
        [(); 10].map(|()| upload()).map(|(sender, request)| (sender, tokio::spawn(app.clone().oneshot(request))));
    for _ in 0..10 {
        tokio::task::yield_now().await;
    }
    clock.advance(60 * SECOND);
    assert_eq!(status(&app, Request::post("/")).await, 200);
    for (sender, response) in uploads {
        drop(sender);
        assert_eq!(response.await.unwrap().unwrap().status(), 200);
    }
    assert_eq!(state(&sentinel), BreakerState::Closed);
}

#[tokio::test]
async fn a_timeout_is_a_failure_only_if_the_handler_had_most_of_the_time() {
    for (uploading, errors, is_stacked) in
        [(400, 1, false), (600, 0, false), (1000, 0, false), (400, 1, true), (1000, 0, true)]
    {
        let (sentinel, clock) = sentinel("{}");
        let hang = async |_: Bytes| std::future::pending::<()>().await;
        let app = Router::new().route("/", post(hang)).layer(layer(&sentinel).timeout(SECOND));
        let app = if is_stacked { app.layer(layer(&sentinel)) } else { app };
        let (sender, request) = upload();
        let mut response = app.oneshot(request);
        assert!((&mut response).now_or_never().is_none());
        clock.advance(Duration::from_millis(uploading));
        drop(sender);
        let early = (&mut response).now_or_never();
        clock.advance(Duration::from_millis(1000 - uploading));
        assert_eq!(early.or_else(|| response.now_or_never()).unwrap().unwrap().status(), 504);
        let total = sentinel.resource("/").stats().total;
        assert_eq!((total.errors, total.cancelled), (errors, 1 - errors));
    }
}

#[tokio::test]
async fn a_500_for_an_upload_that_was_broken_off_is_no_failure() {
    let (sentinel, _) = sentinel("{}");
    let handler = async |body: Body| to_bytes(body, 100).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
    let (sender, request) = upload();
    sender.unbounded_send(Err(io::ErrorKind::ConnectionReset.into())).unwrap();
    let response = Router::new().route("/", post(handler)).layer(layer(&sentinel)).oneshot(request).await.unwrap();
    let total = sentinel.resource("/").stats().total;
    assert_eq!((response.status().as_u16(), total.errors, total.cancelled), (500, 0, 1));
}

#[tokio::test]
async fn a_layer_can_be_told_to_watch_tonics_bodies() {
    let (sentinel, clock) = sentinel("{}");
    let read = service_fn(async |request: Request<tonic::body::Body>| {
        request.into_body().collect().await.unwrap();
        Ok::<_, Infallible>(Response::new(String::new()))
    });
    let layer = HttpLayer::new(sentinel.clone()).route_id(|_| Some("/".into())).request_body(tonic::body::Body::new);
    let (sender, request) = upload();
    let mut response = Box::pin(layer.layer(read).oneshot(request.map(tonic::body::Body::new)));
    assert!((&mut response).now_or_never().is_none());
    clock.advance(TRICKLE);
    drop(sender);
    response.await.unwrap();
    assert_eq!(sentinel.resource("/").stats().total.mean_rt(), Some(Duration::ZERO));
}

#[tokio::test]
async fn a_handler_that_has_stopped_waiting_for_its_upload_is_not_excused() {
    let (sentinel, clock) = sentinel("{}");
    let handler = async |mut body: Body| {
        assert!(futures::poll!(body.frame()).is_pending());
        std::future::pending::<()>().await;
    };
    let (_sender, request) = upload();
    let mut response = Router::new().route("/", post(handler)).layer(layer(&sentinel).timeout(SECOND)).oneshot(request);
    assert!((&mut response).now_or_never().is_none() && (&mut response).now_or_never().is_none());
    clock.advance(SECOND);
    assert_eq!((response.await.unwrap().status().as_u16(), sentinel.resource("/").stats().total.errors), (504, 1));
}
