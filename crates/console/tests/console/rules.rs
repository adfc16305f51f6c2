//! Reading, replacing and saving the rule document.

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use futures::future::BoxFuture;
use reqwest::Method;
use serde_json::json;
use tempfile::TempDir;
use tower_sentinel_config::{RuleFile, RuleSink, SaveError};
use tower_sentinel_core::{
    Rules, Sentinel,
    rules::{FlowRule, RuleKind},
};

use crate::site::{Log, Site, answer, eventually, status};

const HIGH: &str = r#"{"flow": [{"resource": "/products/{id}", "count": 100}], "system": [{"qps": 5000}]}"#;
const LOW: &str = r#"{"flow": [{"resource": "/products/{id}", "count": 2}], "system": [{"qps": 5000}]}"#;

async fn current_tag(site: &Site) -> String {
    let response = site.request(Method::GET, "/api/rules").send().await.unwrap();
    response.headers()["etag"].to_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_put_document_is_enforced_at_once_and_reads_back() {
    let site = Site::new(HIGH).await;
    let applied = json!({"rules": 2, "changed": true, "saved": false, "warnings": []});
    assert_eq!(answer(site.put_rules(LOW)).await, (200, applied));
    assert_eq!(site.load("/products/1", 5).await, [(200, 2), (429, 3)].into());
    site.assert_rules(&site.get("/api/rules").await.to_string());
}

#[tokio::test]
async fn an_invalid_document_names_its_field_and_changes_nothing() {
    let site = Site::new(HIGH).await;
    let bad = r#"{"flow": [{"resource": "a", "count": 1}, {"resource": "b", "count": -1}]}"#;
    let (code, problem) = answer(site.put_rules(bad)).await;
    assert_eq!(code, 400);
    assert_eq!([&problem["list"], &problem["index"], &problem["field"]], [&json!("flow"), &json!(1), &json!("count")]);
    for bad in ["", "null", "{", r#"{"flwo": []}"#] {
        assert_eq!(status(site.put_rules(bad)).await, 400, "{bad}");
    }
    site.assert_rules(HIGH);
}

#[tokio::test]
async fn of_racing_edits_of_one_version_exactly_one_wins() {
    let site = Site::new(HIGH).await;
    let tag = current_tag(&site).await;
    let edit =
        |count: u32| status(site.put_rules(&LOW.replace(": 2}", &format!(": {count}}}"))).header("if-match", &tag));
    let mut statuses = futures::future::join_all((1..=6).map(edit)).await;
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 412, 412, 412, 412, 412]);

    let response = site.put_rules(HIGH).header("if-match", current_tag(&site).await).send().await.unwrap();
    assert_eq!(response.headers()["etag"], tag, "the same rules have the same tag");
    site.sentinel.load_rules(Rules::new()).unwrap();
    assert_eq!(status(site.put_rules(LOW).header("if-match", &tag)).await, 412, "a reload is a change too");
    assert_eq!(status(site.put_rules(LOW).header("if-match", "*")).await, 200);
}

#[tokio::test]
async fn a_change_is_logged_on_one_line_with_its_before_and_after() {
    let (log, _capturing) = Log::capture();
    let site = Site::new(HIGH).await;
    assert_eq!(status(site.put_rules(&LOW.replace("{id}", r"{id}\nINFO forged"))).await, 200);
    let [line] = &log.lines_with("changed the rules")[..] else { panic!("one change, one line") };
    let (before, after) = line.split_once("after=").unwrap();
    assert!(before.contains(r#""count":100"#) && after.contains(r#""count":2"#), "{line}");
    assert!(after.contains(r"\nINFO forged") && after.contains("peer=127.0.0.1"), "{line}");
    assert!(!line.contains("5000"), "an unchanged rule is left out: {line}");
}

#[tokio::test]
async fn an_edit_is_saved_only_to_the_source_that_owns_its_kind() {
    let folder = tempfile::tempdir().unwrap();
    let (flow, system) = (folder.path().join("flow.yaml"), folder.path().join("system.yaml"));
    fs::write(&system, "# Mind the comment.\n- qps: 5000\n").unwrap();
    let flow = RuleFile::new(flow).kind(RuleKind::Flow);
    let system_sink = RuleFile::new(&system).kind(RuleKind::System).writable();
    let site = Site::with(HIGH, |console| console.save_to(flow.writable()).save_to(system_sink)).await;
    assert_eq!(site.get("/api/status").await["savedLists"], json!(["flow", "system"]));

    assert_eq!(answer(site.put_rules(LOW)).await.1["saved"], true);
    assert_eq!(flow.read().unwrap().rules.flow, Rules::from_json(LOW).unwrap().flow);
    assert!(fs::read_to_string(&system).unwrap().contains("Mind the comment"));

    let with_list = LOW.replacen('{', r#"{"authority": [{"resource": "a", "limitApp": "ops"}], "#, 1);
    assert_eq!(answer(site.put_rules(&with_list)).await.1["saved"], false, "no source owns authority rules");
}

#[tokio::test]
async fn an_edit_outlasts_the_reload_of_the_file_that_it_was_saved_to() {
    let (log, _capturing) = Log::capture();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rules.yaml");
    fs::write(&path, HIGH).unwrap();
    let file = RuleFile::new(path);
    let site = Site::with("{}", |console| console.save_to(file.writable())).await;
    file.watch(&site.sentinel).await.unwrap();

    let response = site.put_rules(LOW).send().await.unwrap();
    eventually(|| !log.lines_with("reloaded the rules").is_empty()).await;
    site.assert_rules(LOW);
    assert_eq!(response.headers()["etag"], current_tag(&site).await);
}

#[tokio::test]
async fn a_failed_save_changes_nothing_unless_the_operator_insists() {
    let folder = tempfile::tempdir().unwrap();
    let flow = RuleFile::new(folder.path().join("flow.json")).kind(RuleKind::Flow);
    let system = RuleFile::new(folder.path().join("missing/system.json")).kind(RuleKind::System);
    let site = Site::with(HIGH, |console| console.save_to(flow.writable()).save_to(system.writable())).await;
    let both = LOW.replace("5000", "50");

    let (code, problem) = answer(site.put_rules(&both)).await;
    assert_eq!(code, 502);
    assert!(problem["detail"].as_str().unwrap().contains("system.json: cannot write"), "{problem}");
    site.assert_rules(HIGH);
    assert_eq!(flow.read().unwrap().rules.flow, site.sentinel.rules().flow, "the first save is taken back");

    let insist = site.request(Method::PUT, "/api/rules?save=false").body(both.clone());
    assert_eq!(answer(insist).await.1["saved"], false);
    site.assert_rules(&both);

    fs::create_dir(folder.path().join("missing")).unwrap();
    assert_eq!(answer(site.put_rules(&both)).await.1["saved"], true);
    assert_eq!(system.read().unwrap().rules.system[0].qps, Some(50.0), "the next save catches up");
}

/// A console that saves to a file which holds `HIGH`, and does not watch it.
async fn site_with_file() -> (TempDir, PathBuf, Site) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rules.json");
    fs::write(&path, HIGH).unwrap();
    let site = Site::with(HIGH, |console| console.save_to(RuleFile::new(&path).writable())).await;
    (folder, path, site)
}

#[tokio::test]
async fn a_save_overwrites_what_has_not_been_loaded_only_when_told_to() {
    let (_folder, path, site) = site_with_file().await;
    let (fresh, refused) = (HIGH.replace("5000", "6000"), HIGH.replace("count", "cuont"));
    for (theirs, cause) in [(&*fresh, "rules.json: its rules have changed"), (&*refused, "did you mean `count`")] {
        fs::write(&path, theirs).unwrap();
        for request in [site.put_rules(LOW), site.request(Method::PUT, "/api/rules?save=true").body(HIGH)] {
            let (code, problem) = answer(request).await;
            assert!(code == 409 && problem["detail"].as_str().unwrap().contains(cause), "{problem}");
        }
        assert_eq!(fs::read_to_string(&path).unwrap(), theirs);
        site.assert_rules(HIGH);
    }
    assert_eq!(answer(site.request(Method::PUT, "/api/rules?overwrite=true").body(LOW)).await.1["saved"], true);
    site.assert_rules(LOW);
    site.assert_rules(&fs::read_to_string(&path).unwrap());
}

#[tokio::test]
async fn unsaved_edits_are_no_conflict_and_hide_none() {
    let (_folder, path, site) = site_with_file().await;
    let edit = |count: u32| HIGH.replace("100", &count.to_string());
    let apply = async |count| status(site.request(Method::PUT, "/api/rules?save=false").body(edit(count))).await;
    assert_eq!([apply(1).await, apply(2).await, status(site.put_rules(&edit(3))).await], [200; 3]);
    site.assert_rules(&fs::read_to_string(&path).unwrap());

    assert_eq!(apply(4).await, 200);
    fs::write(&path, edit(5)).unwrap();
    assert_eq!(status(site.put_rules(&edit(6))).await, 409);

    // That file loads, and then someone puts the earlier one back.
    site.sentinel.load_rules(Rules::from_json(&edit(5)).unwrap()).unwrap();
    fs::write(&path, edit(3)).unwrap();
    assert_eq!(status(site.put_rules(&edit(6))).await, 409);
    fs::write(&path, edit(5)).unwrap();
    assert_eq!(status(site.put_rules(&edit(6))).await, 200);
}

#[tokio::test]
async fn rules_are_called_saved_only_when_they_were_written() {
    let (log, _capturing) = Log::capture();
    let folder = tempfile::tempdir().unwrap();
    let file = RuleFile::new(folder.path().join("rules.json"));
    let site = Site::with(HIGH, |console| console.save_to(file.writable())).await;

    let (_, applied) = answer(site.put_rules(HIGH)).await;
    assert!(file.read().is_err());
    assert_eq!((&applied["saved"], &applied["changed"]), (&json!(false), &json!(false)));

    let (_, applied) = answer(site.request(Method::PUT, "/api/rules?save=true").body(HIGH)).await;
    assert_eq!((&applied["saved"], &applied["changed"]), (&json!(true), &json!(false)));
    assert_eq!(file.read().unwrap().rules, site.sentinel.rules());
    assert_eq!(log.lines_with("saved=true").len(), 1, "a save is logged, even if it changes no rule here");
}

#[tokio::test]
async fn the_list_of_rules_is_filtered_like_the_others() {
    let site = Site::new(
        r#"{"flow": [{"resource": "a", "count": 5}, {"resource": "ab", "count": 5}],
            "paramFlow": [{"resource": "a", "paramIdx": 0, "count": 5}]}"#,
    )
    .await;
    for (query, total) in [("resource=a", 2), ("list=paramFlow", 1), ("list=param-flow", 1), ("search=B", 1)] {
        assert_eq!(site.get(&format!("/api/rules/status?{query}")).await["total"], total, "{query}");
    }
    let (code, problem) = answer(site.request(Method::GET, "/api/rules/status?list=flwo")).await;
    assert!(code == 400 && problem["detail"].as_str().unwrap().contains("not a kind of rule"), "{problem}");
}

#[tokio::test]
async fn rules_that_no_call_has_met_are_listed() {
    let site = Site::new(r#"{"flow": [{"resource": "orders", "count": 5}, {"resource": "odrers", "count": 5}]}"#).await;
    site.call("orders", 1);
    let unmet = site.get("/api/rules/status?met=false").await;
    assert_eq!((&unmet["total"], &unmet["rows"][0]["rule"]["resource"]), (&json!(1), &json!("odrers")));
    assert_eq!(site.get("/api/status").await["unmetRules"], 1);
}

/// A source that someone else changes right after each save, and whose reload is quicker than the console.
struct Overtaken(Arc<OnceLock<Sentinel>>);

impl RuleSink for Overtaken {
    fn kinds(&self) -> &[RuleKind] {
        &[RuleKind::Flow]
    }

    fn save<'a>(&'a self, _: &'a Rules, _: Option<&'a Rules>) -> BoxFuture<'a, Result<(), SaveError>> {
        let later = Rules::new().with(FlowRule::qps("later", 7));
        Box::pin(async { Ok(self.0.get().unwrap().load_kinds(self.kinds(), later)?) })
    }
}

#[tokio::test]
async fn a_reload_that_overtakes_a_save_stays_in_force() {
    let sentinel = Arc::new(OnceLock::new());
    let site = Site::with(HIGH, |console| console.save_to(Overtaken(sentinel.clone()))).await;
    sentinel.set(site.sentinel.clone()).unwrap();
    assert_eq!(status(site.put_rules(&LOW.replace("5000", "9"))).await, 200);
    site.assert_rules(r#"{"flow": [{"resource": "later", "count": 7}], "system": [{"qps": 9}]}"#);
}
