//! The page, in a real browser.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::{Router, extract::Request, http::StatusCode, middleware::map_request};
use serde_json::json;
use tower_sentinel_config::RuleFile;
use tower_sentinel_console::Console;
use tower_sentinel_core::Rules;

use crate::{
    chromium::{ENTER, ESCAPE, browse},
    site::{MARKUP, Site, TOKEN, serve},
};

const LIMIT: &str = r#"{"flow": [{"resource": "/products/{id}", "count": 100}]}"#;

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn an_operator_watches_traffic_and_lowers_a_limit() {
    let site = Site::new(LIMIT).await;
    browse(&site.console, async |page| {
        page.sees(".tile:first-child", "Passed / s0").await;
        assert_eq!(site.load("/products/1", 37).await, [(200, 37)].into());
        site.next_second();
        page.sees(".tile:first-child b", "37").await;
        page.sees("tbody tr", "/products/{id}").await;

        page.click("tbody a").await;
        page.sees("h1", "/products/{id}").await;
        page.sees(".legend .limit", "100").await;
        page.counts(".plot line.limit", 1).await;
        page.click("[data-action=edit]").await;
        page.sees("dialog", "until the next reload or restart").await;
        page.fill("count", "-5").await;
        page.click("dialog [type=submit]").await;
        page.counts("[name=count][aria-invalid=true]:focus + .error", 1).await;
        page.counts("dialog .notice", 0).await;
        site.assert_rules(LIMIT);
        page.fill("count", "8").await;
        page.submit().await;

        assert_eq!(site.load("/products/1", 37).await, [(200, 8), (429, 29)].into());
        site.next_second();
        page.sees(".legend .blocked", "29").await;
        page.sees(".legend .limit", "Limit8").await;
        page.sees(".heading", "Flow rules blocked 29").await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn markup_from_callers_is_text_in_every_view() {
    let rules = json!({
        "paramFlow": [{"resource": MARKUP, "paramIdx": 0, "count": 0, "id": MARKUP}],
        "degrade": [{"resource": MARKUP, "count": 100, "timeWindow": 5}],
    });
    let site = Site::new(&rules.to_string()).await;
    assert!(site.sentinel.resource(MARKUP).call().origin(MARKUP).arg(MARKUP).try_enter().is_err());
    browse(&site.console, async |page| {
        for (route, title) in [
            ("tree", "Call tree"),
            ("breakers", "Breakers"),
            ("callers", "Callers"),
            ("rules", "Rules"),
            ("", "Overview"),
        ] {
            page.click(&format!("nav a[href='#/{route}']")).await;
            page.sees("h1", title).await;
            page.sees("td", MARKUP).await;
            page.counts("main img", 0).await;
        }
        page.click("tbody a").await;
        page.sees("h1", MARKUP).await;
        page.sees("section:nth-last-child(2) td:first-child", MARKUP).await;
        page.sees("section:last-child td:first-child", MARKUP).await;
        page.click("[data-action=delete]").await;
        page.sees("dialog", MARKUP).await;
        page.counts(":is(main, dialog) img", 0).await;
        assert_eq!(page.eval("document.title").await, format!("{MARKUP} · Sentinel"));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn every_kind_of_rule_is_added_and_deleted_through_its_form() {
    let forms = [
        ("flow", "resource=a count=5 controlBehavior=3 warmUpPeriodSec=20 strategy=2 refResource=b shadow=on"),
        ("degrade", "resource=a grade=1 count=0.5 timeWindow=10"),
        ("paramFlow", "resource=a paramIdx=-1 count=3 + paramFlowItemList[0].object=gold paramFlowItemList[0].count=9"),
        ("authority", "resource=a strategy=1 limitApp=x,y"),
        ("system", "qps=900 adaptive=on"),
        ("gatewayFlow", "resource=g paramItem.parseStrategy=2 paramItem.fieldName=x-key count=7 clusterMode=on"),
        ("apiGroups", "apiName=g predicateItems[0].pattern=/api/** predicateItems[0].matchStrategy=1"),
    ];
    let expected = r#"{
        "flow": [{"resource": "a", "count": 5, "controlBehavior": 3, "warmUpPeriodSec": 20, "strategy": 2, "refResource": "b", "shadow": true}],
        "degrade": [{"resource": "a", "grade": 1, "count": 0.5, "timeWindow": 10}],
        "paramFlow": [{"resource": "a", "paramIdx": -1, "count": 3, "paramFlowItemList": [{"object": "gold", "count": 9}]}],
        "authority": [{"resource": "a", "strategy": 1, "limitApp": "x,y"}],
        "system": [{"qps": 900, "adaptive": true}],
        "gatewayFlow": [{"resource": "g", "count": 7, "paramItem": {"parseStrategy": 2, "fieldName": "x-key"}, "clusterMode": true}],
        "apiGroups": [{"apiName": "g", "predicateItems": [{"pattern": "/api/**", "matchStrategy": 1}]}]
    }"#;
    let folder = tempfile::tempdir().unwrap();
    let file = RuleFile::new(folder.path().join("rules.yaml"));
    let site = Site::with("{}", |console| console.save_to(file.writable())).await;
    browse(&format!("{}/#/rules", site.console), async |page| {
        page.sees(".heading", "are saved to the rule source").await;
        for (list, steps) in forms {
            page.click(".heading .primary").await;
            page.click(&format!("[data-list={list}]")).await;
            page.counts(".error", 0).await;
            for step in steps.split(' ') {
                match step.split_once('=') {
                    Some((name, value)) => page.fill(name, value).await,
                    None => page.click("fieldset > button").await,
                }
            }
            page.submit().await;
        }
        site.assert_rules(expected);
        assert_eq!(file.read().unwrap().rules, site.sentinel.rules());

        for left in (1..=forms.len()).rev() {
            page.counts("tbody tr", left).await;
            page.click("[data-action=delete]").await;
            page.submit().await;
        }
        site.assert_rules("{}");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_form_loses_no_field_and_no_edit_of_anothers() {
    let document = r#"{
        "flow": [
            {"resource": "a\nb", "count": 2.5, "id": "x", "limitApp": "other", "statIntervalMs": 60000, "sampleCount": 6,
                "clusterMode": true, "clusterConfig": {"flowId": 9007199254740993, "fallbackToLocalWhenFail": false}},
            {"resource": "p.*", "regex": true, "count": 9, "controlBehavior": 2, "maxQueueingTimeMs": 80, "strategy": 1, "refResource": "q"},
            {"resource": "c", "count": 4, "grade": 0},
            {"resource": "d", "count": 5, "grade": 0, "controlBehavior": "queue", "maxQueueingTimeMs": 70, "clusterMode": true},
            {"resource": "e", "count": 6, "period": "month", "counts": "calls", "tiers": {"pro": 60, "banned": 0}}],
        "degrade": [{"resource": "*", "count": 80, "slowRatioThreshold": 0.4, "timeWindow": 0.5, "minRequestAmount": 9, "statIntervalMs": 5000, "probeNum": 3}],
        "authority": [{"resource": "a", "limitApp": "x,y", "shadow": true}],
        "system": [{"qps": 9, "maxThread": 8, "avgRt": 7, "highestSystemLoad": 6, "highestCpuUsage": 0.5}],
        "paramFlow": [{"resource": "a", "paramIdx": 1, "count": 3, "durationInSec": 9, "burstCount": 4, "paramFlowItemList": [{"object": "007", "count": 0}]}],
        "gatewayFlow": [{"resource": "g", "resourceMode": 1, "count": 7, "intervalSec": 3, "controlBehavior": 2, "maxQueueingTimeoutMs": 70,
            "paramItem": {"parseStrategy": 4, "fieldName": "plan", "pattern": "free", "matchStrategy": 3, "required": true}}],
        "apiGroups": [{"apiName": "g", "predicateItems": [{"pattern": "/a"}, {"pattern": "/b.*", "matchStrategy": 2}]}]
    }"#;
    let site = Site::new(document).await;
    browse(&format!("{}/#/rules", site.console), async |page| {
        for row in 1..=site.sentinel.rules().len() {
            page.click(&format!("tr:nth-child({row}) [data-action=edit]")).await;
            page.submit().await;
            site.assert_rules(document);
        }

        let edit_meanwhile = async |theirs: &str| {
            page.click("tr:nth-child(3) [data-action=edit]").await;
            page.fill("count", "44").await;
            site.sentinel.load_rules(Rules::from_json(theirs).unwrap()).unwrap();
            page.click("dialog [type=submit]").await;
        };
        let another_rule = document.replace(r#""qps": 9"#, r#""qps": 99"#);
        edit_meanwhile(&another_rule).await;
        page.sees("tbody", "44 at once").await;
        site.assert_rules(&another_rule.replace(r#""count": 4,"#, r#""count": 44,"#));

        edit_meanwhile(document).await;
        page.sees("dialog [role=alert]", "Someone else has changed").await;
        site.assert_rules(document);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_form_overwrites_a_file_that_was_not_loaded_only_when_told_to() {
    let folder = tempfile::tempdir().unwrap();
    let (path, theirs) = (folder.path().join("rules.json"), LIMIT.replace("count", "cuont"));
    fs::write(&path, &theirs).unwrap();
    let site = Site::with(LIMIT, |console| console.save_to(RuleFile::new(&path).writable())).await;
    browse(&format!("{}/#/rules", site.console), async |page| {
        for (count, choice, toast) in [("8", "skip-save", "until the next reload"), ("9", "overwrite", "and saved")] {
            page.click("[data-action=edit]").await;
            page.fill("count", count).await;
            page.click("dialog [type=submit]").await;
            page.sees("dialog [role=alert]", "would overwrite what has not been loaded").await;
            page.sees("dialog [role=alert]", "did you mean `count`?").await;
            assert_eq!(fs::read_to_string(&path).unwrap(), theirs);
            page.click(&format!("[data-action={choice}]")).await;
            page.sees("#toasts", toast).await;
            page.sees("tbody .prose", &format!("{count} per")).await;
            site.assert_rules(&LIMIT.replace("100", count));
        }
        site.assert_rules(&fs::read_to_string(&path).unwrap());
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_form_does_not_take_a_rule_out_of_cluster_mode_unasked() {
    let shared = r#"{"flow": [{"resource": "a", "count": 100, "clusterMode": true}]}"#;
    let site = Site::new(shared).await;
    browse(&format!("{}/#/rules", site.console), async |page| {
        page.click("[data-action=edit]").await;
        page.fill("controlBehavior", "2").await;
        page.click("dialog [type=submit]").await;
        page.counts("[name=controlBehavior] + .error, .notice.good", 1).await;
        site.assert_rules(shared);

        page.fill("clusterMode", "off").await;
        page.submit().await;
        site.assert_rules(r#"{"flow": [{"resource": "a", "count": 100, "controlBehavior": 2}]}"#);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_rule_that_is_there_already_is_not_reported_as_added() {
    let site = Site::new(LIMIT).await;
    browse(&format!("{}/#/rules", site.console), async |page| {
        page.click(".heading .primary").await;
        page.fill("resource", "/products/{id}").await;
        page.fill("count", "100").await;
        page.submit().await;
        page.sees("#toasts", "Nothing changed").await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_page_asks_for_no_token_when_the_applications_own_session_ends() {
    let site = Site::new(LIMIT).await;
    let signed_in = Arc::new(AtomicBool::new(true));
    let session = signed_in.clone();
    let login = map_request(move |request: Request| {
        let signed_in = session.load(Ordering::Relaxed);
        async move { if signed_in { Ok(request) } else { Err((StatusCode::UNAUTHORIZED, "Sign in to the shop.")) } }
    });
    let console: Router = Console::new(site.sentinel.clone()).authenticated_by_app().router().unwrap();
    let url = serve(Router::new().nest_service("/sentinel", console).layer(login)).await;
    browse(&format!("{url}/sentinel"), async |page| {
        page.sees("h1", "Overview").await;
        signed_in.store(false, Ordering::Relaxed);
        page.counts("#token, .notice.bad", 1).await;
        assert_eq!(page.eval("document.querySelector('.notice.bad')?.textContent").await, "Sign in to the shop.");

        signed_in.store(true, Ordering::Relaxed);
        page.counts(".notice.bad", 0).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_keyboard_alone_signs_in_to_a_nested_console_and_steers_5000_resources() {
    let site = Site::new(r#"{"degrade": [{"resource": "*", "count": 100, "timeWindow": 5}]}"#).await;
    (0..5000).for_each(|index| site.call(&format!("job-{index}"), 1));
    let console = Console::new(site.sentinel.clone()).token(TOKEN).router().unwrap();
    let url = serve(Router::new().nest("/ops/sentinel", console)).await;
    browse(&format!("{url}/ops/sentinel"), async |page| {
        page.counts("#token:focus", 1).await;
        page.press(&format!("wrong{ENTER}")).await;
        page.sees(".error", "not this console’s token").await;
        page.press(&format!("\u{e009}a\u{e000}{TOKEN}{ENTER}")).await;

        page.sees(".pager", "1–50 of 5,000").await;
        page.counts("tbody tr", 50).await;
        page.press("/").await;
        page.press("b-4321").await;
        page.counts("tbody tr", 1).await;
        page.tab_to("tbody a").await;
        page.press(ENTER).await;
        page.sees("h1:focus", "job-4321").await;

        page.tab_to("[data-action=force-open]").await;
        page.press(ENTER).await;
        page.counts("dialog", 1).await;
        page.press(ESCAPE).await;
        page.counts("[data-action=force-open]:focus", 1).await;
        page.press(ENTER).await;
        page.tab_to("dialog [type=submit]").await;
        page.press(ENTER).await;
        page.sees(".badge", "forced open").await;
        assert!(site.sentinel.resource("job-4321").try_enter().is_err());
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn an_operator_sees_an_ejected_endpoint_and_ends_a_pause() {
    let site = Site::new("{}").await;
    let _endpoints = site.trouble_upstream("search", MARKUP);
    browse(&site.console, async |page| {
        page.sees(".notice", "Clients have ejected 1 endpoint").await;
        page.click("nav a[href='#/breakers']").await;
        page.sees(".card:last-child tbody tr:first-child", &format!("ejectedsearch{MARKUP}in 10 s1")).await;
        page.sees("tbody .badge", "paused for 30 s").await;
        page.click("[data-action=reset]").await;
        page.submit().await;
        page.sees("tbody .badge", "closed").await;
        assert!(site.sentinel.resource("paused").try_enter().is_ok());

        page.click(".card:last-child tbody a").await;
        page.sees("h1", "search").await;
        page.sees(".card:last-child tbody tr:last-child", "in servicegood").await;
        page.counts("main img", 0).await;
    })
    .await;
}
