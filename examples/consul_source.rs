//! A custom rule source: one key in Consul, watched with blocking queries.
//!
//! ```sh
//! consul kv put shop/flow '[{"resource": "orders", "count": 3}]'
//! cargo run --example consul_source -- http://127.0.0.1:8500/v1/kv/shop/flow
//! ```
//!
//! Then put another count, and watch the number of admitted calls follow it.

use std::{error::Error, time::Duration};

use futures::{Stream, stream};
use tokio::time::sleep;
use tower_sentinel::{
    Rules, Sentinel,
    config::watch,
    rules::{RuleError, RuleKind},
};

/// The key's rules now, and again after each change.
fn consul(url: String) -> impl Stream<Item = Result<Rules, RuleError>> {
    stream::unfold((reqwest::Client::new(), url, None), |(client, url, mut index)| async move {
        let rules = match changed(&client, &url, &mut index).await {
            Ok(text) => Rules::from_json_kind(RuleKind::Flow, &text),
            Err(error) => Err(RuleError::new(error.without_url().to_string())),
        };
        Some((rules.map_err(|error| error.in_file(&url)), (client, url, index)))
    })
}

/// Waits until the key has moved on from `index`, and returns its text.
async fn changed(client: &reqwest::Client, url: &str, index: &mut Option<String>) -> reqwest::Result<String> {
    loop {
        if index.is_some() {
            sleep(Duration::from_millis(500)).await;
        }
        // After a failure, index 0 asks for whatever is there.
        let known = index.replace("0".into()).unwrap_or_else(|| "0".into());
        let request = client.get(format!("{url}?raw&wait=30s&index={known}")).timeout(Duration::from_secs(40));
        let response = request.send().await?.error_for_status()?;
        let now =
            response.headers().get("x-consul-index").and_then(|value| value.to_str().ok()).unwrap_or("0").to_owned();
        let text = response.text().await?;
        if *index.insert(now) != known {
            return Ok(text);
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt::init();
    let url = std::env::args().nth(1).ok_or("give the key's URL, such as http://127.0.0.1:8500/v1/kv/shop/flow")?;
    let sentinel = Sentinel::new();
    watch(&sentinel, &[RuleKind::Flow], consul(url)).await?;

    let orders = sentinel.resource("orders");
    loop {
        println!("{} of 10 calls admitted", (0..10).filter(|_| orders.try_enter().is_ok()).count());
        sleep(Duration::from_secs(1)).await;
    }
}
