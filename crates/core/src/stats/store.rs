//! The stored nodes of one resource: one for each entrance and one for each origin, up to a cap.

use std::sync::Arc;

use hashbrown::HashTable;
use smol_str::SmolStr;

use super::{Counts, Label, Latency, NodeStats, counters::LocalCounters, node::StatNode, windows::Windows};
use crate::base::{BlockKind, Key, LeapArray, Mutex, MutexGuard, Nanos, OVERFLOW, SECOND, Span};

const MAX_ENTRANCES: usize = 1000;
/// So few origins are most likely known callers, whose totals are worth keeping while they are idle.
const FEW_ORIGINS: usize = 32;
/// What has had no call for this long is idle. Its windows are empty by then.
pub(crate) const IDLE: Nanos = 60 * SECOND;

/// Keys, which are their own hashes.
pub(super) type ListedKeys = HashTable<u64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Axis {
    Entrance,
    Origin,
}

impl Axis {
    /// The key of the node that takes `key` when there is no room. Inbound calls stay apart from outbound ones.
    pub(super) fn overflow(self, key: u64) -> u64 {
        Key::OVERFLOW.get() | (key & u64::from(self == Self::Entrance))
    }
}

/// The finer counts that are kept for a whole resource only.
#[derive(Clone, Debug, Default)]
pub(crate) struct Totals {
    pub(crate) latency: Latency,
    /// Most resources never refuse a call.
    pub(crate) refusals: Option<Box<RefusalTotals>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RefusalTotals {
    pub(crate) blocked: [u64; BlockKind::COUNT],
    pub(crate) would_block: [u64; BlockKind::COUNT],
}

/// One reading of all of a resource's entrance nodes.
#[derive(Debug, Default)]
pub(crate) struct Summary {
    pub(crate) all: NodeStats,
    pub(crate) inbound: NodeStats,
    pub(crate) totals: Totals,
    /// The calls whose origin had no node of its own.
    pub(crate) unlisted_origins: u64,
}

#[derive(Debug)]
pub(crate) struct Stats {
    max_origins: usize,
    nodes: Mutex<Nodes>,
}

#[derive(Debug, Default)]
pub(super) struct Nodes {
    entrances: Table,
    origins: Option<Box<Table>>,
    totals: Option<Box<Totals>>,
}

#[derive(Debug, Default)]
struct Table {
    nodes: HashTable<Box<StatNode>>,
    /// While the table is full: the bucket in which that was last checked, and its keys.
    full: Option<(u64, Arc<ListedKeys>)>,
}

pub(super) enum Joined {
    Node,
    Full(Option<Arc<ListedKeys>>),
}

impl Table {
    fn get(&self, key: u64) -> Option<&StatNode> {
        self.nodes.find(key, |node| node.key == key).map(|node| &**node)
    }

    fn get_mut(&mut self, key: u64) -> Option<&mut StatNode> {
        self.nodes.find_mut(key, |node| node.key == key).map(|node| &mut **node)
    }

    fn read(&self, now: Nanos) -> Vec<(Label, NodeStats)> {
        self.nodes.iter().map(|node| (node.label.clone(), node.read(now))).collect()
    }

    /// The overflow stays, since its total is a metric.
    fn drop_idle(&mut self, now: Nanos) {
        self.nodes.retain(|node| node.key == Key::OVERFLOW.get() || !node.is_idle_since(now.saturating_sub(IDLE)));
    }

    /// The table's keys, if it is full. Origins that have been idle for a minute make way, at most once a bucket.
    fn full(&mut self, axis: Axis, cap: usize, bucket: u64) -> Option<Arc<ListedKeys>> {
        if self.nodes.len() >= cap && self.full.as_ref().is_none_or(|(checked, _)| *checked < bucket) {
            if axis == Axis::Origin {
                self.drop_idle(Span::SECOND.start(bucket));
            }
            let mut keys = ListedKeys::with_capacity(self.nodes.len());
            self.nodes.iter().for_each(|node| _ = keys.insert_unique(node.key, node.key, |key| *key));
            self.full = Some((bucket, Arc::new(keys)));
        }
        if self.nodes.len() < cap {
            self.full = None;
        }
        self.full.as_ref().map(|(_, keys)| keys.clone())
    }
}

impl Nodes {
    fn table(&mut self, axis: Axis) -> &mut Table {
        match axis {
            Axis::Entrance => &mut self.entrances,
            Axis::Origin => self.origins.get_or_insert_default(),
        }
    }

    /// Moves one thread's counts into its node's windows, and says whether they stay open for the `next` bucket.
    pub(super) fn fold(&mut self, axis: Axis, key: u64, counters: &Arc<LocalCounters>, next: Option<u64>) -> bool {
        if axis == Axis::Entrance {
            counters.add_to(self.totals.get_or_insert_default());
        }
        self.table(axis).get_mut(key).is_some_and(|node| node.fold(counters, next))
    }
}

impl Stats {
    pub(crate) fn new(max_origins: usize) -> Self {
        Self { max_origins, nodes: Mutex::default() }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Nodes> {
        self.nodes.lock()
    }

    /// Opens `counters` on the node of `key`, which is made if there is room and it has a label.
    pub(super) fn join(
        &self,
        axis: Axis,
        key: u64,
        counters: &Arc<LocalCounters>,
        label: &dyn Fn() -> Option<Label>,
    ) -> Joined {
        // A label may come from the statistics of this same resource, so it is fetched outside the lock.
        let overflow = key == axis.overflow(key);
        let label = if overflow { Some(Label::new(OVERFLOW, None)) } else { label() };
        let mut nodes = self.lock();
        let table = nodes.table(axis);
        if let Some(node) = table.get_mut(key) {
            node.open.push(counters.clone());
            return Joined::Node;
        }
        let cap = if axis == Axis::Origin { self.max_origins } else { MAX_ENTRANCES };
        let full = table.full(axis, cap, counters.bucket()).filter(|_| !overflow);
        let (None, Some(label)) = (&full, label) else { return Joined::Full(full) };
        let windows = if axis == Axis::Origin { Windows::coarse() } else { Windows::exact() };
        let mut node = Box::new(StatNode::new(key, label, windows));
        node.open.push(counters.clone());
        table.nodes.insert_unique(key, node, |node| node.key);
        Joined::Node
    }

    pub(crate) fn in_flight(&self) -> u64 {
        self.lock().entrances.nodes.iter().map(|node| node.in_flight()).sum()
    }

    /// Whether no call is running, and none has come or ended since `time`.
    pub(crate) fn is_idle_since(&self, time: Nanos) -> bool {
        self.lock().entrances.nodes.iter().all(|node| node.is_idle_since(time))
    }

    /// Frees idle origins, if there are many, and the windows of idle entrances.
    pub(crate) fn tidy(&self, now: Nanos) {
        let Nodes { entrances, origins, .. } = &mut *self.lock();
        let idle = entrances.nodes.iter_mut().filter(|node| node.is_idle_since(now.saturating_sub(IDLE)));
        idle.for_each(|node| node.empty_windows());
        if let Some(origins) = origins.as_mut().filter(|origins| origins.nodes.len() > FEW_ORIGINS) {
            origins.drop_idle(now);
            origins.nodes.shrink_to_fit(|node| node.key);
            origins.full = None;
        }
    }

    /// The calls that it has ever passed or refused.
    pub(crate) fn calls(&self) -> u64 {
        self.lock()
            .entrances
            .nodes
            .iter()
            .map(|node| node.read(0).total)
            .map(|total| total.passed + total.blocked)
            .sum()
    }

    pub(crate) fn clear(&self) {
        *self.lock() = Nodes::default();
    }

    pub(crate) fn has_been_called(&self) -> bool {
        !self.lock().entrances.nodes.is_empty()
    }

    pub(crate) fn entrance_name(&self, entrance: Key) -> Option<SmolStr> {
        let nodes = self.lock();
        let node = nodes.entrances.get(entrance.get() | 1).or_else(|| nodes.entrances.get(entrance.get() & !1));
        node.map(|node| node.label.name.clone())
    }

    /// The passes in each bucket of the second window.
    pub(crate) fn passed(&self) -> LeapArray<u64> {
        let mut passed = LeapArray::default();
        for node in &self.lock().entrances.nodes {
            node.buckets().for_each(|(bucket, counts)| *passed.at(bucket) += counts.passed);
        }
        passed
    }

    pub(crate) fn summary(&self, now: Nanos) -> Summary {
        let nodes = self.lock();
        let mut summary =
            Summary { totals: nodes.totals.as_deref().cloned().unwrap_or_default(), ..Summary::default() };
        for node in &nodes.entrances.nodes {
            let stats = node.read(now);
            summary.all += stats;
            if node.key & 1 == 1 {
                summary.inbound += stats;
            }
            node.open.iter().for_each(|counters| counters.add_to(&mut summary.totals));
        }
        if let Some(overflow) = nodes.origins.as_ref().and_then(|origins| origins.get(Key::OVERFLOW.get())) {
            let total = overflow.read(now).total;
            summary.unlisted_origins = total.passed + total.blocked;
        }
        summary
    }

    pub(crate) fn entrances(&self, now: Nanos) -> Vec<(Label, NodeStats)> {
        self.lock().entrances.read(now)
    }

    pub(crate) fn origins(&self, now: Nanos) -> Vec<(Label, NodeStats)> {
        self.lock().origins.as_ref().map_or_else(Vec::new, |origins| origins.read(now))
    }

    /// Adds each second's counts to `seconds`, which starts with the second numbered `first`.
    pub(crate) fn add_history(&self, first: u64, inbound_only: bool, seconds: &mut [Counts]) {
        for node in self.lock().entrances.nodes.iter().filter(|node| !inbound_only || node.key & 1 == 1) {
            for (second, counts) in node.seconds() {
                if let Some(sum) = second.checked_sub(first).and_then(|index| seconds.get_mut(index as usize)) {
                    *sum += counts;
                }
            }
        }
    }
}
