//! The readings, the breakers and the switch.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use crate::site::{Log, Site, answer, status};

fn column<'a>(page: &'a Value, name: &str) -> Vec<&'a str> {
    page["rows"].as_array().unwrap().iter().map(|row| row[name].as_str().unwrap()).collect()
}

#[tokio::test]
async fn resources_are_searched_sorted_and_paged() {
    let site = Site::new("{}").await;
    [("apple", 2), ("Grape", 3), ("mango", 9), ("papaya", 1)].iter().for_each(|(name, calls)| site.call(name, *calls));
    site.next_second();
    assert_eq!(column(&site.get("/api/resources?sort=passed").await, "name"), ["mango", "Grape", "apple", "papaya"]);
    let page = site.get("/api/resources?search=AP&sort=passed&reverse=true&offset=1&limit=1").await;
    assert_eq!((column(&page, "name"), &page["total"]), (vec!["apple"], &json!(3)));
    assert_eq!(status(site.request(Method::GET, "/api/resources?sort=colour")).await, 400);
}

#[tokio::test]
async fn a_resource_shows_whole_seconds_its_tightest_limit_and_why_it_blocked() {
    let flow = [
        json!({"resource": "orders", "count": 3}),
        json!({"resource": "ord.*", "regex": true, "count": 120, "statIntervalMs": 60_000}),
        json!({"resource": "orders", "count": 1, "shadow": true}),
        json!({"resource": "orders", "count": 1, "limitApp": "web"}),
        json!({"resource": "reports", "count": 1, "strategy": "relate", "refResource": "orders"}),
    ];
    let site = Site::new(&json!({"flow": flow, "system": [{"qps": 1}]}).to_string()).await;
    site.call("orders", 2);
    site.clock.advance(Duration::from_millis(700));
    site.call("orders", 3);
    site.next_second();
    site.call("orders", 1);

    let orders = site.get("/api/resource?name=orders").await;
    let (second, history) = (&orders["stats"]["second"], orders["history"].as_array().unwrap());
    assert_eq!((&second["passed"], &second["blocked"]), (&json!(3), &json!(2)));
    assert_eq!((history.len(), &history[58]["passed"], &history[57]["passed"]), (59, &json!(3), &json!(0)));
    assert_eq!(orders["limits"]["perSecond"], 2.0);
    assert_eq!(orders["blockedBy"], json!({"flow": 2}));
    assert_eq!(orders["rules"].as_array().unwrap().len(), 4, "a rule that only measures it is not its own");
}

#[tokio::test]
async fn asking_about_a_name_makes_no_resource() {
    let site = Site::new("{}").await;
    assert_eq!(status(site.request(Method::GET, "/api/resource?name=ghost")).await, 404);
    assert_eq!(site.get("/api/origins?resource=ghost").await["total"], 0);
    assert!(site.sentinel.find_resource("ghost").is_none());
}

#[tokio::test]
async fn origins_and_hot_keys_come_busiest_first() {
    let site = Site::new(r#"{"paramFlow": [{"resource": "orders", "paramIdx": 0, "count": 1}]}"#).await;
    let orders = site.sentinel.resource("orders");
    for (origin, key, calls) in [("app", "a", 3), ("web", "b", 6)] {
        (0..calls).for_each(|_| drop(orders.call().origin(origin).arg(key).try_enter()));
    }
    assert_eq!(column(&site.get("/api/origins").await, "origin"), ["web", "app"]);
    let keys = site.get("/api/hot-keys?resource=orders").await;
    assert_eq!((column(&keys, "key"), &keys["rows"][0]["blocked"]), (vec!["b", "a"], &json!(5)));
}

#[tokio::test]
async fn a_large_tree_keeps_its_busiest_branches_and_a_search_finds_the_rest() {
    let site = Site::new("{}").await;
    site.sentinel.resource("checkout").try_enter().unwrap().in_scope(|| site.call("payments", 1));
    (0..300).for_each(|index| site.call(&format!("job-{index:03}"), if index == 299 { 5 } else { 2 }));

    let entrance = &site.get("/api/tree").await["children"][0];
    assert_eq!((&entrance["omitted"], &entrance["children"][99]["name"]), (&json!(201), &json!("job-299")));
    let found = &site.get("/api/tree?search=paym").await["children"][0]["children"];
    assert_eq!((&found[0]["name"], &found[0]["children"][0]["name"]), (&json!("checkout"), &json!("payments")));
    assert_eq!(found.as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_breaker_is_forced_and_reset() {
    let (log, _capturing) = Log::capture();
    let site =
        Site::new(r#"{"degrade": [{"resource": "*", "grade": "error-count", "count": 9, "timeWindow": 5}]}"#).await;
    site.load("/broken", 1).await;
    site.load("/products/1", 1).await;
    let act = |command: Value| answer(site.request(Method::POST, "/api/breakers").json(&command));

    let (_, row) = act(json!({"resource": "/products/{id}", "action": "force-open"})).await;
    assert_eq!((&row["state"], &row["forced"]), (&json!("open"), &json!(true)));
    assert_eq!(site.load("/products/1", 1).await, [(503, 1)].into());
    assert_eq!(column(&site.get("/api/breakers").await, "resource"), ["/products/{id}", "/broken"]);

    act(json!({"resource": "/products/{id}", "action": "reset"})).await;
    assert_eq!(site.load("/products/1", 1).await, [(200, 1)].into());
    act(json!({"resource": "/broken", "action": "force-closed"})).await;
    assert_eq!(site.load("/broken", 30).await, [(500, 30)].into());
    assert_eq!(act(json!({"resource": "/broken", "index": 1, "action": "reset"})).await.0, 404);
    assert_eq!(log.lines_with(r#"before="forced open" after="closed""#).len(), 1);
}

#[tokio::test]
async fn a_breaker_can_be_forced_before_its_first_call() {
    let site = Site::new(r#"{"degrade": [{"resource": "payments", "grade": 2, "count": 5, "timeWindow": 10}]}"#).await;
    let force =
        |name| site.request(Method::POST, "/api/breakers").json(&json!({"resource": name, "action": "force-open"}));
    assert_eq!((status(force("payments")).await, status(force("ghost")).await), (200, 404));
    assert!(site.sentinel.resource("payments").try_enter().is_err());
    assert!(site.sentinel.find_resource("ghost").is_none());
}

#[tokio::test]
async fn the_switch_lets_everything_pass() {
    let (log, _capturing) = Log::capture();
    let site = Site::new(r#"{"flow": [{"resource": "/products/{id}", "count": 0}]}"#).await;
    assert_eq!(site.load("/products/1", 1).await, [(429, 1)].into());
    assert_eq!(status(site.request(Method::PUT, "/api/switch").json(&json!({"enabled": false}))).await, 200);
    assert_eq!(site.load("/products/1", 1).await, [(200, 1)].into());
    assert_eq!(site.get("/api/switch").await, json!({"enabled": false}));
    assert_eq!(log.lines_with("before=true after=false").len(), 1);
}

#[tokio::test]
async fn a_malformed_request_gets_a_problem_document_with_the_cause() {
    let site = Site::new("{}").await;
    for (request, expected, cause) in [
        (site.request(Method::GET, "/api/resources?sort=size"), 400, "size"),
        (site.request(Method::PUT, "/api/rules?sav=false").body("{}"), 400, "sav"),
        (site.request(Method::PUT, "/api/switch").json(&json!({"on": false})), 422, "enabled"),
        (site.request(Method::POST, "/api/breakers").body("{}"), 415, "application/json"),
    ] {
        let (code, problem) = answer(request).await;
        assert!(code == expected && problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
}
