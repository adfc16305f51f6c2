//! Limits are exact however many threads race for them.

use std::{
    sync::{
        Arc, Barrier,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use tower_sentinel::{
    BreakerState, CallInfo, Refusal, Rules, Sentinel, Slot, Stage,
    rules::{DegradeRule, FlowRule, KeyedLimit, ParamFlowRule, SystemRule},
};

use crate::rig::*;

/// Runs `work` on so many threads, which start together. What they return lives until all have finished.
fn race<T: Send>(threads: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    let barrier = Barrier::new(threads);
    thread::scope(|scope| {
        let racers: Vec<_> = (0..threads).map(|_| scope.spawn(|| (barrier.wait(), work()).1)).collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).collect()
    })
}

#[test]
fn a_hundred_threads_at_one_instant_get_exactly_the_limit() {
    let cases = [
        (rules![FlowRule::qps("r", 20)], 20),
        (rules![FlowRule::concurrency("r", 4)], 4),
        (rules![FlowRule::qps("r", 7).per_origin()], 7),
        (rules![ParamFlowRule::new("r", 0, KeyedLimit::concurrency(10))], 10),
        (rules![SystemRule::new().qps(30)], 30),
        (rules![SystemRule::new().max_thread(4)], 5),
    ];
    for (rules, limit) in cases {
        let rig = Rig::new(rules);
        let entries = race(100, || rig.call("r").origin("a").arg("new").inbound().try_enter());
        assert_eq!(entries.iter().flatten().count(), limit, "{:?}", rig.rules());
        assert_eq!(rig.stats("r").in_flight, limit as u64);
    }
}

#[test]
fn of_a_thousand_threads_after_an_idle_spell_one_gets_the_pacers_turn() {
    let rig = Rig::new(rules![FlowRule::qps("r", 1).pace(ms(500))]);
    rig.passes("r", 1);
    rig.at(60_000);
    assert_eq!(race(1000, || rig.call("r").admit()).iter().filter_map(wait_of).count(), 1);
}

#[test]
fn a_high_limit_is_neither_exceeded_nor_cut_short_and_no_call_goes_uncounted() {
    let rig = Rig::new(rules![FlowRule::qps("r", 20_000)]);
    for second in 0..3 {
        rig.at(second * 1000);
        assert_eq!(race(8, || rig.passes("r", 4000)).iter().sum::<usize>(), 20_000);
    }
    let total = rig.stats("r").total;
    assert_eq!((total.passed, total.completed, total.blocked), (60_000, 60_000, 36_000));
}

#[test]
fn hot_keys_get_exactly_their_limits_through_their_leases() {
    let by_origin = |count: u32| Rules::new().with(FlowRule::qps("r", count).per_origin().tier("low", count / 2));
    let by_arg = |count: u32| Rules::new().with(ParamFlowRule::new("r", 0, KeyedLimit::qps(count.into())));
    let rules: [&dyn Fn(u32) -> Rules; 2] = [&by_origin, &by_arg];
    // More keys than shards, so that some take a lease from each other.
    for (rules, keys) in rules.into_iter().flat_map(|rules| [(rules, 1), (rules, 3), (rules, 60)]) {
        let (limit, names) = (60_000 / keys as u32, Vec::from_iter((0..keys).map(|key| format!("key {key}"))));
        let rig = Rig::new(rules(4 * limit));
        let call = |index: usize| rig.call("r").origin(&names[index % keys]).arg(&names[index % keys]);
        let passes = |calls| {
            race(4, || (0..calls).filter(|&index| call(index).try_enter().is_ok()).count()).iter().sum::<usize>()
        };

        // A lower threshold meets what has been used, and not what was leased.
        assert_eq!(passes(12_000), 48_000);
        rig.load_rules(rules(limit)).unwrap();
        assert_eq!(passes(12_000), 12_000);

        rig.at(2000);
        assert_eq!(passes(12_000), 48_000);
        assert!((0..keys).all(|key| call(key).quota().unwrap().remaining == u64::from(limit) / 5));
        assert_eq!(passes(600), 2400);
        let low = call(0).tier("low").try_enter();
        assert_eq!(low.is_ok(), rig.rules().flow.is_empty());
        assert_eq!(passes(12_000) + usize::from(low.is_ok()), 9600);
    }
}

#[test]
fn a_concurrency_limit_holds_through_churn_and_ends_with_every_slot_free() {
    let (rig, running) = (Rig::new(rules![FlowRule::concurrency("r", 12)]), AtomicUsize::new(0));
    race(8, || {
        for _ in 0..2000 {
            let entries = hold(5, || rig.call("r"));
            assert!(running.fetch_add(entries.len(), Ordering::SeqCst) + entries.len() <= 12);
            thread::yield_now();
            running.fetch_sub(entries.len(), Ordering::SeqCst);
        }
    });
    assert_eq!(hold(20, || rig.call("r")).len(), 12);
}

#[test]
fn a_breaker_counts_the_successes_of_every_thread() {
    let rig = Rig::new(rules![DegradeRule::error_ratio("r", 0.01, secs(10))]);
    race(4, || rig.passes("r", 2475));
    (0..100).for_each(|_| rig.fail("r"));
    assert_eq!(rig.states("r"), [BreakerState::Closed]);
    rig.fail("r");
    assert_eq!(rig.states("r"), [BreakerState::Open]);
    assert_eq!(race(50, || rig.at(10_000).call("r").try_enter()).iter().flatten().count(), 1);
}

#[test]
fn reloads_during_traffic_grant_no_extra_call() {
    let limit = |other: u32| -> Rules { rules![FlowRule::qps("r", 5000), FlowRule::concurrency("r", 100 + other)] };
    let rig = Rig::new(limit(0));
    let passed = race(4, || (0..100).map(|round| (rig.load(limit(round)), rig.passes("r", 30)).1).sum::<usize>());
    assert_eq!(passed.iter().sum::<usize>(), 5000);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn entries_cross_await_points_and_end_in_any_order_on_any_thread() {
    let rig = Rig::new(rules![FlowRule::concurrency("a", 1), FlowRule::concurrency("b", 1)]);
    let (a, b) = (rig.resource("a"), rig.resource("b"));
    let task = tokio::spawn(async move {
        let (first, second) = (a.enter().await.unwrap(), b.call().origin("web").enter().await.unwrap());
        tokio::task::spawn_blocking(|| drop(first)).await.unwrap();
        second
    });
    drop(task.await.unwrap());
    assert_eq!(["a", "b"].map(|name| (rig.stats(name).in_flight, rig.passes(name, 1))), [(0, 1); 2]);
    assert_eq!(rig.resource("b").origins()["web"].in_flight, 0);
}

/// Holds up a call from the origin `slow` after it has read the clock, between two meetings at the barrier.
struct Stall(Arc<Barrier>);

impl Slot for Stall {
    type Hold = ();

    fn check(&self, call: &CallInfo<'_>) -> Result<(), Refusal> {
        if call.origin().is_some_and(|origin| origin.as_str() == "slow") {
            self.0.wait();
            self.0.wait();
        }
        Ok(())
    }
}

#[test]
fn a_call_that_is_overtaken_and_then_refused_hands_its_token_back() {
    let barrier = Arc::new(Barrier::new(2));
    let rules = rules![ParamFlowRule::new("r", 0, KeyedLimit::qps(3)), FlowRule::qps("r", 0).origin("slow")];
    let rig = Rig::build(Sentinel::builder().slot(Stage::Authority.order(), Stall(barrier.clone())), rules);
    thread::scope(|scope| {
        scope.spawn(|| refusal(rig.call("r").origin("slow").arg("v")));
        barrier.wait();
        rig.at(1).passes_with("r", "v", 1);
        barrier.wait();
    });
    assert_eq!(rig.passes_with("r", "v", 9), 2);
}
