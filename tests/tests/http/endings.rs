//! How a request ends: in success, in failure, or cancelled.

use std::future::pending;

use axum::{
    Router,
    extract::{Path, Request},
    http::StatusCode,
    routing::get,
};
use futures::{FutureExt, poll};
use tower_http::classify::StatusInRangeAsFailures;
use tower_sentinel::{Blocked, Context, axum::OriginSource, sentinel_resource};

use crate::support::*;

fn echo_status() -> Router {
    Router::new().route("/{code}", get(async |Path(code): Path<u16>| StatusCode::from_u16(code).unwrap()))
}

#[tokio::test]
async fn three_500s_open_a_breaker_and_404s_do_not() {
    let (sentinel, clock) = sentinel(&breaker("/{code}"));
    let app = echo_status().layer(layer(&sentinel));
    assert_eq!(statuses(&app, ["/404", "/404", "/404", "/200"]).await, [404, 404, 404, 200]);
    assert_eq!(statuses(&app, ["/500", "/500", "/500", "/200"]).await, [500, 500, 500, 503]);
    assert_eq!(send(&app, Request::get("/200")).await.headers()["retry-after"], "10");
    clock.advance(10 * SECOND);
    assert_eq!(statuses(&app, ["/200", "/200"]).await, [200, 200]);
}

#[tokio::test]
async fn the_classifier_can_be_replaced() {
    let (sentinel, _) = sentinel(&breaker("/{code}"));
    let app = echo_status().layer(layer(&sentinel).classifier(StatusInRangeAsFailures::new(404..=404)));
    assert_eq!(statuses(&app, ["/500", "/500", "/500", "/200"]).await, [500, 500, 500, 200]);
    assert_eq!(statuses(&app, ["/404", "/404", "/404", "/200"]).await, [404, 404, 404, 503]);
}

#[tokio::test]
async fn disconnects_panics_and_early_returns_free_their_slots() {
    #[sentinel_resource(name = "inner")]
    async fn inner(early: bool) -> Result<(), Blocked> {
        if early {
            return Ok(());
        }
        pending().await
    }
    async fn handler(Path(how): Path<String>) -> Result<(), Blocked> {
        assert_ne!(how, "panic", "the handler panics on purpose");
        inner(how == "early").await
    }
    for version in VERSIONS {
        let (sentinel, _) = sentinel(&concurrency("/{how}", 2));
        let address = serve(Router::new().route("/{how}", get(handler)).layer(layer(&sentinel))).await;

        let hung = [(); 2].map(|()| tokio::spawn(fetch_status(address, version, "/hang")));
        until_in_flight(&sentinel, "inner", 2).await;
        assert_eq!(fetch_status(address, version, "/early").await, 429);
        hung.iter().for_each(|client| client.abort());
        until_in_flight(&sentinel, "/{how}", 0).await;

        for _ in 0..2 {
            assert!(tokio::spawn(fetch_status(address, version, "/panic")).await.is_err());
        }
        for _ in 0..3 {
            assert_eq!(fetch_status(address, version, "/early").await, 200);
        }
        let stats = sentinel.resource("/{how}").stats();
        assert_eq!((stats.in_flight, stats.total.cancelled, stats.total.errors), (0, 2, 2), "{version:?}");
        assert_eq!(sentinel.resource("inner").stats().in_flight, 0);
    }
}

#[tokio::test]
async fn a_timeout_answers_504_and_opens_a_breaker() {
    let (sentinel, clock) = sentinel(&breaker("/"));
    let app = Router::new().route("/", get(pending::<()>)).layer(layer(&sentinel).timeout(SECOND / 10));
    for _ in 0..3 {
        let mut response = statuses(&app, ["/"]).boxed();
        assert!(poll!(&mut response).is_pending());
        clock.advance(SECOND / 10);
        assert_eq!(response.await, [504]);
    }
    assert_eq!(statuses(&app, ["/"]).await, [503]);
    assert_eq!(sentinel.resource("/").stats().in_flight, 0);
}

#[tokio::test]
async fn a_cancelled_handler_is_dropped_in_its_context() {
    struct Report(std::sync::mpsc::Sender<Option<String>>);
    impl Drop for Report {
        fn drop(&mut self) {
            self.0.send(Context::current().origin().map(ToString::to_string)).unwrap();
        }
    }
    let ((sentinel, _), (sender, origins)) = (sentinel("{}"), std::sync::mpsc::channel());
    let handler = async move || {
        let _report = Report(sender.clone());
        pending::<()>().await;
    };
    let app = Router::new().route("/", get(handler)).layer(layer(&sentinel).origin(OriginSource::header("x-caller")));
    assert!(send(&app, Request::get("/").header("x-caller", "web")).now_or_never().is_none());
    assert_eq!(origins.try_recv().unwrap().as_deref(), Some("web"));
    assert_eq!(Context::current().origin(), None);
}
