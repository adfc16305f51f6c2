//! One thread's side of a resource's statistics.

use std::sync::Arc;

use hashbrown::HashTable;

use super::{
    Event, Label, Stats,
    counters::LocalCounters,
    store::{Axis, Joined, ListedKeys},
};
use crate::base::{Key, Nanos, Origin, Span};

/// The nodes that a call counts on. Zero is none.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NodeKeys {
    /// The entrance's key, with the lowest bit set for an inbound call.
    entrance: u64,
    origin: u64,
}

impl NodeKeys {
    pub(crate) const NONE: Self = Self { entrance: 0, origin: 0 };

    #[inline]
    pub(crate) fn new(entrance: Key, inbound: bool, origin: Option<&Origin>) -> Self {
        Self { entrance: entrance.get() & !1 | u64::from(inbound), origin: origin.map_or(0, |origin| origin.key.get()) }
    }

    pub(crate) fn origin_only(self) -> Self {
        Self { entrance: 0, ..self }
    }

    /// Whether the call counts for the whole resource, which is the sum of its entrances.
    #[inline]
    pub(crate) fn has_entrance(self) -> bool {
        self.entrance != 0
    }
}

#[derive(Debug, Default)]
pub(crate) struct Stripe {
    bucket: u64,
    bucket_end: Nanos,
    entrances: OpenNodes,
    origins: Option<Box<OpenNodes>>,
}

/// The nodes of one axis that the thread is counting on.
#[derive(Debug, Default)]
struct OpenNodes {
    /// The one that most calls use: the first to open, or the overflow.
    first: Option<OpenNode>,
    rest: HashTable<OpenNode>,
    /// The keys that have a node, once there is room for no more. A flood of others then takes no lock.
    listed: Option<Arc<ListedKeys>>,
}

#[derive(Debug)]
struct OpenNode {
    key: u64,
    counters: Arc<LocalCounters>,
}

impl OpenNodes {
    #[inline]
    fn get(&self, key: u64) -> Option<&LocalCounters> {
        match &self.first {
            Some(node) if node.key == key => Some(&node.counters),
            _ => self.rest.find(key, |node| node.key == key).map(|node| &*node.counters),
        }
    }

    /// Opens the node of `key`, or else the overflow, and returns the key of the one that it opened.
    fn open(&mut self, stats: &Stats, axis: Axis, key: u64, bucket: u64, label: &dyn Fn() -> Option<Label>) -> u64 {
        if self.get(key).is_some() {
            return key;
        }
        let counters = Arc::new(LocalCounters::new(axis, bucket));
        match stats.join(axis, key, &counters, label) {
            Joined::Node => {
                let node = OpenNode { key, counters };
                let goes_first = self.first.is_none() || axis == Axis::Origin && key == axis.overflow(key);
                if let Some(node) = if goes_first { self.first.replace(node) } else { Some(node) } {
                    self.rest.insert_unique(node.key, node, |node| node.key);
                }
            }
            Joined::Full(listed) => {
                self.listed = listed.or(self.listed.take());
                return self.open(stats, axis, axis.overflow(key), bucket, label);
            }
        }
        key
    }

    /// `key`, or that of the overflow if it is already known to have no node.
    #[inline]
    fn listed_key(&self, axis: Axis, key: u64) -> u64 {
        match &self.listed {
            Some(listed) if listed.find(key, |listed| *listed == key).is_none() => axis.overflow(key),
            _ => key,
        }
    }

    /// Folds the counters of every node. Without a `next` bucket, or if it has been quiet, a node is closed.
    fn fold(&mut self, stats: &Stats, axis: Axis, next: Option<u64>) {
        if self.first.is_some() || !self.rest.is_empty() {
            let mut nodes = stats.lock();
            self.first.take_if(|node| !nodes.fold(axis, node.key, &node.counters, next));
            self.rest.retain(|node| nodes.fold(axis, node.key, &node.counters, next));
        }
        if self.rest.is_empty() {
            self.rest = HashTable::new();
        }
        self.listed = None;
    }
}

impl Stripe {
    /// Records an event if that needs no lock, and says whether it did.
    #[inline(always)] // Otherwise an admitted call takes about 10% longer.
    pub(crate) fn try_record(&self, now: Nanos, keys: &mut NodeKeys, event: Event) -> bool {
        let entrance = self.entrances.get(keys.entrance);
        if now >= self.bucket_end || entrance.is_none() && keys.has_entrance() {
            return false;
        }
        if keys.origin != 0 {
            let Some(origins) = &self.origins else { return false };
            if !event.follows_pass() {
                keys.origin = origins.listed_key(Axis::Origin, keys.origin);
            }
            let Some(origin) = origins.get(keys.origin) else { return false };
            origin.record(event);
        }
        if let Some(entrance) = entrance {
            entrance.record(event);
        }
        true
    }

    /// Records an event, turning the bucket over and opening nodes as needed.
    pub(crate) fn record(
        &mut self,
        stats: &Stats,
        now: Nanos,
        keys: &mut NodeKeys,
        event: Event,
        origin: Option<&Origin>,
        entrance: &dyn Fn() -> Option<Label>,
    ) {
        if now >= self.bucket_end {
            self.bucket = Span::SECOND.bucket(now);
            self.bucket_end = Span::SECOND.start(self.bucket + 1);
            self.fold(stats, Some(self.bucket));
        }
        if keys.has_entrance() {
            keys.entrance = self.entrances.open(stats, Axis::Entrance, keys.entrance, self.bucket, entrance);
        }
        if let Some(origin) = origin.filter(|_| keys.origin != 0) {
            let label = || Some(Label::new(origin.label(), None));
            keys.origin =
                self.origins.get_or_insert_default().open(stats, Axis::Origin, keys.origin, self.bucket, &label);
        }
        self.try_record(now, keys, event);
    }

    pub(crate) fn is_unused_since(&self, time: Nanos) -> bool {
        self.bucket_end <= time
    }

    /// Folds what is left, before the stripe is dropped.
    pub(crate) fn close(&mut self, stats: &Stats) {
        self.fold(stats, None);
    }

    fn fold(&mut self, stats: &Stats, next: Option<u64>) {
        self.entrances.fold(stats, Axis::Entrance, next);
        self.origins.iter_mut().for_each(|origins| origins.fold(stats, Axis::Origin, next));
    }
}
