//! Handlers that wait for one of ten connections, and keep it for 20 ms.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{Router, body::Body, http::StatusCode, response::Response, routing::get};
use futures::{FutureExt, stream};
use tokio::{
    sync::Semaphore,
    task::{JoinHandle, yield_now},
};
use tower_sentinel::{AdaptiveLimit, BlockKind, Blocked, ManualClock, Rules, Sentinel, axum::SentinelLayer};

use crate::{ADAPTIVE, SHADOW, load, send, sentinel_with};

struct Shop {
    sentinel: Sentinel,
    clock: ManualClock,
    app: Router,
}

impl Shop {
    fn new(rules: &str) -> Self {
        let (sentinel, clock) = sentinel_with(rules);
        let (pool, time) = (Arc::new(Semaphore::new(10)), sentinel.clock().clone());
        let query = async move || {
            let _connection = pool.acquire().await;
            time.sleep(Duration::from_millis(20)).await;
        };
        let app = Router::new()
            .route("/query", get(query))
            .route("/other", get(async || ()))
            .route("/events", get(async || Body::from_stream(stream::pending::<Result<String, Infallible>>())))
            .layer(SentinelLayer::new(sentinel.clone()));
        Self { sentinel, clock, app }
    }

    /// Sends twice what the pool can serve, for `millis`.
    async fn overload(&self, millis: usize) -> Vec<JoinHandle<Response>> {
        let mut requests = Vec::new();
        for _ in 0..millis {
            requests.push(send(&self.app, "/query"));
            self.tick().await;
        }
        requests
    }

    async fn tick(&self) {
        self.clock.advance(Duration::from_millis(1));
        for _ in 0..4 {
            yield_now().await;
        }
    }

    fn state(&self, route: &str) -> AdaptiveLimit {
        self.sentinel.resource(route).adaptive_limit().unwrap()
    }
}

fn answered(requests: Vec<JoinHandle<Response>>, status: StatusCode) -> usize {
    requests.into_iter().filter_map(|request| request.now_or_never()).flatten().filter(|r| r.status() == status).count()
}

#[tokio::test]
async fn a_full_pool_gets_a_limit_and_other_routes_do_not() {
    let shop = Shop::new(ADAPTIVE);
    shop.overload(2000).await;
    let limit = shop.state("/query").limit.unwrap();
    assert!((11..=20).contains(&limit), "{limit}");

    assert!((30..=60).contains(&answered(shop.overload(100).await, StatusCode::SERVICE_UNAVAILABLE)));
    assert_eq!(send(&shop.app, "/other").await.unwrap().status(), StatusCode::OK);
    assert_eq!(shop.state("/other").limit, None);
}

#[tokio::test]
async fn the_limit_survives_a_reload_of_other_rules() {
    let shop = Shop::new(ADAPTIVE);
    shop.overload(1000).await;
    let before = shop.state("/query");
    load(
        &shop.sentinel,
        r#"{"system": [{"adaptive": true, "qps": 1e6}], "flow": [{"resource": "/query", "count": 1e6}]}"#,
    );
    assert!(before.limit.is_some());
    assert_eq!(shop.state("/query"), before);
}

#[tokio::test]
async fn waiting_calls_are_answered_after_the_rule_is_removed_or_made_a_shadow() {
    for rules in ["{}", SHADOW] {
        let shop = Shop::new(ADAPTIVE);
        let requests = shop.overload(1500).await;
        assert!(shop.state("/query").waiting > 0);
        load(&shop.sentinel, rules);
        for _ in 0..500 {
            shop.tick().await;
        }
        assert!(requests.iter().all(JoinHandle::is_finished));
        assert_eq!(shop.sentinel.resource("/query").stats().in_flight, 0);
    }
}

#[tokio::test]
async fn callers_that_hang_up_leave_nothing_behind() {
    let shop = Shop::new(ADAPTIVE);
    let requests = shop.overload(600).await;
    assert!(shop.state("/query").waiting > 0);
    for request in requests.into_iter().rev() {
        request.abort();
        drop(request.await);
    }
    shop.clock.advance(Duration::from_secs(3));
    let AdaptiveLimit { limit, running, waiting, .. } = shop.state("/query");
    assert_eq!((limit, running, waiting), (None, 0, 0));
}

#[tokio::test]
async fn a_call_that_a_later_rule_refuses_gives_its_slot_back() {
    let shop = Shop::new(r#"{"system": [{"adaptive": true}], "flow": [{"resource": "job", "count": 0}]}"#);
    assert!(shop.sentinel.call("job").inbound().try_enter().is_err());
    assert_eq!(shop.state("job").running, 0);
}

#[tokio::test]
async fn a_stream_holds_no_slot_after_its_headers() {
    let shop = Shop::new(ADAPTIVE);
    let _streaming = send(&shop.app, "/events").await.unwrap();
    assert_eq!(shop.sentinel.resource("/events").stats().in_flight, 1);
    assert_eq!(shop.state("/events").running, 0);
}

#[tokio::test]
async fn a_shadow_rule_keeps_no_call_waiting() {
    let shop = Shop::new(SHADOW);
    assert_eq!(answered(shop.overload(2000).await, StatusCode::SERVICE_UNAVAILABLE), 0);
    let state = shop.state("/query");
    assert!(state.limit.is_some() && state.waiting == 0, "{state:?}");
    assert!(shop.sentinel.resource("/query").stats().in_flight > 900);
    assert!(shop.sentinel.resource("/query").snapshot().would_block(BlockKind::System) > 500);
}

#[test]
fn calls_that_cannot_wait_are_shed_as_well() {
    let (sentinel, clock) = sentinel_with(ADAPTIVE);
    let mut running = std::collections::VecDeque::new();
    for millisecond in 0..5000 {
        running.extend(sentinel.call("job").inbound().try_enter());
        clock.advance(Duration::from_millis(1));
        if millisecond % 2 == 1 {
            running.pop_front();
        }
    }
    assert!(running.len() < 20, "{}", running.len());
}

#[test]
fn outbound_calls_are_not_watched() {
    let (sentinel, _) = sentinel_with(ADAPTIVE);
    let _entry = sentinel.call("upstream").try_enter().unwrap();
    assert_eq!(sentinel.resource("upstream").adaptive_limit().unwrap().running, 0);
}

#[tokio::test]
async fn a_flow_rule_finds_the_limit_of_an_outbound_resource() {
    let json = r#"{"flow": [{"resource": "query", "adaptive": true}]}"#;
    let (shop, pool) = (Shop::new(json), Arc::new(Semaphore::new(4)));
    let mut calls = Vec::new();
    for _ in 0..3000 {
        let (sentinel, pool) = (shop.sentinel.clone(), pool.clone());
        calls.push(tokio::spawn(async move {
            let _entry = sentinel.call("query").enter().await?;
            let _connection = pool.acquire().await;
            sentinel.clock().sleep(Duration::from_millis(20)).await;
            Ok::<_, Blocked>(())
        }));
        shop.tick().await;
    }
    let before = shop.state("query");
    assert!((4..=8).contains(&before.limit.unwrap()), "{before:?}");
    let refusal = calls.into_iter().filter_map(|call| call.now_or_never()?.unwrap().err()).next().unwrap();
    assert_eq!(refusal.kind(), BlockKind::Flow);
    assert_eq!(shop.sentinel.scheduling_delay(), None);

    load(&shop.sentinel, &json.replace("]}", r#", {"resource": "query", "count": 100, "grade": 0}]}"#));
    assert_eq!(shop.state("query"), before);
}

#[tokio::test]
async fn a_call_that_another_rule_paces_holds_no_slot_meanwhile() {
    let paced = r#"{"resource": "/other", "count": 1, "controlBehavior": "pace", "maxQueueingTimeMs": 60000}"#;
    let shop = Shop::new(&format!(r#"{{"system": [{{"adaptive": true}}], "flow": [{paced}]}}"#));
    let requests: Vec<_> = (0..10).map(|_| send(&shop.app, "/other")).collect();
    shop.tick().await;
    assert_eq!(shop.state("/other").running, 0);
    for _ in 0..10_000 {
        shop.tick().await;
    }
    assert_eq!(answered(requests, StatusCode::OK), 10);
}

#[test]
fn an_adaptive_flow_rule_takes_no_other_shaping() {
    let json = r#"{"flow": [{"resource": "query", "adaptive": true, "limitApp": "other"}]}"#;
    assert!(Rules::from_json(json).unwrap_err().to_string().contains("must be left out with adaptive"));
}
