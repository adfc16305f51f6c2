//! Quotas against a model, and what `Retry-After` promises.

use std::collections::BTreeMap;

use futures::FutureExt;
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};
use tower_sentinel::{
    Admission, Entry, Rules,
    rules::{Counts, FlowRule, KeyedLimit, ParamFlowRule, Period, Rule},
};

use crate::rig::*;

const TIERS: [&str; 3] = ["free", "pro", "max"];
const BUCKET: u64 = 500;
const BUCKETS: u64 = 4;

#[derive(Clone, Debug)]
enum Step {
    Call { origin: u8, tier: usize, estimate: u32 },
    Settle(Index, u32),
    Reset(u8),
    Advance(u64),
    Reload([u32; 3]),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => (0..2_u8, 0..3_usize, 0..20_u32).prop_map(|(origin, tier, estimate)| Step::Call { origin, tier, estimate }),
        4 => (any::<Index>(), prop_oneof![Just(0), 0..60_u32]).prop_map(|(call, cost)| Step::Settle(call, cost)),
        1 => (0..2_u8).prop_map(Step::Reset),
        3 => (0..1500_u64).prop_map(Step::Advance),
        1 => [0..60_u32, 0..120_u32, 0..200_u32].prop_map(Step::Reload),
    ]
}

fn tiered([free, pro, max]: [u32; 3]) -> Rules {
    let rule =
        |count: u32| FlowRule::qps("r", count).per(ms(BUCKET * BUCKETS)).sample_count(BUCKETS as u32).per_origin();
    rules![rule(free).tier("pro", pro).tier("max", max), rule(8).counts(Counts::Calls)]
}

/// What a caller has used in each bucket, of cost and of calls.
type Used = BTreeMap<u64, [u64; 2]>;

fn in_window(used: &Used, now: u64) -> [u64; 2] {
    [0, 1].map(|which| {
        used.iter().filter(|(bucket, _)| **bucket + BUCKETS > now / BUCKET).map(|(_, used)| used[which]).sum()
    })
}

fn limit() -> impl Strategy<Value = Rule> {
    (0..6, 3..12_u32, prop::sample::select(vec![1, 2, 7, 60, 3600]), 1..5_u32).prop_map(
        |(sort, count, seconds, buckets)| {
            let flow = FlowRule::qps("r", count).per(secs(seconds)).sample_count(buckets);
            match sort {
                0 => flow.into(),
                1 => flow.per_origin().tier("pro", 2 * count).into(),
                2 => flow.counts(Counts::Calls).into(),
                3 => FlowRule::qps("r", 3 * count).period(Period::Day).into(),
                4 => ParamFlowRule::new("r", 0, KeyedLimit::qps(count.into()).per(secs(seconds)).burst(buckets.into()))
                    .into(),
                _ => FlowRule::qps("r", count).per(secs(seconds)).pace(ms(1)).into(),
            }
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn tiers_settling_and_resets_follow_the_model(steps in vec(step(), 1..200)) {
        let (mut limits, mut now, mut used) = ([20, 60, 150], 0, [Used::new(), Used::new()]);
        let (rig, mut open) = (Rig::new(tiered(limits)), Vec::<(Entry, usize, u64, u32)>::new());
        let mut reset_at = [0, 0];
        let call = |origin: u8, tier: usize| rig.call("r").origin(origin.to_string()).tier(TIERS[tier]);
        for step in steps {
            match step {
                Step::Call { origin, tier, estimate } => {
                    let [cost, calls] = in_window(&used[origin as usize], now);
                    let entry = call(origin, tier).count(estimate).try_enter();
                    prop_assert_eq!(entry.is_ok(), cost + u64::from(estimate) <= limits[tier].into() && calls < 8);
                    if let Ok(entry) = entry {
                        let bucket = used[origin as usize].entry(now / BUCKET).or_default();
                        *bucket = [bucket[0] + u64::from(estimate), bucket[1] + 1];
                        open.push((entry, origin.into(), now, estimate));
                    }
                }
                Step::Settle(which, cost) if !open.is_empty() => {
                    let (mut entry, origin, at, estimate) = open.swap_remove(which.index(open.len()));
                    entry.settle(cost);
                    let counted = &mut used[origin].entry(if cost > estimate { now / BUCKET } else { at / BUCKET }).or_default()[0];
                    if cost > estimate || at >= reset_at[origin] {
                        *counted = (*counted + u64::from(cost)).saturating_sub(estimate.into());
                    }
                }
                Step::Settle(..) => {}
                Step::Reset(origin) => {
                    call(origin, 0).reset().now_or_never().unwrap().unwrap();
                    used[origin as usize].clear();
                    reset_at[origin as usize] = now;
                }
                Step::Advance(by) => {
                    now += by;
                    rig.at(now);
                }
                Step::Reload(new) => {
                    limits = new;
                    rig.load(tiered(limits));
                }
            }
            for origin in 0..2 {
                let quotas = call(origin, 1).quotas().now_or_never().unwrap().unwrap();
                prop_assert_eq!([quotas[0].used, quotas[1].used], in_window(&used[origin as usize], now));
            }
        }
    }

    #[test]
    fn a_client_that_obeys_retry_after_is_not_refused_again(
        limits in vec(limit(), 1..5),
        calls in vec((0..700_u64, 1..4_u32, 0..9_u32), 1..80),
    ) {
        let rig = Rig::new(limits.into_iter().collect());
        for (gap, estimate, cost) in calls {
            rig.clock.advance(ms(gap));
            let call = || rig.call("r").origin("web").tier("pro").arg("v").count(estimate);
            let admission = match call().admit() {
                Admission::Blocked(blocked) => {
                    rig.clock.advance(blocked.retry_after().unwrap());
                    call().admit()
                }
                admission => admission,
            };
            match admission {
                Admission::Admitted(mut entry) => entry.settle(cost),
                Admission::Waiting(waiting) => rig.serve(waiting).settle(cost),
                Admission::Blocked(again) => prop_assert!(false, "{again:?} by {:?}", again.rule()),
            }
        }
    }
}

#[test]
fn fifty_thousand_tenants_in_three_tiers_need_one_rule_and_no_reload() {
    let rig = Rig::json(
        r#"{"flow": {"resource": "r", "limitApp": "other", "count": 1, "period": "month", "tiers": {"pro": 2, "max": 4}}}"#,
    );
    let passed = |shift: usize| {
        (0..50_001)
            .map(|n| passes(5, || rig.call("r").origin(n.to_string()).tier(TIERS[(n + shift) % 3])))
            .sum::<usize>()
    };
    assert_eq!([passed(0), passed(1)], [16_667 * (1 + 2 + 4), 16_667 * (1 + 2)]);
}

#[test]
fn a_nested_call_has_its_callers_tier_unless_it_names_another_caller() {
    let rig = Rig::new(rules![FlowRule::qps("inner", 1).per_origin().tier("pro", 3)]);
    let mut outer = rig.call("outer").origin("acme").tier("pro").try_enter().unwrap();
    assert_eq!(outer.in_scope(|| [rig.passes("inner", 5), rig.passes_from("inner", "other", 5)]), [3, 1]);
}

#[test]
fn a_queue_gives_up_in_time_and_passes_over_those_who_leave() {
    let rig = Rig::json(
        r#"{"flow": {"resource": "r", "grade": 0, "count": 2, "controlBehavior": "queue", "maxQueueingTimeMs": 1000}}"#,
    );
    let mut running = hold(3, || rig.call("r"));
    let [leaves, mut second, mut third, mut last] = [(); 4].map(|()| queued(rig.call("r")));
    assert!([&mut last, &mut third, &mut second].into_iter().all(|call| call.now_or_never().is_none()));
    rig.at(400);
    running.pop();
    drop(leaves);
    assert!((&mut third).now_or_never().is_none());
    running.push(second.now_or_never().unwrap().unwrap());

    rig.load(rules![FlowRule::concurrency("r", 3).queue(secs(1))]);
    rig.at(500);
    running.push(third.now_or_never().unwrap().unwrap());
    assert!((&mut last).now_or_never().is_none());
    rig.at(1000);
    assert!(last.now_or_never().unwrap().is_err());
    assert_eq!((running.len(), rig.stats("r").total.blocked), (3, 2));
}

#[test]
fn a_queue_loses_no_place_between_threads() {
    let sentinel = tower_sentinel::Sentinel::new();
    sentinel.load_rules(rules![FlowRule::concurrency("r", 2).queue(secs(60))]).unwrap();
    let running = std::sync::atomic::AtomicU32::new(0);
    let call = || {
        let _entry = sentinel.call("r").enter_blocking().unwrap();
        assert!(running.fetch_add(1, std::sync::atomic::Ordering::SeqCst) < 2);
        std::thread::yield_now();
        running.fetch_sub(1, std::sync::atomic::Ordering::SeqCst);
    };
    std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(|| (0..2000).for_each(|_| call()))));
    assert_eq!(sentinel.resource("r").stats().total.passed, 16_000);
}

#[test]
fn calls_in_one_callers_queue_take_no_place_that_all_share() {
    for shared in [FlowRule::concurrency("r", 3), FlowRule::concurrency("r", 3).queue(secs(1))] {
        let rig = Rig::new(rules![shared, FlowRule::concurrency("r", 2).per_origin().queue(secs(1))]);
        let call = |origin| rig.call("r").origin(origin);
        let (mut running, mut waiting) =
            (hold(2, || call("busy")), Vec::from_iter((0..8).map(|_| queued(call("busy")))));
        assert!(waiting.iter_mut().all(|call| call.now_or_never().is_none()));
        let _quiet = call("quiet").try_enter().unwrap();
        running.pop();
        running.push(waiting.remove(0).now_or_never().unwrap().unwrap());
        assert!(call("third").try_enter().is_err());
    }
}

#[test]
fn a_first_tier_and_the_end_of_the_last_keep_what_has_been_used() {
    for rule in [FlowRule::qps("r", 10), FlowRule::qps("r", 10).origin("acme").period(Period::Month)] {
        let rig = Rig::new(rules![rule.clone()]);
        assert_eq!(rig.passes_from("r", "acme", 4), 4);
        rig.load(rules![rule.clone().tier("pro", 100)]);
        assert_eq!(rig.passes_from("r", "acme", 3), 3);
        rig.load(rules![rule]);
        assert_eq!(rig.passes_from("r", "acme", 9), 3);
    }
}
