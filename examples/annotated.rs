//! `#[sentinel_resource]` with no web server: a block handler, a limit for each user, and a breaker with a fallback.

use std::time::Duration;

use tower_sentinel::{
    Blocked, Rules, RunError, Sentinel,
    rules::{DegradeRule, FlowRule, KeyedLimit, ParamFlowRule},
    sentinel_resource,
};

/// A block handler gets the function's arguments, and then the `Blocked`.
#[sentinel_resource(name = "render", block_handler = plain)]
fn render(page: u32) -> String {
    format!("page {page}, with charts")
}

fn plain(page: u32, blocked: Blocked) -> String {
    format!("page {page}, plain: {blocked}")
}

/// With no handler, a block is the function's error. With no name, the resource is the function's path.
#[sentinel_resource(args(user))]
async fn send_code(user: &str) -> Result<String, Blocked> {
    Ok(format!("sent a code to {user}"))
}

/// The fallback gets the errors, the timeouts and, once the breaker has opened, the blocks.
#[sentinel_resource(name = "rates", timeout = Duration::from_millis(50), fallback = last_known, fallback_args(currency))]
async fn exchange_rate(currency: &str) -> Result<f64, RunError<String>> {
    // The service is down, and takes its time to say so.
    tokio::time::sleep(Duration::from_secs(60)).await;
    Err(RunError::Inner(format!("no rate for {currency}")))
}

fn last_known(currency: &str, error: RunError<String>) -> Result<f64, RunError<String>> {
    println!("using yesterday's {currency} rate: {error}");
    Ok(1.08)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let minute = Duration::from_secs(60);
    Sentinel::global().load_rules(
        Rules::new()
            .with(FlowRule::qps("render", 2).per(minute))
            .with(ParamFlowRule::new("annotated::send_code", 0, KeyedLimit::qps(1).per(minute)))
            .with(DegradeRule::error_ratio("rates", 0.5, minute).min_calls(2).per(minute)),
    )?;

    for page in 1..=3 {
        println!("{}", render(page));
    }
    for user in ["ada", "ada", "bob"] {
        println!("{}", send_code(user).await.unwrap_or_else(|blocked| format!("no code for {user}: {blocked}")));
    }
    for _ in 0..3 {
        exchange_rate("EUR").await?;
    }
    Ok(())
}
