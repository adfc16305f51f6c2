//! An edit is checked first, and changes only what it means to. Each test runs at a desktop's width and at a phone's.

use std::fs;

use tower_sentinel_config::RuleFile;
use tower_sentinel_core::Rules;

use crate::{
    chromium::{ESCAPE, at_both_widths},
    proxy::{Proxy, Upstream},
    redis::RedisServer,
    site::Site,
};

const LIMIT: &str = r#"{"flow": [{"resource": "orders", "count": 100}]}"#;
const GROUP: &str = r#"{"gatewayFlow": [{"resource": "g", "resourceMode": 1, "count": 7}],
    "apiGroups": [{"apiName": "g", "predicateItems": [{"pattern": "/a"}]}]}"#;

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_doubtful_value_is_warned_of_at_its_field_before_anything_changes() {
    let cases = [
        (GROUP, "apiGroups", "predicateItems[0].pattern", "", "matches nothing"),
        (r#"{"system": [{"qps": 50, "maxThread": 9}]}"#, "system", "qps", "-100", "turns this limit off"),
        (LIMIT, "flow", "count", "0.5", "every call is refused; for a slow rate, raise “Interval (ms)”"),
    ];
    at_both_widths(async |page| {
        for (rules, list, field, value, warning) in cases {
            let site = Site::new(rules).await;
            page.open(&format!("{}/#/rules?list={list}", site.console)).await;
            page.click("[data-action=edit]").await;
            page.fill(field, value).await;
            page.click("dialog [type=submit]").await;
            let note = format!(r#"[name="{field}"] + .warning"#);
            page.sees(&note, warning).await;
            page.in_view(&note).await;
            site.assert_rules(rules);
            page.sees("dialog [type=submit]", "anyway").await;
            page.submit().await;
            assert_ne!(site.sentinel.rules(), Rules::from_json(rules).unwrap());
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn an_api_group_that_a_rule_names_is_not_renamed_or_deleted_unwarned() {
    at_both_widths(async |page| {
        let site = Site::new(GROUP).await;
        page.open(&format!("{}/#/rules?list=apiGroups", site.console)).await;
        for action in ["edit", "delete"] {
            page.click(&format!("[data-action={action}]")).await;
            if action == "edit" {
                page.fill("apiName", "h").await;
            }
            page.click("dialog [type=submit]").await;
            page.sees("dialog [role=alert]", "would lose its API group").await;
            site.assert_rules(GROUP);
            page.click("[data-action=cancel]").await;
            page.counts("dialog", 0).await;
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn only_the_field_that_was_touched_changes() {
    let rules = r#"{"paramFlow": [{"resource": "a", "paramIdx": 0, "count": 3, "controlBehavior": 2, "burstCount": 4,
        "maxQueueingTimeMs": 50, "paramFlowItemList": [{"object": "", "count": 1}]}]}"#;
    at_both_widths(async |page| {
        let site = Site::new(rules).await;
        page.open(&format!("{}/#/rules", site.console)).await;
        page.click("[data-action=edit]").await;
        page.fill("count", "8").await;
        page.submit().await;
        site.assert_rules(&rules.replace(r#""count": 3"#, r#""count": 8"#));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn memory_and_adaptive_rules_have_fields_and_every_field_has_words() {
    at_both_widths(async |page| {
        let site = Site::new(LIMIT).await;
        page.open(&format!("{}/#/rules", site.console)).await;
        page.click("[data-action=edit]").await;
        for (field, value) in [("memory.count", "10"), ("memory.low", "0.5"), ("memory.high", "0.9")] {
            page.fill(field, value).await;
        }
        page.submit().await;
        site.assert_rules(&LIMIT.replace("100", r#"100, "memory": {"low": 0.5, "high": 0.9, "count": 10}"#));
        page.sees("tbody", "falling to 10").await;
        page.click("[data-action=edit]").await;
        page.fill("adaptive", "on").await;
        page.submit().await;
        site.assert_rules(r#"{"flow": [{"resource": "orders", "adaptive": true}]}"#);

        let drift = "Promise.all([import('/assets/kinds.js'), fetch('/api/rules/schema').then(r => r.json())])
            .then(([{KINDS, fieldsOf}, schema]) => Object.keys(schema.properties).filter(list => list != '$schema').flatMap(list => {
                const [paths, words] = [fieldsOf(schema, list).map(field => field.path), Object.keys(KINDS[list].fields)];
                return [...new Set(paths).symmetricDifference(new Set(words))];
            }))";
        assert_eq!(page.eval(drift).await, serde_json::json!([]));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn an_error_is_in_the_forms_own_words_and_in_view() {
    let items: Vec<_> = (0..40).map(|index| format!(r#"{{"object": "{index}", "count": 1}}"#)).collect();
    let rule = r#""resource": "/a", "count": 7, "paramItem": {"parseStrategy": 0}"#;
    let rules = format!(r#"{{"gatewayFlow": [{{{rule}, "paramFlowItemList": [{}]}}]}}"#, items.join(","));
    at_both_widths(async |page| {
        let site = Site::new(&rules).await;
        page.open(&format!("{}/#/rules", site.console)).await;
        page.click("[data-action=edit]").await;
        page.fill("paramItem.parseStrategy", "").await;
        page.click("dialog [type=submit]").await;
        page.sees(".error", "This needs “Keyed by”").await;
        page.in_view(".error").await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium, chromedriver and redis-server"]
async fn an_edit_made_while_redis_is_down_is_marked_and_its_loss_is_announced() {
    at_both_widths(async |page| {
        let mut server = RedisServer::start().await;
        let key = server.redis().rules("rules", "changes");
        let site = Site::with(LIMIT, |console| console.save_to(key.writable())).await;
        site.request(reqwest::Method::PUT, "/api/rules?save=true").body(LIMIT).send().await.unwrap();
        key.watch(&site.sentinel).await.unwrap();
        server.stop().await;

        page.open(&format!("{}/#/rules", site.console)).await;
        page.sees("main .notice.bad", "cannot reach Redis").await;
        page.lacks(".heading", "are saved").await;
        page.click("[data-action=edit]").await;
        page.fill("count", "8").await;
        page.click("dialog [type=submit]").await;
        page.click("[data-action=skip-save]").await;
        page.sees("tbody .badge", "unsaved").await;

        server.restart().await;
        page.sees("main .notice", "has undone an edit that was not saved").await;
        site.assert_rules(LIMIT);
        page.lacks("tbody", "unsaved").await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_broken_file_is_named_and_its_conflict_can_be_cancelled() {
    at_both_widths(async |page| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("rules.json");
        fs::write(&path, LIMIT.replace("count", "cuont")).unwrap();
        let site = Site::with(LIMIT, |console| console.save_to(RuleFile::new(&path).writable())).await;
        page.open(&format!("{}/#/rules", site.console)).await;
        page.sees("main .notice.bad", "did you mean `count`?").await;
        page.click("[data-action=edit]").await;
        page.fill("count", "8").await;
        page.click("dialog [type=submit]").await;
        for action in ["overwrite", "skip-save", "cancel"] {
            page.in_view(&format!("[data-action={action}]")).await;
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_slow_save_shows_its_outcome_whatever_is_pressed() {
    at_both_widths(async |page| {
        let site = Site::new(LIMIT).await;
        let proxy = Proxy::to(&site.console).await;
        page.open(&format!("{}/#/rules", proxy.url)).await;
        let outcomes = [
            (Upstream::At(site.console.clone()), "#toasts", "Rule changed"),
            (Upstream::Stopped, "dialog", "HTTP 502"),
        ];
        for (count, (upstream, place, outcome)) in ["8", "9"].into_iter().zip(outcomes) {
            proxy.set(Upstream::SlowToSave(site.console.clone()));
            page.sees("tbody .prose", &format!("{} per", site.sentinel.rules().flow[0].count)).await;
            page.click("[data-action=edit]").await;
            page.fill("count", count).await;
            page.click("dialog [type=submit]").await;
            page.sees("dialog", "cannot be cancelled").await;
            page.click("[data-action=cancel]").await;
            page.press(&ESCAPE.repeat(3)).await;
            page.counts("dialog[open]", 1).await;
            proxy.set(upstream);
            page.sees(place, outcome).await;
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn comments_are_not_dropped_unannounced() {
    let commented = "# Agreed with the warehouse.\nflow:\n  - {resource: 'orders#1', count: 100}\n";
    at_both_widths(async |page| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("rules.yaml");
        fs::write(&path, commented).unwrap();
        let site = Site::with(&LIMIT.replace("orders", "orders#1"), |console| {
            console.save_to(RuleFile::new(&path).writable())
        })
        .await;
        page.open(&format!("{}/#/rules", site.console)).await;
        page.click("[data-action=edit]").await;
        page.fill("count", "8").await;
        page.click("dialog [type=submit]").await;
        page.sees("dialog [role=alert]", "comments will be lost").await;
        assert_eq!(fs::read_to_string(&path).unwrap(), commented);
        page.submit().await;

        // The mark in the name is no comment.
        page.sees("tbody .prose", "8 per").await;
        page.click("[data-action=edit]").await;
        page.fill("count", "9").await;
        page.submit().await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_tier_that_is_listed_twice_is_refused() {
    let rules = r#"{"flow": [{"resource": "api", "limitApp": "other", "count": 6, "tiers": {"gold": 100, "pro": 5}}]}"#;
    at_both_widths(async |page| {
        let site = Site::new(rules).await;
        page.open(&format!("{}/#/rules", site.console)).await;
        page.click("[data-action=edit]").await;
        page.fill("tiers[1].name", "gold").await;
        page.click("dialog [type=submit]").await;
        page.sees("dialog [role=alert]", "“gold” is listed twice").await;
        site.assert_rules(rules);
    })
    .await;
}
