//! The heartbeat and the command port, on loopback.

use std::{
    collections::BTreeMap,
    fs,
    net::{IpAddr, Ipv4Addr},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{Form, Router, http::StatusCode, routing::post};
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{net::TcpListener, sync::mpsc, time};
use tower_sentinel_config::RuleFile;
use tower_sentinel_core::{ManualClock, Rules, Sentinel, rules::FlowRule};
use tower_sentinel_dashboard::{Dashboard, Joined};

const AGENT: &str = "Apache-HttpAsyncClient/4.1.3 (Java/17.0.15)";
const START: u64 = 1_800_000_000;

struct Site {
    sentinel: Sentinel,
    clock: ManualClock,
    file: RuleFile,
    folder: TempDir,
    joined: Joined,
    heartbeat: BTreeMap<String, String>,
    later_heartbeats: mpsc::UnboundedReceiver<BTreeMap<String, String>>,
    is_down: Arc<AtomicBool>,
}

fn recorded_heartbeat() -> Value {
    serde_json::from_str(include_str!("recorded/heartbeat.json")).unwrap()
}

impl Site {
    async fn start(rules: &str) -> Self {
        Self::with(rules, |dashboard| dashboard).await
    }

    async fn with(rules: &str, change: impl FnOnce(Dashboard) -> Dashboard) -> Self {
        let (clock, folder) = (ManualClock::starting_at(Duration::from_secs(START)), TempDir::new().unwrap());
        let (sentinel, path) = (Sentinel::builder().clock(clock.clone()).build(), folder.path().join("rules.json"));
        fs::write(&path, rules).unwrap();
        let file = RuleFile::new(path);
        sentinel.load_rules(file.read().unwrap().rules).unwrap();

        let (beats, mut heard) = mpsc::unbounded_channel();
        let is_down = Arc::new(AtomicBool::new(false));
        let fails = is_down.clone();
        let register = async move |Form(form): Form<BTreeMap<String, String>>| {
            beats.send(form).ok();
            let status = if fails.load(Relaxed) { StatusCode::BAD_GATEWAY } else { StatusCode::OK };
            (status, recorded_heartbeat()["answer"].as_str().unwrap().to_owned())
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        tokio::spawn(axum::serve(listener, Router::new().route("/registry/machine", post(register))).into_future());
        let dashboard = Dashboard::unauthenticated(&sentinel, "shop", address).save_to(file.writable());
        let joined = change(dashboard).start().await.unwrap();
        let heartbeat = heard.recv().await.unwrap();
        Self { sentinel, clock, file, folder, joined, heartbeat, later_heartbeats: heard, is_down }
    }

    async fn skip_to_the_next_heartbeat(&mut self) {
        // A round trip lets the answer to the last one arrive.
        answer(self.get("/version")).await;
        time::pause();
        time::advance(Duration::from_secs(10)).await;
        time::resume();
        self.later_heartbeats.recv().await.unwrap();
    }

    fn request(&self, from: IpAddr, method: &str, target: &str) -> RequestBuilder {
        let client = Client::builder().no_proxy().local_address(from).build().unwrap();
        client.request(method.parse().unwrap(), format!("http://{}{target}", self.joined.addr()))
    }

    fn get(&self, target: &str) -> RequestBuilder {
        self.request(Ipv4Addr::LOCALHOST.into(), "GET", target)
    }

    async fn list(&self, kind: &str) -> Vec<Value> {
        self.get(&format!("/getRules?type={kind}")).send().await.unwrap().json().await.unwrap()
    }

    /// As the dashboard writes.
    async fn write(&self, kind: &str, rules: &[Value]) -> (u16, String) {
        let form = [("type", kind), ("data", &json!(rules).to_string())];
        answer(self.request(Ipv4Addr::LOCALHOST.into(), "POST", "/setRules").header("user-agent", AGENT).form(&form))
            .await
    }

    async fn assert_refused(&self, kind: &str, rules: &[Value], cause: &str) {
        let before = self.sentinel.rules();
        let (status, reason) = self.write(kind, rules).await;
        assert!(status == 400 && reason.contains(cause), "{status} {reason}");
        assert_eq!(self.sentinel.rules(), before);
    }
}

async fn answer(request: RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

/// The dashboard keeps a group's paths in no order.
fn unordered(mut rules: Value) -> Value {
    let lists =
        rules.as_array_mut().unwrap().iter_mut().filter_map(|rule| rule.get_mut("predicateItems")?.as_array_mut());
    lists.for_each(|items| items.sort_by_key(Value::to_string));
    rules
}

#[tokio::test]
async fn the_real_dashboards_exchange_edits_each_kind_and_loses_no_field() {
    let site = Site::start(include_str!("recorded/rules.json")).await;
    let sent = recorded_heartbeat()["form"].as_object().unwrap().clone();
    assert!(site.heartbeat.keys().eq(BTreeMap::from_iter(&sent).into_keys()));
    ["app", "app_type", "v", "ip"].into_iter().for_each(|field| assert_eq!(site.heartbeat[field], sent[field]));
    assert_eq!(site.heartbeat["port"], site.joined.addr().port().to_string());

    let mut kinds = std::collections::BTreeSet::new();
    for line in include_str!("recorded/exchange.jsonl").lines() {
        let step: Value = serde_json::from_str(line).unwrap();
        let text = |field: &str| step[field].as_str().unwrap().to_owned();
        let request = site.request(Ipv4Addr::LOCALHOST.into(), &text("method"), &text("target"));
        let (status, body) = answer(request.header("user-agent", AGENT).body(text("body"))).await;
        assert_eq!(status, step["status"], "{line}\n{body}");
        let parsed = |text: &str| serde_json::from_str(text).unwrap();
        if text("method") == "POST" {
            assert_eq!(body, text("answer"));
            let kind = match &*text("target") {
                "/setParamFlowRules" => "param-flow".into(),
                "/gateway/updateRules" => "gw-flow".into(),
                "/gateway/updateApiDefinitions" => "gw-api-group".into(),
                _ => text("body").split(['=', '&']).nth(1).unwrap().to_owned(),
            };
            let in_force = site.sentinel.rules();
            assert_eq!(
                unordered(parsed(&in_force.to_json_kind(kind.parse().unwrap()))),
                unordered(step["rules"].clone())
            );
            assert_eq!(site.file.read().unwrap().rules, in_force);
            kinds.insert(kind);
        } else if text("target").contains("Rules") || text("target").contains("Definitions") {
            assert_eq!(unordered(parsed(&body)), unordered(parsed(&text("answer"))));
        }
    }
    assert_eq!(kinds.len(), 7);
}

#[tokio::test]
async fn an_edit_of_one_group_leaves_another_that_the_dashboard_has_reordered() {
    let group =
        |name, paths: [&str; 2]| json!({"apiName": name, "predicateItems": paths.map(|path| json!({"pattern": path}))});
    let site =
        Site::start(&json!({"apiGroups": [group("a", ["/z", "/a"]), group("b", ["/b", "/c"])]}).to_string()).await;
    site.list("gw-api-group").await;
    assert_eq!(site.write("gw-api-group", &[group("b", ["/b", "/d"]), group("a", ["/a", "/z"])]).await.0, 200);
    let expected = json!({"apiGroups": [group("a", ["/z", "/a"]), group("b", ["/b", "/d"])]});
    assert_eq!(site.sentinel.rules(), Rules::from_json(&expected.to_string()).unwrap());
}

#[tokio::test]
async fn a_write_that_could_change_the_wrong_rule_is_refused() {
    let site = Site::start(
        r#"{"flow": [{"resource": "a", "count": 9}, {"resource": "a", "count": 9, "statIntervalMs": 60000},
            {"resource": "b", "adaptive": true}, {"resource": "c", "count": 1}]}"#,
    )
    .await;
    let listed = site.list("flow").await;
    let with_count = |index: usize, count: i32| {
        let mut rules = listed.clone();
        rules[index]["count"] = count.into();
        rules
    };
    site.assert_refused("flow", &with_count(0, 5), "differ only in fields").await;
    site.assert_refused("flow", &listed[1..], "differ only in fields").await;
    site.assert_refused("flow", &with_count(2, 5), "adaptive").await;
    site.assert_refused("flow", &with_count(3, -1), "count").await;
    site.assert_refused("flow", &[json!({"resource": "new", "count": 1})], "out of date").await;

    site.clock.advance(Duration::from_secs(16 * 60));
    site.assert_refused("flow", &with_count(3, 2), "out of date").await;
    site.list("flow").await;
    fs::write(site.folder.path().join("rules.json"), "{}").unwrap();
    site.assert_refused("flow", &with_count(3, 2), "has not been loaded").await;

    // The dashboard has not seen this rule, so its own on that resource is no edit of it.
    site.sentinel.update_rules(|rules| rules.with(FlowRule::qps("d", 600).shadow())).unwrap();
    site.assert_refused("flow", &[&listed[..], &[json!({"resource": "d", "count": 15})]].concat(), "out of date").await;
}

#[tokio::test]
async fn a_rule_added_after_the_dashboard_was_down_does_not_replace_one_that_it_has_forgotten() {
    let mut site = Site::start(r#"{"flow": [{"resource": "a", "count": 600, "statIntervalMs": 60000}]}"#).await;
    let listed = site.list("flow").await;
    for is_down in [true, false] {
        site.is_down.store(is_down, Relaxed);
        site.skip_to_the_next_heartbeat().await;
    }
    let added = [json!({"resource": "a", "count": 15})];
    site.assert_refused("flow", &added, "out of date").await;

    site.list("flow").await;
    assert_eq!(site.write("flow", &[&listed[..], &added].concat()).await.0, 200);
    let both = Rules::new().with(FlowRule::qps("a", 600).per(Duration::from_secs(60))).with(FlowRule::qps("a", 15));
    assert_eq!(site.sentinel.rules(), both);
}

#[tokio::test]
async fn a_script_replaces_the_whole_list_with_any_field() {
    let site = Site::start(r#"{"flow": [{"resource": "a", "count": 1}, {"resource": "b", "count": 1}]}"#).await;
    let data = r#"[{"resource": "a+b %41.*", "count": 2, "regex": true, "shadow": true},
        {"resource": "c", "count": 3, "clusterMode": true, "clusterConfig": {"flowId": 7}}]"#;
    let query =
        form_urlencoded::Serializer::new(String::new()).extend_pairs([("type", "FLOW"), ("data", data)]).finish();
    assert_eq!(answer(site.get(&format!("/setRules?{query}"))).await, (200, "success".into()));
    assert_eq!(site.sentinel.rules(), Rules::from_json(&format!(r#"{{"flow": {data}}}"#)).unwrap());

    for (target, reason) in
        [("/setRules?type=flow", "Bad data"), ("/getRules?type=x", "invalid type"), ("/x", "Unknown command")]
    {
        let (status, text) = answer(site.get(target)).await;
        assert!(status == 400 && text.contains(reason), "{target}: {status} {text}");
    }
}

#[tokio::test]
async fn the_charts_get_each_finished_second_and_the_tree_has_parents_first() {
    let site = Site::start(r#"{"flow": [{"resource": "a|b\nc", "count": 2}]}"#).await;
    for calls in [3, 0, 1, 1] {
        site.clock.advance(Duration::from_secs(1));
        let mut entries: Vec<_> = (0..calls).filter_map(|_| site.sentinel.call("a|b\nc").try_enter().ok()).collect();
        entries.iter_mut().take(1).for_each(|entry| entry.fail());
    }
    let line = |second: u64, counts| format!("{}000|a_b_c|{counts}|0|0|0|0\n", START + second);
    let metric = async |from: u64, to: u64| {
        answer(site.get(&format!("/metric?startTime={}999&endTime={}000", START + from, START + to))).await.1
    };
    assert_eq!(metric(1, 9).await, line(1, "2|1|2|1") + &line(3, "1|0|1|1"));
    assert_eq!(metric(2, 3).await, line(3, "1|0|1|1"));
    assert_eq!(answer(site.get("/metric")).await, (200, String::new()));

    let tree: Vec<Value> = site.get("/jsonTree?type=root").send().await.unwrap().json().await.unwrap();
    assert_eq!((&tree[0]["resource"], tree[0].get("parentId")), (&json!("machine-root"), None));
    assert!(tree.windows(2).all(|pair| pair[1]["parentId"] == pair[0]["id"]));
    assert_eq!((&tree[2]["resource"], &tree[2]["oneMinuteTotal"]), (&json!("a|b\nc"), &json!(5)));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_port_answers_only_the_dashboard_and_ends_with_its_sentinel() {
    let site = Site::with("{}", |dashboard| dashboard.allow("127.0.1.0/24").gateway()).await;
    assert!(site.joined.addr().ip().is_loopback());
    assert_eq!(site.heartbeat["app_type"], "1");
    assert!(site.request([127, 0, 0, 2].into(), "GET", "/version").send().await.is_err());
    assert_eq!(answer(site.request([127, 0, 1, 2].into(), "GET", "/version")).await.0, 200);
    for (name, value) in [("origin", "null"), ("sec-fetch-site", "none"), ("user-agent", "Mozilla/5.0")] {
        assert_eq!(answer(site.get("/setRules?type=flow&data=[]").header(name, value)).await.0, 403);
    }
    site.sentinel.shutdown().await;
    assert!(site.get("/version").send().await.is_err());
}
