//! Answers of your own for refused requests: for one route, for one kind of rule, and for all the rest.

use axum::{
    Json, Router,
    http::{StatusCode, request::Parts},
    response::IntoResponse,
    routing::get,
};
use serde_json::json;
use tokio::net::TcpListener;
use tower_sentinel::{
    BlockKind, Blocked, Rules, Sentinel,
    axum::{OriginSource, SentinelLayer},
    rules::{AuthorityRule, FlowRule},
};

fn busy(head: Parts, blocked: Blocked) -> impl IntoResponse {
    (blocked.status(), Json(json!({"error": "busy", "path": head.uri.path()})))
}

/// A handler may be async, to read a cache for example.
async fn bestsellers(_: Parts, _: Blocked) -> &'static str {
    "bestsellers, from the cache"
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sentinel = Sentinel::new();
    let rules = Rules::new().with(FlowRule::qps("/search", 1)).with(FlowRule::qps("/suggestions", 1));
    sentinel.load_rules(rules.with(AuthorityRule::allow("/admin", ["ops"])))?;

    let layer = SentinelLayer::new(sentinel)
        .origin(OriginSource::header("x-caller"))
        .block_handler(busy)
        .kind_block_handler(BlockKind::Authority, |_, _| (StatusCode::NOT_FOUND, "nothing here"))
        .route_block_handler("/suggestions", bestsellers);
    let app = Router::new()
        .route("/search", get("results"))
        .route("/suggestions", get("picked for you"))
        .route("/admin", get("settings"))
        .layer(layer);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, app).into_future());

    let client = reqwest::Client::builder().no_proxy().build()?;
    for path in ["/search", "/search", "/suggestions", "/suggestions", "/admin"] {
        let response = client.get(format!("http://{address}{path}")).send().await?;
        println!("{path:<13} {} {}", response.status().as_u16(), response.text().await?);
    }
    Ok(())
}
