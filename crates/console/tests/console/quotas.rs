//! One caller's quota, and its reset.

use reqwest::Method;
use serde_json::json;

use crate::{chromium::browse, site::*};

const RULES: &str = r#"{"flow": {"resource": "api", "limitApp": "other", "count": 2, "period": "day", "tiers": {"pro": 9}},
    "paramFlow": {"resource": "api", "paramIdx": 1, "count": 5, "durationInSec": 60, "paramFlowItemList": [{"object": "sk_live_1", "count": 7}]}}"#;

async fn site_with_calls() -> Site {
    let site = Site::new(RULES).await;
    (0..3)
        .for_each(|_| drop(site.sentinel.call("api").origin("acme").tier("pro").args(["a", "sk_live_1"]).try_enter()));
    site
}

#[tokio::test]
async fn the_api_reads_and_resets_a_caller_and_logs_none_of_its_text() {
    let ((log, _capturing), site) = (Log::capture(), site_with_calls().await);
    let read = async || {
        let rows = site.get("/api/quotas?resource=api&origin=acme&tier=pro&key=sk_live_1").await["rows"].clone();
        json!([rows[0]["limit"], rows[0]["used"], rows[1]["limit"], rows[1]["used"]])
    };
    let reset = async |caller| status(site.request(Method::POST, "/api/quotas/reset").json(&caller)).await;
    assert_eq!(read().await, json!([7, 3, 9, 3]));
    assert_eq!(reset(json!({"resource": "api", "key": "sk_live_1"})).await, 200);
    assert_eq!(read().await, json!([7, 0, 9, 3]));
    assert_eq!(
        [reset(json!({"resource": "api"})).await, reset(json!({"resource": "no", "origin": "acme"})).await],
        [400, 404]
    );

    assert_eq!(status(site.put_rules(&RULES.replace("\"count\": 7", "\"count\": 8"))).await, 200);
    assert_eq!(["reset a quota", "changed the rules", "sk_live"].map(|text| log.lines_with(text).len()), [1, 1, 0]);
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_page_looks_a_caller_up_and_resets_it() {
    let site = site_with_calls().await;
    browse(&format!("{}/#/resource?name=api", site.console), async |page| {
        page.click("[data-action=quota]").await;
        page.fill("origin", "acme").await;
        page.fill("tier", "pro").await;
        page.click("[data-action=look-up]").await;
        page.sees("dialog table", "3 of 9").await;
        page.submit().await;
    })
    .await;
    assert_eq!(site.sentinel.call("api").origin("acme").quota().map(|quota| quota.used), Some(0));
}
