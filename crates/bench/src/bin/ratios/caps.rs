//! The most memory that callers can make a `Sentinel` with the default caps take, and what is left once they are idle.

use std::{net::IpAddr, time::Duration};

use allocation_counter::measure;
use tower_sentinel::{
    ManualClock, Sentinel,
    rules::{DegradeRule, FlowRule, KeyedLimit, ParamFlowRule, Rule},
};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

/// Makes `call` for each number below `count`, in each of `rounds` that together take a minute.
fn line(label: &str, rule: impl Into<Rule>, count: u32, rounds: u32, call: impl Fn(&Sentinel, u32)) {
    let clock = ManualClock::new();
    let sentinel = Sentinel::builder().clock(clock.clone()).build();
    sentinel.load_rules([rule.into()].into_iter().collect()).expect("it is valid");
    let busy = measure(|| {
        for _ in 0..rounds {
            (0..count).for_each(|number| call(&sentinel, number));
            clock.advance(MINUTE / rounds);
        }
    });
    clock.advance(60 * MINUTE);
    let idle = busy.bytes_current + measure(|| drop(sentinel.call("another").try_enter())).bytes_current;
    let mib = |bytes| bytes as f64 / f64::from(1 << 20);
    println!("| {label} | {:.2} | {:.2} |", mib(busy.bytes_max as i64), mib(idle));
}

pub(crate) fn memory() {
    println!("\n| MiB at a cap | At most | An hour later |\n|---|--:|--:|");
    let address = |number: u32| IpAddr::from(number.to_be_bytes());
    let breaker = || DegradeRule::error_ratio("*", 0.5, SECOND);
    let by_name = |sentinel: &Sentinel, number: u32| drop(sentinel.call(&format!("name-{number}")).try_enter());
    line("10,000 busy resources with a default breaker", breaker(), 10_000, 120, by_name);
    line("The same, and 40,000 names beyond the cap", breaker(), 50_000, 120, by_name);
    let by_origin = |sentinel: &Sentinel, number| drop(sentinel.call("r").origin(address(number)).try_enter());
    line("One resource's busy origins", breaker(), 1000, 120, by_origin);
    let by_entrance =
        |sentinel: &Sentinel, number: u32| drop(sentinel.call("r").entrance(&number.to_string()).try_enter());
    line("One resource's busy entrances", breaker(), 2000, 120, by_entrance);

    const FLOOD: u32 = 1_500_000;
    let by_key = |sentinel: &Sentinel, number| drop(sentinel.call("r").arg(number).try_enter());
    line(
        "One rule's keys: a token bucket",
        ParamFlowRule::new("r", 0, KeyedLimit::qps(9).per(MINUTE)),
        FLOOD,
        1,
        by_key,
    );
    line("Paced", FlowRule::qps("r", 9).pace(SECOND).per_origin(), FLOOD, 1, by_origin);
    line("A window of a second", FlowRule::qps("r", 9).per_origin(), FLOOD, 1, by_origin);
    line("A longer window, all busy", FlowRule::qps("r", 9).per(MINUTE).per_origin(), 1_000_000, 5, by_origin);
    line("Warm-up", FlowRule::qps("r", 9).warm_up(MINUTE).per_origin(), FLOOD, 1, by_origin);
}
