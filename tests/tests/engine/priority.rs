//! Prioritized calls, which may book the next bucket.

use tower_sentinel::{BlockKind, rules::FlowRule};

use crate::rig::*;

/// A limit of two a second, used up in the bucket before the current one, which has 200 ms to go.
fn exhausted(rules: tower_sentinel::Rules) -> Rig {
    let rig = Rig::new(rules);
    assert_eq!(rig.passes("r", 2), 2);
    rig.at(800);
    rig
}

#[test]
fn a_prioritized_call_waits_for_the_next_bucket_and_uses_its_quota() {
    let rig = exhausted(rules![FlowRule::qps("r", 2)]);
    assert_eq!(passes(1, || rig.call("r").prioritized()), 0);
    assert_eq!(waits(5, || rig.call("r").prioritized()), [ms(200); 2]);
    drop(rig.serve(queued(rig.call("r").prioritized())));
    assert_eq!(rig.passes("r", 5), 1);
}

#[test]
fn a_booking_call_still_meets_the_later_rules_and_breakers() {
    let rig = exhausted(rules![FlowRule::qps("r", 2), FlowRule::concurrency("r", 1), fuse("r")]);
    let first = queued(rig.call("r").prioritized());
    assert_eq!(refuser(rig.call("r").prioritized()), BlockKind::Flow);
    drop(first);
    rig.resource("r").breakers()[0].force_open();
    assert_eq!(refuser(rig.call("r").prioritized()), BlockKind::Degrade);
}

#[test]
fn a_booking_call_counts_on_all_its_nodes_and_against_its_other_limits() {
    let rig = exhausted(rules![FlowRule::qps("r", 2), FlowRule::qps("r", 3).per(secs(60))]);
    drop(rig.serve(queued(rig.call("r").origin("a").inbound().prioritized())));
    let nodes = [rig.stats("r"), rig.resource("r").origins()["a"], rig.inbound_stats()];
    assert_eq!(nodes.map(|node| node.total.passed), [3, 1, 1]);
    assert_eq!(rig.at(5000).passes("r", 1), 0);
}

#[test]
fn a_booking_counts_though_nothing_happens_during_its_bucket() {
    let rig = exhausted(rules![FlowRule::qps("r", 2)]);
    let _booked = queued(rig.call("r").prioritized());
    assert_eq!(rig.at(1500).passes("r", 5), 1);
}
