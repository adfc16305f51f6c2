//! The cluster builder slot: the one node of a resource, whatever the entrance or origin.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::AtomicU8},
};

use smol_str::SmolStr;

use super::{Engine, Loaded, RuleBook};
use crate::{
    base::{Key, Mutex},
    slots::Chain,
    stats::Stats,
};

/// The numbers of nodes that have been dropped, and the next new one. The lowest goes first, to keep threads' tables short.
static NUMBERS: parking_lot::Mutex<(BTreeSet<u32>, u32)> = parking_lot::Mutex::new((BTreeSet::new(), 0));

pub(crate) struct Node {
    /// Small, and unique among the live nodes of all engines: the node's place in each thread's table of lanes.
    pub(crate) number: u32,
    pub(crate) name: SmolStr,
    /// The key of the entrance that has this resource's name.
    pub(crate) entrance: Key,
    pub(crate) resource_type: AtomicU8,
    pub(crate) stats: Arc<Stats>,
    place: Place,
    /// With the generation of the rules that it was compiled from.
    chain: Mutex<Option<(u64, Arc<Chain>)>>,
}

/// How a node stands to the cap on resources.
pub(super) enum Place {
    Listed,
    /// It is beyond the cap, and was made because a rule named it.
    Guest,
    /// It stands for the names beyond the cap that match these patterns.
    Overflow(Box<[SmolStr]>),
}

impl Node {
    pub(super) fn new(name: SmolStr, max_origins: usize, place: Place) -> Arc<Self> {
        let (free, next) = &mut *NUMBERS.lock();
        Arc::new(Self {
            number: free.pop_first().unwrap_or_else(|| std::mem::replace(next, *next + 1)),
            entrance: Key::entrance(&name),
            name,
            resource_type: AtomicU8::new(0),
            stats: Arc::new(Stats::new(max_origins)),
            place,
            chain: Mutex::new(None),
        })
    }

    pub(crate) fn is_overflow(&self) -> bool {
        matches!(self.place, Place::Overflow(_))
    }

    pub(super) fn is_guest(&self) -> bool {
        matches!(self.place, Place::Guest)
    }

    /// The regex rules that apply to this resource.
    pub(crate) fn patterns<'a>(&self, book: &'a RuleBook) -> Vec<&'a Arc<Loaded>> {
        match &self.place {
            Place::Listed | Place::Guest => book.matching(&self.name).collect(),
            Place::Overflow(patterns) => {
                let listed = |pattern: &str| patterns.iter().any(|listed| listed == pattern);
                book.patterns().iter().filter(|loaded| loaded.rule.resource().is_some_and(listed)).collect()
            }
        }
    }

    /// The chain for `book`, or for a later one if another thread has got there first.
    pub(crate) fn chain(&self, engine: &Engine, book: &RuleBook) -> Arc<Chain> {
        let mut current = self.chain.lock();
        let old = match &*current {
            Some((generation, chain)) if *generation >= book.generation => return chain.clone(),
            old => old.as_ref().map(|(_, chain)| chain.clone()),
        };
        let chain = Chain::compile(engine, book, self, old.as_ref());
        *current = Some((book.generation, chain.clone()));
        drop(current);
        // Listeners hear of this, so no lock may be held.
        if let Some(old) = old.filter(|old| !Arc::ptr_eq(old, &chain)) {
            old.retire(engine, self, &chain);
        }
        chain
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        NUMBERS.lock().0.insert(self.number);
    }
}
