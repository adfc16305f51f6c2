//! Adaptive overload protection through the Layer, on tokio's own scheduler.
//!
//! Time is the manual clock's: a handler computes by moving it on. The control law has its own simulations in core.

mod cpu;
mod pool;
mod without_tokio;

use axum::{Router, body::Body, extract::Request, response::Response};
use tokio::task::JoinHandle;
use tower::ServiceExt;
use tower_sentinel::{ManualClock, Rules, Sentinel};

const ADAPTIVE: &str = r#"{"system": [{"adaptive": true}]}"#;
const SHADOW: &str = r#"{"system": [{"adaptive": true, "shadow": true}]}"#;

fn sentinel_with(rules: &str) -> (Sentinel, ManualClock) {
    let clock = ManualClock::new();
    let sentinel = Sentinel::builder().clock(clock.clone()).build();
    load(&sentinel, rules);
    (sentinel, clock)
}

fn load(sentinel: &Sentinel, rules: &str) {
    sentinel.load_rules(Rules::from_json(rules).unwrap()).unwrap();
}

/// Serves a request on a task of its own, as a server does.
fn send(app: &Router, uri: &str) -> JoinHandle<Response> {
    let (app, request) = (app.clone(), Request::get(uri).body(Body::empty()).unwrap());
    tokio::spawn(async { app.oneshot(request).await.unwrap() })
}
