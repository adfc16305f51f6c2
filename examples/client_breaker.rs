//! A breaker around a reqwest client: it opens while the dependency fails, and closes when that is well again.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use axum::{Router, http::StatusCode, routing::get};
use tokio::net::TcpListener;
use tower_sentinel::{Rules, Sentinel, layer::ReqwestGuard, rules::DegradeRule};

static HEALTHY: AtomicBool = AtomicBool::new(false);

async fn charge() -> StatusCode {
    if HEALTHY.load(Ordering::Relaxed) { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/charge", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, Router::new().route("/charge", get(charge))).into_future());

    let (sentinel, open_for) = (Sentinel::new(), Duration::from_secs(1));
    let breaker = DegradeRule::error_ratio("payments", 0.5, open_for).min_calls(3).per(Duration::from_secs(60));
    sentinel.load_rules(Rules::new().with(breaker))?;
    let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::builder().no_proxy().build()?)
        .with(ReqwestGuard::new(sentinel.resource("payments")).timeout(Duration::from_secs(2)))
        .build();
    let call = async || match client.get(&url).send().await {
        Ok(response) => println!("answered: {}", response.status()),
        Err(error) => println!("not sent: {error}"),
    };

    for _ in 0..5 {
        call().await;
    }
    println!("the dependency recovers, and a second passes");
    HEALTHY.store(true, Ordering::Relaxed);
    tokio::time::sleep(open_for).await;
    call().await;
    call().await;
    Ok(())
}
