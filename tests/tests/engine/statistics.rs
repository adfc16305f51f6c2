//! The nodes and their windows.

use tower_sentinel::{BlockKind, ManualClock, ResourceType, rules::FlowRule};

use crate::rig::*;

#[test]
fn a_call_counts_on_its_resource_entrance_origin_inbound_and_root_nodes() {
    let rig = Rig::new(rules![FlowRule::qps("r", 3)]);
    let mut entries = hold(5, || rig.call("r").entrance("door").origin("web").inbound());
    rig.at(40);
    entries.pop();
    entries.pop().unwrap().fail();

    let (resource, tree) = (rig.resource("r"), rig.call_tree());
    let (entrance, origin) = (resource.entrances()["door"], resource.origins()["web"]);
    for node in [resource.stats(), entrance, origin, rig.inbound_stats(), tree.stats, tree.children[0].stats] {
        let counts = node.total;
        assert_eq!((counts.passed, counts.blocked, counts.completed, counts.errors, node.in_flight), (3, 2, 2, 1, 1));
        assert_eq!((counts.mean_rt(), node.second, node.minute), (Some(ms(40)), counts, counts));
    }
    assert_eq!(resource.snapshot().blocked_by(BlockKind::Flow), 2);
}

#[test]
fn outbound_calls_stay_off_the_inbound_node() {
    let rig = Rig::new(rules![]);
    _ = (rig.passes("r", 3), passes(2, || rig.call("r").inbound()));
    assert_eq!((rig.stats("r").total.passed, rig.inbound_stats().total.passed), (5, 2));
}

#[test]
fn the_windows_move_on_with_or_without_traffic() {
    let rig = Rig::new(rules![]);
    _ = (rig.passes("r", 1), rig.at(500).passes("r", 2));
    let passed = [999, 1000, 1500, 59_999, 60_000].map(|time| {
        let stats = rig.at(time).stats("r");
        (stats.second.passed, stats.minute.passed, stats.total.passed)
    });
    assert_eq!(passed, [(3, 3, 3), (2, 3, 3), (0, 3, 3), (0, 3, 3), (0, 0, 3)]);
}

#[test]
fn the_history_has_each_second_of_the_last_minute() {
    let rig = Rig::new(rules![]);
    (0..100).for_each(|second| _ = rig.at(second * 1000 + 700).passes("r", second as usize));
    let history = rig.resource("r").history().into_iter().map(|(start, counts)| (start, counts.passed));
    assert!(history.eq((40..100).map(|second| (ManualClock::START + secs(second), second))));
}

#[test]
fn a_batch_counts_as_its_size_and_is_one_call_in_flight() {
    let rig = Rig::new(rules![]);
    let _batch = rig.call("r").count(7).try_enter().unwrap();
    assert_eq!((rig.stats("r").total.passed, rig.stats("r").in_flight), (7, 1));
}

#[test]
fn response_times_fall_into_buckets_with_inclusive_bounds() {
    let rig = Rig::new(rules![]);
    for rt in [10, 11, 60_000] {
        let _entry = rig.enter("r");
        rig.clock.advance(ms(rt));
    }
    let filled = Vec::from_iter(rig.resource("r").snapshot().latency().buckets().filter(|(_, count)| *count > 0));
    assert_eq!(filled, [(Some(ms(10)), 1), (Some(ms(25)), 1), (None, 1)]);
}

#[test]
fn a_resource_shows_its_type_through_every_handle() {
    let rig = Rig::new(rules![]);
    _ = rig.resource("r").with_type(ResourceType::Database);
    assert_eq!(rig.find_resource("r").unwrap().resource_type(), ResourceType::Database);
    assert!(rig.find_resource("never").is_none());
}

#[test]
fn large_batches_of_long_calls_have_the_right_mean() {
    let rig = Rig::new(rules![]);
    let entries = hold(10, || rig.call("r").origin("web").count(1_000_000_000));
    rig.at(10_000);
    drop(entries);
    assert_eq!(rig.stats("r").total.mean_rt(), Some(secs(10)));
    assert_eq!(rig.resource("r").origins()["web"].total.mean_rt(), Some(secs(10)));
}
