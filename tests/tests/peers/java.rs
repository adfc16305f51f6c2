//! Java's own token client and a Rust service, on one Redis.

use std::fs;

use tempfile::TempDir;
use tower_sentinel::{Rules, Sentinel, redis::Redis};

use crate::{
    process::{Process, eventually, free_port, in_repository},
    serve::{Serve, redis},
};

/// An hour, so that no window ends during the test. The limit on searches is one for each client.
const RULES: &str = r#"{
    "flow": [
        {"resource": "orders", "count": 50, "statIntervalMs": 3600000, "clusterMode": true,
         "clusterConfig": {"flowId": 1, "thresholdType": 1}},
        {"resource": "search", "count": 10, "statIntervalMs": 3600000, "clusterMode": true, "clusterConfig": {"flowId": 3}}
    ],
    "paramFlow": [
        {"resource": "orders by user", "paramIdx": 1, "count": 20, "durationInSec": 3600, "clusterMode": true,
         "clusterConfig": {"flowId": 2, "thresholdType": 1}}
    ]
}"#;

#[tokio::test]
#[ignore = "needs Java, its token client's jars and redis-server"]
async fn java_clients_and_a_rust_service_admit_one_limit_together() {
    let ((_redis, url), port) = (redis().await, free_port());
    let server = Serve::start(RULES, &format!("--rules limits/config --redis {url} --tokens 127.0.0.1:{port}")).await;
    let (jars, source) =
        (in_repository("target/peers/token-client"), in_repository("tests/java/token-client/Shop.java"));
    let line = format!(
        "java -Dproject.name=shop -Dcsp.sentinel.log.dir=. -cp {}/* {} {port}",
        jars.display(),
        source.display()
    );
    let mut clients = [(); 2].map(|()| Process::start(TempDir::new().unwrap(), &line));

    let sentinel = Sentinel::new();
    sentinel.load_rules(Rules::from_json(RULES).unwrap()).unwrap();
    Redis::open(&url).unwrap().limits("shop").start(&sentinel).unwrap();
    let server_sees_all =
        async || server.get("/namespaces/shop/metrics").await.contains("sentinel_cluster_replicas 3\n");
    eventually("three replicas are live", async || sentinel.cluster_status().replicas == 3 && server_sees_all().await)
        .await;

    let mut admitted = [0; 3];
    let mut call = async |times| {
        for _ in 0..times {
            admitted[0] += u32::from(sentinel.call("orders").enter().await.is_ok());
            admitted[1] += u32::from(sentinel.call("orders by user").args([0, 42]).enter().await.is_ok());
            admitted[2] += u32::from(sentinel.call("search").enter().await.is_ok());
        }
    };
    call(5).await;
    for client in &mut clients {
        fs::write(client.dir.path().join("go"), "").unwrap();
    }
    for client in &mut clients {
        client.until(async |client| client.log().contains("done")).await;
    }
    call(60).await;
    assert_eq!(admitted, [5; 3]);
    for client in &clients {
        let log = client.log();
        let counts = log.lines().find_map(|line| line.strip_prefix("admitted ")).unwrap().split(' ');
        admitted.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count.parse::<u32>().unwrap());
    }
    assert_eq!(admitted, [50, 20, 30]);
}
