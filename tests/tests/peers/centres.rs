//! What every config centre must do.

use std::time::Duration;

use futures::future::join_all;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::Instant,
};
use tower_sentinel::{
    Rules, Sentinel,
    config::{Consul, Etcd, Nacos, RuleSink, SaveError, Source, adapter::WritableBackend, failures},
    rules::{DegradeRule, FlowRule, RuleKind},
};

use crate::{
    process::{eventually, free_port},
    servers::{Product, Server},
};

#[tokio::test]
#[ignore = "needs etcd"]
async fn etcd_keeps_the_rules_right() {
    suite(Server::start(Product::Etcd).await, 0, |address, key| Etcd::new(address).unwrap().rules(key)).await;
}

#[tokio::test]
#[ignore = "needs consul"]
async fn consul_keeps_the_rules_right() {
    suite(Server::start(Product::Consul).await, 0, |address, key| Consul::new(address).unwrap().rules(key)).await;
}

#[tokio::test]
#[ignore = "needs Java and Nacos's jars"]
async fn nacos_keeps_the_rules_right() {
    let server = Server::start(Product::Nacos).await;
    let sentinel = Sentinel::new();
    server.put("shop-flow-rules", r#"[{"resource": "orders", "count": 1}]"#).await;
    for source in Nacos::new(&server.address()).unwrap().app("shop") {
        source.watch(&sentinel).await.unwrap();
    }
    server.put("shop-param-rules", r#"[{"resource": "orders", "paramIdx": 0, "count": 1}]"#).await;
    let has_both = || [RuleKind::Flow, RuleKind::ParamFlow].map(|kind| sentinel.rules().count(kind)) == [1, 1];
    eventually("each data id has given its kind", async || has_both()).await;
    drop(sentinel);

    suite(server, 1000, |address, key| Nacos::new(address).unwrap().rules(key)).await;
}

/// The server's clients connect `offset` above the port that they are given.
async fn suite<B: WritableBackend>(mut server: Server, offset: u16, source: fn(&str, &str) -> Source<B>) {
    // The first address has no server, so each step also moves on to the second.
    let addresses = format!("127.0.0.1:{},{}", free_port(), server.address());
    edits(&server, "edits.yaml", source(&addresses, "edits.yaml")).await;
    missing(&server, "later", source(&addresses, "later")).await;
    saves(source(&addresses, "saves.toml")).await;
    cut_off(&server, offset, source).await;
    restart(&mut server, "restart", source(&addresses, "restart")).await;
}

pub(crate) fn limit(count: u32) -> Rules {
    Rules::new().with(FlowRule::qps("订单", count))
}

pub(crate) async fn until_limit(sentinel: &Sentinel, count: u32) {
    let holds = async || sentinel.rules() == limit(count) && failures(sentinel).is_empty();
    eventually(&format!("the limit is {count}"), holds).await;
}

async fn until_failure(sentinel: &Sentinel, cause: &str) {
    eventually(cause, async || failures(sentinel).iter().any(|error| error.to_string().contains(cause))).await;
}

/// A `Sentinel` that has loaded `limit(1)`. Nacos serves a config a moment after it is written.
async fn watching<B: WritableBackend>(server: &Server, key: &str, source: Source<B>) -> Sentinel {
    let sentinel = Sentinel::new();
    server.put(key, &limit(1).to_json()).await;
    source.optional().watch(&sentinel).await.unwrap();
    until_limit(&sentinel, 1).await;
    sentinel
}

async fn edits<B: WritableBackend>(server: &Server, key: &str, source: Source<B>) {
    let sentinel = watching(server, key, source).await;
    let mut delays = Vec::new();
    for count in 2..=6 {
        server.put(key, &format!("\u{feff}flow:\r\n  - {{resource: 订单, count: {count}}}\r\n")).await;
        let written = Instant::now();
        until_limit(&sentinel, count).await;
        delays.push(written.elapsed());
    }
    // The median, so that one stall of the machine does not count.
    delays.sort();
    assert!(delays[2] < Duration::from_secs(1), "{delays:?}");

    server.put(key, "flow: [{resource: 订单, cuont: 1}]").await;
    until_failure(&sentinel, "did you mean `count`").await;
    server.delete(key).await;
    until_failure(&sentinel, "does not exist").await;
    assert_eq!(sentinel.rules(), limit(6));
    server.put(key, &limit(7).to_json()).await;
    until_limit(&sentinel, 7).await;
}

async fn missing<B: WritableBackend>(server: &Server, key: &str, source: Source<B>) {
    let sentinel = Sentinel::new();
    sentinel.load_rules(limit(1)).unwrap();
    let error = source.watch(&sentinel).await.unwrap_err().to_string();
    assert!(error.contains(key) && error.contains("does not exist"), "{error}");
    source.optional().watch(&sentinel).await.unwrap();
    assert_eq!(sentinel.rules(), limit(1));
    server.put(key, &limit(2).to_json()).await;
    until_limit(&sentinel, 2).await;
}

async fn saves<B: WritableBackend>(source: Source<B>) {
    let (sentinel, sink) = (Sentinel::new(), source.writable());
    source.optional().watch(&sentinel).await.unwrap();
    // The first round races to create the key.
    let mut stored = 0;
    for round in 1..=4 {
        let save = async |count| sink.save(&limit(count), Some(&limit(stored))).await.map(|()| count);
        let outcomes = join_all((round * 10..round * 10 + 4).map(save)).await;
        let (won, lost): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(Result::is_ok);
        let [Ok(winner)] = won[..] else { panic!("round {round}: {won:?} {lost:?}") };
        assert!(lost.iter().all(|result| matches!(result, Err(SaveError::Conflict(_)))), "{lost:?}");
        stored = winner;
    }
    until_limit(&sentinel, stored).await;

    let mut large: Rules = (0..1000).map(|index| FlowRule::qps(format!("/route/{index}"), 5)).collect();
    large.push(DegradeRule::error_ratio("payments", 0.5, Duration::from_secs(5)));
    sink.save(&large, None).await.unwrap();
    eventually("a large save has loaded", async || sentinel.rules() == large).await;
}

/// The server stays up and is written to, while the network between is down.
async fn cut_off<B: WritableBackend>(server: &Server, offset: u16, source: fn(&str, &str) -> Source<B>) {
    let (port, target) = (free_port(), server.port + offset);
    let listen = async || TcpListener::bind(("127.0.0.1", port + offset)).await.unwrap();
    let forward = |listener: TcpListener| async move {
        let mut connections = JoinSet::new();
        while let Ok((mut near, _)) = listener.accept().await {
            let mut far = TcpStream::connect(("127.0.0.1", target)).await.unwrap();
            connections.spawn(async move { copy_bidirectional(&mut near, &mut far).await });
        }
    };
    let network = tokio::spawn(forward(listen().await));
    let sentinel = watching(server, "cut", source(&format!("127.0.0.1:{port}"), "cut")).await;
    network.abort();
    until_failure(&sentinel, "refused").await;
    server.put("cut", &limit(2).to_json()).await;
    assert_eq!(sentinel.rules(), limit(1));
    let network = tokio::spawn(forward(listen().await));
    until_limit(&sentinel, 2).await;
    network.abort();
}

async fn restart<B: WritableBackend>(server: &mut Server, key: &str, source: Source<B>) {
    let sentinel = watching(server, key, source.clone()).await;
    server.process.kill();
    until_failure(&sentinel, &server.address()).await;
    assert_eq!(sentinel.rules(), limit(1));
    assert!(matches!(source.writable().save(&limit(9), Some(&limit(1))).await, Err(SaveError::Failed(_))));
    assert!(source.optional().watch(&Sentinel::new()).await.is_err());
    server.process.restart();
    server.until_ready().await;
    server.put(key, &limit(2).to_json()).await;
    until_limit(&sentinel, 2).await;
}
