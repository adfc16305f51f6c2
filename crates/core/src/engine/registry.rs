//! The node selector slot: from a name to its node, with a cap that never switches protection off.

use std::sync::Arc;

use foldhash::fast::RandomState;
use papaya::HashMap;
use parking_lot::Mutex;
use smol_str::SmolStr;

use super::{Engine, Node, RuleBook};
use crate::{stats::OVERFLOW, striped::Counter};

/// A longer name gets a node only if a rule names it.
const MAX_NAME_BYTES: usize = 1024;
/// Names beyond the cap share a node for each set of patterns that they match. Past this many sets, one that matches
/// several patterns shares the node of its first.
const MAX_OVERFLOW_NODES: usize = 1024;

pub(crate) struct Registry {
    nodes: HashMap<SmolStr, Arc<Node>, RandomState>,
    overflow_nodes: HashMap<Box<[SmolStr]>, Arc<Node>, RandomState>,
    /// Held to add a node, so that the cap is exact.
    adding: Mutex<()>,
    max_resources: usize,
    max_origins: usize,
    pub(crate) overflows: Counter,
}

impl Registry {
    pub(super) fn new(max_resources: usize, max_origins: usize) -> Self {
        let (nodes, overflow_nodes, adding, overflows) = Default::default();
        Self { nodes, overflow_nodes, adding, max_resources, max_origins, overflows }
    }

    /// Calls `visit` with the node of `name`, which is made if need be.
    #[inline]
    pub(crate) fn resolve<R>(&self, engine: &Engine, name: &str, visit: impl FnOnce(&Arc<Node>) -> R) -> R {
        match self.nodes.pin().get(name) {
            Some(node) => visit(node),
            None => visit(&self.add(&engine.book.load(), name)),
        }
    }

    pub(crate) fn find(&self, name: &str) -> Option<Arc<Node>> {
        let overflow = || self.overflow_nodes.pin().values().find(|node| node.name == name).cloned();
        self.nodes.pin().get(name).cloned().or_else(overflow)
    }

    pub(crate) fn nodes(&self) -> Vec<Arc<Node>> {
        self.nodes.pin().values().chain(self.overflow_nodes.pin().values()).cloned().collect()
    }

    #[cold]
    fn add(&self, book: &RuleBook, name: &str) -> Arc<Node> {
        let nodes = self.nodes.pin();
        let has_room = || (nodes.len() < self.max_resources && name.len() <= MAX_NAME_BYTES) || book.mentions(name);
        if has_room() {
            let _adding = self.adding.lock();
            if has_room() || nodes.contains_key(name) {
                let name = SmolStr::new(name);
                return nodes.get_or_insert_with(name.clone(), || Node::new(name, self.max_origins, None)).clone();
            }
        }
        self.overflows.add(1);
        self.overflow_node(book.matching(name).filter_map(|loaded| loaded.rule.resource()).map(Into::into).collect())
    }

    fn overflow_node(&self, mut patterns: Vec<SmolStr>) -> Arc<Node> {
        let nodes = self.overflow_nodes.pin();
        if nodes.len() >= MAX_OVERFLOW_NODES && !nodes.contains_key(&*patterns) {
            patterns.truncate(1);
        }
        let node = nodes.get(&*patterns).unwrap_or_else(|| {
            let name = patterns.iter().fold(OVERFLOW.to_owned(), |name, pattern| name + " " + pattern);
            let patterns = patterns.into_boxed_slice();
            nodes.get_or_insert_with(patterns.clone(), || Node::new(name.into(), self.max_origins, Some(patterns)))
        });
        node.clone()
    }
}
