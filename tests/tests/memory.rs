//! What calls allocate. This is a program of its own, since it replaces the allocator.

use std::{
    net::IpAddr,
    ops::Range,
    sync::{Arc, Barrier, mpsc},
    thread,
    time::Duration,
};

use allocation_counter::measure;
use axum::{Router, body::Body, extract::Request, routing::get};
use futures::FutureExt;
use tower::ServiceExt;
use tower_sentinel::{
    Call, CallInfo, Listener, ManualClock, Refusal, Resource, Rules, Sentinel, Slot,
    axum::SentinelLayer,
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

fn manual(rules: Rules) -> (Sentinel, ManualClock) {
    let clock = ManualClock::new();
    let sentinel = Sentinel::builder().clock(clock.clone()).build();
    sentinel.load_rules(rules).unwrap();
    (sentinel, clock)
}

#[test]
fn busy_origins_take_128_kib_and_are_freed_once_idle() {
    for next in ["r", "other"] {
        let (sentinel, clock) = manual(Rules::new());
        ["r", "other"].into_iter().for_each(|name| drop(sentinel.call(name).try_enter()));
        let busy = measure(|| {
            for _ in 0..240 {
                (0..=255).for_each(|n| drop(sentinel.call("r").origin(IpAddr::from([192, 0, 2, n])).try_enter()));
                clock.advance(Duration::from_millis(500));
            }
        });
        clock.advance(10 * HOUR);
        let left = busy.bytes_current + measure(|| drop(sentinel.call(next).try_enter())).bytes_current;
        // A route that is in use keeps the room for its own minute of counts.
        let most = if next == "r" { 4 << 10 } else { 0 };
        assert!(busy.bytes_current <= 128 << 10 && left <= most, "{} bytes, and then {left}", busy.bytes_current);
    }
}

#[test]
fn a_busy_origins_window_of_a_minute_takes_160_bytes() {
    const ORIGINS: u32 = 250_000;
    let (sentinel, clock) = manual(Rules::new().with(FlowRule::qps("r", 100).per(HOUR / 60).per_origin()));
    let resource = sentinel.resource("r");
    let round = |_| {
        assert!((0..ORIGINS).all(|n| resource.call().origin(IpAddr::from(n.to_be_bytes())).try_enter().is_ok()));
        clock.advance(Duration::from_secs(9));
    };
    let each = measure(|| (0..8).for_each(round)).bytes_current / i64::from(ORIGINS);
    assert!(each <= 160, "{each} bytes");
}

#[test]
fn through_100_000_names_and_a_million_origins_and_keys_all_rules_hold_and_then_memory_falls_back() {
    let rules = Rules::new()
        .with(FlowRule::qps("name.*", 6).per(HOUR / 60).regex())
        .with(AuthorityRule::deny("name.*", ["192.0.2.0/24"]).regex())
        .with(DegradeRule::error_ratio("*", 0.5, HOUR / 60))
        .with(FlowRule::qps("r", 1).per(HOUR / 60).per_origin())
        .with(ParamFlowRule::new("r", 0, KeyedLimit::qps(1).per(HOUR / 60)));
    let (sentinel, clock) = manual(rules);
    let flood = measure(|| {
        for (n, name) in (0..100_000).map(|n| (n, format!("name{n}"))) {
            let fails = n % 100 == 0;
            let call = |_: &u32| sentinel.call(&name).try_enter().map(|mut entry| fails.then(|| entry.fail())).is_ok();
            assert!(sentinel.call(&name).origin("192.0.2.7").try_enter().is_err(), "{name}");
            assert_eq!((0..7).filter(call).count(), if fails { 5 } else { 6 }, "{name}");
        }
        let passes = |origin: u32, key: u32| {
            sentinel.call("r").origin(IpAddr::from(origin.to_be_bytes())).arg(key).try_enter().is_ok()
        };
        assert!((0..1_000_000).all(|n| passes(n, n)));
        assert!((0..1_000_000).step_by(7).all(|n| !passes(n, u32::MAX) && !passes(u32::MAX, n)));
    });
    clock.advance(HOUR);
    let left = flood.bytes_current + measure(|| drop(sentinel.call("r").try_enter())).bytes_current;
    assert!(left < flood.bytes_current / 100, "{} bytes, and then {left}", flood.bytes_current);
    assert_eq!(sentinel.resources().len(), 2);
    println!("{} bytes, and then {left}", flood.bytes_current);
}

/// A listener and a slot, whose clones can be counted.
#[derive(Clone, Default)]
struct Witness(Arc<()>);

impl Listener for Witness {}

impl Slot for Witness {
    type Hold = ();

    fn check(&self, _: &CallInfo<'_>) -> Result<(), Refusal> {
        Ok(())
    }
}

#[test]
fn a_sentinel_that_is_dropped_is_freed_though_its_workers_are_idle() {
    const WORKERS: usize = 64;
    const ROUTES: usize = 2000;
    let (witness, mut app) = (Witness::default(), None);
    let made = measure(|| {
        let sentinel =
            Sentinel::builder().clock(ManualClock::new()).listener(witness.clone()).slot(0, witness.clone()).build();
        let by_id = ParamFlowRule::new("/.*", 0, KeyedLimit::qps(1).per(HOUR)).regex();
        sentinel.load_rules(Rules::new().with(by_id)).unwrap();
        let routes = (0..ROUTES).fold(Router::new(), |routes, n| routes.route(&format!("/{n}/{{id}}"), get("ok")));
        app = Some(routes.layer(SentinelLayer::new(sentinel)));
    });

    let (done, (report, reports)) = (Barrier::new(WORKERS + 1), mpsc::channel());
    let (in_use, freed) = thread::scope(|scope| {
        for worker in 0..WORKERS {
            let (app, report, done) = (app.clone().unwrap(), report.clone(), &done);
            scope.spawn(move || {
                let request = move |n| Request::get(format!("/{n}/{worker}")).body(Body::empty()).unwrap();
                let serve = move || (0..ROUTES).for_each(|n| _ = app.clone().oneshot(request(n)).now_or_never());
                report.send(measure(serve).bytes_current).unwrap();
                done.wait();
            });
        }
        let in_use = made.bytes_current + reports.iter().take(WORKERS).sum::<i64>();
        let freed = -measure(|| drop(app.take())).bytes_current;
        let witnesses = Arc::strong_count(&witness.0);
        done.wait();
        assert_eq!(witnesses, 1, "the listener and the slot are dropped");
        (in_use, freed)
    });
    let each_worker = (in_use - freed) / WORKERS as i64;
    assert!(each_worker < 100 << 10, "of {in_use} bytes, {each_worker} are left for each worker");
}

#[test]
fn the_last_call_frees_a_sentinel_that_was_dropped_while_it_ran() {
    let witness = Witness::default();
    let entry = Sentinel::builder().listener(witness.clone()).build().call("r").try_enter().unwrap();
    assert_eq!(Arc::strong_count(&witness.0), 2);
    thread::spawn(|| drop(entry)).join().unwrap();
    assert_eq!(Arc::strong_count(&witness.0), 1);
}
