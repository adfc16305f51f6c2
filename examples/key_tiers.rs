//! Three requests a minute for each API key, and ten for a partner's, in rules alone.

use axum::{Router, routing::get};
use tokio::net::TcpListener;
use tower_sentinel::{Rules, Sentinel, axum::SentinelLayer};

const RULES: &str = r#"{
  "apiGroups": [{"apiName": "api", "predicateItems": [{"pattern": "/api/**", "matchStrategy": 1}]}],
  "gatewayFlow": [{
    "resource": "api", "resourceMode": 1, "count": 3, "intervalSec": 60,
    "paramItem": {"parseStrategy": 2, "fieldName": "x-api-key", "required": true},
    "paramFlowItemList": [{"object": "partner", "count": 10}]
  }]
}"#;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sentinel = Sentinel::new();
    sentinel.load_rules(Rules::from_json(RULES)?)?;

    let app = Router::new().route("/api/prices", get("42")).layer(SentinelLayer::new(sentinel).rate_limit_headers());
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/api/prices", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());

    let client = reqwest::Client::builder().no_proxy().build()?;
    for key in ["ada", "partner"] {
        for _ in 0..5 {
            let response = client.get(&url).header("x-api-key", key).send().await?;
            let (status, headers) = (response.status().as_u16(), response.headers());
            let (left, limit) = (headers["ratelimit-remaining"].to_str()?, headers["ratelimit-limit"].to_str()?);
            println!("{key:<8} {status}, {left} of {limit} left");
        }
    }
    Ok(())
}
