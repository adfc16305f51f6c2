//! Envoy's rate-limit service, called over gRPC.

use std::{fs, time::Duration};

use futures::future::join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tonic::{Request, Status, client::Grpc, transport::Channel};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_prost::ProstCodec;
use tower_sentinel_server::envoy::messages::*;

use crate::{Site, eventually};

const CONFIG: &str = "
domain: shop
descriptors:
  - {key: ip, rate_limit: {name: per-ip, unit: minute, requests_per_unit: 2}}
  - {key: ip, value: office}
  - {key: ip, value: monitor, rate_limit: {unlimited: true}}
  - {key: ip, value: banned, rate_limit: {unit: second}}
  - {key: tokens, rate_limit: {unit: hour, requests_per_unit: 100}}
  - {key: trial, shadow_mode: true, rate_limit: {unit: minute, requests_per_unit: 1}}
  - {key: model, quota_mode: true, rate_limit: {unit: minute, requests_per_unit: 1}}
  - {key: vip, rate_limit: {unit: day, requests_per_unit: 5, replaces: [{name: per-ip}]}}
  - key: tenant
    rate_limit: {unit: minute, requests_per_unit: 3}
    descriptors:
      - {key: path, rate_limit: {unit: minute, requests_per_unit: 10}}
      - {key: path, value: '/files/*', share_threshold: true, rate_limit: {unit: minute, requests_per_unit: 20}}
      - {key: path, value: '*/a*a', rate_limit: {unit: minute, requests_per_unit: 30}}
  - {key: tenant, value: acme, descriptors: [{key: user, rate_limit: {unit: minute, requests_per_unit: 40}}]}
";

struct Envoy {
    site: Site,
    channel: Channel,
}

/// `key=value` entries with spaces between.
fn descriptor(entries: &str) -> Descriptor {
    let pairs = entries.split(' ').map(|entry| entry.split_once('=').unwrap());
    Descriptor {
        entries: pairs.map(|(key, value)| Pair { key: key.into(), value: value.into() }).collect(),
        ..Default::default()
    }
}

fn request(descriptors: impl IntoIterator<Item = Descriptor>) -> RateLimitRequest {
    RateLimitRequest { domain: "shop".into(), descriptors: descriptors.into_iter().collect(), hits_addend: 0 }
}

impl Envoy {
    async fn start() -> Self {
        let site = Site::start(CONFIG, "{}").await;
        let channel = Channel::from_shared(format!("http://{}", site.server.rls.unwrap())).unwrap().connect_lazy();
        Self { site, channel }
    }

    async fn send(&self, request: RateLimitRequest) -> Result<RateLimitResponse, Status> {
        let mut grpc = Grpc::new(self.channel.clone());
        grpc.ready().await.unwrap();
        Ok(grpc
            .unary(Request::new(request), SHOULD_RATE_LIMIT.parse().unwrap(), ProstCodec::default())
            .await?
            .into_inner())
    }

    /// The overall code, and for each descriptor what remains of its limit, with `!` if it is over.
    async fn summary(&self, request: RateLimitRequest) -> String {
        let response = self.send(request).await.unwrap();
        let statuses = response.statuses.iter().map(|status| {
            let limit = status.current_limit.as_ref().map(|limit| format!("/{}", limit.requests_per_unit));
            let mark = if status.code() == Code::OverLimit { "!" } else { "" };
            format!(" {}{}{mark}", status.limit_remaining, limit.unwrap_or_default())
        });
        format!("{:?}{}", response.overall_code(), String::from_iter(statuses))
    }

    /// Each step is descriptors with commas between, and the summary of their answer.
    async fn expect(&self, steps: &[(&str, &str)]) {
        for (descriptors, expected) in steps {
            assert_eq!(self.summary(request(descriptors.split(',').map(descriptor))).await, *expected, "{descriptors}");
        }
    }
}

#[tokio::test]
async fn a_descriptor_meets_the_limit_that_its_last_entry_reaches() {
    let envoy = Envoy::start().await;
    let steps = [
        ("ip=1", "Ok 1/2"),
        ("ip=01", "Ok 1/2"),
        ("ip=", "Ok 1/2"),
        ("ip=2001:db8::1,ip=2001:db8::2", "Ok 1/2 1/2"),
        ("ip=office", "Ok 0"),
        ("ip=monitor", "Ok 4294967295"),
        ("ip=banned", "OverLimit 0/0!"),
        ("ip=1 path=/", "Ok 0"),
        ("other=1", "Ok 0"),
        ("tenant=a path=/", "Ok 9/10"),
        ("tenant=a path=/files/a/aa", "Ok 19/20"),
        ("tenant=a path=/files/", "Ok 18/20"),
        ("tenant=b path=/files/x", "Ok 19/20"),
        ("tenant=a path=/aa,tenant=a path=x/aba,tenant=a path=/a", "Ok 29/30 29/30 9/10"),
        ("tenant=a|path=b path=c,tenant=a path=b|path=c", "Ok 9/10 9/10"),
        ("tenant=acme user=u", "Ok 39/40"),
        ("tenant=acme path=/,tenant=acme", "Ok 0 0"),
    ];
    envoy.expect(&steps).await;
    assert_eq!(
        envoy.summary(RateLimitRequest { domain: "other".into(), ..request([descriptor("ip=banned")]) }).await,
        "Ok 0"
    );
}

#[tokio::test]
async fn a_window_is_fixed_and_a_refusal_says_when_it_ends() {
    let envoy = Envoy::start().await;
    envoy.site.clock.advance(Duration::from_millis(58_100));
    envoy.expect(&[("ip=1", "Ok 1/2"), ("ip=1", "Ok 0/2")]).await;
    let refusal = envoy.send(request([descriptor("ip=1")])).await.unwrap();
    let limit = RateLimit { requests_per_unit: 2, unit: Unit::Minute.into(), name: "per-ip".into() };
    assert_eq!(refusal.statuses[0].current_limit, Some(limit));
    assert_eq!(refusal.statuses[0].duration_until_reset, Some(Seconds { seconds: 2 }));
    assert_eq!(refusal.response_headers_to_add, [Pair { key: "retry-after".into(), value: "2".into() }]);
    envoy.site.clock.advance(Duration::from_millis(1900));
    envoy.expect(&[("ip=1", "Ok 1/2")]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn descriptors_are_charged_together_or_not_at_all() {
    let envoy = Envoy::start().await;
    let steps = [
        ("ip=1,tenant=a", "Ok 1/2 2/3"),
        ("ip=1,tenant=a", "Ok 0/2 1/3"),
        ("tenant=a,ip=1", "OverLimit 1/3 0/2!"),
        ("ip=2,tenant=a", "Ok 1/2 0/3"),
        ("ip=2,tenant=a", "OverLimit 1/2 0/3!"),
    ];
    envoy.expect(&steps).await;
    let flood = (0..500).map(|index| envoy.summary(request(["tokens=a", &format!("ip=x{index}")].map(descriptor))));
    assert_eq!(join_all(flood).await.iter().filter(|summary| summary.starts_with("Ok")).count(), 100);
}

#[tokio::test]
async fn modifiers_change_what_is_charged_and_what_refuses() {
    let steps = [
        ("ip=1,vip=a", "Ok 0 4/5"),
        ("ip=1", "Ok 1/2"),
        ("trial=a,tenant=a", "Ok 0/1 2/3"),
        ("trial=a,tenant=a", "Ok 0/1 1/3"),
        ("model=a", "Ok 0/1"),
        ("model=a,model=b", "Ok 0/1! 0/1"),
        ("model=a,model=b", "OverLimit 0/1! 0/1!"),
    ];
    Envoy::start().await.expect(&steps).await;
}

#[tokio::test]
async fn a_cost_is_charged_if_it_fits_and_a_look_sees_one_that_did_not() {
    let envoy = Envoy::start().await;
    let costing = |cost| request([Descriptor { hits_addend: Some(cost), ..descriptor("tokens=a") }]);
    assert_eq!(
        envoy.summary(RateLimitRequest { hits_addend: 10, ..request([descriptor("tokens=a")]) }).await,
        "Ok 90/100"
    );
    assert_eq!(envoy.summary(RateLimitRequest { hits_addend: 10, ..costing(30) }).await, "Ok 60/100");
    for (cost, expected) in
        [(0, "Ok 60/100"), (u64::MAX, "OverLimit 0/100!"), (0, "OverLimit 0/100!"), (59, "Ok 1/100")]
    {
        assert_eq!(envoy.summary(costing(cost)).await, expected);
    }
    envoy.site.clock.advance(Duration::from_secs(3600));
    assert_eq!(envoy.summary(costing(0)).await, "Ok 100/100");
}

#[tokio::test]
async fn an_override_stands_in_for_the_tree() {
    let envoy = Envoy::start().await;
    let overriding = |entries, count, unit: Unit| {
        let limit = RateLimit { requests_per_unit: count, unit: unit.into(), name: String::new() };
        request([Descriptor { limit: Some(limit), ..descriptor(entries) }])
    };
    for (entries, count, expected) in
        [("ip=banned", 1, "Ok 0/1"), ("any=x", 7, "Ok 6/7"), ("ip=banned", 1, "OverLimit 0/1!"), ("any=y", 1, "Ok 0/1")]
    {
        assert_eq!(envoy.summary(overriding(entries, count, Unit::Hour)).await, expected);
    }
    assert!(envoy.send(overriding("any=x", 1, Unit::Unknown)).await.is_err());
}

#[tokio::test]
async fn new_overrides_share_their_loads_up_to_the_cap() {
    let envoy = Envoy::start().await;
    let send = async |count| {
        let limit = RateLimit { requests_per_unit: count, unit: Unit::Minute.into(), name: String::new() };
        let answer = envoy.send(request([Descriptor { limit: Some(limit), ..descriptor("any=x") }])).await;
        answer.map(|answer| answer.statuses[0].limit_remaining).map_err(|status| status.code())
    };
    for counts in Vec::from_iter(1..=4096).chunks(512) {
        let remaining = join_all(counts.iter().map(|count| send(*count))).await;
        assert_eq!(remaining, Vec::from_iter(counts.iter().map(|count| Ok(count - 1))));
    }
    assert!(envoy.site.sentinel.rules_version() < 2048);
    assert_eq!([send(5000).await, send(9).await], [Err(tonic::Code::ResourceExhausted), Ok(7)]);
    envoy.site.clock.advance(Duration::from_secs(60));
    assert_eq!(send(5000).await, Ok(4999));
}

#[tokio::test]
async fn an_edit_keeps_the_counts_and_a_bad_one_keeps_the_limits() {
    let envoy = Envoy::start().await;
    let (path, sentinel) = (envoy.site.folder.path().join("envoy/shop.yaml"), &envoy.site.sentinel);
    envoy.expect(&[("ip=1", "Ok 1/2")]).await;
    fs::write(&path, "domain: shop\ndescriptors: [{key: ip, rate_limit: {unit: minutes}}]").unwrap();
    eventually(async || sentinel.health().reload_failures == 1).await;
    envoy.expect(&[("ip=1", "Ok 0/2")]).await;
    fs::write(&path, CONFIG.replace("requests_per_unit: 2}", "requests_per_unit: 9}")).unwrap();
    eventually(async || tower_sentinel_config::failures(sentinel).is_empty()).await;
    envoy.expect(&[("ip=1", "Ok 6/9")]).await;
}

#[tokio::test]
async fn a_bad_message_gets_an_error_and_harms_no_other() {
    let envoy = Envoy::start().await;
    for bad in [
        RateLimitRequest { domain: String::new(), ..request([descriptor("ip=1")]) },
        request([]),
        request(vec![descriptor("ip=1"); 257]),
        request([descriptor(&["a=b"; 65].join(" "))]),
        request([descriptor(&format!("ip={}", "x".repeat(256 << 10)))]),
    ] {
        assert!(envoy.send(bad).await.is_err());
    }
    let mut socket = TcpStream::connect(envoy.site.server.rls.unwrap()).await.unwrap();
    socket.write_all(b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n").await.unwrap();
    socket.read_to_end(&mut Vec::new()).await.ok();
    envoy.expect(&[("ip=1", "Ok 1/2")]).await;
}

#[tokio::test]
async fn the_server_is_healthy_and_measured_until_it_shuts_down() {
    let envoy = Envoy::start().await;
    envoy.expect(&[("ip=banned", "OverLimit 0/0!")]).await;
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let metrics =
        client.get(format!("http://{}/metrics", envoy.site.server.console)).send().await.unwrap().text().await;
    assert!(metrics.unwrap().contains("sentinel_blocked_total{resource=\"envoy:shop|ip=banned\",kind=\"flow\"} 1\n"));

    let mut health = HealthClient::new(envoy.channel);
    assert_eq!(health.check(HealthCheckRequest { service: "ratelimit".into() }).await.unwrap().get_ref().status, 1);
    let mut watch = health.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    assert_eq!(watch.message().await.unwrap().unwrap().status, 1);
    let shutdown = tokio::spawn(envoy.site.server.shutdown());
    assert_eq!(watch.message().await.unwrap().unwrap().status, 2);
    drop(watch);
    shutdown.await.unwrap();
    assert!(health.check(HealthCheckRequest::default()).await.is_err());
}
