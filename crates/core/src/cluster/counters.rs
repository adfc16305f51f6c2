//! The remote counters of a rule's values, in a table of bounded size.
//!
//! The counts are with the token service, so forgetting a counter here costs only a request.

use std::{cmp::Reverse, sync::Arc};

use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, MutexGuard};

use super::counter::RemoteCounter;
use crate::base::{Key, KeyMap, Nanos};

const SHARDS: usize = 16;
/// A `RemoteCounter` is some hundreds of bytes.
const MAX_COUNTERS: usize = 65_536;

pub(super) struct RemoteCounters {
    shards: Box<[CachePadded<Mutex<Shard>>]>,
    shard_cap: usize,
}

#[derive(Default)]
pub(super) struct Shard {
    pub(super) counters: KeyMap<Arc<RemoteCounter>>,
    /// The size at which the shard is next swept.
    room: usize,
}

impl RemoteCounters {
    pub(super) fn new(max_keys: usize) -> Self {
        let shard_cap = (max_keys.min(MAX_COUNTERS) / SHARDS).max(4);
        Self { shards: (0..SHARDS).map(|_| CachePadded::default()).collect(), shard_cap }
    }

    #[inline]
    pub(super) fn lock(&self, key: Key) -> MutexGuard<'_, Shard> {
        self.shards[key.get() as usize % SHARDS].lock()
    }

    pub(super) fn insert(&self, key: Key, counter: Arc<RemoteCounter>, now: Nanos) -> Arc<RemoteCounter> {
        let shard = &mut *self.lock(key);
        if shard.counters.len() >= shard.room {
            shard.sweep(self.shard_cap, now);
        }
        shard.counters.entry(key).or_insert(counter).clone()
    }

    pub(super) fn each_shard(&self, mut visit: impl FnMut(&mut Shard)) {
        self.shards.iter().for_each(|shard| visit(&mut shard.lock()));
    }

    pub(super) fn tidy(&self, now: Nanos) {
        self.each_shard(|shard| shard.sweep(self.shard_cap, now));
    }
}

impl Shard {
    /// Keeps the counters that are in use, and up to half of `cap` of those that are worth most.
    #[cold]
    fn sweep(&mut self, cap: usize, now: Nanos) {
        let mut kept = Vec::new();
        for (key, counter) in std::mem::take(&mut self.counters) {
            match (Arc::strong_count(&counter), counter.worth(now)) {
                (2.., _) | (_, Some((true, ..))) => _ = self.counters.insert(key, counter),
                (_, worth) => kept.extend(worth.map(|worth| (Reverse(worth), (key, counter)))),
            }
        }
        if kept.len() > cap / 2 {
            kept.select_nth_unstable_by_key(cap / 2, |(worth, _)| *worth);
        }
        self.counters.extend(kept.into_iter().take(cap / 2).map(|(_, entry)| entry));
        self.room = (2 * self.counters.len()).max(cap.min(16));
    }
}
