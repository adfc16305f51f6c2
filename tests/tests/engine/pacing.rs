//! Pacing, and the calls that wait.

use std::{collections::VecDeque, sync::Arc, thread, time::Duration};

use futures::{FutureExt, executor::block_on};
use parking_lot::Mutex;
use tower_sentinel::{
    BlockKind, BreakerState, ManualClock,
    rules::{DegradeRule, FlowRule, KeyedLimit, ParamFlowRule, SystemRule},
};

use crate::rig::*;

fn paced(count: impl Into<f64>) -> FlowRule {
    FlowRule::qps("r", count).pace(ms(500))
}

#[test]
fn calls_at_five_thousand_a_second_are_two_hundred_microseconds_apart() {
    let param = ParamFlowRule::new("p", 0, KeyedLimit::qps(5000).pace(ms(100)));
    let rig = Rig::new(rules![FlowRule::qps("r", 5000).pace(ms(100)), param]);
    let turns = |count| (0..count).map(|turn| Duration::from_micros(200 * turn)).collect::<Vec<_>>();
    assert_eq!(waits(1000, || rig.call("r")), turns(501));
    assert_eq!(waits(1000, || rig.call("p").arg("v")), turns(500));
}

#[test]
fn short_gaps_are_not_rounded_to_whole_milliseconds() {
    for (count, admitted) in [(700, 70), (1999, 200), (6000, 600)] {
        let param = ParamFlowRule::new("p", 0, KeyedLimit::qps(count).pace(ms(100)));
        let cold = FlowRule::qps("w", 3.0 * count as f64).warm_up(secs(10)).pace(ms(100));
        let rig = Rig::new(rules![param, cold]);
        for name in ["p", "w"] {
            let passed = waits(2000, || rig.call(name).arg("v")).len();
            assert!(passed.abs_diff(admitted) <= 1, "{passed} calls of {name} in 100 ms at {count} a second");
        }
    }
}

#[test]
fn a_rate_below_half_a_call_a_second_loads_and_holds() {
    let rig = Rig::new(rules![paced(0.2)]);
    assert_eq!([0, 1000, 5000].map(|time| waits(1, || rig.at(time).call("r")).len()), [1, 0, 1]);
}

#[tokio::test]
async fn waiters_share_one_thread_with_other_tasks() {
    let rig = Arc::new(Rig::new(rules![paced(10)]));
    let events = Arc::new(Mutex::new(Vec::new()));
    let note = |what: &'static str| {
        let (rig, events) = (rig.clone(), events.clone());
        move || events.lock().push((what, (rig.clock.now() - ManualClock::START).as_millis()))
    };
    for _ in 0..7 {
        let (started, refused) = (note("start"), note("refused"));
        tokio::spawn(rig.resource("r").enter().map(move |entry| if entry.is_ok() { started() } else { refused() }));
    }
    let fired = note("timer");
    tokio::spawn(rig.clock().sleep(ms(250)).map(move |()| fired()));
    for time in (0..=600).step_by(10) {
        rig.at(time);
        tokio::task::yield_now().await;
    }
    let start = |time| ("start", time);
    let expected =
        [start(0), ("refused", 0), start(100), start(200), ("timer", 250), start(300), start(400), start(500)];
    assert_eq!(*events.lock(), expected);
}

#[test]
fn the_real_clock_serves_a_wait_on_tokio_on_another_executor_and_by_blocking() {
    let sentinel = tower_sentinel::Sentinel::new();
    sentinel.load_rules(rules![paced(50)]).unwrap();
    let (resource, start) = (sentinel.resource("r"), sentinel.clock().now());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    drop(resource.try_enter().unwrap());
    drop(runtime.block_on(resource.enter()).unwrap());
    drop(block_on(resource.enter()).unwrap());
    drop(resource.enter_blocking().unwrap());
    assert!(sentinel.clock().now() - start >= ms(59));
}

#[test]
fn try_enter_refuses_rather_than_wait_and_takes_no_turn() {
    let rig = Rig::new(rules![paced(10)]);
    assert_eq!(rig.passes("r", 20), 1);
    assert_eq!(rig.call("r").try_enter().unwrap_err().retry_after(), Some(ms(100)));
    assert_eq!(queued(rig.call("r")).delay(), ms(100));
}

#[test]
fn a_blocked_thread_that_is_woken_early_goes_on_waiting() {
    let rig = Rig::new(rules![paced(10), FlowRule::concurrency("r", 1)]);
    rig.passes("r", 1);
    thread::scope(|scope| {
        let waiter = scope.spawn(|| {
            thread::current().unpark();
            loop {
                if let Ok(_entry) = rig.call("r").enter_blocking() {
                    return rig.clock.now() - ManualClock::START;
                }
            }
        });
        while !waiter.is_finished() {
            waiter.thread().unpark();
            rig.clock.advance(Duration::from_micros(10));
            thread::yield_now();
        }
        assert!(waiter.join().unwrap() >= ms(100));
    });
}

#[test]
fn a_waiter_that_is_polled_early_stays_pending() {
    let rig = Rig::new(rules![paced(10)]);
    rig.passes("r", 1);
    let mut waiting = queued(rig.call("r"));
    let ready = [0, 99, 100].map(|time| {
        rig.at(time);
        (&mut waiting).now_or_never().is_some()
    });
    assert_eq!(ready, [false, false, true]);
}

#[test]
fn a_waiter_holds_its_quota_and_slot_from_arrival_and_counts_as_passed_only_when_it_starts() {
    let rig = Rig::new(rules![paced(10), FlowRule::concurrency("r", 1)]);
    rig.passes("r", 1);
    let waiting = queued(rig.call("r"));
    assert_eq!(refusal(rig.call("r")).retry_after(), None);
    assert_eq!((rig.stats("r").total.passed, rig.stats("r").in_flight), (1, 0));
    let _entry = rig.serve(waiting);
    assert_eq!((rig.stats("r").total.passed, rig.stats("r").in_flight), (2, 1));
}

#[test]
fn a_dropped_waiter_hands_back_its_turn_quota_tokens_and_slot() {
    let tokens = ParamFlowRule::new("r", 0, KeyedLimit::qps(2));
    let rig = Rig::new(rules![paced(10), FlowRule::qps("r", 2), FlowRule::concurrency("r", 1), tokens]);
    rig.passes_with("r", "v", 1);
    for _ in 0..10 {
        assert_eq!(queued(rig.call("r").arg("v")).delay(), ms(100));
    }
    let stats = rig.stats("r");
    assert_eq!((stats.total.passed, stats.total.blocked, stats.total.cancelled, stats.in_flight), (1, 0, 10, 0));
}

#[test]
fn a_turn_that_is_given_up_goes_to_the_next_caller_that_it_has_room_for() {
    let rig = Rig::new(rules![FlowRule::qps("r", 10).pace(secs(1))]);
    rig.passes("r", 1);
    let [first, second, third] = [(); 3].map(|()| queued(rig.call("r")));
    drop(first);
    let (batch, next) = (queued(rig.call("r").count(2)), queued(rig.call("r")));
    assert_eq!((batch.delay(), next.delay()), (ms(500), ms(100)));
    drop((second, third, batch));
    assert_eq!(waits(1, || rig.call("r").count(3)), [ms(400)]);
}

#[test]
fn the_rate_holds_when_twice_as_many_call_and_all_leave_after_a_second() {
    let by_key = ParamFlowRule::new("r", 0, KeyedLimit::qps(100).pace(secs(5)));
    let flow = || FlowRule::qps("r", 100).pace(secs(5));
    for rules in [rules![flow()], rules![flow().per_origin()], rules![by_key]] {
        let (rig, mut waiting, mut served) = (Rig::new(rules), VecDeque::new(), [0; 9]);
        for now in 0..9000 {
            rig.at(now);
            if now % 5 == 0 && now < 8000 {
                waiting.push_back((now, Box::pin(rig.call("r").origin("web").arg("v").enter())));
            }
            waiting.retain_mut(|(since, call)| match call.now_or_never() {
                Some(entry) => (served[now as usize / 1000] += u64::from(entry.is_ok()), false).1,
                None => now < *since + 999,
            });
        }
        assert!(served[..8].iter().all(|calls| (95..=100).contains(calls)), "{served:?}");
        let total = rig.stats("r").total;
        assert_eq!((total.passed, total.passed + total.blocked + total.cancelled), (served.iter().sum(), 1600));
    }
}

#[test]
fn a_key_pays_for_its_first_batch_though_other_keys_come_and_go() {
    let rig = Rig::new(rules![ParamFlowRule::new("r", 0, KeyedLimit::qps(10).pace(ms(500)))]);
    let batches = (0..99).filter(|round| {
        (0..500).for_each(|key| _ = rig.at(round * 5000).passes_with("r", &format!("{round}-{key}"), 1));
        let passed = rig.call("r").arg("tenant").count(5000).try_enter().is_ok();
        rig.at(round * 5000 + 1000).passes_with("r", "tenant", 1);
        passed
    });
    assert_eq!(batches.count(), 1);
}

#[test]
fn a_call_that_a_later_rule_refused_costs_the_next_batch_no_wait() {
    let rig = Rig::new(rules![paced(10), fuse("r")]);
    let breaker = &rig.resource("r").breakers()[0];
    breaker.force_open();
    assert_eq!(refuser(rig.call("r")), BlockKind::Degrade);
    breaker.reset();
    assert_eq!(waits(1, || rig.call("r").count(4)), [ms(0)]);
}

#[test]
fn the_waits_of_two_rules_are_served_as_one() {
    let rig = Rig::new(rules![ParamFlowRule::new("r", 0, KeyedLimit::qps(10).pace(secs(1))), paced(4)]);
    assert_eq!(waits(3, || rig.call("r").arg("v")), [ms(0), ms(250), ms(500)]);
}

#[test]
fn time_in_the_queue_is_not_response_time() {
    let slow = DegradeRule::slow_ratio("r", ms(50), 0.1, secs(10)).min_calls(1);
    let rig = Rig::new(rules![paced(4), slow, SystemRule::new().avg_rt(ms(50))]);
    for _ in 0..3 {
        let _entry =
            if rig.stats("r").total.passed == 0 { rig.enter("r") } else { rig.serve(queued(rig.call("r").inbound())) };
        rig.clock.advance(ms(10));
    }
    assert_eq!((rig.states("r"), rig.stats("r").total.mean_rt()), (vec![BreakerState::Closed], Some(ms(10))));
}

#[test]
fn each_other_origin_has_its_own_queue() {
    let rig = Rig::new(rules![paced(10).per_origin()]);
    assert_eq!(["a", "b"].map(|origin| waits(2, || rig.call("r").origin(origin))), [[ms(0), ms(100)]; 2]);
}

#[test]
fn pacing_holds_on_a_clock_that_starts_at_zero() {
    let rig = Rig::new(rules![FlowRule::qps("r", 10).pace(ms(200))]);
    rig.clock.set(ms(0));
    assert_eq!(waits(9, || rig.call("r")), [0, 100, 200].map(ms));
}
