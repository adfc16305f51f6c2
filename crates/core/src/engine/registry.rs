//! The node selector slot: from a name to its node, with a cap that never switches protection off.
//!
//! A thread remembers the names that it calls, so it comes here only for its first call, or for a name beyond the cap.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::BuildHasher,
    sync::Arc,
};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use parking_lot::RwLock;
use smol_str::SmolStr;

use super::{Engine, Node, RuleBook, node::Place};
use crate::{
    Counts, NodeStats,
    base::{Counter, Nanos, OVERFLOW},
};

/// A longer name gets a node only if a rule names it.
const MAX_NAME_BYTES: usize = 1024;
/// Names beyond the cap share a node for each set of patterns that they match. Past this many sets, one that matches
/// several patterns shares the node of its first.
const MAX_OVERFLOW_NODES: usize = 1024;

pub(crate) struct Registry {
    nodes: RwLock<Nodes>,
    hasher: RandomState,
    max_resources: usize,
    max_origins: usize,
    pub(crate) overflows: Counter,
}

#[derive(Default)]
struct Nodes {
    named: HashTable<Arc<Node>>,
    /// By their patterns.
    overflows: BTreeMap<Box<[SmolStr]>, Arc<Node>>,
    /// The guests that an annotated function finds by their number.
    kept: BTreeMap<u32, Arc<Node>>,
    /// The inbound calls of the nodes that have been removed, so that the total of all never falls.
    removed: Counts,
}

impl Nodes {
    fn get(&self, hash: u64, name: &str) -> Option<&Arc<Node>> {
        self.named.find(hash, |node| node.name == name)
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
    pub(super) fn new(max_resources: usize, max_origins: usize) -> Self {
        let (nodes, hasher, overflows) = Default::default();
        Self { nodes, hasher, max_resources, max_origins, overflows }
    }

    #[inline]
    pub(super) fn hash(&self, name: &str) -> u64 {
        self.hasher.hash_one(name)
    }

    /// The node of `name`, which is made if need be.
    pub(crate) fn resolve(&self, engine: &Engine, name: &str) -> Arc<Node> {
        let (hash, nodes) = (self.hash(name), self.nodes.read());
        if let Some(node) = nodes.get(hash, name) {
            return node.clone();
        }
        let book = engine.book.load();
        let is_due = self.place(&nodes, &book, name).is_some();
        drop(nodes);
        is_due.then(|| self.add(&book, hash, name)).flatten().unwrap_or_else(|| self.overflow_node(&book, name))
    }

    /// The node of `name`, if it has one.
    pub(crate) fn find(&self, name: &str) -> Option<Arc<Node>> {
        let nodes = self.nodes.read();
        nodes.get(self.hash(name), name).or_else(|| nodes.overflows.values().find(|node| node.name == name)).cloned()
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

    /// Keeps `node` for good, so that its number stays its own.
    pub(crate) fn keep(&self, node: &Arc<Node>) {
        if node.is_guest() {
            self.nodes.write().kept.insert(node.number, node.clone());
        }
    }

    /// Removes the nodes beyond the cap that `book` gives no reason for. A guest still in use waits for a later load.
    pub(super) fn prune(&self, book: &RuleBook) {
        let in_force: BTreeSet<_> = book.patterns().iter().filter_map(|loaded| loaded.rule.resource()).collect();
        let is_unused =
            |node: &mut Arc<Node>| node.is_guest() && Arc::strong_count(node) == 1 && !book.mentions(&node.name);
        let mut nodes = self.nodes.write();
        let mut removed: Vec<_> = nodes.named.extract_if(is_unused).collect();
        let outdated =
            nodes.overflows.extract_if(.., |patterns, _| !patterns.iter().all(|one| in_force.contains(&**one)));
        removed.extend(outdated.map(|(_, node)| node));
        removed.iter().for_each(|node| nodes.removed += node.stats.summary(0).inbound.total);
        // The nodes are dropped outside the lock.
        drop(nodes);
    }

    /// How a new node of `name` would stand to the cap, if it may have one.
    fn place(&self, nodes: &Nodes, book: &RuleBook, name: &str) -> Option<Place> {
        // An overflow's name is taken: two nodes of one name would hide each other's statistics.
        if name.starts_with(OVERFLOW) {
            None
        } else if nodes.named.len() < self.max_resources && name.len() <= MAX_NAME_BYTES {
            Some(Place::Listed)
        } else {
            book.mentions(name).then_some(Place::Guest)
        }
    }

    /// Looks again, since another thread may have added the name, or taken the last place.
    fn add(&self, book: &RuleBook, hash: u64, name: &str) -> Option<Arc<Node>> {
        let mut nodes = self.nodes.write();
        if let Some(node) = nodes.get(hash, name) {
            return Some(node.clone());
        }
        let node = Node::new(name.into(), self.max_origins, self.place(&nodes, book, name)?);
        nodes.named.insert_unique(hash, node.clone(), |node| self.hash(&node.name));
        Some(node)
    }

    fn overflow_node(&self, book: &RuleBook, name: &str) -> Arc<Node> {
        self.overflows.add(1);
        let patterns: Vec<_> =
            book.matching(name).filter_map(|loaded| loaded.rule.resource()).map(Into::into).collect();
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
            Node::new(name.into(), self.max_origins, Place::Overflow(patterns.into()))
        };
        nodes.overflows.entry(patterns.into()).or_insert_with(new).clone()
    }
}
