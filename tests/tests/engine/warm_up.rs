//! Warm-up.

use std::ops::Range;

use tower_sentinel::rules::FlowRule;

use crate::rig::*;

/// The calls that pass in each of `seconds`, of more than the limit at the start of each.
fn saturate(rig: &Rig, seconds: Range<u64>) -> Vec<usize> {
    seconds.map(|second| rig.at(second * 1000).passes("r", 200)).collect()
}

fn warming(count: impl Into<f64>, seconds: u64) -> FlowRule {
    FlowRule::qps("r", count).warm_up(secs(seconds))
}

#[test]
fn the_rate_rises_from_a_third_and_falls_again_when_idle() {
    let rig = Rig::new(rules![warming(90, 5)]);
    let rates = saturate(&rig, 0..8);
    assert!(rates.is_sorted() && (rates[0], rates[7]) == (30, 90), "{rates:?}");
    assert_eq!(saturate(&rig, 60..61), [30]);
}

#[test]
fn a_resource_cools_down_from_every_level_of_warmth() {
    // Some of these runs leave the store at exactly the level where the slope starts.
    for (count, cold) in [(6, 2), (2, 1)] {
        for busy_seconds in 1..15 {
            for demand in 2..=6 {
                let rig = Rig::new(rules![warming(count, 4)]);
                (0..busy_seconds).for_each(|second| _ = rig.at(second * 1000).passes("r", demand));
                rig.at(busy_seconds * 1000).call("r").count(99).try_enter().unwrap_err();
                assert_eq!(saturate(&rig, 600..601), [cold], "count {count}, {demand} a second for {busy_seconds} s");
            }
        }
    }
}

#[test]
fn a_count_below_three_admits_calls_and_warms_up() {
    let rates = saturate(&Rig::new(rules![warming(2, 3)]), 0..10);
    assert_eq!((rates[0], rates[9]), (1, 2));
}

#[test]
fn a_period_too_short_for_a_slope_leaves_the_plain_limit() {
    assert_eq!(saturate(&Rig::new(rules![warming(1, 1)]), 0..3), [1, 1, 1]);
    for (count, admitted) in [(1, 1), (0, 0)] {
        let rig = Rig::new(rules![warming(count, 1).pace(ms(500))]);
        assert_eq!(waits(50, || rig.call("r")).len(), admitted);
    }
}

#[test]
fn each_other_origin_warms_up_alone() {
    let rig = Rig::new(rules![warming(30, 3).per_origin()]);
    (0..8).for_each(|second| _ = rig.at(second * 1000).passes_from("r", "busy", 50));
    assert_eq!(["busy", "new"].map(|origin| rig.at(8000).passes_from("r", origin, 50)), [30, 10]);
}

#[test]
fn a_relate_rule_warms_only_while_it_is_checked() {
    let rig = Rig::new(rules![warming(30, 5).relate("write")]);
    (0..20).for_each(|second| _ = rig.at(second * 1000).passes("write", 20));
    assert_eq!(rig.passes("r", 1), 0);
    (20..30).for_each(|second| _ = (rig.at(second * 1000).passes("write", 20), rig.passes("r", 1)));
    assert_eq!(rig.passes("r", 1), 1);
}

#[test]
fn a_resource_starts_cold_on_a_clock_that_starts_at_zero() {
    for start in [0, 1, 5] {
        let rig = Rig::new(rules![FlowRule::qps("r", 30).warm_up(secs(10))]);
        rig.clock.set(secs(start));
        assert_eq!(rig.passes("r", 50), 10, "at {start} s");
    }
}
