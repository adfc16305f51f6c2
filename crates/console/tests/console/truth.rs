//! The page never shows what is not so. Each test runs at a desktop's width and at a phone's.

use serde_json::json;
use tower_sentinel_core::Rules;

use crate::{
    chromium::at_both_widths,
    proxy::{Proxy, Upstream},
    site::Site,
};

const BREAKER: &str = r#"{"degrade": [{"resource": "pay", "grade": 1, "count": 0.5, "timeWindow": 5}]}"#;

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn going_back_from_a_chart_leaves_a_live_overview() {
    at_both_widths(async |page| {
        let site = Site::new("{}").await;
        site.load("/products/1", 1).await;
        page.open(&site.console).await;
        page.click("tbody a").await;
        page.sees("h1", "/products/{id}").await;
        page.click(".plot").await;
        page.back().await;
        page.sees("h1", "Overview").await;
        site.load("/products/1", 7).await;
        site.next_second();
        page.sees(".tile:first-child b", "8").await;
        page.sees("#liveness", "Live").await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn after_a_restart_the_new_process_is_shown() {
    at_both_widths(async |page| {
        for (rules, selector, text) in
            [(BREAKER, "tbody .badge.good", "closed"), ("{}", ".notice", "no resource of this name")]
        {
            let (old, new) = (Site::new(BREAKER).await, Site::new(rules).await);
            old.call("pay", 12);
            old.sentinel.resource("pay").breakers()[0].force_open();
            let proxy = Proxy::to(&old.console).await;
            page.open(&format!("{}/#/resource?name=pay", proxy.url)).await;
            page.sees(".badge", "forced open").await;
            proxy.set(Upstream::At(new.console.clone()));
            page.sees(selector, text).await;
            page.lacks("main", "forced open").await;
            page.lacks("main", "12 in the last minute").await;
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_hang_and_a_proxys_502_are_offline_until_the_process_is_back() {
    at_both_widths(async |page| {
        let site = Site::new("{}").await;
        let proxy = Proxy::to(&site.console).await;
        page.open(&proxy.url).await;
        for fault in [Upstream::Hung, Upstream::Stopped] {
            page.sees("#liveness", "Live").await;
            proxy.set(fault);
            page.sees("#liveness", "Offline").await;
            page.in_view(".alarms .notice").await;
            page.sees("title", "Offline").await;
            page.lacks("body", "Bad Gateway").await;
            proxy.set(Upstream::At(site.console.clone()));
        }
        page.sees("#liveness", "Live").await;
        page.counts(".alarms", 0).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_breaker_can_be_forced_before_its_first_call_and_only_while_its_rule_stands() {
    let two = r#"{"degrade": [
        {"resource": "pay", "grade": 1, "count": 0.5, "timeWindow": 5},
        {"resource": "pay", "grade": 2, "count": 9, "timeWindow": 5}]}"#;
    at_both_widths(async |page| {
        let site = Site::new(two).await;
        page.open(&format!("{}/#/breakers", site.console)).await;
        page.counts("[data-action=force-closed]", 2).await;
        page.click("[data-action=force-closed]").await;
        let mut rules = site.sentinel.rules();
        rules.degrade.remove(0);
        site.sentinel.load_rules(rules).unwrap();
        page.click("dialog [type=submit]").await;
        page.sees("dialog [role=alert]", "changed or deleted").await;
        assert!(!site.sentinel.resource("pay").breakers()[0].is_forced());
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn protection_that_is_off_cannot_be_missed() {
    at_both_widths(async |page| {
        let site = Site::new(BREAKER).await;
        (0..60).for_each(|index| site.call(&format!("job-{index}"), 1));
        site.sentinel.set_enabled(false);
        site.sentinel.resource("pay").breakers()[0].force_closed();
        for route in ["", "tree", "breakers", "callers", "rules"] {
            page.open(&format!("{}/#/{route}", site.console)).await;
            page.counts("h1", 1).await;
            page.counts(".alarms .notice", 2).await;
            page.eval("scrollTo(0, 1e6)").await;
            page.in_view(".alarms").await;
            page.sees("title", "Protection off · ⚠ Forced closed").await;
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_refused_caller_is_found_among_busy_ones() {
    at_both_widths(async |page| {
        let site = Site::new(r#"{"authority": [{"resource": "api", "limitApp": "outcast", "strategy": 1}]}"#).await;
        let origins = (0..60).map(|index| format!("busy-{}", index % 12)).chain(["outcast".into()]);
        origins.for_each(|origin| drop(site.sentinel.call("api").origin(origin).try_enter()));
        page.open(&format!("{}/#/resource?name=api", site.console)).await;
        page.sees("section:last-child tbody tr:first-child", "outcast").await;
        page.open(&format!("{}/#/callers", site.console)).await;
        page.sees("tbody tr:first-child", "busy-").await;
        page.click("th:last-child button").await;
        page.sees("tbody tr:first-child", "outcast").await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn long_names_are_shown_whole_beside_their_limits_and_figures() {
    let route =
        |end| format!("/api/v2/organizations/{{organization}}/projects/{{project}}/environments/{{environment}}/{end}");
    let rules = json!({
        "flow": [
            {"resource": route("a"), "count": 10, "limitApp": "other"},
            {"resource": route("b"), "count": 5, "statIntervalMs": 60000},
            {"resource": route("c"), "adaptive": true}],
    });
    at_both_widths(async |page| {
        let site = Site::new(&rules.to_string()).await;
        ["a", "b", "c"].into_iter().for_each(|end| site.call(&route(end), 1));
        page.open(&site.console).await;
        for limit in ["10/s for each origin", "5/min", "adaptive"] {
            page.sees(".threshold", limit).await;
        }
        page.fits(".name, .scroll, html").await;
        page.eval("document.querySelector('table').scrollIntoView()").await;
        page.in_view("th:nth-child(4)").await;
        page.sees("th:nth-child(4)", "Blocked").await;

        page.click("nav a[href='#/rules']").await;
        page.click("tr:nth-child(2) [data-action=delete]").await;
        page.sees("dialog .name", &route("b")).await;
        page.fits("dialog .name, dialog").await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_list_keeps_its_search_and_page_and_a_search_finds_what_is_collapsed() {
    at_both_widths(async |page| {
        let site = Site::new("{}").await;
        (0..120).for_each(|index| site.call(&format!("job-{index}"), 1));
        site.call("other", 1);
        page.open(&site.console).await;
        page.search("job ").await;
        page.sees(".pager", "1–50 of 120").await;
        page.click(".pager button:last-child").await;
        page.sees(".pager", "51–100 of 120").await;
        page.reload().await;
        page.sees(".pager", "51–100 of 120").await;
        page.click("tbody a").await;
        page.sees("h1", "job-").await;
        page.back().await;
        page.sees(".pager", "51–100 of 120").await;

        page.click("nav a[href='#/tree']").await;
        page.click("button.toggle").await;
        page.counts("tbody tr", 1).await;
        page.search("job-77").await;
        page.sees("tbody", "job-77").await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn each_shadow_system_rule_has_its_own_count() {
    let rules = r#"{"system": [{"qps": 2, "shadow": true}, {"qps": 5, "shadow": true}]}"#;
    at_both_widths(async |page| {
        let site = Site::new(rules).await;
        site.load("/products/1", 4).await;
        // A reload leaves each rule its own window.
        let more = rules.replace("]}", r#"], "flow": [{"resource": "other", "count": 1}]}"#);
        site.sentinel.load_rules(Rules::from_json(&more).unwrap()).unwrap();
        site.load("/products/1", 4).await;
        page.open(&format!("{}/#/rules?list=system", site.console)).await;
        page.sees("tbody tr:first-child", "would block 6").await;
        page.sees("tbody tr:last-child", "would block 3").await;
    })
    .await;
}
