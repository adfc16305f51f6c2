//! Responses whose bodies outlast their heads.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{self, Poll},
};

use axum::{
    Router,
    body::{Body, Bytes, HttpBody},
    extract::Request,
    http::Response,
    response::{Sse, sse::Event},
    routing::get,
};
use futures::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tower_sentinel::{Context, Sentinel, axum::OriginSource};

use crate::support::*;

type Chunk = io::Result<&'static str>;

/// A body that the test feeds, which may know its length, as a proxied one does.
struct Fed {
    chunks: mpsc::UnboundedReceiver<Chunk>,
    left: Option<u64>,
}

impl HttpBody for Fed {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.chunks.poll_recv(cx).map_ok(|chunk| {
            self.left = self.left.map(|left| left - chunk.len() as u64);
            Frame::data(chunk.into())
        })
    }

    fn is_end_stream(&self) -> bool {
        self.left == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map(SizeHint::with_exact).unwrap_or_default()
    }
}

/// An app whose first response is the fed body, which starts with `first`.
fn download(sentinel: &Sentinel, left: Option<u64>, first: Option<Chunk>) -> (Router, mpsc::UnboundedSender<Chunk>) {
    let (feed, chunks) = mpsc::unbounded_channel();
    first.into_iter().for_each(|chunk| feed.send(chunk).unwrap());
    let body = Arc::new(Mutex::new(Some(Body::new(Fed { chunks, left }))));
    let handler = async move || Response::new(body.lock().take().unwrap_or_default());
    (Router::new().route("/", get(handler)).layer(layer(sentinel)), feed)
}

#[tokio::test]
async fn a_download_holds_its_slot_to_its_end_and_keeps_its_length() {
    for version in VERSIONS {
        for length in [None, Some(6)] {
            let (sentinel, _) = sentinel(&concurrency("/", 1));
            let (app, feed) = download(&sentinel, length, Some(Ok("abc")));
            let address = serve(app).await;
            let (response, _connection) = fetch(address, version, Request::get("/")).await;
            assert_eq!(response.headers().get("content-length"), length.map(Into::into).as_ref());
            assert_eq!(fetch_status(address, version, "/").await, 429);
            feed.send(Ok("def")).unwrap();
            drop(feed);
            assert_eq!(text(response).await, "abcdef");
            assert_eq!(fetch_status(address, version, "/").await, 200);
        }
    }
}

#[tokio::test]
async fn a_body_that_is_late_to_start_is_not_lost() {
    let (sentinel, _) = sentinel(&concurrency("/", 1));
    let (app, feed) = download(&sentinel, Some(3), None);
    let mut body = send(&app, Request::get("/")).await.into_body();
    assert_eq!(statuses(&app, ["/"]).await, [429]);
    feed.send(Ok("abc")).unwrap();
    assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "abc");
    assert_eq!(statuses(&app, ["/"]).await, [200], "the last frame ends the call, with no further poll");
}

#[tokio::test]
async fn a_body_that_fails_frees_its_slot_and_gives_its_error() {
    for length in [None, Some(3)] {
        let (sentinel, _) = sentinel(&concurrency("/", 1));
        let (app, _feed) = download(&sentinel, length, Some(Err(io::Error::other("disk"))));
        let mut body = send(&app, Request::get("/")).await.into_body();
        assert_eq!(body.frame().await.unwrap().unwrap_err().to_string(), "disk");
        assert_eq!(statuses(&app, ["/"]).await, [200]);
    }
}

#[tokio::test]
async fn a_body_in_memory_holds_no_slot() {
    let (sentinel, _) = sentinel(&concurrency("/", 1));
    let app = Router::new().route("/", get("hello")).layer(layer(&sentinel));
    let unread = send(&app, Request::get("/")).await;
    assert_eq!(statuses(&app, ["/"]).await, [200]);
    assert_eq!(unread.headers()["content-length"], "5");
    assert_eq!(text(unread).await, "hello");
}

#[tokio::test]
async fn an_event_stream_holds_its_slot_until_the_client_leaves_and_head_holds_none() {
    for version in VERSIONS {
        let (sentinel, _) = sentinel(&concurrency("/", 1));
        let events =
            async || Sse::new(stream::iter([io::Result::Ok(Event::default().data("hi"))]).chain(stream::pending()));
        let address = serve(Router::new().route("/", get(events)).layer(layer(&sentinel))).await;
        let (head, _connection) = fetch(address, version, Request::head("/")).await;
        let listening = fetch(address, version, Request::get("/")).await;
        assert_eq!([head.status(), listening.0.status()], [200, 200]);
        assert_eq!(fetch_status(address, version, "/").await, 429);
        drop(listening);
        until_in_flight(&sentinel, "/", 0).await;
        let total = sentinel.resource("/").stats().total;
        assert_eq!((total.completed, total.errors, total.cancelled), (2, 0, 0));
    }
}

#[tokio::test]
async fn a_slow_reader_does_not_open_a_slow_call_breaker() {
    let (sentinel, clock) = sentinel(
        r#"{"degrade": [{"resource": "/", "grade": 0, "count": 100, "minRequestAmount": 1, "timeWindow": 60}]}"#,
    );
    let (app, feed) = download(&sentinel, None, Some(Ok("abc")));
    let response = send(&app, Request::get("/")).await;
    clock.advance(5 * SECOND);
    drop(feed);
    assert_eq!(text(response).await, "abc");
    assert_eq!(statuses(&app, ["/"]).await, [200]);
}

#[tokio::test]
async fn a_body_is_made_in_the_context_of_its_request() {
    let (sentinel, _) = sentinel("{}");
    let origin = async || io::Result::Ok(Context::current().origin().unwrap().to_string());
    let app = Router::new()
        .route("/", get(async move || Body::from_stream(stream::once(origin()))))
        .layer(layer(&sentinel).origin(OriginSource::header("x-caller")));
    assert_eq!(text(send(&app, Request::get("/").header("x-caller", "web")).await).await, "web");
}
