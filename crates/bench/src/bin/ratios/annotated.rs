//! What `#[sentinel_resource]` adds to an entry that is written by hand.

use std::{hint::black_box, time::Duration};

use futures::FutureExt;
use tower::BoxError;
use tower_sentinel::{
    Blocked, Rules, Sentinel,
    rules::{FlowRule, KeyedLimit, ParamFlowRule},
    sentinel_resource,
};

use crate::{
    peers::PLENTY,
    scale,
    timing::{Work, compare},
};

#[sentinel_resource(name = "quote")]
fn quote(id: usize) -> Result<usize, Blocked> {
    Ok(black_box(id))
}

#[sentinel_resource(name = "quote")]
async fn quote_async(id: usize) -> Result<usize, Blocked> {
    Ok(black_box(id))
}

#[sentinel_resource(name = "profile", args(user))]
fn profile(user: usize) -> Result<usize, Blocked> {
    Ok(black_box(user))
}

#[sentinel_resource(name = "search", timeout = Duration::from_secs(3600))]
async fn search(id: usize) -> Result<usize, BoxError> {
    Ok(black_box(id))
}

/// For the table of scale.
pub(crate) fn options() {
    let by_user = ParamFlowRule::new("profile", 0, KeyedLimit::qps(PLENTY.into()));
    let rules = Rules::new().with(by_user).with(FlowRule::qps("search", PLENTY));
    Sentinel::global().load_rules(rules).expect("the rules are valid");
    scale::line("Macro, per key, 1000 integers", &Work::new(|index| assert!(profile(index % 1000).is_ok())));
    scale::line("Macro, with a timeout", &Work::new(|id| assert!(matches!(search(id).now_or_never(), Some(Ok(_))))));
}

pub(crate) fn overhead() {
    let sentinel = Sentinel::global();
    sentinel.load_rules(Rules::new().with(FlowRule::qps("quote", PLENTY))).expect("the rule is valid");
    let (resource, same) = (sentinel.resource("quote"), sentinel.resource("quote"));
    let by_hand = Work::new(move |id| assert!(resource.try_enter().map(|_entry| black_box(id)).is_ok()));
    let by_hand_async = Work::new(move |id| {
        let call = async { same.enter().await.map(|_entry| black_box(id)) };
        assert!(matches!(call.now_or_never(), Some(Ok(_))));
    });
    let annotated = Work::new(|id| assert!(quote(id).is_ok()));
    let annotated_async = Work::new(|id| assert!(matches!(quote_async(id).now_or_never(), Some(Ok(_)))));
    for threads in [1, 2] {
        let [a, b, c, d] = compare(threads, [&annotated, &by_hand, &annotated_async, &by_hand_async]);
        for (sort, ours, by_hand) in [("sync", a, b), ("async", c, d)] {
            println!(
                "| Macro, {sort} | {threads} | {ours:.1} ns | by hand | {by_hand:.1} ns | {:+.1} ns |",
                ours - by_hand
            );
        }
    }
}
