//! The remote counters of a rule's values, in a table of bounded size.
//!
//! The counts are with the token service, so forgetting a counter here costs a request, and at worst some credit.

use std::sync::Arc;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::counter::{RemoteCounter, Worth};
use crate::base::{Key, KeyMap, Nanos};

const SHARDS: usize = 16;
/// A `RemoteCounter` is some hundreds of bytes.
const MAX_COUNTERS: usize = 65_536;

pub(super) struct RemoteCounters {
    shards: Box<[CachePadded<Mutex<Shard>>]>,
    shard_cap: usize,
}

#[derive(Default)]
struct Shard {
    counters: KeyMap<Arc<RemoteCounter>>,
    /// The size at which the shard is next swept.
    room: usize,
}

impl RemoteCounters {
    pub(super) fn new(max_keys: usize) -> Self {
        let shard_cap = (max_keys.min(MAX_COUNTERS) / SHARDS).max(4);
        Self { shards: (0..SHARDS).map(|_| CachePadded::default()).collect(), shard_cap }
    }

    fn shard(&self, key: Key) -> &Mutex<Shard> {
        &self.shards[key.get() as usize % SHARDS]
    }

    pub(super) fn get(&self, key: Key) -> Option<Arc<RemoteCounter>> {
        self.shard(key).lock().counters.get(&key).cloned()
    }

    pub(super) fn clear(&self) {
        self.shards.iter().for_each(|shard| *shard.lock() = Shard::default());
    }

    pub(super) fn insert(&self, key: Key, counter: Arc<RemoteCounter>, now: Nanos) -> Arc<RemoteCounter> {
        let shard = &mut *self.shard(key).lock();
        if shard.counters.len() >= shard.room {
            shard.sweep(self.shard_cap, now);
        }
        shard.counters.entry(key).or_insert(counter).clone()
    }
}

impl Shard {
    /// Drops the idle counters, and then those that matter least until a quarter of `cap` is free.
    #[cold]
    fn sweep(&mut self, cap: usize, now: Nanos) {
        let valued = std::mem::take(&mut self.counters).into_iter().map(|entry| (entry.1.worth(now), entry));
        let mut kept: Vec<_> = valued.filter(|(worth, _)| *worth != Worth::Idle).collect();
        kept.sort_unstable_by_key(|(worth, _)| std::cmp::Reverse(*worth));
        kept.truncate(cap - cap / 4);
        self.room = (2 * kept.len()).max(16).min(cap);
        self.counters = kept.into_iter().map(|(_, entry)| entry).collect();
    }
}
