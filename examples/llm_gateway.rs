//! A gateway for a language model: requests a minute, tokens a minute, and a queue for each caller's streams.
//!
//! A request is admitted on an estimate, and settled with the tokens that its stream has served.
//!
//! `cargo run --example llm_gateway [-- --redis redis://localhost]`

use std::{convert::Infallible, error::Error, net::SocketAddr};

use axum::{Router, body::Body, routing::post};
use clap::Parser;
use futures::{Stream, StreamExt, stream};
use tokio::net::TcpListener;
use tower_sentinel::{
    Rules, Sentinel,
    axum::{OriginSource, SentinelLayer, Usage},
    redis::Redis,
    rules::ClusterConfig,
};

const RULES: &str = r#"{"flow": [
    {"resource": "/chat", "limitApp": "other", "count": 60, "statIntervalMs": 60000, "counts": "calls", "id": "requests"},
    {"resource": "/chat", "limitApp": "other", "count": 10000, "statIntervalMs": 60000, "id": "tokens"},
    {"resource": "/chat", "limitApp": "other", "count": 2, "grade": "concurrency", "controlBehavior": "queue", "maxQueueingTimeMs": 5000}
]}"#;

/// The tokens that a request is taken to cost until its stream has ended.
const ESTIMATE: u32 = 500;

fn app(sentinel: &Sentinel) -> Router {
    let layer = SentinelLayer::new(sentinel.clone()).origin(OriginSource::header("x-api-key")).cost(|_| ESTIMATE);
    Router::new().route("/chat", post(chat)).layer(layer.ietf_rate_limit_headers())
}

/// Stands in for a model. It answers each word with a thousand tokens.
fn model(prompt: &str) -> impl Stream<Item = &'static str> + use<> {
    stream::repeat("token ").take(1000 * prompt.split_whitespace().count())
}

/// Settles when its stream is dropped, so a caller that hangs up pays for what it was served.
struct Served {
    usage: Usage,
    tokens: u32,
}

impl Served {
    fn add_token(&mut self) {
        self.tokens = self.tokens.saturating_add(1);
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.usage.settle(self.tokens);
    }
}

async fn chat(usage: Usage, prompt: String) -> Body {
    let mut served = Served { usage, tokens: 0 };
    Body::from_stream(model(&prompt).inspect(move |_| served.add_token()).map(Ok::<_, Infallible>))
}

async fn sample_requests(url: &str) -> Result<Vec<String>, Box<dyn Error>> {
    let (client, mut lines) = (reqwest::Client::builder().no_proxy().build()?, Vec::new());
    for _ in 0..4 {
        let response =
            client.post(format!("{url}/chat")).header("x-api-key", "key-1").body("Tell me a story").send().await?;
        let (status, quota) = (response.status(), response.headers()["ratelimit"].to_str()?.to_owned());
        lines
            .push(format!("{status}, {} tokens, RateLimit: {quota}", response.text().await?.matches("token ").count()));
    }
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
        Redis::open(url)?.limits("llm").start(&sentinel)?;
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
    assert_eq!(lines[2], r#"200 OK, 4000 tokens, RateLimit: "tokens";r=1500;t=60"#);
    assert_eq!(lines[3], r#"429 Too Many Requests, 0 tokens, RateLimit: "tokens";r=0;t=60"#);
}
