//! The node selector slot: from a name to its node, with a cap that never switches protection off.
//!
//! A thread remembers the names that it calls, so it comes here only for its first call, or for a name beyond the cap.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use hashbrown::HashTable;
use parking_lot::RwLock;
use smol_str::SmolStr;

use super::{Name, Node, RuleIndex, node::Place};
use crate::{
    base::{Clock, Counter, Id, Nanos, OVERFLOW, SECOND},
    stats::{Counts, NodeStats},
};

/// A longer name gets a node only if a rule names it.
const MAX_NAME_BYTES: usize = 1024;
/// Names beyond the cap share a node for each set of patterns that they match. Past this many sets, one that matches
/// several patterns shares the node of its first.
const MAX_OVERFLOW_NODES: usize = 1024;
/// Idle names are looked for no more often than this.
const EVICTION_INTERVAL: Nanos = 10 * SECOND;

/// Who chose a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trust {
    /// The application.
    Trusted,
    /// A caller. Such names get a tenth of the cap, so that a flood of them crowds nothing else out.
    Untrusted,
}

pub(crate) struct Registry {
    /// Also the id of the engine.
    pub(super) id: Id,
    nodes: RwLock<Nodes>,
    max_resources: usize,
    max_origins: usize,
    pub(crate) overflows: Counter,
    next_eviction: AtomicU64,
}

#[derive(Default)]
struct Nodes {
    named: HashTable<Arc<Node>>,
    /// How many of those are untrusted.
    untrusted: usize,
    /// By their patterns.
    overflows: BTreeMap<Box<[SmolStr]>, Arc<Node>>,
    /// The inbound calls of the nodes that have been removed, so that the total of all never falls.
    removed: Counts,
}

impl Nodes {
    fn get(&self, name: Name<'_>) -> Option<&Arc<Node>> {
        self.named.find(name.hash, |node| node.name == name.text)
    }

    fn note_removal(&mut self, nodes: &[Arc<Node>]) {
        nodes.iter().for_each(|node| self.removed += node.stats.summary(0).inbound.total);
    }

    /// Roughly in the order in which they were made, so that a walk over many reads memory in order.
    fn list(&self) -> Vec<Arc<Node>> {
        let mut nodes: Vec<_> = self.named.iter().chain(self.overflows.values()).cloned().collect();
        nodes.sort_unstable_by_key(Arc::as_ptr);
        nodes
    }

    /// The part of `patterns` that has a node, or is to have one.
    fn overflow_key<'a>(&self, patterns: &'a [SmolStr]) -> &'a [SmolStr] {
        let has_room = self.overflows.len() < MAX_OVERFLOW_NODES || self.overflows.contains_key(patterns);
        if has_room { patterns } else { &patterns[..patterns.len().min(1)] }
    }
}

impl Registry {
    pub(crate) fn new(max_resources: usize, max_origins: usize) -> Self {
        let (nodes, overflows, next_eviction) = Default::default();
        Self { id: Id::next(), nodes, max_resources, max_origins, overflows, next_eviction }
    }

    pub(super) fn resolve(&self, index: &RuleIndex, name: Name<'_>, trust: Trust) -> Arc<Node> {
        let nodes = self.nodes.read();
        if let Some(node) = nodes.get(name) {
            if let (Place::Untrusted { is_kept }, Trust::Trusted) = (&node.place, trust) {
                is_kept.store(true, Relaxed);
            }
            return node.clone();
        }
        let is_due = self.place(&nodes, index, name.text, trust).is_some();
        drop(nodes);
        is_due.then(|| self.add(index, name, trust)).flatten().unwrap_or_else(|| self.overflow_node(index, name.text))
    }

    /// The node of `name`, if it has one.
    pub(crate) fn find(&self, name: &str) -> Option<Arc<Node>> {
        let nodes = self.nodes.read();
        nodes.get(Name::new(name)).or_else(|| nodes.overflows.values().find(|node| node.name == name)).cloned()
    }

    pub(crate) fn nodes(&self) -> Vec<Arc<Node>> {
        self.nodes.read().list()
    }

    pub(crate) fn inbound_stats(&self, now: Nanos) -> NodeStats {
        let nodes = self.nodes.read();
        let (list, removed) = (nodes.list(), nodes.removed);
        drop(nodes);
        let mut stats: NodeStats = list.iter().map(|node| node.stats.summary(now).inbound).sum();
        stats.total += removed;
        stats
    }

    /// If untrusted names have filled their part of the cap, removes those that can make way, and says whether any did.
    pub(super) fn evict_idle(&self, clock: &Clock) -> bool {
        let now = clock.coarse_nanos();
        let is_due = |next| (now >= next).then_some(now + EVICTION_INTERVAL);
        if !self.is_full(&self.nodes.read(), Trust::Untrusted)
            || self.next_eviction.fetch_update(Relaxed, Relaxed, is_due).is_err()
        {
            return false;
        }
        let mut nodes = self.nodes.write();
        let removed: Vec<_> = nodes.named.extract_if(|node| node.can_make_way(clock, now)).collect();
        nodes.untrusted -= removed.len();
        nodes.note_removal(&removed);
        !removed.is_empty()
    }

    /// Removes every node, because the `Sentinel` is gone.
    pub(super) fn close(&self) {
        let nodes = std::mem::take(&mut *self.nodes.write());
        nodes.list().iter().for_each(|node| node.close());
    }

    /// Removes the nodes beyond the cap that `index` gives no reason for. A guest still in use waits for a later load.
    pub(super) fn prune(&self, index: &RuleIndex) {
        let in_force: BTreeSet<_> = index.patterns().iter().filter_map(|loaded| loaded.rule.resource()).collect();
        let is_unused = |node: &mut Arc<Node>| {
            matches!(node.place, Place::Guest) && Arc::strong_count(node) == 1 && !index.mentions(&node.name)
        };
        let mut nodes = self.nodes.write();
        let mut removed: Vec<_> = nodes.named.extract_if(is_unused).collect();
        let outdated =
            nodes.overflows.extract_if(.., |patterns, _| !patterns.iter().all(|one| in_force.contains(&**one)));
        removed.extend(outdated.map(|(_, node)| node));
        nodes.note_removal(&removed);
        // The nodes are dropped outside the lock.
        drop(nodes);
    }

    fn is_full(&self, nodes: &Nodes, trust: Trust) -> bool {
        nodes.named.len() >= self.max_resources
            || trust == Trust::Untrusted && nodes.untrusted >= self.max_resources.div_ceil(10)
    }

    /// How a new node of `name` would stand to the cap, if it may have one.
    fn place(&self, nodes: &Nodes, index: &RuleIndex, name: &str, trust: Trust) -> Option<Place> {
        let is_named = index.mentions(name);
        let trust = if is_named { Trust::Trusted } else { trust };
        // An overflow's name is taken: two nodes of one name would hide each other's statistics.
        if name.starts_with(OVERFLOW) {
            None
        } else if self.is_full(nodes, trust) || name.len() > MAX_NAME_BYTES {
            is_named.then_some(Place::Guest)
        } else {
            Some(if trust == Trust::Trusted { Place::Listed } else { Place::Untrusted { is_kept: false.into() } })
        }
    }

    /// Looks again, since another thread may have added the name, or taken the last place.
    fn add(&self, index: &RuleIndex, name: Name<'_>, trust: Trust) -> Option<Arc<Node>> {
        let mut nodes = self.nodes.write();
        if let Some(node) = nodes.get(name) {
            return Some(node.clone());
        }
        let node = Node::new(self.id, name, self.max_origins, self.place(&nodes, index, name.text, trust)?);
        nodes.untrusted += usize::from(node.is_untrusted());
        nodes.named.insert_unique(name.hash, node.clone(), |node| node.hash);
        Some(node)
    }

    fn overflow_node(&self, index: &RuleIndex, name: &str) -> Arc<Node> {
        self.overflows.add(1);
        let patterns: Vec<_> =
            index.matching(name).filter_map(|loaded| loaded.rule.resource()).map(Into::into).collect();
        let nodes = self.nodes.read();
        if let Some(node) = nodes.overflows.get(nodes.overflow_key(&patterns)) {
            return node.clone();
        }
        drop(nodes);
        let mut nodes = self.nodes.write();
        let patterns = nodes.overflow_key(&patterns);
        let new = || {
            // A space in a pattern is written as its escape, so that two sets never share a name.
            let add = |name: String, pattern: &SmolStr| name + " " + &pattern.replace(' ', r"\x20");
            let name = patterns.iter().fold(OVERFLOW.to_owned(), add);
            Node::new(self.id, Name::new(&name), self.max_origins, Place::Overflow(patterns.into()))
        };
        nodes.overflows.entry(patterns.into()).or_insert_with(new).clone()
    }
}
