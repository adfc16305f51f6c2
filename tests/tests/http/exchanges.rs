//! An outbound call is judged by its whole exchange, and its upstream can ask for a pause.

use std::{error::Error, io, iter, net::SocketAddr, time::Duration};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::{Path, Request},
    http::{HeaderMap, StatusCode},
    routing::get,
};
use futures::{FutureExt, StreamExt, channel::mpsc, stream};
use http_body_util::BodyExt;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};
use tower::{Layer, ServiceExt, service_fn};
use tower_sentinel::{
    Blocked, BreakerState, Sentinel, TimedOut,
    layer::{GuardLayer, HttpLayer, ReqwestGuard},
};

use crate::support::*;

/// Answers 200 with half a body, and then hangs up or stalls.
async fn half_a_body(framing: &'static str, hangs_up: bool) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        let mut open = Vec::new();
        while let Ok((mut stream, _)) = listener.accept().await {
            assert!(stream.read(&mut [0; 1024]).await.unwrap() > 0);
            stream.write_all(format!("HTTP/1.1 200 OK\r\n{framing}\r\n\r\n1\r\na\r\n").as_bytes()).await.unwrap();
            open.extend((!hangs_up).then_some(stream));
        }
    });
    address
}

const FRAMINGS: [&str; 2] = ["content-length: 100", "transfer-encoding: chunked"];

/// The successes, failures and cancellations of the resource `up`.
fn outcomes(sentinel: &Sentinel) -> [u64; 3] {
    let total = sentinel.resource("up").stats().total;
    [total.completed - total.errors, total.errors, total.cancelled]
}

fn is_timed_out(error: &(dyn Error + 'static)) -> bool {
    iter::successors(Some(error), |&error| error.source()).any(|cause| cause.is::<TimedOut>())
}

fn get_of(address: SocketAddr, path: &str) -> Request {
    Request::get(format!("http://{address}{path}")).body(Body::empty()).unwrap()
}

#[tokio::test]
async fn a_200_whose_body_is_cut_or_stalls_is_a_failure_through_reqwest() {
    for (framing, hangs_up) in FRAMINGS.into_iter().flat_map(|framing| [(framing, true), (framing, false)]) {
        let (address, (sentinel, clock)) = (half_a_body(framing, hangs_up).await, sentinel(&breaker("up")));
        let client = client(ReqwestGuard::new(sentinel.resource("up")).timeout(SECOND));
        let send = || client.get(format!("http://{address}/")).send();
        let mut responses = [send().await.unwrap(), send().await.unwrap(), send().await.unwrap()];
        if !hangs_up {
            for response in &mut responses {
                assert!(response.chunk().await.unwrap().is_some());
            }
            clock.advance(SECOND);
        }
        for response in responses {
            let error = response.text().await.unwrap_err();
            assert_eq!((error.is_timeout(), is_timed_out(&error)), (!hangs_up, !hangs_up));
        }
        assert_eq!(outcomes(&sentinel), [0, 3, 0]);
        assert!(is_blocked(send().await.unwrap_err()));
    }
}

#[tokio::test]
async fn it_is_one_through_both_layers_too() {
    for hangs_up in [true, false] {
        let (address, (sentinel, clock)) = (half_a_body(FRAMINGS[0], hangs_up).await, sentinel("{}"));
        let hyper = Client::builder(TokioExecutor::new()).build_http();
        let guard = GuardLayer::new(sentinel.resource("up")).timeout(SECOND).http().layer(hyper.clone());
        let outbound = HttpLayer::new(sentinel.clone()).outbound().route_id(|_| Some("up".into())).timeout(SECOND);
        let mut guarded = guard.oneshot(get_of(address, "/")).await.unwrap();
        let mut layered = outbound.layer(hyper).oneshot(get_of(address, "/")).await.unwrap();
        if !hangs_up {
            assert!(guarded.frame().await.unwrap().is_ok() && layered.frame().await.unwrap().is_ok());
            clock.advance(SECOND);
        }
        for response in [guarded, layered] {
            assert_eq!(is_timed_out(&response.collect().await.unwrap_err()), !hangs_up);
        }
        assert_eq!(outcomes(&sentinel), [0, 2, 0]);
    }
}

#[tokio::test]
async fn a_body_that_is_not_wanted_is_a_success_and_one_that_is_given_up_on_is_cancelled() {
    let (address, (sentinel, _)) = (half_a_body(FRAMINGS[0], false).await, sentinel("{}"));
    let client = client(ReqwestGuard::new(sentinel.resource("up")));
    let send = async || client.get(format!("http://{address}/")).send().await.unwrap();
    drop(send().await);
    assert!(send().await.chunk().await.unwrap().is_some());
    assert!(send().await.text().now_or_never().is_none());
    assert_eq!(outcomes(&sentinel), [2, 0, 1]);
}

#[tokio::test]
async fn a_slow_reader_uses_none_of_the_timeout_and_a_slow_upstream_does() {
    let (sentinel, clock) = sentinel("{}");
    let guard = GuardLayer::new(sentinel.resource("up")).timeout(SECOND).http();
    let echo = guard.layer(service_fn(async |body: Body| io::Result::Ok(axum::http::Response::new(body))));
    let (sender, chunks) = mpsc::unbounded::<io::Result<Bytes>>();
    let mut body = echo.oneshot(Body::from_stream(chunks)).await.unwrap().into_body();
    let send = || sender.unbounded_send(Ok("a".into())).unwrap();
    (0..4).for_each(|_| send());
    for _ in 0..4 {
        clock.advance(60 * SECOND);
        assert!(body.frame().await.unwrap().is_ok());
    }
    for _ in 0..3 {
        assert!(body.frame().now_or_never().is_none());
        clock.advance(SECOND / 3);
        send();
        assert!(body.frame().await.unwrap().is_ok());
    }
    assert!(body.frame().now_or_never().is_none());
    clock.advance(SECOND / 100);
    assert!(is_timed_out(&body.frame().await.unwrap().unwrap_err()));
}

#[tokio::test]
async fn the_head_of_an_endless_stream_closes_a_breaker() {
    let endless = async || Body::from_stream(stream::iter([io::Result::Ok("a")]).chain(stream::pending()));
    let (address, (sentinel, clock)) = (serve(Router::new().route("/", get(endless))).await, sentinel(&breaker("up")));
    (0..3).for_each(|_| sentinel.resource("up").try_enter().unwrap().fail());
    clock.advance(10 * SECOND);
    let _probe = client(ReqwestGuard::new(sentinel.resource("up"))).get(format!("http://{address}/")).send().await;
    assert_eq!(sentinel.resource("up").breakers()[0].state(), BreakerState::Closed);
}

/// Answers with the status in the path, and with the request's `Retry-After` and `Date`.
async fn asking_for_pauses() -> SocketAddr {
    let answer = async |Path(status): Path<u16>, headers: HeaderMap| (StatusCode::from_u16(status).unwrap(), headers);
    serve(Router::new().route("/{status}", get(answer))).await
}

fn pause_of(sentinel: &Sentinel) -> Option<Duration> {
    sentinel.resource("up").try_enter().err().and_then(|blocked| blocked.retry_after())
}

#[tokio::test]
async fn retry_after_on_a_429_or_503_pauses_the_resource_up_to_the_cap() {
    let address = asking_for_pauses().await;
    for (status, value, millis) in [
        (429, "7", 7000),
        (503, "7", 7000),
        (429, "1.5", 1500),
        (429, "3600", 60_000),
        (429, "99999999999999999999999999", 60_000),
        (503, "Sun, 06 Nov 1994 08:49:57 GMT", 20_000),
        (503, "Sun, 06 Nov 1994 08:00:00 GMT", 0),
        (429, "0", 0),
        (429, "-5", 0),
        (429, "inf", 0),
        (429, "", 0),
        (500, "7", 0),
        (200, "7", 0),
    ] {
        let (sentinel, _) = sentinel("{}");
        let client = client(ReqwestGuard::new(sentinel.resource("up")).obey_retry_after(60 * SECOND));
        let request = client.get(format!("http://{address}/{status}")).header("retry-after", value);
        assert_eq!(request.header("date", "Sun, 06 Nov 1994 08:49:37 GMT").send().await.unwrap().status(), status);
        assert_eq!(pause_of(&sentinel).unwrap_or_default(), Duration::from_millis(millis), "{status} {value}");
    }
}

#[tokio::test]
async fn both_layers_obey_it_only_when_told_to() {
    let (address, hyper) = (asking_for_pauses().await, Client::builder(TokioExecutor::new()).build_http());
    let request =
        || Request::get(format!("http://{address}/429")).header("retry-after", "7").body(Body::empty()).unwrap();
    let (sentinel, clock) = sentinel("{}");
    let guard = GuardLayer::new(sentinel.resource("up")).http();
    let outbound = HttpLayer::new(sentinel.clone()).outbound().route_id(|_| Some("up".into()));
    guard.layer(hyper.clone()).oneshot(request()).await.unwrap();
    outbound.layer(hyper.clone()).oneshot(request()).await.unwrap();
    assert_eq!(pause_of(&sentinel), None);

    let guarded = guard.obey_retry_after(60 * SECOND).layer(hyper.clone());
    guarded.clone().oneshot(request()).await.unwrap();
    let error = guarded.oneshot(request()).await.unwrap_err();
    assert_eq!(error.downcast_ref::<Blocked>().unwrap().retry_after(), Some(7 * SECOND));
    clock.advance(7 * SECOND);

    let layered = outbound.obey_retry_after(5 * SECOND).layer(hyper);
    layered.clone().oneshot(request()).await.unwrap();
    let refused = layered.oneshot(request()).await.unwrap();
    assert_eq!((refused.status().as_u16(), refused.headers()["retry-after"].as_bytes()), (503, &b"5"[..]));
}

#[tokio::test]
async fn a_rule_for_prefixed_hosts_leaves_routes_alone() {
    let rule =
        r#"{"resource": "host:.+", "regex": true, "grade": 2, "count": 0, "minRequestAmount": 1, "timeWindow": 9}"#;
    let (address, (sentinel, _)) = (asking_for_pauses().await, sentinel(&format!(r#"{{"degrade": [{rule}]}}"#)));
    let client = client(ReqwestGuard::per_host_with_prefix(sentinel.clone(), "host:"));
    let handler = async move || {
        let sent = client.get(format!("http://{address}/500")).send().await;
        sent.map_or(StatusCode::BAD_GATEWAY, |response| response.status())
    };
    let app = Router::new().route("/", get(handler)).layer(layer(&sentinel));
    assert_eq!(statuses(&app, ["/"; 3]).await, [500, 502, 502]);
    let guarded = sentinel.resources().into_iter().filter(|resource| !resource.breakers().is_empty());
    assert_eq!(Vec::from_iter(guarded.map(|resource| resource.name().to_owned())), [format!("host:{address}")]);
}

#[tokio::test]
async fn an_upload_that_a_proxy_passes_on_is_not_held_against_the_upstream() {
    let address = serve(Router::new().fallback(async |_: Bytes| ())).await;
    for (is_reqwest, breaks_off) in [(true, true), (true, false), (false, true), (false, false)] {
        let ((sentinel, clock), (sender, chunks)) = (sentinel("{}"), mpsc::unbounded::<io::Result<Bytes>>());
        let (is_read, was_read) = tokio::sync::oneshot::channel();
        let chunks =
            stream::once(async { is_read.send(()).map(|()| "a".into()).map_err(|()| unreachable!()) }).chain(chunks);
        let (body, url, up) = (Body::from_stream(chunks), format!("http://{address}/"), sentinel.resource("up"));
        let sending = if is_reqwest {
            let body = reqwest::Body::wrap_stream(body.into_data_stream());
            tokio::spawn(client(ReqwestGuard::new(up)).post(url).body(body).send().map(|sent| sent.is_ok()))
        } else {
            let guarded = GuardLayer::new(up).http().layer(Client::builder(TokioExecutor::new()).build_http());
            tokio::spawn(guarded.oneshot(Request::post(url).body(body).unwrap()).map(|sent| sent.is_ok()))
        };
        was_read.await.unwrap();
        for _ in 0..10 {
            tokio::task::yield_now().await;
        }
        clock.advance(60 * SECOND);
        sender
            .unbounded_send(if breaks_off { Err(io::ErrorKind::ConnectionReset.into()) } else { Ok("b".into()) })
            .unwrap();
        drop(sender);
        assert_eq!(sending.await.unwrap(), !breaks_off);
        assert_eq!(outcomes(&sentinel), if breaks_off { [0, 0, 1] } else { [1, 0, 0] });
        assert_eq!(sentinel.resource("up").stats().total.total_rt(), Duration::ZERO);
    }
}

#[tokio::test]
async fn a_large_request_of_ones_own_that_times_out_is_a_failure() {
    let (sentinel, clock) = sentinel("{}");
    let hang = service_fn(|_: Request<String>| std::future::pending::<io::Result<axum::http::Response<String>>>());
    let layer = HttpLayer::new(sentinel.clone()).outbound().route_id(|_| Some("up".into())).timeout(SECOND);
    let request = Request::post("/").header("content-length", 1 << 20).body(String::new()).unwrap();
    let mut response = Box::pin(layer.layer(hang).oneshot(request));
    assert!((&mut response).now_or_never().is_none());
    clock.advance(SECOND);
    assert_eq!((response.await.unwrap().status().as_u16(), outcomes(&sentinel)), (504, [0, 1, 0]));
}
