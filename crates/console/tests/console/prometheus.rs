//! A real Prometheus scrapes a console, and answers the queries of the Grafana dashboard.

use std::{fs, net::TcpListener, process::Stdio, time::Duration};

use serde_json::Value;
use tokio::{
    process::Command,
    time::{Instant, sleep},
};
use tower_sentinel_core::Outcome;

use crate::site::{Site, client};

const RULES: &str = r#"{
    "flow": [{"resource": "/products/{id}", "count": 2}, {"resource": "/products/{id}", "count": 1, "shadow": true}],
    "degrade": [{"resource": "pay", "count": 100, "timeWindow": 5}],
    "system": [{"adaptive": true}]
}"#;

fn queries(json: &Value, found: &mut Vec<String>) {
    found.extend(json["expr"].as_str().map(String::from));
    let members = json.as_object().into_iter().flat_map(|object| object.values());
    members.chain(json.as_array().into_iter().flatten()).for_each(|inner| queries(inner, found));
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn every_query_of_the_dashboard_returns_data() {
    let site = Site::new(RULES).await;
    site.sentinel.resource("pay").breakers()[0].force_open();
    (0..300).for_each(|origin| drop(site.sentinel.call("crowd").origin(origin.to_string()).try_enter()));
    let time_out = || {
        let mut call = site.sentinel.call("hung").inbound().try_enter().unwrap();
        site.next_second();
        call.set_outcome(Outcome::Cancelled);
    };

    let folder = tempfile::tempdir().unwrap();
    let target = site.console.trim_start_matches("http://");
    let config = format!(
        "scrape_configs: [{{job_name: shop, scrape_interval: 250ms, static_configs: [{{targets: ['{target}']}}]}}]"
    );
    fs::write(folder.path().join("prometheus.yml"), config).unwrap();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut command = Command::new("prometheus");
    command.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        &format!("--web.listen-address={address}"),
    ]);
    let _prometheus = command.current_dir(&folder).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();

    let mut unanswered = Vec::new();
    queries(&serde_json::from_str(include_str!("../../../../docs/grafana.json")).unwrap(), &mut unanswered);
    assert!(unanswered.len() > 20);
    let deadline = Instant::now() + Duration::from_secs(60);
    while let Some(query) = unanswered.last() {
        let filled = ["$job", "$instance", "$resource"]
            .iter()
            .fold(query.replace("$__rate_interval", "1m"), |query, name| query.replace(name, ".*"));
        let url =
            reqwest::Url::parse_with_params(&format!("http://{address}/api/v1/query"), [("query", filled)]).unwrap();
        let answer = async { client().get(url).send().await?.json::<Value>().await }.await.unwrap_or_default();
        if answer["data"]["result"][0]["value"][1].as_str().is_some_and(|value| value != "NaN") {
            unanswered.pop();
            continue;
        }
        assert!(Instant::now() < deadline, "{query} gives {answer}");
        site.load("/products/1", 5).await;
        time_out();
        sleep(Duration::from_millis(250)).await;
    }
}
