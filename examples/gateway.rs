//! A reverse proxy with a limit for each client on a group of paths, and a breaker for its upstream.

use std::net::SocketAddr;

use axum::{
    Router,
    extract::Request,
    http::{StatusCode, Uri},
    response::IntoResponse,
    routing::any,
};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio::net::TcpListener;
use tower_sentinel::{Rules, Sentinel, axum::SentinelLayer};

const RULES: &str = r#"{
  "apiGroups": [{"apiName": "login", "predicateItems": [{"pattern": "/users/*/login", "matchStrategy": 1}]}],
  "gatewayFlow": [
    {"resource": "users", "count": 1000},
    {"resource": "login", "resourceMode": 1, "count": 2, "intervalSec": 60, "paramItem": {"parseStrategy": 0}}
  ],
  "degrade": [{"resource": "users", "grade": 1, "count": 0.5, "timeWindow": 10}]
}"#;

async fn serve(app: Router) -> std::io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).into_future());
    Ok(address)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let upstream = serve(Router::new().fallback("from upstream")).await?;
    let client = Client::builder(TokioExecutor::new()).build_http();
    let forward = async move |mut request: Request| {
        let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
        let uri = Uri::builder().scheme("http").authority(upstream.to_string()).path_and_query(target).build();
        *request.uri_mut() = uri.map_err(|_| StatusCode::BAD_REQUEST)?;
        client.request(request).await.map(IntoResponse::into_response).map_err(|_| StatusCode::BAD_GATEWAY)
    };

    let sentinel = Sentinel::new();
    sentinel.load_rules(Rules::from_json(RULES)?)?;
    let layer =
        SentinelLayer::new(sentinel).route_id(|head| head.uri.path().starts_with("/users/").then(|| "users".into()));
    let gateway = serve(Router::new().route("/users/{*path}", any(forward)).layer(layer)).await?;

    let client = reqwest::Client::builder().no_proxy().build()?;
    for path in ["/users/7/login", "/users/7/login", "/users/7/login", "/users/7//%6Cogin", "/users/7"] {
        let response = client.get(format!("http://{gateway}{path}")).send().await?;
        println!("{path:<18} {} {}", response.status().as_u16(), response.text().await?);
    }
    Ok(())
}
