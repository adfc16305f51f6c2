//! The client of a token service, on paused time.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::{task::JoinSet, time::sleep};
use tower_sentinel::{
    Rules, Sentinel,
    cluster::ClusterState,
    rules::{ClusterConfig, FlowRule},
};

use crate::{rig::*, store::Store};

fn per_second(count: u32) -> FlowRule {
    FlowRule::qps("r", count).cluster(ClusterConfig::total())
}

/// Offers `rate` calls a second, nine in ten to the first replica, and returns the number that pass.
async fn offer(fleet: &[Sentinel], rate: u64, seconds: u64, mut each_tick: impl FnMut(u64)) -> u64 {
    let mut calls = JoinSet::new();
    for tick in 0..1000 * seconds {
        each_tick(tick);
        for number in rate * tick / 1000..rate * (tick + 1) / 1000 {
            let replica = if number % 10 == 9 { number as usize / 10 % fleet.len() } else { 0 };
            let call = fleet[replica].call("r").origin(number.to_string()).enter();
            calls.spawn(async { call.await.is_ok() });
        }
        sleep(ms(1)).await;
    }
    calls.join_all().await.into_iter().map(u64::from).sum()
}

#[tokio::test(start_paused = true)]
async fn a_limit_is_used_and_not_passed_at_any_distance() {
    for (limit, round_trip) in [5, 1000].into_iter().flat_map(|limit| [2, 30, 70, 150].map(|millis| (limit, millis))) {
        let fleet = Store::new(ms(round_trip), Duration::ZERO).fleet::<3>(&rules![per_second(limit)]).await;
        let (passed, limit) = (offer(&fleet, 2 * u64::from(limit), 10, |_| ()).await, u64::from(limit));
        // The last calls are answered in the eleventh second.
        assert!((limit * 95 / 10..=limit * 11).contains(&passed), "{passed} of {limit} a second at {round_trip} ms");
        sleep(secs(2)).await;
        assert_eq!(offer(&fleet, limit * 6 / 10, 5, |_| ()).await, 5 * (limit * 6 / 10), "{limit} at {round_trip} ms");
        assert!(fleet.iter().all(|sentinel| sentinel.cluster_status().fallbacks == 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hundred_edits_a_second_cost_no_quota() {
    let fleet = Store::new(ms(2), Duration::ZERO).fleet::<3>(&rules![per_second(1000)]).await;
    let edit = |tick: u64| {
        let rules = rules![per_second(1000 + (tick / 10 % 2) as u32)];
        fleet
            .iter()
            .filter(|_| tick.is_multiple_of(10))
            .for_each(|sentinel| sentinel.load_rules(rules.clone()).unwrap());
    };
    let passed = offer(&fleet, 2000, 5, edit).await;
    assert!((4950..=5010).contains(&passed), "{passed}");
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_new_keys_is_shed_and_none_passes_uncounted() {
    let store = Store::new(ms(20), Duration::from_micros(100));
    let fleet = store.fleet::<1>(&rules![per_second(1).per(secs(3600)).per_origin()]).await;
    let passed = offer(&fleet, 20_000, 3, |_| ()).await;
    let status = fleet[0].cluster_status();
    assert_eq!((status.fallbacks, status.shed, store.total()), (0, 60_000 - passed, passed));
    assert!(passed >= 27_000, "the store answers 10,000 a second, and {passed} passed");
}

#[tokio::test(start_paused = true)]
async fn an_outage_admits_the_share_each_second_and_only_its_last_second_counts_afterwards() {
    let store = Store::new(ms(2), Duration::ZERO);
    let fleet = store.fleet::<2>(&rules![per_second(1000)]).await;
    store.is_down.store(true, Relaxed);
    sleep(secs(1)).await;
    assert_eq!(offer(&fleet[..1], 2000, 5, |_| ()).await, 2500);
    store.is_down.store(false, Relaxed);
    sleep(ms(300)).await;
    assert!(fleet[0].cluster_status().state == ClusterState::Connected && store.total() <= 500, "{}", store.total());
}

#[tokio::test(start_paused = true)]
async fn shutting_down_stops_the_rule_sources() {
    let (sentinel, (sender, source)) = (Sentinel::new(), futures::channel::mpsc::unbounded());
    sender.unbounded_send(Ok(Rules::new())).unwrap();
    tower_sentinel::config::watch(&sentinel, tower_sentinel::rules::RuleKind::ALL, source).await.unwrap();
    sentinel.shutdown().await;
    sleep(ms(1)).await;
    assert!(sender.is_closed());
}

#[tokio::test(start_paused = true)]
async fn the_headers_cover_a_cluster_rule_with_no_further_round_trip() {
    use tower::ServiceExt;

    let minute = |count: u32| FlowRule::qps("/", count).per(secs(60));
    let rules = rules![minute(60), minute(5).cluster(ClusterConfig::total())];
    let fleet = Store::new(ms(2), Duration::ZERO).fleet::<2>(&rules).await;
    // Between heartbeats.
    sleep(ms(100)).await;
    let before = fleet.each_ref().map(|sentinel| sentinel.cluster_status().round_trips);
    for (sentinel, (status, remaining)) in
        fleet.iter().cycle().zip([(200, "4"), (200, "3"), (200, "2"), (200, "1"), (200, "0"), (429, "0")])
    {
        let layer = tower_sentinel::axum::SentinelLayer::new(sentinel.clone()).rate_limit_headers();
        let app = axum::Router::new().route("/", axum::routing::get("ok")).layer(layer);
        let response = app.oneshot(axum::extract::Request::new(String::new())).await.unwrap();
        assert_eq!(
            (response.status().as_u16(), response.headers()["ratelimit-remaining"].to_str().unwrap()),
            (status, remaining)
        );
    }
    assert_eq!(fleet.each_ref().map(|sentinel| sentinel.cluster_status().round_trips), before.map(|before| before + 3));
    assert_eq!(fleet[1].call("/").quota().map(|quota| quota.remaining), Some(0));
}

#[tokio::test(start_paused = true)]
async fn two_rules_share_one_round_trip_and_a_refusal_outlasts_an_outer_limit() {
    let rules = rules![per_second(1), per_second(9).per(secs(60))];
    let fleet = Store::new(ms(100), Duration::ZERO).fleet::<2>(&rules).await;
    let start = tokio::time::Instant::now();
    assert!(fleet[0].call("r").enter().await.is_ok() && start.elapsed() < ms(150), "{:?}", start.elapsed());

    let (outer, mut receipt) = (Rig::new(rules![FlowRule::qps("r", 1).per(secs(3600))]), Default::default());
    outer.enter("r").add_to(&mut receipt);
    assert_eq!(fleet[1].call("r").after(&receipt).enter().await.unwrap_err().retry_after(), Some(secs(3600)));
}

#[tokio::test(start_paused = true)]
async fn a_key_is_settled_after_a_flood_of_others() {
    use tower_sentinel::adapter::Receipt;

    let store = Store::new(ms(2), Duration::ZERO);
    let [sentinel] = store.fleet(&rules![per_second(1000).per(secs(3600)).per_origin()]).await;
    let (mut receipt, call) = (Receipt::default(), |origin: &str| sentinel.call("r").origin(origin).enter());
    call("acme").await.unwrap().add_to(&mut receipt);
    let (usage, mut entry) = (receipt.usage(), call("other").await.unwrap());
    for round in 0..80 {
        let origins = Vec::from_iter((0..1000).map(|number| format!("{round}-{number}")));
        futures::future::join_all(origins.iter().map(|origin| call(origin))).await;
    }
    usage.settle(500);
    entry.settle(200);
    sleep(ms(10)).await;
    assert_eq!(store.total(), 80_700);
}
