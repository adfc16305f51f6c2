//! A tonic server with a limit on one method, and a tonic client with a breaker.

mod echo;

use std::time::Duration;

use tokio::net::TcpListener;
use tonic::transport::{Endpoint, Server, server::TcpIncoming};
use tower::Layer;
use tower_sentinel::{
    Rules, Sentinel,
    layer::HttpLayer,
    rules::{DegradeRule, FlowRule},
};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = Sentinel::new();
    server.load_rules(Rules::new().with(FlowRule::qps("demo.Echo/Say", 2)))?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let endpoint = Endpoint::try_from(format!("http://{}", listener.local_addr()?))?;
    let router = Server::builder().layer(HttpLayer::new(server)).add_service(echo::Echo);
    tokio::spawn(router.serve_with_incoming(TcpIncoming::from(listener)));

    let client = Sentinel::new();
    let breaker = DegradeRule::error_ratio("demo.Echo/Break", 1.0, Duration::from_secs(10)).min_calls(2);
    client.load_rules(Rules::new().with(breaker.per(Duration::from_secs(60))))?;
    // A generated client takes this in the same way: `EchoClient::new(channel)`.
    let channel = HttpLayer::new(client).outbound().layer(endpoint.connect().await?);

    for method in ["Say", "Say", "Say", "Break", "Break", "Break"] {
        match echo::call(channel.clone(), method, "hello").await {
            Ok(reply) => println!("{method:<5} {reply}"),
            Err(status) => println!("{method:<5} {:?}: {}", status.code(), status.message()),
        }
    }
    Ok(())
}
