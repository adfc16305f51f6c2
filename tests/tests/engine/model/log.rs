//! The model's statistics: a list of all that has happened, which is counted again for each figure.

use std::collections::BTreeMap;

use tower_sentinel::{BlockKind, Counts, NodeStats, Outcome, Sentinel, TreeNode};

use super::{calls::Visit, meter::Use};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Event {
    Pass,
    Block(BlockKind),
    WouldBlock(BlockKind),
    /// With the response time.
    Complete(Outcome, u64),
    Release,
    Abandon,
}

struct Line {
    time: u64,
    event: Event,
    resource: &'static str,
    origin: &'static str,
    entrance: &'static str,
    inbound: bool,
    units: u64,
}

#[derive(Default)]
pub(super) struct Log(Vec<Line>);

const ORIGINS: [&str; 3] = ["x", "y", "z"];

/// Passed, blocked, completed, errors, cancelled, and the total response time.
type Figures = [u64; 6];

impl Log {
    pub(super) fn write(&mut self, visit: &Visit<'_>, time: u64, event: Event) {
        let (Visit { call, resource, own }, units) = (visit, visit.call.units.into());
        let (origin, entrance, inbound) = (call.origin, call.entrance, call.inbound && *own);
        self.0.push(Line { time, event, resource, origin, entrance, inbound, units });
    }

    pub(super) fn passes(&self, resource: &str) -> Vec<Use> {
        let passes = self.0.iter().filter(|line| line.event == Event::Pass && line.resource == resource);
        passes.map(|line| Use { id: usize::MAX, time: line.time, units: line.units }).collect()
    }

    pub(super) fn assert_matches(&self, sentinel: &Sentinel, now: u64) {
        self.assert_node("inbound", sentinel.inbound_stats(), now, |line| line.inbound);
        let tree = sentinel.call_tree();
        let in_tree = tree.children.iter().flat_map(|entrance| &entrance.children).map(with_descendants).sum();
        self.assert_node("the tree", in_tree, now, |_| true);

        for name in ["a", "b"] {
            let (resource, lines) = (sentinel.resource(name), self.0.iter().filter(|line| line.resource == name));
            let snapshot = resource.snapshot();
            self.assert_node(name, snapshot.stats, now, |line| line.resource == name);
            let node = |nodes: &BTreeMap<String, NodeStats>, label| nodes.get(label).copied().unwrap_or_default();
            let (origins, entrances) = (resource.origins(), resource.entrances());
            for origin in ORIGINS {
                self.assert_node(origin, node(&origins, origin), now, |line| {
                    line.resource == name && line.origin == origin
                });
            }
            for door in ["door", "gate"] {
                self.assert_node(door, node(&entrances, door), now, |line| {
                    line.resource == name && line.entrance == door
                });
            }
            let units = |event| lines.clone().filter(|line| line.event == event).map(|line| line.units).sum::<u64>();
            for &kind in BlockKind::ALL {
                assert_eq!(snapshot.blocked_by(kind), units(Event::Block(kind)), "{name}: blocked by {kind}");
                assert_eq!(snapshot.would_block(kind), units(Event::WouldBlock(kind)), "{name}: shadow {kind}");
            }
            let NodeStats { minute, total, .. } = snapshot.stats;
            assert_eq!(resource.history().iter().map(|(_, counts)| counts.passed).sum::<u64>(), minute.passed);
            assert_eq!(snapshot.latency().buckets().map(|(_, count)| count).sum::<u64>(), total.completed);
        }
    }

    fn assert_node(&self, name: &str, node: NodeStats, now: u64, belongs: impl Fn(&Line) -> bool) {
        let (mut windows, mut in_flight) = ([Figures::default(); 4], 0);
        for line in self.0.iter().filter(|line| belongs(line)) {
            let age = |length| now / length - line.time / length;
            let is_recent = if ORIGINS.contains(&name) { age(15_000) < 4 } else { age(1000) < 60 };
            let within = [age(500) < 2, age(1000) == 1, is_recent, true];
            let figures = match line.event {
                Event::Pass => [1, 0, 0, 0, 0, 0],
                Event::Block(_) => [0, 1, 0, 0, 0, 0],
                Event::Complete(Outcome::Cancelled, _) | Event::Abandon => [0, 0, 0, 0, 1, 0],
                Event::Complete(outcome, rt) => [0, 0, 1, u64::from(outcome == Outcome::Failure), 0, rt],
                Event::WouldBlock(_) | Event::Release => [0; 6],
            };
            for (window, _) in windows.iter_mut().zip(within).filter(|(_, within)| *within) {
                window.iter_mut().zip(figures).for_each(|(sum, figure)| *sum += figure * line.units);
            }
            in_flight = in_flight + u64::from(line.event == Event::Pass) - u64::from(line.event == Event::Release);
        }
        let found = [node.second, node.last_second, node.minute, node.total].map(figures);
        assert_eq!((found, node.in_flight), (windows, in_flight), "{name} at {now}");
    }
}

fn figures(counts: Counts) -> Figures {
    let rt = (counts.total_rt().as_secs_f64() * 1000.0).round() as u64;
    [counts.passed, counts.blocked, counts.completed, counts.errors, counts.cancelled, rt]
}

fn with_descendants(node: &TreeNode) -> NodeStats {
    node.children.iter().map(with_descendants).chain([node.stats]).sum()
}
