//! The node selector slot: from a name to its node, with a cap that never switches protection off.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
};

use foldhash::fast::RandomState;
use papaya::{HashMap, ResizeMode};
use parking_lot::Mutex;
use smol_str::SmolStr;

use super::{
    Engine, Node, RuleBook,
    ending::{is_ending, on_live_thread},
    node::Place,
};
use crate::{Counts, NodeStats, clock::Nanos, stats::OVERFLOW, striped::Counter};

/// A longer name gets a node only if a rule names it.
const MAX_NAME_BYTES: usize = 1024;
/// Names beyond the cap share a node for each set of patterns that they match. Past this many sets, one that matches
/// several patterns shares the node of its first.
const MAX_OVERFLOW_NODES: usize = 1024;

pub(crate) struct Registry {
    nodes: HashMap<SmolStr, Arc<Node>, RandomState>,
    overflow_nodes: HashMap<Box<[SmolStr]>, Arc<Node>, RandomState>,
    /// Held to add any node, so that the cap is exact.
    guests: Mutex<Guests>,
    max_resources: usize,
    max_origins: usize,
    pub(crate) overflows: Counter,
}

/// The nodes that are beyond the cap, and were made only because a rule named them.
#[derive(Default)]
struct Guests {
    /// One that a look-up found just as it was removed stays here while it lives, so a name never has two nodes.
    nodes: BTreeMap<SmolStr, Guest>,
    /// By number, those that an annotated function finds by that number.
    kept: BTreeMap<u32, Arc<Node>>,
    /// The inbound calls of the nodes that are gone, so that the total of all never falls.
    gone: Counts,
}

struct Guest {
    node: Weak<Node>,
    /// Its inbound calls, once it has been removed.
    removed_with: Option<Counts>,
}

impl Guests {
    /// Puts `node` on the list, if it is a guest.
    fn note(&mut self, node: &Arc<Node>) {
        if node.is_guest() {
            self.nodes.insert(node.name.clone(), Guest { node: Arc::downgrade(node), removed_with: None });
        }
    }

    /// Takes the removed node of `name` off the list, and returns it if it still lives.
    fn recall(&mut self, name: &str) -> Option<Arc<Node>> {
        let guest = self.nodes.remove(name)?;
        let node = guest.node.upgrade();
        self.gone += guest.removed_with.filter(|_| node.is_none()).unwrap_or_default();
        node
    }
}

fn inbound_total(node: &Node) -> Counts {
    node.stats.summary(0).inbound.total
}

impl Registry {
    pub(super) fn new(max_resources: usize, max_origins: usize) -> Self {
        // Only inserts move an incremental resize on, so one could stay half done and slow every look-up.
        let nodes = HashMap::builder().hasher(RandomState::default()).resize_mode(ResizeMode::Blocking).build();
        let (overflow_nodes, guests, overflows) = Default::default();
        Self { nodes, overflow_nodes, guests, max_resources, max_origins, overflows }
    }

    /// Calls `visit` with the node of `name`, which is made if need be.
    #[inline]
    pub(crate) fn resolve<R>(&self, engine: &Engine, name: &str, visit: impl FnOnce(&Arc<Node>) -> R) -> R {
        if is_ending() {
            return visit(&self.resolve_on_ending_thread(engine, name));
        }
        match self.nodes.pin().get(name) {
            Some(node) => visit(node),
            None => visit(&self.add(&engine.book.load(), name)),
        }
    }

    #[cold]
    fn resolve_on_ending_thread(&self, engine: &Engine, name: &str) -> Arc<Node> {
        let listed = self.nodes.pin_owned().get(name).cloned();
        listed.unwrap_or_else(|| on_live_thread(|| self.add(&engine.book.load(), name)))
    }

    /// The node of `name`, if it has one. This and the other readings [work on any thread](super::ending).
    pub(crate) fn find(&self, name: &str) -> Option<Arc<Node>> {
        let overflow = || self.overflow_nodes.pin_owned().values().find(|node| node.name == name).cloned();
        self.nodes.pin_owned().get(name).cloned().or_else(overflow)
    }

    /// Roughly in the order in which they were made, so that a walk over many reads memory in order.
    pub(crate) fn nodes(&self) -> Vec<Arc<Node>> {
        let (named, overflows) = (self.nodes.pin_owned(), self.overflow_nodes.pin_owned());
        let mut nodes: Vec<_> = named.values().chain(overflows.values()).cloned().collect();
        nodes.sort_unstable_by_key(Arc::as_ptr);
        nodes
    }

    pub(crate) fn inbound_stats(&self, now: Nanos) -> NodeStats {
        let guests = self.guests.lock();
        let mut stats: NodeStats = self.nodes().iter().map(|node| node.stats.summary(now).inbound).sum();
        stats.total += guests.gone;
        guests.nodes.values().filter_map(|guest| guest.removed_with).for_each(|calls| stats.total += calls);
        stats
    }

    /// Keeps `node` for good, so that its number stays its own.
    pub(crate) fn keep(&self, node: &Arc<Node>) {
        if node.is_guest() {
            self.guests.lock().kept.insert(node.number, node.clone());
        }
    }

    /// Removes the nodes beyond the cap that `book` gives no reason for. One that is still in use waits for a later load.
    pub(super) fn prune(&self, book: &RuleBook) {
        let (nodes, Guests { nodes: guests, gone, .. }) = (self.nodes.pin(), &mut *self.guests.lock());
        guests.retain(|name, guest| {
            if guest.node.strong_count() == 1
                && !book.mentions(name)
                && let Ok(Some((_, node))) = nodes.remove_if(name, |_, listed| listed.is_guest())
            {
                guest.removed_with = Some(inbound_total(node));
            }
            let lives = guest.node.strong_count() > 0;
            *gone += guest.removed_with.filter(|_| !lives).unwrap_or_default();
            lives
        });
        if !self.overflow_nodes.is_empty() {
            let in_force: BTreeSet<_> = book.patterns().iter().filter_map(|loaded| loaded.rule.resource()).collect();
            let nodes = self.overflow_nodes.pin();
            let outdated =
                nodes.keys().filter(|patterns| patterns.iter().any(|pattern| !in_force.contains(&**pattern)));
            outdated.filter_map(|patterns| nodes.remove(patterns)).for_each(|node| *gone += inbound_total(node));
        }
    }

    #[cold]
    fn add(&self, book: &RuleBook, name: &str) -> Arc<Node> {
        let nodes = self.nodes.pin();
        let has_room = || nodes.len() < self.max_resources && name.len() <= MAX_NAME_BYTES;
        // An overflow's name is taken: two nodes of one name would hide each other's statistics.
        if (has_room() || book.mentions(name)) && !name.starts_with(OVERFLOW) {
            let mut guests = self.guests.lock();
            if has_room() || book.mentions(name) || nodes.contains_key(name) {
                let make = || {
                    let place = if has_room() { Place::Listed } else { Place::Guest };
                    let node = guests.recall(name).unwrap_or_else(|| Node::new(name.into(), self.max_origins, place));
                    guests.note(&node);
                    node
                };
                return nodes.get_or_insert_with(name.into(), make).clone();
            }
        }
        self.overflows.add(1);
        let patterns = book.matching(name).filter_map(|loaded| loaded.rule.resource());
        self.overflow_node(patterns.map(Into::into).collect())
    }

    fn overflow_node(&self, mut patterns: Vec<SmolStr>) -> Arc<Node> {
        let nodes = self.overflow_nodes.pin();
        if nodes.len() >= MAX_OVERFLOW_NODES && !nodes.contains_key(&*patterns) {
            patterns.truncate(1);
        }
        let node = nodes.get(&*patterns).unwrap_or_else(|| {
            // A space in a pattern is written as its escape, so that two sets never share a name.
            let add = |name: String, pattern: &SmolStr| name + " " + &pattern.replace(' ', r"\x20");
            let name = patterns.iter().fold(OVERFLOW.to_owned(), add);
            let patterns = patterns.into_boxed_slice();
            nodes.get_or_insert_with(patterns.clone(), || {
                Node::new(name.into(), self.max_origins, Place::Overflow(patterns))
            })
        });
        node.clone()
    }
}
