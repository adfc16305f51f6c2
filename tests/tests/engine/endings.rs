//! The three ways in which a call ends.

use std::{
    future::{pending, ready},
    panic::{AssertUnwindSafe, catch_unwind},
};

use futures::{FutureExt, executor::block_on};
use tower_sentinel::{
    BreakerState::{Closed, Open},
    Outcome, RunError,
    rules::FlowRule,
};

use crate::rig::*;

fn guarded() -> Rig {
    Rig::new(rules![FlowRule::concurrency("r", 1), fuse("r")])
}

/// Completed, failed, cancelled and in flight.
fn ends(rig: &Rig) -> [u64; 4] {
    let stats = rig.stats("r");
    [stats.total.completed, stats.total.errors, stats.total.cancelled, stats.in_flight]
}

#[test]
fn run_returns_the_value_or_the_error_and_counts_the_error() {
    let rig = guarded();
    let resource = rig.resource("r");
    assert_eq!(block_on(resource.run(ready(Ok::<_, ()>(7)))).unwrap(), 7);
    assert!(matches!(block_on(resource.run(ready(Err::<(), _>("down")))), Err(RunError::Inner("down"))));
    assert_eq!((ends(&rig), rig.states("r")), ([2, 1, 0, 0], vec![Open]));
}

#[test]
fn a_refused_future_never_runs() {
    let (rig, mut ran) = (Rig::new(rules![FlowRule::qps("r", 0)]), false);
    let result = block_on(rig.resource("r").run(async {
        ran = true;
        Ok::<_, ()>(())
    }));
    assert!(matches!(result, Err(RunError::Blocked(_))) && !ran);
}

#[test]
fn dropping_run_is_a_cancellation_that_frees_the_slot_and_is_no_error() {
    let rig = guarded();
    let mut call = Box::pin(rig.resource("r").run(pending::<Result<(), ()>>()));
    assert_eq!(ends(&rig), [0; 4], "nothing is entered before the first poll");
    assert!((&mut call).now_or_never().is_none());
    assert_eq!(rig.passes("r", 1), 0);
    drop(call);
    assert_eq!((ends(&rig), rig.states("r"), rig.passes("r", 1)), ([0, 0, 1, 0], vec![Closed], 1));
}

#[test]
fn a_timeout_is_a_failure_that_opens_an_error_breaker() {
    let rig = guarded();
    let mut call = Box::pin(rig.call("r").run_with_timeout(ms(300), pending::<Result<(), ()>>()));
    let mut poll_at = |time| (rig.at(time), (&mut call).now_or_never()).1;
    assert!(poll_at(0).is_none() && poll_at(299).is_none());
    assert!(matches!(poll_at(300), Some(Err(RunError::TimedOut(timed_out))) if timed_out.limit() == ms(300)));
    assert_eq!((ends(&rig), rig.states("r")), ([1, 1, 0, 0], vec![Open]));
}

#[test]
fn a_timeout_starts_when_the_wait_is_over() {
    let rig = Rig::new(rules![FlowRule::qps("r", 2).pace(ms(500))]);
    rig.passes("r", 1);
    let mut call = Box::pin(rig.call("r").run_with_timeout(ms(100), pending::<Result<(), ()>>()));
    let ended = [0, 500, 599, 600].map(|time| (rig.at(time), (&mut call).now_or_never()).1.is_some());
    assert_eq!(ended, [false, false, false, true]);
}

#[test]
fn a_panic_is_a_failure() {
    let ways: [fn(&Rig); 3] = [
        |rig| {
            let _entry = rig.enter("r");
            panic!("on purpose");
        },
        |rig| rig.enter("r").in_scope(|| panic!("on purpose")),
        |rig| _ = block_on(rig.resource("r").run::<(), (), _, _>(async { panic!("on purpose") })),
    ];
    for way in ways {
        let rig = guarded();
        assert!(catch_unwind(AssertUnwindSafe(|| way(&rig))).is_err());
        assert_eq!(ends(&rig), [1, 1, 0, 0]);
    }
}

#[test]
fn a_completed_call_reports_at_once_and_keeps_its_slot_until_it_is_dropped() {
    let rig = guarded();
    let mut entry = rig.enter("r");
    rig.at(20);
    entry.stop_clock();
    rig.at(900);
    entry.complete(Outcome::Success);
    assert_eq!((ends(&rig), rig.passes("r", 1)), ([1, 0, 0, 1], 0));
    entry.fail();
    drop(entry);
    assert_eq!((ends(&rig), rig.stats("r").total.mean_rt(), rig.passes("r", 1)), ([1, 0, 0, 0], Some(ms(20)), 1));
}

#[test]
fn an_entry_may_outlive_its_rules_and_its_sentinel() {
    let (rig, journal) = Rig::heard(rules![FlowRule::concurrency("r", 1), fuse("r")]);
    let mut entry = rig.enter("r");
    rig.load(rules![]);
    drop(rig);
    entry.fail();
    drop(entry);
    assert_eq!(journal.take(), ["pass r", "exit r Failure 0ns"]);
}
