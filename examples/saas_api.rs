//! A SaaS API: tiers from a table, a route that shows a tenant its usage, and throttling of failed logins.
//!
//! `cargo run --example saas_api [-- --redis redis://localhost]`

use std::{error::Error, net::SocketAddr};

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    routing::{get, post},
};
use clap::Parser;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tower_sentinel::{
    Rules, Sentinel,
    axum::{OriginSource, SentinelLayer},
    redis::Redis,
    rules::ClusterConfig,
};

const RULES: &str = r#"{"flow": [
    {"resource": "/reports", "limitApp": "other", "count": 3, "statIntervalMs": 60000, "tiers": {"pro": 600, "max": 6000}},
    {"resource": "/reports", "limitApp": "other", "count": 1000, "period": "month", "tiers": {"pro": 1e5, "max": 1e7}},
    {"resource": "/login", "limitApp": "other", "count": 3, "statIntervalMs": 900000}
]}"#;

/// Each tenant's API key, name and tier. A tenant that changes its tier needs only a change of this table.
const TENANTS: [(&str, &str, &str); 2] = [("key-1", "corner-shop", "free"), ("key-2", "big-store", "pro")];

/// The name and the tier of the tenant whose key the request has.
fn tenant(headers: &HeaderMap) -> Option<(&'static str, &'static str)> {
    let key = headers.get("x-api-key")?;
    TENANTS.into_iter().find(|(known, ..)| key == known).map(|(_, name, tier)| (name, tier))
}

fn app(sentinel: &Sentinel) -> Router {
    let by_tenant = SentinelLayer::new(sentinel.clone())
        .origin(OriginSource::from_fn(|head| tenant(&head.headers).map(|(name, _)| name)))
        .tier(|head| tenant(&head.headers).map(|(_, tier)| tier.into()))
        .rate_limit_headers();
    let failures_by_address = SentinelLayer::new(sentinel.clone())
        .origin(OriginSource::client_ip())
        .count_if(|response| response.status == 401);
    let api = Router::new().route("/reports", get(report)).route("/usage", get(usage)).layer(by_tenant);
    api.route("/login", post(login).layer(failures_by_address)).with_state(sentinel.clone())
}

async fn report(headers: HeaderMap) -> Result<String, StatusCode> {
    tenant(&headers).map(|(name, _)| format!("The report of {name}")).ok_or(StatusCode::UNAUTHORIZED)
}

async fn usage(State(sentinel): State<Sentinel>, headers: HeaderMap) -> Result<Json<Value>, StatusCode> {
    let (name, tier) = tenant(&headers).ok_or(StatusCode::UNAUTHORIZED)?;
    let quotas = sentinel
        .call("/reports")
        .origin(name)
        .tier(tier)
        .quotas()
        .await
        .map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    Ok(Json(
        quotas
            .iter()
            .map(|quota| json!({"limit": quota.limit, "used": quota.used, "reset": quota.reset.as_secs()}))
            .collect(),
    ))
}

async fn login(password: String) -> StatusCode {
    if password == "right" { StatusCode::OK } else { StatusCode::UNAUTHORIZED }
}

async fn sample_requests(url: &str) -> Result<Vec<String>, reqwest::Error> {
    let (client, mut lines) = (reqwest::Client::builder().no_proxy().build()?, Vec::new());
    for (key, name, tier) in TENANTS {
        let (get, mut statuses) =
            (|path| client.get(format!("{url}{path}")).header("x-api-key", key).send(), Vec::new());
        for _ in 0..5 {
            statuses.push(get("/reports").await?.status());
        }
        lines.push(format!("{name} ({tier}): {statuses:?}, usage {}", get("/usage").await?.text().await?));
    }
    let (passwords, mut statuses) = (["right", "right", "wrong", "right", "wrong", "wrong", "wrong"], Vec::new());
    for password in passwords {
        statuses.push(client.post(format!("{url}/login")).body(password).send().await?.status());
    }
    lines.push(format!("logins with {passwords:?}: {statuses:?}"));
    Ok(lines)
}

#[derive(Parser)]
struct Args {
    /// Share the quotas with other replicas through this Redis
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// Serve on this address until Ctrl-C, in place of sending the sample requests
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let (args, sentinel) = (Args::parse(), Sentinel::new());
    let mut rules = Rules::from_json(RULES)?;
    if let Some(url) = &args.redis {
        rules.flow.iter_mut().for_each(|rule| rule.cluster = Some(ClusterConfig::total()));
        Redis::open(url)?.limits("saas").start(&sentinel)?;
    }
    sentinel.load_rules(rules)?;

    let listener = TcpListener::bind(args.listen.unwrap_or(([127, 0, 0, 1], 0).into())).await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(
        axum::serve(listener, app(&sentinel).into_make_service_with_connect_info::<SocketAddr>()).into_future(),
    );
    if args.listen.is_some() {
        println!("Listening on {url}");
        tokio::signal::ctrl_c().await?;
    } else {
        sample_requests(&url).await?.iter().for_each(|line| println!("{line}"));
    }
    sentinel.shutdown().await;
    Ok(())
}

#[tokio::test]
async fn the_sample_requests_meet_their_quotas() {
    let sentinel = Sentinel::builder().clock(tower_sentinel::ManualClock::new()).build();
    sentinel.load_rules(Rules::from_json(RULES).unwrap()).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(listener, app(&sentinel).into_make_service_with_connect_info::<SocketAddr>()).into_future(),
    );
    let lines = sample_requests(&url).await.unwrap();
    assert!(lines[0].contains("[200, 200, 200, 429, 429]") && lines[0].contains(r#""used":3"#), "{lines:?}");
    assert!(lines[1].contains("[200, 200, 200, 200, 200]") && lines[1].contains(r#""limit":600"#), "{lines:?}");
    assert!(lines[2].ends_with("[200, 200, 401, 200, 401, 401, 429]"), "{lines:?}");
}
