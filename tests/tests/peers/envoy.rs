//! A real Envoy in front of an upstream, with two servers on one Redis.

use std::{fs, time::SystemTime};

use axum::{Router, routing::get};
use futures::future::join_all;
use reqwest::Response;
use tempfile::TempDir;
use tokio::net::TcpListener;

use crate::{
    process::{Process, client, eventually, free_port},
    serve::{Serve, redis},
    servers::succeeds,
};

/// A year, so that no window ends during the test.
const LIMITS: &str = "
domain: shop
descriptors:
  - {key: remote_address, rate_limit: {unit: year, requests_per_unit: 5}}
  - {key: tenant, rate_limit: {unit: year, requests_per_unit: 12}}
";
const YEAR: u64 = 365 * 86_400;

fn number(response: &Response, name: &str) -> u64 {
    response.headers()[name].to_str().unwrap().split(',').next().unwrap().parse().unwrap()
}

#[tokio::test]
#[ignore = "needs envoy and redis-server"]
async fn envoy_enforces_shared_limits_through_two_servers_and_then_through_one() {
    let ((_redis, url), [first, second, port]) = (redis().await, [(); 3].map(|()| free_port()));
    let serve =
        async |port| Serve::start(LIMITS, &format!("--envoy-config limits --redis {url} --rls 127.0.0.1:{port}")).await;
    let mut servers = [serve(first).await, serve(second).await];
    let upstream = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let ports =
        [("LISTENER", port), ("FIRST", first), ("SECOND", second), ("UPSTREAM", upstream.local_addr().unwrap().port())];
    tokio::spawn(axum::serve(upstream, Router::new().route("/{any}", get("served"))).into_future());
    let config = ports
        .iter()
        .fold(include_str!("envoy.yaml").to_owned(), |text, (name, port)| text.replace(name, &port.to_string()));
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("envoy.yaml"), config).unwrap();
    let mut envoy = Process::start(dir, "envoy -c envoy.yaml --concurrency 1 --disable-hot-restart");
    envoy.until(async |_| succeeds(client().get(format!("http://127.0.0.1:{port}/free"))).await).await;

    let send = async |address: u8, tenant: &str| {
        let request = client().get(format!("http://127.0.0.1:{port}/limited")).header("x-tenant", tenant);
        request.header("x-forwarded-for", format!("192.0.2.{address}")).send().await.unwrap()
    };
    for remaining in (0..5).rev() {
        let response = send(1, "acme").await;
        assert_eq!(
            [number(&response, "x-ratelimit-limit"), number(&response, "x-ratelimit-remaining")],
            [5, remaining]
        );
        assert_eq!(response.text().await.unwrap(), "served");
    }
    for _ in 0..4 {
        let refusal = send(1, "acme").await;
        assert_eq!((refusal.status().as_u16(), number(&refusal, "x-ratelimit-remaining")), (429, 0));
        let until_reset = YEAR - SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() % YEAR;
        for name in ["retry-after", "x-ratelimit-reset"] {
            assert!(number(&refusal, name).abs_diff(until_reset) < 30, "{refusal:?}");
        }
    }
    // The refusals have cost the tenant nothing.
    let mut statuses = Vec::new();
    for address in 2..=11 {
        statuses.push(send(address, "acme").await.status().as_u16());
    }
    assert_eq!(statuses, [200, 200, 200, 200, 200, 200, 200, 429, 429, 429]);
    let flood = join_all((100..160).map(|address| send(address, "busy"))).await;
    assert_eq!(flood.iter().filter(|response| response.status() == 200).count(), 12);
    for server in &servers {
        assert!(server.get("/metrics").await.contains(r#"resource="envoy:shop|tenant""#));
    }

    assert_eq!([send(20, "new").await.status(), send(20, "new").await.status()], [200, 200]);
    servers[0].process.kill();
    let both_refused = async || [send(1, "other").await.status(), send(1, "other").await.status()] == [429, 429];
    eventually("Envoy has left the dead server", both_refused).await;
    let mut statuses = Vec::new();
    for _ in 0..5 {
        statuses.push(send(20, "new").await.status().as_u16());
    }
    assert_eq!(statuses, [200, 200, 200, 429, 429]);
    assert!(servers[1].process.terminate().success());
}
