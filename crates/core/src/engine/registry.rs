//! The node selector slot: from a name to its node, with a cap that never switches protection off.
//!
//! A name beyond the cap is counted on the overflow node of each pattern that it matches. It still has its own limits and
//! breakers there, which are kept by name.
//!
//! A thread remembers the names that it calls, so it comes here only for its first call, or for a name beyond the cap.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use hashbrown::HashTable;
use parking_lot::RwLock;
use smol_str::SmolStr;

use super::{
    Name, Node, RuleIndex,
    node::{Place, is_real_breaker},
};
use crate::{
    base::{Counter, Id, Nanos, OVERFLOW},
    stats::{Counts, NodeStats},
};

/// A longer name gets a node only if a rule names it.
const MAX_NAME_BYTES: usize = 1024;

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
}

#[derive(Default)]
struct Nodes {
    named: HashTable<Arc<Node>>,
    /// How many of those are untrusted.
    untrusted: usize,
    /// By their pattern, or the empty text for none.
    overflows: BTreeMap<SmolStr, Arc<Node>>,
    /// The inbound calls of the nodes that have been removed, so that the total of all never falls.
    removed: Counts,
}

impl Nodes {
    fn get(&self, name: Name<'_>) -> Option<&Arc<Node>> {
        self.named.find(name.hash, |node| node.name == name.text)
    }

    fn note_removal(&mut self, nodes: &[Arc<Node>]) {
        for node in nodes {
            node.remove();
            self.removed += node.stats.summary(0).inbound.total;
        }
    }

    fn overflows_of(&self, index: &RuleIndex, name: &str) -> Vec<Arc<Node>> {
        let patterns = patterns_of(index, name).into_iter().chain([""]);
        patterns.filter_map(|pattern| self.overflows.get(pattern)).cloned().collect()
    }

    /// Roughly in the order in which they were made, so that a walk over many reads memory in order.
    fn list(&self) -> Vec<Arc<Node>> {
        let mut nodes: Vec<_> = self.named.iter().chain(self.overflows.values()).cloned().collect();
        nodes.sort_unstable_by_key(Arc::as_ptr);
        nodes
    }
}

impl Registry {
    pub(crate) fn new(max_resources: usize, max_origins: usize) -> Self {
        let (nodes, overflows) = Default::default();
        Self { id: Id::next(), nodes, max_resources, max_origins, overflows }
    }

    /// The node of `name`. A new name gets one if there is room, unless it `is_kept` on its overflow nodes.
    pub(super) fn resolve(
        &self,
        index: &RuleIndex,
        name: Name<'_>,
        trust: Trust,
        is_kept: impl Fn(&Node) -> bool,
    ) -> Arc<Node> {
        let nodes = self.nodes.read();
        if let Some(node) = nodes.get(name) {
            return node.clone();
        }
        let (has_place, has_overflowed) =
            (self.place(&nodes, index, name.text, trust).is_some(), !nodes.overflows.is_empty());
        let overflows = if has_place && has_overflowed { nodes.overflows_of(index, name.text) } else { Vec::new() };
        drop(nodes);
        let is_due = has_place && (index.mentions(name.text) || !overflows.iter().any(|node| is_kept(node)));
        is_due.then(|| self.add(index, name, trust)).flatten().unwrap_or_else(|| {
            self.overflows.add(1);
            self.overflow_node(patterns_of(index, name.text).first().copied())
        })
    }

    /// The overflow nodes of the patterns that `name` matches.
    pub(super) fn overflow_nodes(&self, index: &RuleIndex, name: &str) -> Vec<Arc<Node>> {
        patterns_of(index, name).into_iter().map(|pattern| self.overflow_node(Some(pattern))).collect()
    }

    /// Whether `node` has made way. If not, it will not while it has a handle.
    pub(crate) fn has_removed(&self, node: &Node) -> bool {
        let _no_eviction = self.nodes.read();
        node.is_removed()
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

    /// The nodes that are `wanted`, which is told by their address so that the others are not read.
    pub(super) fn nodes_where(&self, wanted: impl Fn(usize) -> bool) -> Vec<Arc<Node>> {
        let nodes = self.nodes.read();
        nodes
            .named
            .iter()
            .chain(nodes.overflows.values())
            .filter(|node| wanted(Arc::as_ptr(node).addr()))
            .cloned()
            .collect()
    }

    /// Whether a new name that is so trusted would be beyond the cap.
    pub(super) fn is_full_for(&self, trust: Trust) -> bool {
        self.is_full(&self.nodes.read(), trust)
    }

    /// Removes `node`, unless it has been given a handle since it was found idle.
    pub(super) fn evict(&self, node: &Arc<Node>) -> bool {
        let mut nodes = self.nodes.write();
        let is_it = |other: &Arc<Node>| Arc::ptr_eq(other, node) && Arc::strong_count(&node.handles) == 1;
        let is_removed = nodes.named.find_entry(node.hash, is_it).map(|entry| entry.remove()).is_ok();
        if is_removed {
            nodes.note_removal(std::slice::from_ref(node));
            nodes.untrusted -= usize::from(node.is_untrusted());
        }
        is_removed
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
            nodes.overflows.extract_if(.., |pattern, _| !pattern.is_empty() && !in_force.contains(&**pattern));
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
            Some(if trust == Trust::Trusted { Place::Listed } else { Place::Untrusted })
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

    fn overflow_node(&self, pattern: Option<&str>) -> Arc<Node> {
        if let Some(node) = self.nodes.read().overflows.get(pattern.unwrap_or_default()) {
            return node.clone();
        }
        let name = pattern.map_or(OVERFLOW.into(), |pattern| format!("{OVERFLOW} {pattern}"));
        let new = || Node::new(self.id, Name::new(&name), self.max_origins, Place::Overflow(pattern.map(Into::into)));
        self.nodes.write().overflows.entry(pattern.unwrap_or_default().into()).or_insert_with(new).clone()
    }
}

/// The patterns that `name` matches. One with a breaker goes first, since that displaces the default breaker.
fn patterns_of<'a>(index: &'a RuleIndex, name: &str) -> Vec<&'a str> {
    let (mut rules, mut seen) = (Vec::from_iter(index.matching(name)), BTreeSet::new());
    rules.sort_by_key(|loaded| !is_real_breaker(loaded));
    rules.into_iter().filter_map(|loaded| loaded.rule.resource()).filter(|pattern| seen.insert(*pattern)).collect()
}
