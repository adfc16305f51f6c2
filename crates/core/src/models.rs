//! Races of two threads through the public API, each tried in every order that takes up to two preemptions.
//! `LOOM_MAX_PREEMPTIONS` raises that.
//!
//! ```sh
//! RUSTFLAGS="--cfg loom" cargo test -p tower-sentinel-core --no-default-features --lib --target-dir target/loom models
//! ```

use std::{sync::Arc, time::Duration};

use crate::{
    BreakerEvent,
    BreakerState::{self, Closed, HalfOpen, Open},
    Entry, Listener, ManualClock, Resource, Rules, Sentinel,
    rules::{DegradeRule, FlowRule, KeyedLimit, ParamFlowRule},
};

const SECOND: Duration = Duration::from_secs(1);

/// The resource `r` on a manual clock.
#[derive(Clone)]
struct Rig {
    r: Resource,
    clock: ManualClock,
    heard: Heard,
}

/// The states that breakers have gone to.
#[derive(Clone, Default)]
struct Heard(Arc<crate::base::Mutex<Vec<BreakerState>>>);

impl Listener for Heard {
    fn on_breaker(&self, event: &BreakerEvent<'_>) {
        self.0.lock().push(event.to);
    }
}

fn model(rules: Rules, scenario: fn(&Rig)) {
    let mut explorer = loom::model::Builder::new();
    explorer.preemption_bound.get_or_insert(2);
    explorer.max_branches = 100_000;
    explorer.check(move || {
        let rules = rules.clone();
        spawn(move || {
            let (clock, heard) = (ManualClock::new(), Heard::default());
            let sentinel = Sentinel::builder().clock(clock.clone()).listener(heard.clone()).build();
            sentinel.load_rules(rules).unwrap();
            scenario(&Rig { r: sentinel.resource("r"), clock, heard });
        })
        .join()
        .unwrap();
    });
}

/// Loom's own stacks are too small for an unoptimized engine.
fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> loom::thread::JoinHandle<T> {
    loom::thread::Builder::new().stack_size(1 << 15).spawn(work).unwrap()
}

impl Rig {
    /// Runs `here` on this thread and `there` on another.
    fn race<A, B: Send + 'static>(
        &self,
        here: impl FnOnce(&Self) -> A,
        there: impl FnOnce(&Self) -> B + Send + 'static,
    ) -> (A, B) {
        let rig = self.clone();
        let other = spawn(move || there(&rig));
        (here(self), other.join().unwrap())
    }

    fn passes(&self, calls: usize) -> usize {
        (0..calls).filter(|_| self.r.try_enter().is_ok()).count()
    }

    fn hold(&self, calls: usize) -> Vec<Entry> {
        (0..calls).filter_map(|_| self.r.try_enter().ok()).collect()
    }

    fn fail(&self) {
        self.r.try_enter().unwrap().fail();
    }

    fn heard(&self) -> Vec<BreakerState> {
        self.heard.0.lock().clone()
    }
}

/// A breaker that one failure opens for a second.
fn fuse() -> DegradeRule {
    DegradeRule::error_count("r", 0, SECOND).min_calls(1)
}

#[test]
fn a_reader_sees_each_call_once_while_its_bucket_turns_over() {
    model(Rules::new(), |rig| {
        rig.passes(1);
        rig.clock.advance(SECOND / 2);
        let (_, seen) = rig.race(|rig| rig.passes(1), |rig| rig.r.stats().second.passed);
        assert!((1..=2).contains(&seen), "{seen}");
    });
}

#[test]
fn no_count_is_lost_when_a_call_ends_on_another_thread_as_the_bucket_turns_over() {
    model(Rules::new(), |rig| {
        let entry = rig.hold(1);
        rig.race(|rig| (rig.clock.advance(SECOND / 2), rig.passes(1)), |rig| (drop(entry), rig.passes(1)));
        let stats = rig.r.stats();
        assert_eq!((stats.second.passed, stats.total.passed, stats.total.completed, stats.in_flight), (3, 3, 3, 0));
    });
}

#[test]
fn a_window_admits_exactly_its_limit_while_its_bucket_turns_over() {
    model(Rules::new().with(FlowRule::qps("r", 3)), |rig| {
        rig.passes(1);
        let turning = |rig: &Rig| (rig.clock.advance(SECOND / 2), rig.passes(1)).1;
        let (here, there) = rig.race(turning, |rig| rig.passes(2));
        assert_eq!(here + there, 2);
    });
}

#[test]
fn a_lease_is_either_spent_or_recalled() {
    // The first call leases one of the two that are left. The batch fits only if that lease is recalled unspent.
    model(Rules::new().with(FlowRule::qps("r", 3)), |rig| {
        rig.passes(1);
        let (single, batch) = rig.race(|rig| rig.passes(1), |rig| rig.r.call().count(2).try_enter().is_ok());
        assert_eq!(single + 2 * usize::from(batch) + rig.passes(2), 2);
    });
}

#[test]
fn a_slot_that_is_freed_during_a_recall_is_not_lost() {
    model(Rules::new().with(FlowRule::concurrency("r", 3)), |rig| {
        let entry = rig.hold(1);
        rig.race(|_| drop(entry), |rig| rig.r.call().count(3).try_enter().is_ok());
        assert_eq!(rig.hold(4).len(), 3);
    });
}

#[test]
fn a_refusal_is_not_remembered_past_the_exit_that_ends_it() {
    model(Rules::new().with(FlowRule::concurrency("r", 1)), |rig| {
        let entry = rig.hold(1);
        let (_, held) = rig.race(|_| drop(entry), |rig| rig.hold(1));
        assert_eq!(held.len() + rig.hold(2).len(), 1);
    });
}

#[test]
fn a_threshold_that_is_lowered_during_a_call_recalls_its_leases() {
    model(Rules::new().with(FlowRule::qps("r", 9)), |rig| {
        rig.passes(1);
        let lower = |rig: &Rig| rig.r.sentinel.load_rules(Rules::new().with(FlowRule::qps("r", 2))).unwrap();
        assert_eq!((rig.race(|rig| rig.passes(1), lower).0, rig.passes(1)), (1, 0));
    });
}

#[test]
fn a_refused_call_hands_back_all_that_it_took() {
    let rules = Rules::new()
        .with(ParamFlowRule::new("r", 0, KeyedLimit::qps(2)))
        .with(FlowRule::qps("r", 2))
        .with(FlowRule::concurrency("r", 2))
        .with(FlowRule::qps("r", 0).chain("shut"));
    model(rules, |rig| {
        let enter = |rig: &Rig| rig.r.call().arg("v").try_enter().ok();
        let refused = |rig: &Rig| assert!(rig.r.call().arg("v").entrance("shut").try_enter().is_err());
        let (first, ()) = rig.race(|rig| (rig.clock.advance(SECOND / 1000), enter(rig)).1, refused);
        assert_eq!([first, enter(rig), enter(rig)].map(|entry| entry.is_some()), [true, true, false]);
    });
}

#[test]
fn a_key_keeps_what_it_has_used_while_two_threads_split_its_table() {
    model(Rules::new().with(ParamFlowRule::new("r", 0, KeyedLimit::qps(3))), |rig| {
        let passes = |rig: &Rig, calls| (0..calls).filter(|_| rig.r.call().arg("v").try_enter().is_ok()).count();
        assert_eq!(passes(rig, 1), 1);
        let (here, there) = rig.race(|rig| passes(rig, 2), move |rig| passes(rig, 2));
        assert_eq!(here + there, 2);
    });
}

#[test]
fn a_hot_keys_lease_is_either_spent_or_recalled() {
    model(Rules::new().with(FlowRule::qps("r", 5).per_origin()), |rig| {
        let passes = |rig: &Rig, calls| (0..calls).filter(|_| rig.r.call().origin("a").try_enter().is_ok()).count();
        let (one, other) = rig.race(move |rig| passes(rig, 2), move |rig| passes(rig, 2));
        assert_eq!((one + other, passes(rig, 2)), (4, 1));
    });
}

#[test]
fn a_new_concurrency_rule_never_loses_sight_of_an_older_call() {
    model(Rules::new(), |rig| {
        let _older = rig.hold(1);
        rig.r.sentinel.load_rules(Rules::new().with(FlowRule::concurrency("r", 2))).unwrap();
        let (_, held) = rig.race(|rig| rig.passes(1), |rig| rig.hold(1));
        assert_eq!(held.len() + rig.hold(2).len(), 1);
    });
}

#[test]
fn a_breaker_counts_a_success_that_races_with_a_failure() {
    model(Rules::new().with(DegradeRule::error_ratio("r", 0.3, SECOND).min_calls(3)), |rig| {
        rig.passes(1);
        rig.race(|rig| rig.passes(1), Rig::fail);
        assert_eq!(rig.heard(), [Open]);
    });
}

#[test]
fn of_two_calls_at_an_open_breaker_one_is_the_probe() {
    model(Rules::new().with(fuse()), |rig| {
        rig.fail();
        rig.clock.advance(SECOND);
        let (here, there) = rig.race(|rig| rig.hold(1), |rig| rig.hold(1));
        assert_eq!(here.len() + there.len(), 1);
    });
}

#[test]
fn two_probes_that_race_close_a_breaker_once() {
    model(Rules::new().with(fuse().probes(2)), |rig| {
        rig.fail();
        rig.clock.advance(SECOND);
        assert_eq!(rig.race(|rig| rig.passes(1), |rig| rig.passes(1)), (1, 1));
        assert_eq!(rig.heard(), [Open, HalfOpen, Closed]);
        assert_eq!(rig.hold(3).len(), 3);
    });
}

#[test]
fn listeners_hear_of_a_breakers_changes_in_order() {
    model(Rules::new().with(fuse()), |rig| {
        let breaker = rig.r.breakers().remove(0);
        let (_, breaker) = rig.race(Rig::fail, |_| (breaker.reset(), breaker).1);
        assert_eq!(rig.heard().last(), Some(&breaker.state()));
    });
}
