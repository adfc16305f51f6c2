//! The application's slots and listeners, and the block log.

use std::{
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, OnceLock},
};

use tower_sentinel::{
    BlockKind, BreakerEvent, CallInfo, Exit, Listener, Refusal, Sentinel, Slot, Stage,
    rules::{AuthorityRule, FlowRule},
};

use crate::rig::*;

/// Writes down what it is asked, and does what the call's argument tells it to.
struct Obedient(&'static str, Journal);

impl Slot for Obedient {
    type Hold = bool;

    fn check(&self, call: &CallInfo<'_>) -> Result<bool, Refusal> {
        self.1.write(format!("check {}", self.0));
        match call.args().first().and_then(|order| order.as_str()?.strip_suffix(self.0)) {
            Some("refuse ") => Err(Refusal::new("told to").retry_after(secs(3))),
            Some("panic ") => panic!("on purpose"),
            order => Ok(order == Some("panic on leaving ")),
        }
    }

    fn undo(&self, _: bool) {
        self.1.write(format!("undo {}", self.0));
    }

    fn exit(&self, panics: bool, _: &CallInfo<'_>, _: &Exit) {
        assert!(!panics, "on purpose");
        self.1.write(format!("exit {}", self.0));
    }
}

/// A slot on each side of a flow rule.
fn around(rule: FlowRule) -> (Rig, Journal) {
    let (journal, flow) = (Journal::default(), Stage::Flow.order());
    let slot = |name| Obedient(name, journal.clone());
    (Rig::build(Sentinel::builder().slot(flow + 1, slot("late")).slot(flow - 1, slot("early")), rules![rule]), journal)
}

#[test]
fn slots_check_in_order_and_exit_in_reverse() {
    let (rig, journal) = around(FlowRule::qps("r", 1));
    assert_eq!(rig.passes("r", 2), 1);
    assert_eq!(journal.take(), ["check early", "check late", "exit late", "exit early", "check early", "undo early"]);
}

#[test]
fn a_slots_refusal_has_its_reason_and_hands_back_what_came_before() {
    let (rig, journal) = around(FlowRule::qps("r", 1));
    let blocked = refusal(rig.call("r").arg("refuse late"));
    assert_eq!(
        (blocked.kind(), blocked.reason(), blocked.retry_after()),
        (BlockKind::Custom, Some("told to"), Some(secs(3)))
    );
    assert_eq!(journal.take(), ["check early", "check late", "undo early"]);
    assert_eq!(rig.passes("r", 2), 1);
}

#[test]
fn slots_undo_for_a_dropped_waiter() {
    let (rig, journal) = around(FlowRule::qps("r", 10).pace(ms(500)));
    _ = (rig.passes("r", 1), journal.take());
    drop(queued(rig.call("r")));
    assert_eq!(journal.take(), ["check early", "check late", "undo late", "undo early"]);
}

#[test]
fn a_check_that_panics_admits_nothing_and_leaks_nothing() {
    let (rig, journal) = around(FlowRule::concurrency("r", 1));
    assert!(catch_unwind(AssertUnwindSafe(|| rig.passes_with("r", "panic late", 1))).is_err());
    assert_eq!((journal.take().pop().unwrap(), rig.stats("r").total.passed), ("undo early".into(), 0));
    assert_eq!(rig.passes("r", 1), 1);
}

#[test]
fn a_slot_that_panics_on_exit_skips_no_other() {
    let (rig, journal) = around(FlowRule::concurrency("r", 1));
    assert_eq!(rig.passes_with("r", "panic on leaving late", 2), 2);
    assert_eq!(journal.take().pop().unwrap(), "exit early");
}

#[test]
fn a_built_in_slot_can_be_removed_or_replaced() {
    let journal = Journal::default();
    let builder =
        Sentinel::builder().remove_slot(Stage::Flow).replace_slot(Stage::Authority, Obedient("own", journal.clone()));
    let rig = Rig::build(builder, rules![FlowRule::qps("r", 0), AuthorityRule::allow("r", ["a"])]);
    assert_eq!((rig.passes("r", 1), journal.take()), (1, vec!["check own".into(), "exit own".into()]));
}

#[test]
fn listeners_hear_of_passes_refusals_and_exits() {
    let (rig, journal) = Rig::heard(rules![FlowRule::qps("r", 1), AuthorityRule::deny("r", ["a"]).shadow()]);
    let entry = rig.enter("r");
    rig.at(30).passes_from("r", "a", 1);
    drop(entry);
    assert_eq!(journal.take(), ["pass r", "would block r authority", "block r flow", "exit r Success 30ms"]);
}

#[test]
fn a_listener_that_panics_harms_neither_the_call_nor_other_listeners() {
    struct Panics;
    impl Listener for Panics {
        fn on_pass(&self, _: &CallInfo<'_>) {
            panic!("on purpose");
        }

        fn on_exit(&self, _: &CallInfo<'_>, _: &Exit) {
            panic!("on purpose");
        }
    }
    let journal = Journal::default();
    let builder = Sentinel::builder().listener(Panics).listener(journal.clone());
    let rig = Rig::build(builder, rules![FlowRule::concurrency("r", 1)]);
    assert_eq!((rig.passes("r", 2), journal.take().len()), (2, 4));
}

#[test]
fn a_listener_may_call_back_into_the_engine() {
    struct Meddler(Arc<OnceLock<Sentinel>>);
    impl Listener for Meddler {
        fn on_breaker(&self, event: &BreakerEvent<'_>) {
            let sentinel = self.0.get().unwrap();
            drop(sentinel.call("alert").try_enter());
            sentinel.resource(event.resource).breakers().iter().for_each(|breaker| breaker.reset());
            sentinel.load_rules(rules![FlowRule::qps(event.resource, 2)]).unwrap();
        }
    }
    let handle = Arc::new(OnceLock::new());
    let rig = Rig::build(Sentinel::builder().listener(Meddler(handle.clone())), rules![fuse("r")]);
    handle.set(Sentinel::clone(&rig)).unwrap();
    rig.fail("r");
    assert_eq!((rig.passes("r", 5), rig.stats("alert").total.passed), (1, 2));
}

#[test]
fn refusals_are_logged_once_a_second_for_each_resource_and_rule_with_the_callers_text_escaped() {
    // The subscriber is global, since `tracing` caches for all threads whether anything listens.
    let log = tempfile::NamedTempFile::new().unwrap();
    tracing::subscriber::set_global_default(tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish())
        .unwrap();
    let rules = rules![FlowRule::qps("logged-.", 0).regex(), AuthorityRule::deny("logged-a", ["banned"])];
    let rig = Rig::build(Sentinel::builder().log_callers(), rules);
    for time in (0..3000).step_by(100) {
        rig.at(time).passes_from("logged-a", "banned", 1);
        ["logged-a", "logged-b"].into_iter().for_each(|name| _ = rig.passes_from(name, "two\nlines", 1));
    }
    let text = fs::read_to_string(log.path()).unwrap();
    let lines = |words: [&str; 2]| text.lines().filter(|line| words.iter().all(|word| line.contains(word))).count();
    assert_eq!([["logged-a", "banned"], ["logged-a", r"two\nlines"], ["logged-b", r"two\nlines"]].map(lines), [3; 3]);
}
