//! How the cost of a call and the memory of a resource grow with the number of rules, resources, keys and threads.

use std::{
    convert::Infallible,
    future::ready,
    hint::black_box,
    net::{IpAddr, Ipv4Addr},
    time::Duration,
};

use futures::FutureExt;
use tower::{Layer, Service, service_fn};
use tower_sentinel::{
    CallInfo, Listener, ManualClock, Refusal, Sentinel, Slot,
    layer::{Guard, GuardLayer},
    outlier::{Ejection, Endpoints},
    rules::{AuthorityRule, DegradeRule, FlowRule, KeyedLimit, ParamFlowRule, Rule, SystemRule},
};

use crate::{
    calls::{RESOURCE, keys, pick, sentinel},
    peers::PLENTY,
    timing::{Work, compare},
};

const SECOND: Duration = Duration::from_secs(1);

pub(crate) fn header() {
    println!("\n| Nanoseconds of one core per call | 1 thread | 2 threads | 16 threads |\n|---|--:|--:|--:|");
}

pub(crate) fn line(name: &str, work: &Work) {
    let [one, two, many] = [1, 2, 16].map(|threads| compare(threads, [work])[0]);
    println!("| {name} | {one:.0} | {two:.0} | {many:.0} |");
}

/// The two take turns, so that drift affects both.
pub(crate) fn difference(name: &str, with: &Work, without: &Work) {
    let [one, two, many] =
        [1, 2, 16].map(|threads| compare(threads, [with, without])).map(|[with, without]| with - without);
    println!("| {name} | {one:+.0} | {two:+.0} | {many:+.0} |");
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn inbound_call(sentinel: &Sentinel) -> Work {
    let resource = sentinel.resource(RESOURCE);
    Work::new(move |_| assert!(resource.call().inbound().try_enter().is_ok()))
}

pub(crate) fn resources() {
    for count in [1, 100, 5000] {
        let names = keys(count);
        let sentinel = sentinel(names.iter().map(|name| FlowRule::qps(name, PLENTY)));
        let handles: Vec<_> = names.iter().map(|name| sentinel.resource(name)).collect();
        line(
            &format!("{}, by handle", counted(count, "resource")),
            &Work::new(move |i| assert!(pick(&handles, i).try_enter().is_ok())),
        );
        let by_name = Work::new(move |index| assert!(sentinel.call(pick::<String>(&names, index)).try_enter().is_ok()));
        line(&format!("{}, by name", counted(count, "resource")), &by_name);
    }
    let patterns = sentinel((0..1000).map(|number| FlowRule::qps(format!("/v{number}/[a-z]+/\\d+"), PLENTY).regex()));
    let names: Vec<_> = (0..1000).map(|number| format!("/v{number}/items/7")).collect();
    line(
        "1000 regex rules, by name",
        &Work::new(move |i| assert!(patterns.call(pick::<String>(&names, i)).try_enter().is_ok())),
    );
}

pub(crate) fn rules() {
    for count in [0, 5, 20] {
        let rule = |number: u32| match number % 4 {
            0 | 1 => Rule::from(FlowRule::qps(RESOURCE, PLENTY).per(SECOND * (number + 1))),
            2 => FlowRule::concurrency(RESOURCE, 1000 + number).into(),
            _ => DegradeRule::error_count(RESOURCE, number, SECOND).into(),
        };
        line(&format!("{count} mixed rules on one resource"), &inbound_call(&sentinel((0..count).map(rule))));
    }
    for count in [10, 1000] {
        let tenants = keys(count);
        let rules = tenants.iter().map(|tenant| FlowRule::qps(RESOURCE, PLENTY).origin(tenant));
        let resource = sentinel(rules).resource(RESOURCE);
        let work = Work::new(move |i| assert!(resource.call().origin(pick::<String>(&tenants, i)).try_enter().is_ok()));
        line(&format!("{count} rules for one origin each"), &work);
    }
    let plain = || FlowRule::qps(RESOURCE, PLENTY);
    let single: [(&str, Rule); 9] = [
        ("Warm-up", plain().warm_up(10 * SECOND).into()),
        ("Relate", plain().relate("other").into()),
        ("Shadow rule that would refuse", FlowRule::qps(RESOURCE, 1).shadow().into()),
        ("Deny list", AuthorityRule::deny(RESOURCE, ["bot"]).into()),
        ("System QPS and concurrency", SystemRule::new().qps(PLENTY).max_thread(1000).into()),
        ("System response time", SystemRule::new().avg_rt(SECOND).into()),
        ("System load", SystemRule::new().load(1000).into()),
        ("Slow-call breaker", DegradeRule::slow_ratio(RESOURCE, SECOND, 0.5, SECOND).into()),
        ("System CPU", SystemRule::new().cpu(1.0).into()),
    ];
    for (name, rule) in single {
        line(name, &inbound_call(&sentinel([rule])));
    }
    for count in [10, 100_000] {
        let networks = (0..count).map(|number: u32| format!("{}/24", Ipv4Addr::from(number << 8)));
        let listed = sentinel([AuthorityRule::deny(RESOURCE, networks)]).resource(RESOURCE);
        let client = |index| IpAddr::from((0xc000_0000 | index as u32).to_be_bytes());
        let work = Work::new(move |index| assert!(listed.call().origin(client(index)).try_enter().is_ok()));
        line(&format!("Deny list of {}", counted(count as usize, "network")), &work);
    }
    let tiered = sentinel([plain().per_origin().tier("max", PLENTY).tier("pro", PLENTY).tier("team", PLENTY)])
        .resource(RESOURCE);
    let (untiered, [tenants, same]) = (sentinel([plain().per_origin()]).resource(RESOURCE), [keys(1000), keys(1000)]);
    difference(
        "What a tier adds",
        &Work::new(move |i| {
            assert!(tiered.call().origin(pick::<String>(&tenants, i)).tier(black_box("pro")).try_enter().is_ok())
        }),
        &Work::new(move |i| assert!(untiered.call().origin(pick::<String>(&same, i)).try_enter().is_ok())),
    );
    let paced = sentinel([plain().pace(SECOND)]).resource(RESOURCE);
    line("Pacing", &Work::new(move |_| drop(black_box(paced.call().admit()))));
}

struct Nothing;

impl Listener for Nothing {}

impl Slot for Nothing {
    type Hold = ();

    fn check(&self, _call: &CallInfo<'_>) -> Result<(), Refusal> {
        Ok(())
    }
}

pub(crate) fn extensions() {
    line("A slot of one's own", &inbound_call(&Sentinel::builder().slot(0, Nothing).build()));
    line("A listener", &inbound_call(&Sentinel::builder().listener(Nothing).build()));
    let names = ["route", "service", "database"];
    let sentinel = sentinel(names.map(|name| FlowRule::qps(name, PLENTY)));
    let [route, service, database] = names.map(|name| sentinel.resource(name));
    let nested = Work::new(move |_| {
        let innermost = || assert!(database.try_enter().is_ok());
        let inner = || service.try_enter().expect("it is admitted").in_scope(innermost);
        route.call().own_entrance().origin("web").try_enter().expect("it is admitted").in_scope(inner);
    });
    line("Three nested entries with an origin", &nested);

    let inner = service_fn(|number: usize| ready(Ok::<_, Infallible>(number)));
    let guarded = GuardLayer::new(sentinel.resource("service")).layer(inner);
    let call = |service: &mut Guard<_>, index| assert!(matches!(service.call(index).now_or_never(), Some(Ok(_))));
    line("`GuardLayer`", &Work::with_state(move || guarded.clone(), call));
}

pub(crate) fn endpoints() {
    for (count, ejected) in [(3, 0), (100, 0), (100, 90), (10_000, 0)] {
        let resource = Sentinel::new().resource(RESOURCE);
        let pool = Endpoints::with(&resource, Ejection::default().duration(Duration::MAX, Duration::MAX));
        let endpoints: Vec<_> = keys(count).iter().map(|name| pool.add(name)).collect();
        for endpoint in endpoints[..ejected].iter().flat_map(|endpoint| [endpoint; 5]) {
            let mut entry = resource.try_enter().expect("it is admitted");
            endpoint.serve(&mut entry);
            entry.fail();
        }
        let choose = move |_| assert!(pool.choose(&mut resource.try_enter().expect("it is admitted")).is_some());
        line(&format!("Choosing among {count} endpoints, {ejected} ejected"), &Work::new(choose));
    }
}

pub(crate) fn keyed() {
    for count in [1, 1000, 1_000_000] {
        let (args, origins) = (keys(count), keys(count));
        let limit = KeyedLimit::qps(PLENTY.into()).per(60 * SECOND);
        let by_arg = sentinel([ParamFlowRule::new(RESOURCE, 0, limit)]).resource(RESOURCE);
        let work = Work::new(move |index| assert!(by_arg.call().arg(pick::<String>(&args, index)).try_enter().is_ok()));
        line(&format!("Per key, {}", counted(count, "argument")), &work);
        let by_origin = sentinel([FlowRule::qps(RESOURCE, PLENTY).per(60 * SECOND).per_origin()]).resource(RESOURCE);
        let work = Work::new(move |index| {
            assert!(by_origin.call().origin(pick::<String>(&origins, index)).try_enter().is_ok())
        });
        line(&format!("Per key, {}", counted(count, "origin")), &work);
    }
}

/// The memory of a resource with one rule: after one call, and after a call in each bucket of two minutes.
pub(crate) fn resource_memory() {
    println!("\n| KiB for a resource with | Quiet | Under traffic |\n|---|--:|--:|");
    memory_line("A QPS rule", |name| FlowRule::qps(name, 100).into());
    memory_line("A concurrency rule", |name| FlowRule::concurrency(name, 100).into());
    memory_line("A breaker", |name| DegradeRule::error_ratio(name, 0.5, SECOND).into());
    memory_line("A param rule, and 10 values", |name| ParamFlowRule::new(name, 0, KeyedLimit::qps(100)).into());
}

fn memory_line(label: &str, rule: fn(&str) -> Rule) {
    const RESOURCES: usize = 1000;
    let (clock, names) = (ManualClock::new(), keys(RESOURCES));
    let sentinel = Sentinel::builder().clock(clock.clone()).build();
    let call_all =
        |value: u32| names.iter().for_each(|name| assert!(sentinel.call(name).arg(value).try_enter().is_ok()));
    let kib = |change: &dyn Fn()| allocation_counter::measure(change).bytes_current as f64 / 1024.0 / RESOURCES as f64;
    let quiet = kib(&|| {
        sentinel.load_rules(names.iter().map(|name| rule(name)).collect()).expect("they are valid");
        call_all(0);
    });
    let more = kib(&|| {
        for bucket in 0..240 {
            clock.advance(SECOND / 2);
            call_all(bucket % 10);
        }
    });
    println!("| {label} | {quiet:.2} | {:.2} |", quiet + more);
}
