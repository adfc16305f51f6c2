//! The shop as its command starts it, on free loopback ports and the real clock.

use std::{fs, time::Duration};

use clap::Parser;
use reqwest::Client;
use tokio::time::{sleep, timeout};
use tower_sentinel::{config::RuleFile, rules::Rules};

use crate::{Args, Shop, open, traffic};

fn args(more: &[&str]) -> Args {
    Args::parse_from(["shop", "--listen", "127.0.0.1:0", "--console", "127.0.0.1:0"].iter().chain(more))
}

fn client() -> Client {
    Client::builder().no_proxy().build().unwrap()
}

#[test]
fn the_rule_files_have_no_warnings_and_redis_picks_the_fleets() {
    for (more, shared) in [(&[][..], 0), (&["--redis", "redis://127.0.0.1"], 2)] {
        let reading = RuleFile::new(args(more).rules).read().unwrap();
        assert_eq!(reading.warnings, []);
        assert_eq!(reading.rules.iter().filter(|rule| rule.cluster().is_some()).count(), shared);
    }
}

#[tokio::test]
async fn the_sample_requests_meet_every_rule_and_show_in_the_console() {
    let Shop { sentinel, address, console, .. } = open(&args(&[])).await.unwrap();
    let scenes = traffic::send_all(address, &client()).await.unwrap();
    // How many calls a limit per second refuses depends on the machine's speed, so those scenes are not counted.
    for (scene, outcome) in [
        ("The bot searches", "10 x 200, 10 x 429"),
        ("Ada searches", "3 x 200"),
        ("Orders", "2 x 200, 2 x 402"),
        ("The bank hangs", "x 503"),
        ("The bank hangs", "x 504"),
        ("Staff and the bot", "2 x 200, 2 x 403"),
    ] {
        assert!(scenes.lines().any(|line| line.starts_with(scene) && line.contains(outcome)), "{outcome}:\n{scenes}");
    }
    assert_eq!(sentinel.unmet_rules(), []);
    let report = traffic::report(&sentinel);
    assert!(report.lines().any(|line| line.starts_with("payments") && line.ends_with("degrade")), "{report}");

    let get = async |path| client().get(format!("http://{console}{path}")).send().await.unwrap().text().await.unwrap();
    assert!(get("/").await.contains("assets/app.js"));
    assert!(get("/metrics").await.contains("sentinel_blocked_total{resource=\"/search\",kind=\"flow\"} 10\n"));
    assert_eq!(Rules::from_json(&get("/api/rules").await).unwrap(), sentinel.rules());
}

#[tokio::test]
async fn an_edit_of_the_rule_file_applies_while_the_shop_serves() {
    let folder = tempfile::tempdir().unwrap();
    let (path, rules) = (folder.path().join("rules.yaml"), include_str!("rules.yaml"));
    fs::write(&path, rules).unwrap();
    let Shop { address, .. } = open(&args(&["--rules", path.to_str().unwrap()])).await.unwrap();
    let status = async || client().get(format!("http://{address}/products/1")).send().await.unwrap().status();
    assert_eq!(status().await, 200);

    fs::write(&path, rules.replace("count: 100", "count: 0")).unwrap();
    // These requests are too few for the old limits. The deadline only turns a hang into a failure.
    let refused = async {
        while status().await != 429 {
            sleep(Duration::from_millis(200)).await;
        }
    };
    timeout(Duration::from_secs(60), refused).await.unwrap();
}

#[tokio::test]
async fn a_shop_that_cannot_start_says_why() {
    let first = open(&args(&[])).await.unwrap();
    for (args, cause) in [
        (Args { listen: first.address, ..args(&[]) }, "choose another address with --listen"),
        (args(&["--rules", "missing.yaml"]), "missing.yaml: cannot read"),
        (args(&["--rules", "zookeeper://127.0.0.1:2181/shop"]), "etcd://, consul:// or nacos://"),
        (args(&["--dashboard", "ftp://127.0.0.1"]), "is not a dashboard's address"),
        (args(&["--redis", "localhost"]), "invalid Redis URL"),
    ] {
        let error = open(&args).await.err().expect(cause).to_string();
        assert!(error.contains(cause), "{error}");
    }
}
