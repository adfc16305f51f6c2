//! What calls allocate. This is a program of its own, since it replaces the allocator.

use std::{ops::Range, time::Duration};

use allocation_counter::measure;
use tower_sentinel::{
    Call, ManualClock, Resource, Rules, Sentinel,
    rules::{AuthorityRule, DegradeRule, FlowRule, KeyedLimit, ParamFlowRule, Rule, SystemRule},
};

const HOUR: Duration = Duration::from_secs(3600);

/// One rule of each sort that counts calls.
const LIMITS: [fn(u32) -> Rule; 7] = [
    |count| FlowRule::qps("r", count).into(),
    |count| FlowRule::qps("r", count).per_origin().into(),
    |count| FlowRule::concurrency("r", count).into(),
    |count| FlowRule::qps("r.*", count).regex().into(),
    |count| ParamFlowRule::new("r", 0, KeyedLimit::qps(count.into())).into(),
    |count| ParamFlowRule::new("r", -1, KeyedLimit::concurrency(count.into())).into(),
    |count| SystemRule::new().qps(count).into(),
];

const CALLS: [fn(&Sentinel, &Resource) -> Call<'static>; 3] = [
    |_, handle| handle.call().inbound().origin("web").arg("v"),
    |_, handle| handle.call().inbound().origin("web").arg(7).arg("v"),
    |sentinel, _| sentinel.call("r").inbound().origin("web").arg("v"),
];

/// For each way of calling, checks a thousand calls that follow a thread's first few.
fn assert_no_allocation(rule: Rule, admitted: bool, prepare: impl Fn(&Resource)) {
    for call in CALLS {
        let sentinel = Sentinel::builder().clock(ManualClock::new()).build();
        sentinel.load_rules(Rules::new().with(rule.clone())).unwrap();
        let handle = sentinel.resource("r");
        prepare(&handle);
        let make = |calls| (0..calls).for_each(|_| assert_eq!(call(&sentinel, &handle).try_enter().is_ok(), admitted));
        make(3);
        assert_eq!(measure(|| make(1000)).count_total, 0, "{rule}");
    }
}

#[test]
fn an_admitted_call_and_its_exit_allocate_nothing() {
    let others = [DegradeRule::error_ratio("r", 0.5, HOUR).into(), AuthorityRule::allow("r", ["web"]).into()];
    for rule in LIMITS.map(|limit| limit(5000)).into_iter().chain(others) {
        assert_no_allocation(rule, true, |_| {});
    }
}

#[test]
fn a_refusal_allocates_nothing() {
    for rule in LIMITS.map(|limit| limit(0)).into_iter().chain([AuthorityRule::deny("r", ["web"]).into()]) {
        assert_no_allocation(rule, false, |_| {});
    }
    assert_no_allocation(DegradeRule::error_ratio("r", 0.5, HOUR).into(), false, |r| r.breakers()[0].force_open());
}

#[test]
fn memory_stays_flat_in_a_flood_of_keys_and_names() {
    const CAP: u32 = 2000;
    let clock = ManualClock::new();
    let sentinel = Sentinel::builder().clock(clock.clone()).max_keys(CAP as usize).max_resources(100).build();
    let rules = Rules::new()
        .with(FlowRule::qps("r", 1).per(HOUR).per_origin())
        .with(ParamFlowRule::new("r", 0, KeyedLimit::qps(1).per(HOUR)))
        .with(ParamFlowRule::new("r", 0, KeyedLimit::concurrency(1)));
    sentinel.load_rules(rules).unwrap();

    // Each key is throttled for the whole test, so none can be dropped as idle. Returns the bytes that stay allocated.
    let flood = |keys: Range<u32>| {
        let call = |key: String| {
            let passed =
                [(); 2].map(|()| sentinel.call("r").origin(&*key).entrance(&key).arg(&*key).try_enter().is_ok());
            assert_eq!((passed, sentinel.call(&key).try_enter().is_ok()), ([true, false], true));
            clock.advance(Duration::from_millis(10));
        };
        measure(|| keys.map(|key| format!("{key:040}")).for_each(call)).bytes_current
    };
    let (filled, later) = (flood(0..5 * CAP), flood(5 * CAP..30 * CAP));
    assert!(later < filled / 20, "{filled} bytes to fill the tables, and {later} more for five times the keys");
    assert!(sentinel.health().key_evictions > u64::from(50 * CAP));
}
