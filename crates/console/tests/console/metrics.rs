//! What Prometheus is given.

use std::{
    collections::HashMap,
    io::Write,
    process::{Command, Stdio},
    time::Duration,
};

use reqwest::Method;
use serde_json::Value;
use tower_sentinel_console::Metrics;
use tower_sentinel_core::{
    Rules, Sentinel,
    rules::{FlowRule, RuleKind, SystemRule},
};

use crate::site::{Site, client, serve, status};

const RULES: &str = r#"{
    "flow": [{"resource": "/products/{id}", "count": 300}, {"resource": "/products/{id}", "count": 100, "shadow": true}],
    "degrade": [{"resource": "/broken", "grade": "error-count", "count": 9, "timeWindow": 60}]
}"#;

fn samples(text: &str) -> HashMap<&str, f64> {
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    let samples: HashMap<_, _> = lines
        .clone()
        .map(|line| line.rsplit_once(' ').unwrap())
        .map(|(key, value)| (key, value.parse().unwrap()))
        .collect();
    assert_eq!(samples.len(), lines.count(), "no series is repeated");
    samples
}

/// Adaptive protection has metrics of its own. It is kept out of the load run, where it might shed some calls.
fn turn_adaptive_on(site: &Site) {
    site.sentinel.load_kinds(&[RuleKind::System], Rules::new().with(SystemRule::adaptive())).unwrap();
}

async fn scrape(site: &Site) -> String {
    site.request(Method::GET, "/metrics").send().await.unwrap().text().await.unwrap()
}

/// Sends three seconds of load with scrapes in between, and returns a scrape whose totals are what the client saw.
async fn scrape_after_load() -> String {
    let site = Site::new(RULES).await;
    let (mut passed, mut blocked) = (0, 0);
    for _ in 0..3 {
        let (statuses, _) = tokio::join!(site.load("/products/7", 500), scrape(&site));
        (passed, blocked) = (passed + statuses[&200], blocked + statuses[&429]);
        site.next_second();
    }
    assert_eq!((passed, blocked), (900, 600));
    let broken = site.load("/broken", 50).await;
    site.call("a \"quoted\" back\\slash\n} 1\nforged_total 1 é\r\0", 1);

    let _first_pool = site.trouble_upstream("search", "b\"ad");
    site.sentinel.resource("paused").breakers()[0].reset();
    let _second_pool = site.trouble_upstream("search", "b\"ad");
    turn_adaptive_on(&site);
    let text = scrape(&site).await;
    let samples = samples(&text);
    for (series, expected) in [
        (r#"sentinel_passed_total{resource="/products/{id}"}"#, passed),
        (r#"sentinel_blocked_total{resource="/products/{id}",kind="flow"}"#, blocked),
        (r#"sentinel_would_block_total{resource="/products/{id}",kind="flow"}"#, 1200),
        (r#"sentinel_latency_seconds_count{resource="/products/{id}"}"#, passed),
        (r#"sentinel_in_flight{resource="/products/{id}"}"#, 0),
        (r#"sentinel_errors_total{resource="/broken"}"#, broken[&500]),
        (r#"sentinel_blocked_total{resource="/broken",kind="degrade"}"#, broken[&503]),
        (r#"sentinel_breaker_state{resource="/broken",breaker="0",shadow="false"}"#, 2),
        (r#"sentinel_adaptive_waiting{resource="/broken"}"#, 0),
        (r#"sentinel_endpoint_ejected{resource="search",endpoint="good"}"#, 0),
        (r#"sentinel_endpoint_ejected{resource="search",endpoint="b\"ad"}"#, 1),
        (r#"sentinel_endpoint_ejections_total{resource="search",endpoint="b\"ad"}"#, 2),
        (r#"sentinel_paused{resource="paused"}"#, 1),
        (r#"sentinel_paused{resource="/broken"}"#, 0),
        (r#"sentinel_cluster_state{state="local"}"#, 1),
        ("sentinel_passed_total{resource=\"a \\\"quoted\\\" back\\\\slash\\n} 1\\nforged_total 1 é\r\0\"}", 1),
    ] {
        assert_eq!(samples.get(series), Some(&(expected as f64)), "{series}");
    }
    text
}

#[tokio::test(flavor = "multi_thread")]
async fn totals_equal_what_a_load_run_sent() {
    assert!(!scrape_after_load().await.contains("\nforged_total"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs promtool, from Debian's prometheus package"]
async fn promtool_accepts_the_metrics() {
    for text in [scrape_after_load().await, Metrics::new(Sentinel::new()).render()] {
        promtool(&["check", "metrics"], &text);
    }
}

#[test]
#[ignore = "needs promtool, from Debian's prometheus package"]
fn promtool_accepts_the_dashboards_queries() {
    let rules = dashboard_queries()
        .into_iter()
        .map(|query| serde_json::json!({"record": "panel", "expr": query.replace("$__rate_interval", "1m")}));
    let file = tempfile::NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, &serde_json::json!({"groups": [{"name": "all", "rules": rules.collect::<Vec<_>>()}]}))
        .unwrap();
    promtool(&["check", "rules", "--lint=none", file.path().to_str().unwrap()], "");
}

fn promtool(args: &[&str], input: &str) {
    let mut child = Command::new("promtool").args(args).stdin(Stdio::piped()).spawn().expect("promtool is on PATH");
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    assert!(child.wait().unwrap().success());
}

fn document(name: &str) -> String {
    std::fs::read_to_string(format!("{}/../../docs/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&document("grafana.json")).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().filter_map(|panel| panel["targets"].as_array());
    targets.flatten().map(|target| target["expr"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn every_metric_is_documented_and_the_dashboard_uses_no_other() {
    let site = Site::new(RULES).await;
    turn_adaptive_on(&site);
    let (text, page) = (scrape(&site).await, document("metrics.md"));
    let names: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    names.iter().for_each(|name| assert!(page.contains(&format!("`{name}`")), "{name}"));

    let queries = dashboard_queries().join(" ");
    let words = queries.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let used: Vec<_> = words.filter(|word| word.starts_with("sentinel_")).collect();
    assert!(used.len() > 10);
    used.iter().for_each(|name| assert!(names.contains(&name.trim_end_matches("_bucket")), "{name}"));
}

#[tokio::test]
async fn the_histogram_is_cumulative_and_in_seconds() {
    let site = Site::new("{}").await;
    for millis in [1, 40, 20_000] {
        let _entry = site.sentinel.resource("db").try_enter().unwrap();
        site.clock.advance(Duration::from_millis(millis));
    }
    let text = scrape(&site).await;
    let samples = samples(&text);
    let bucket = |bound| samples[&*format!(r#"sentinel_latency_seconds_bucket{{resource="db",le="{bound}"}}"#)];
    assert_eq!(["0.0005", "0.001", "0.025", "0.05", "10", "+Inf"].map(bucket), [0.0, 1.0, 1.0, 2.0, 2.0, 3.0]);
    assert_eq!(samples[r#"sentinel_latency_seconds_sum{resource="db"}"#], 20.041);
}

#[test]
fn a_flood_of_names_and_origins_adds_no_series() {
    let sentinel = Sentinel::builder().max_resources(10).max_origins(4).build();
    let flood = |from: u32| {
        for number in from..from + 500 {
            drop(sentinel.resource(&format!("name-{number}")).call().origin(&*format!("origin-{number}")).try_enter());
        }
        Metrics::new(sentinel.clone()).render()
    };
    let (first, second) = (flood(0), flood(500));
    let (first, second) = (samples(&first), samples(&second));
    assert_eq!(first.len(), second.len());
    assert_eq!(second[r#"sentinel_passed_total{resource="__overflow__"}"#], 990.0);
    assert!(second["sentinel_resource_overflows_total"] >= 990.0);
    assert!(second[r#"sentinel_origin_overflows_total{resource="__overflow__"}"#] > 0.0);
}

#[test]
fn no_counter_falls_when_a_reload_removes_resources_beyond_the_cap() {
    let sentinel = Sentinel::builder().max_resources(1).max_origins(1).build();
    sentinel.load_rules(Rules::new().with(FlowRule::qps("guest.*", 1e6).regex())).unwrap();
    for (name, origin) in ["listed", "guest"].into_iter().flat_map(|name| ["a", "b", "c"].map(|origin| (name, origin)))
    {
        drop(sentinel.call(name).origin(origin).try_enter());
    }
    let metrics = Metrics::new(sentinel.clone());
    let before = metrics.render();
    sentinel.load_rules(Rules::new()).unwrap();
    let after = metrics.render();
    assert!(
        before.contains(r#"sentinel_origin_overflows_total{resource="__overflow__ guest.*"} 2"#)
            && !after.contains("guest")
    );

    let before = samples(&before);
    for (series, value) in samples(&after).into_iter().filter(|(series, _)| series.contains("_total")) {
        assert!(value >= before[series], "{series} fell from {} to {value}", before[series]);
    }
}

#[test]
fn a_caller_that_takes_the_overflows_name_hides_no_calls() {
    let sentinel = Sentinel::builder().max_resources(1).build();
    for name in ["__overflow__", "a", "b", "c"] {
        drop(sentinel.resource(name).try_enter());
    }
    let text = Metrics::new(sentinel).render();
    let passed = samples(&text).into_iter().filter(|(series, _)| series.starts_with("sentinel_passed_total"));
    assert_eq!(passed.map(|(_, calls)| calls).sum::<f64>(), 4.0);
}

#[tokio::test]
async fn metrics_are_served_without_the_console() {
    let sentinel = Sentinel::new();
    sentinel.report_reload_failure();
    let url = serve(Metrics::new(sentinel).router()).await;
    let response = client().get(format!("{url}/metrics")).send().await.unwrap();
    assert_eq!(response.headers()["content-type"], "text/plain; version=0.0.4; charset=utf-8");
    assert_eq!(samples(&response.text().await.unwrap())["sentinel_reload_failures_total"], 1.0);
    assert_eq!(status(client().get(format!("{url}/api/rules"))).await, 404);
}
