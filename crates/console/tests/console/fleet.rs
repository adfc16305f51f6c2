//! Three replicas, each a process of its own, on one Redis.

use std::{env, process::Stdio, time::Duration};

use reqwest::Method;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{Child, Command},
    time::{Instant, sleep},
};
use tower_sentinel_core::{Rules, Sentinel};
use tower_sentinel_redis::Redis;

use crate::{
    chromium::at_both_widths,
    redis::RedisServer,
    site::{Site, answer},
};

const RULES: &str = r#"{"degrade": [{"resource": "/products/{id}", "grade": 1, "count": 0.5, "timeWindow": 5}]}"#;

/// What a replica's process runs, until its standard input is closed.
#[tokio::test]
#[ignore = "is started by other tests"]
async fn replica() {
    let (Ok(url), Ok(rules)) = (env::var("REPLICA_REDIS"), env::var("REPLICA_RULES")) else { return };
    let sentinel = Sentinel::new();
    Redis::open(&url).unwrap().limits("shop").start(&sentinel).unwrap();
    sentinel.load_rules(Rules::from_json(&rules).unwrap()).unwrap();
    let site = Site::of(sentinel, Default::default(), |console| console).await;
    println!("\nserving {} {}", site.app, site.console);
    tokio::io::stdin().read_to_end(&mut Vec::new()).await.unwrap();
}

async fn start(server: &RedisServer, rules: &str) -> (Child, Site) {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "fleet::replica", "--ignored", "--nocapture"]);
    command.env("REPLICA_REDIS", server.url()).env("REPLICA_RULES", rules);
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines();
    loop {
        let line = lines.next_line().await.unwrap().expect("the replica starts");
        if let ["serving", app, console] = line.split(' ').collect::<Vec<_>>()[..] {
            return (process, Site::at(app, console));
        }
    }
}

/// Waits until the value at `pointer` in the answer is `expected`.
async fn until(site: &Site, path: &str, pointer: &str, expected: impl Into<Value>) {
    let (expected, deadline) = (expected.into(), Instant::now() + Duration::from_secs(30));
    loop {
        let (_, body) = answer(site.request(Method::GET, path)).await;
        if body.pointer(pointer) == Some(&expected) {
            return;
        }
        assert!(Instant::now() < deadline, "{path}{pointer} is not {expected}: {body}");
        sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn any_console_adds_up_the_fleet_and_steers_all_of_it() {
    let mut server = RedisServer::start().await;
    let mut replicas = vec![start(&server, RULES).await, start(&server, RULES).await, start(&server, RULES).await];
    for ((_, site), count) in replicas.iter().zip([11, 22, 33]) {
        site.load("/products/1", count).await;
    }
    replicas[2].1.load("/broken", 4).await;
    let first = replicas[0].1.clone();
    for (_, site) in &replicas {
        until(site, "/api/inbound?scope=fleet", "/stats/total/passed", 70).await;
        until(site, "/api/resources?scope=fleet", "/rows/0/stats/total/errors", 4).await;
    }
    let resource = first.get("/api/resource?scope=fleet&name=/products/{id}").await;
    let parts =
        resource["replicas"].as_array().unwrap().iter().map(|part| part["stats"]["total"]["passed"].as_u64().unwrap());
    assert_eq!(parts.collect::<std::collections::BTreeSet<_>>(), [11, 22, 33].into());
    until(&first, "/api/tree?scope=fleet", "/stats/total/passed", 70).await;

    let force = json!({"resource": "/products/{id}", "action": "force-open"});
    assert_eq!(answer(first.request(Method::POST, "/api/breakers?scope=fleet").json(&force)).await.0, 200);
    let ordered = Instant::now();
    for (_, site) in &replicas {
        until(site, "/api/breakers", "/rows/0/forced", true).await;
    }
    println!("the force reached every replica in {:?}", ordered.elapsed());

    // One that starts later obeys too, although its rule has another threshold.
    replicas.push(start(&server, &RULES.replace("0.5", "0.6")).await);
    until(&replicas[3].1, "/api/breakers", "/rows/0/forced", true).await;
    until(&first, "/api/status?scope=fleet", "/fleet/otherRules", 1).await;
    until(&first, "/api/breakers?scope=fleet", "/rows/0/replicas/forced open", 4).await;

    // So does one whose rule is deleted and comes back.
    for rules in ["{}", RULES] {
        assert_eq!(answer(replicas[2].1.put_rules(rules)).await.0, 200);
    }
    until(&replicas[2].1, "/api/breakers", "/rows/0/forced", true).await;

    let mut stale = first.get("/api/replicas?scope=fleet").await["orders"][0].take();
    stale["action"] = "force-closed".into();
    assert_eq!(answer(first.request(Method::POST, "/api/orders/end?scope=fleet").json(&stale)).await.0, 404);

    // An operator can still steer one apart.
    let reset = json!({"resource": "/products/{id}", "action": "reset"});
    answer(replicas[1].1.request(Method::POST, "/api/breakers").json(&reset)).await;
    answer(first.request(Method::PUT, "/api/switch?scope=fleet").json(&json!({"enabled": false}))).await;
    until(&first, "/api/status?scope=fleet", "/fleet/unprotected", 4).await;
    until(&first, "/api/breakers?scope=fleet", "/rows/0/replicas/closed", 1).await;

    replicas[2].0.kill().await.unwrap();
    until(&first, "/api/status?scope=fleet", "/fleet/quiet", 1).await;
    until(&first, "/api/inbound?scope=fleet", "/stats/total/passed", 70).await;
    until(&first, "/api/tree?scope=fleet", "/stats/total/passed", 70).await;

    server.stop().await;
    until(&first, "/api/inbound?scope=fleet", "/status", 503).await;
    assert_eq!(
        answer(first.request(Method::PUT, "/api/switch?scope=fleet").json(&json!({"enabled": true}))).await.0,
        503
    );
    assert_eq!(first.get("/api/switch").await["enabled"], false);
    server.restart().await;
    until(&first, "/api/status?scope=fleet", "/fleet/live", 3).await;
}

#[tokio::test]
#[ignore = "needs chromium, chromedriver and redis-server"]
async fn the_page_shows_the_fleet_and_its_own_process_while_redis_is_away() {
    at_both_widths(async |page| {
        let mut server = RedisServer::start().await;
        let replicas = [start(&server, RULES).await, start(&server, RULES).await, start(&server, "{}").await];
        for (_, site) in &replicas {
            site.load("/products/1", 5).await;
        }
        page.open(&replicas[0].1.console).await;
        page.sees(".heading", "of 3 replicas").await;
        page.sees(".tile:first-child", "15 in the last minute").await;
        page.click("tbody a").await;
        page.counts(".plot", 2).await;
        page.click("[data-action=force-open]").await;
        page.sees("dialog", "every replica").await;
        page.submit().await;
        until(&replicas[1].1, "/api/breakers", "/rows/0/forced", true).await;
        page.click("nav a[href='#/replicas']").await;
        page.sees(".badge", "other rules").await;
        page.sees(".card:last-child", "forced open").await;

        // It can be ended from a replica that has no such rule.
        page.open(&format!("{}/#/replicas", replicas[2].1.console.trim_end_matches('/'))).await;
        page.click("[data-action=end]").await;
        page.submit().await;
        until(&replicas[1].1, "/api/breakers", "/rows/0/forced", false).await;
        page.counts("[data-action=end]", 0).await;

        server.stop().await;
        for (_, site) in &replicas {
            page.open(&site.console).await;
            page.sees(".notice", "Only this process is shown, because the fleet's Redis does not answer").await;
            page.sees(".tile:first-child .muted", "5 in the last minute").await;
            page.sees(".heading", "of this process").await;
            page.sees("#liveness", "Live").await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_process_in_no_fleet_says_so() {
    let site = Site::new("{}").await;
    let (status, problem) = answer(site.request(Method::GET, "/api/resources?scope=fleet")).await;
    assert!(status == 400 && problem["detail"].as_str().unwrap().contains("in no fleet"), "{problem}");
}
