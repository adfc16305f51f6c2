//! What a run is made of, and how it is drawn at random.

use proptest::{
    bool::weighted,
    collection::vec,
    prelude::*,
    sample::{Index, select},
};
use tower_sentinel::Outcome;

use super::{
    calls::Arrival,
    shapes::{SHAPES, Setting, Spec},
};

#[derive(Clone, Debug)]
pub(super) enum Step {
    /// With an index, the call is made inside that running call.
    Call(Arrival, Option<Index>),
    Advance(u64),
    /// A running call has its outcome, and goes on holding its slots, as one does whose response streams.
    Complete(Index, Outcome),
    End(Index, Outcome),
    Abandon(Index),
    Reload {
        removed: Vec<Index>,
        edited: Vec<(Index, Setting)>,
        added: Vec<Spec>,
    },
}

fn setting() -> impl Strategy<Value = Setting> {
    // High thresholds are served from leases, and low ones under the lock.
    let count = || prop_oneof![1 => Just(0_u32), 10 => 1..8_u32, 10 => 8..40_u32];
    let burst = prop_oneof![Just(0), 1..10_u64];
    (count(), burst, prop::option::of(count()), weighted(0.4), weighted(0.2))
        .prop_map(|(count, burst, item, warm_up, twin)| Setting { count, burst, item, warm_up, twin })
}

pub(super) fn spec() -> impl Strategy<Value = Spec> {
    (select(&SHAPES[..]), weighted(0.25), setting()).prop_map(|((measure, scope), shadow, setting)| Spec {
        measure,
        scope,
        shadow,
        setting,
    })
}

fn arrival() -> impl Strategy<Value = Arrival> {
    const RESOURCES: &[&[&str]] = &[&["a"], &["a"], &["a"], &["a"], &["a"], &["b"], &["b"], &["a", "b"], &["b", "a"]];
    let names = (select(RESOURCES), select(&["", "x", "x", "y", "z"][..]), select(&["door", "gate"][..]));
    let value = || select(&["u", "v"][..]);
    let arg = prop_oneof![4 => vec(value(), 1), 1 => vec(value(), 0..4)];
    let args = prop_oneof![3 => vec(arg.clone(), 1), 1 => vec(arg, 0..3)];
    let units = prop_oneof![4 => Just(1_u32), 1 => 2..5_u32];
    (names, args, prop::option::of(value()), units, weighted(0.5), weighted(0.2), weighted(0.8)).prop_map(
        |((resources, origin, entrance), args, host, units, inbound, prioritized, can_wait)| Arrival {
            resources,
            origin,
            entrance,
            args,
            host,
            units,
            inbound,
            prioritized,
            can_wait,
        },
    )
}

pub(super) fn step() -> impl Strategy<Value = Step> {
    let index = any::<Index>;
    let outcome = || select(&[Outcome::Success, Outcome::Success, Outcome::Failure, Outcome::Cancelled][..]);
    let time = prop_oneof![
        80 => 0..150_u64,
        40 => (1..6_u64).prop_map(|tenths| tenths * 100),
        10 => 0..3000_u64,
        1 => 9000..70_000_u64,
    ];
    let reload = (vec(index(), 0..3), vec((index(), setting()), 0..4), vec(spec(), 0..3));
    prop_oneof![
        40 => (arrival(), prop::option::weighted(0.2, index())).prop_map(|(call, outer)| Step::Call(call, outer)),
        10 => time.prop_map(Step::Advance),
        3 => (index(), outcome()).prop_map(|(call, outcome)| Step::Complete(call, outcome)),
        28 => (index(), outcome()).prop_map(|(call, outcome)| Step::End(call, outcome)),
        3 => index().prop_map(Step::Abandon),
        1 => reload.prop_map(|(removed, edited, added)| Step::Reload { removed, edited, added }),
    ]
}
