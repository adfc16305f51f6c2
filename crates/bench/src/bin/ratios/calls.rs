//! One call through a kept handle, beside governor and sentinel-core.

use std::{hint::black_box, sync::Arc, time::Duration};

use governor::RateLimiter;
use recloser::Recloser;
use tokio::sync::Semaphore;
use tower_sentinel::{
    Resource, Rules, Sentinel,
    rules::{DegradeRule, FlowRule, KeyedLimit, ParamFlowRule, Rule},
};

use crate::{
    peers::{self, PLENTY},
    table::row,
    timing::{Work, compare},
};

pub(crate) const RESOURCE: &str = "orders";

pub(crate) fn sentinel(rules: impl IntoIterator<Item: Into<Rule>>) -> Sentinel {
    let sentinel = Sentinel::new();
    sentinel.load_rules(Rules::from_iter(rules)).expect("the rules are valid");
    sentinel
}

fn resource(rules: impl IntoIterator<Item: Into<Rule>>) -> Resource {
    sentinel(rules).resource(RESOURCE)
}

pub(crate) fn keys(count: usize) -> Arc<[String]> {
    (0..count).map(|number| format!("user-{number:08}")).collect()
}

/// Steps through `items` in an order that no cache can predict.
pub(crate) fn pick<T>(items: &[T], index: usize) -> &T {
    let hash = (index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    &items[((hash * items.len() as u64) >> 32) as usize]
}

fn admit(resource: Resource) -> Work {
    Work::new(move |_| assert!(black_box(&resource).try_enter().is_ok()))
}

pub(crate) fn one_rule() {
    let ours = admit(resource([FlowRule::qps(RESOURCE, PLENTY)]));
    let limiter = RateLimiter::direct(peers::plenty());
    let governor = Work::new(move |_| assert!(black_box(&limiter).check().is_ok()));
    let port = Work::new(|_| peers::sentinel_core_call(RESOURCE));
    let work = "Admit and exit, one QPS rule";
    for threads in [1, 2] {
        let [ours, governor, port] = compare(threads, [&ours, &governor, &port]);
        row(work, threads, "ns", ours, ("governor", governor));
        row(work, threads, "ns", ours, ("sentinel-core", port));
    }
    row(work, 1, "allocations", ours.allocations(), ("sentinel-core", port.allocations()));
}

pub(crate) fn refusal() {
    let full = resource([FlowRule::qps(RESOURCE, 1).per(Duration::from_secs(3600))]);
    let limiter = RateLimiter::direct(peers::one_an_hour());
    assert!(full.try_enter().is_ok() && limiter.check().is_ok());
    let ours = Work::new(move |_| assert!(black_box(&full).try_enter().is_err()));
    let governor = Work::new(move |_| assert!(black_box(&limiter).check().is_err()));
    for threads in [1, 2] {
        let [ours, governor] = compare(threads, [&ours, &governor]);
        row("Refuse", threads, "ns", ours, ("governor", governor));
    }
    println!("| Refuse | 1 | {:.1} allocations | | | |", ours.allocations());
}

pub(crate) fn stack() {
    let ours = admit(resource([
        Rule::from(FlowRule::qps(RESOURCE, PLENTY)),
        FlowRule::concurrency(RESOURCE, 1000).into(),
        DegradeRule::error_ratio(RESOURCE, 0.5, Duration::from_secs(10)).into(),
    ]));
    let (limiter, breaker, slots) = (RateLimiter::direct(peers::plenty()), Recloser::default(), Semaphore::new(1000));
    let stack = Work::new(move |_| {
        assert!(limiter.check().is_ok());
        let _slot = slots.try_acquire().expect("there is room");
        assert!(breaker.call(|| black_box(Ok::<(), ()>(()))).is_ok());
    });
    for threads in [1, 2] {
        let [ours, stack] = compare(threads, [&ours, &stack]);
        let peer = ("governor + recloser + Semaphore", stack);
        row("QPS + breaker + concurrency", threads, "ns", ours, peer);
    }
}

type KeyedCall = fn(&Resource, &str) -> bool;

/// The two ways to limit each key, with `count` calls allowed in each `interval`.
fn per_key(count: u32, interval: Duration) -> [(&'static str, Resource, KeyedCall); 2] {
    let by_arg = ParamFlowRule::new(RESOURCE, 0, KeyedLimit::qps(count.into()).per(interval));
    let by_origin = FlowRule::qps(RESOURCE, count).per(interval).per_origin();
    [
        ("arguments", resource([by_arg]), |resource, key| resource.call().arg(key).try_enter().is_ok()),
        ("origins", resource([by_origin]), |resource, key| resource.call().origin(key).try_enter().is_ok()),
    ]
}

pub(crate) fn keyed() {
    let cases = |(count, label)| per_key(PLENTY, Duration::from_secs(1)).map(|case| (count, label, case));
    for (count, label, (sort, resource, call)) in [(10_000, "10,000"), (3, "three hot")].into_iter().flat_map(cases) {
        let (keys, same_keys) = (keys(count), keys(count));
        let ours = Work::new(move |index| assert!(call(&resource, pick::<String>(&keys, index))));
        let limiter = RateLimiter::keyed(peers::plenty());
        let governor = Work::new(move |index| assert!(limiter.check_key(pick(&same_keys, index)).is_ok()));
        for threads in [1, 2] {
            let [ours, governor] = compare(threads, [&ours, &governor]);
            row(&format!("Per key, {label} {sort}"), threads, "ns", ours, ("governor", governor));
        }
    }
}

/// Far more keys than the caches hold, all of which have been seen before.
pub(crate) fn many_keys() {
    for (sort, resource, call) in per_key(PLENTY, Duration::from_secs(3600)) {
        let (keys, same_keys, limiter) = (keys(1_000_000), keys(1_000_000), RateLimiter::keyed(peers::plenty()));
        assert!(keys.iter().all(|key| call(&resource, key) && limiter.check_key(key).is_ok()));
        let ours = Work::new(move |index| assert!(call(&resource, pick::<String>(&keys, index))));
        let governor = Work::new(move |index| assert!(limiter.check_key(pick(&same_keys, index)).is_ok()));
        let [ours, governor] = compare(1, [&ours, &governor]);
        row(&format!("Per key, a million {sort}"), 1, "ns", ours, ("governor", governor));
    }
}

pub(crate) fn keyed_memory() {
    let keys = keys(1_000_000);
    let held = |call: &dyn Fn(&String) -> bool| {
        allocation_counter::measure(|| assert!(keys.iter().all(call))).bytes_current as f64 / f64::from(1 << 20)
    };
    let limiter = RateLimiter::keyed(peers::one_an_hour());
    let governor = held(&|key| limiter.check_key(key).is_ok());
    for (sort, resource, call) in per_key(1, Duration::from_secs(3600)) {
        let ours = held(&|key| call(&resource, key));
        assert!(!keys.iter().any(|key| call(&resource, key)), "every key is remembered");
        row(&format!("A million {sort}"), 1, "MiB", ours, ("governor", governor));
    }
}
