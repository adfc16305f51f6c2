//! The server under load, with its planned faults.

use std::{convert::Infallible, panic, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::{Path, State},
    http::StatusCode,
    routing::get,
};
use futures::{StreamExt, stream};
use tokio::time::sleep;
use tower_sentinel::{
    Blocked, CallInfo, Listener, Refusal, Sentinel, Slot,
    axum::{OriginSource, SentinelLayer, Usage},
    sentinel_resource,
};

use crate::meters::Meters;

pub(crate) const CALLER: &str = "x-caller";

pub(crate) fn router(sentinel: Sentinel, meters: Arc<Meters>) -> Router {
    let layer = SentinelLayer::new(sentinel)
        .origin(OriginSource::header(CALLER))
        .tier(|head| head.headers.get(CALLER).is_some_and(|caller| caller != "regular").then(|| "pro".into()))
        .rate_limit_headers()
        .route_block_handler("/panic/block-handler", |_, _| planned_panic());
    Router::new()
        .route("/limited", get("ok"))
        .route("/per-origin", get("ok"))
        .route("/items/{id}", get("ok"))
        .route("/paced", get("ok"))
        .route("/function", get(lookup))
        .route("/flaky/{n}", get(flaky))
        .route("/slow", get(slow))
        .route("/queued", get(async || sleep(Duration::from_millis(30)).await))
        .route("/adaptive", get(async || sleep(Duration::from_millis(10)).await))
        .route("/quota", get(async |usage: Usage| usage.settle(3)))
        .route("/stream", get(streamed))
        .route("/panic/handler", get(async || planned_panic()))
        .route("/panic/block-handler", get("ok"))
        .route("/panic/slot", get("ok"))
        .route("/panic/listener", get("ok"))
        .layer(layer)
        .with_state(meters)
}

#[sentinel_resource(name = "lookup")]
async fn lookup() -> Result<(), Blocked> {
    tokio::task::yield_now().await;
    Ok(())
}

async fn flaky(Path(n): Path<u64>) -> StatusCode {
    if n % 3 == 0 { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK }
}

async fn slow(State(meters): State<Arc<Meters>>) {
    let _running = meters.handlers.enter();
    sleep(Duration::from_millis(30)).await;
}

async fn streamed(State(meters): State<Arc<Meters>>) -> Body {
    // The stream drops its state when it ends, or when the client leaves.
    let chunks = stream::unfold((meters.streams.enter(), 0), async |(running, sent)| {
        sleep(Duration::from_millis(10)).await;
        (sent < 3).then_some(("chunk", (running, sent + 1)))
    });
    Body::from_stream(chunks.map(Ok::<_, Infallible>))
}

/// A slot and a listener, each of which panics on a route of its own.
pub(crate) struct Faulty;

impl Slot for Faulty {
    type Hold = ();

    fn check(&self, call: &CallInfo<'_>) -> Result<(), Refusal> {
        if call.resource() == "/panic/slot" {
            planned_panic();
        }
        Ok(())
    }
}

impl Listener for Faulty {
    fn on_pass(&self, call: &CallInfo<'_>) {
        if call.resource() == "/panic/listener" {
            planned_panic();
        }
    }
}

struct Planned;

fn planned_panic() {
    panic::panic_any(Planned)
}

/// Keeps the planned panics quiet, and makes any other end the run.
pub(crate) fn hush_planned_panics() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !panic.payload().is::<Planned>() {
            report(panic);
            std::process::exit(1);
        }
    }));
}
