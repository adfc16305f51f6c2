//! The accounts of a rule's values, in a table of bounded size.
//!
//! The counters themselves are with the token service, so forgetting an account costs a request, and at worst some credit.

use std::sync::Arc;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::account::{Account, Worth};
use crate::base::{Key, KeyMap, Nanos};

const SHARDS: usize = 16;
/// An account is some hundreds of bytes.
const MAX_ACCOUNTS: usize = 65_536;

pub(super) struct Accounts {
    shards: Box<[CachePadded<Mutex<Shard>>]>,
    shard_cap: usize,
}

#[derive(Default)]
struct Shard {
    accounts: KeyMap<Arc<Account>>,
    /// The size at which the shard is next swept.
    room: usize,
}

impl Accounts {
    pub(super) fn new(max_keys: usize) -> Self {
        let shard_cap = (max_keys.min(MAX_ACCOUNTS) / SHARDS).max(4);
        Self { shards: (0..SHARDS).map(|_| CachePadded::default()).collect(), shard_cap }
    }

    fn shard(&self, key: Key) -> &Mutex<Shard> {
        &self.shards[key.get() as usize % SHARDS]
    }

    pub(super) fn get(&self, key: Key) -> Option<Arc<Account>> {
        self.shard(key).lock().accounts.get(&key).cloned()
    }

    pub(super) fn clear(&self) {
        self.shards.iter().for_each(|shard| *shard.lock() = Shard::default());
    }

    pub(super) fn insert(&self, key: Key, account: Arc<Account>, now: Nanos) -> Arc<Account> {
        let shard = &mut *self.shard(key).lock();
        if shard.accounts.len() >= shard.room {
            shard.sweep(self.shard_cap, now);
        }
        shard.accounts.entry(key).or_insert(account).clone()
    }
}

impl Shard {
    /// Drops the idle accounts, and then those that matter least until a quarter of `cap` is free.
    #[cold]
    fn sweep(&mut self, cap: usize, now: Nanos) {
        let valued = std::mem::take(&mut self.accounts).into_iter().map(|entry| (entry.1.worth(now), entry));
        let mut kept: Vec<_> = valued.filter(|(worth, _)| *worth != Worth::Idle).collect();
        kept.sort_unstable_by_key(|(worth, _)| std::cmp::Reverse(*worth));
        kept.truncate(cap - cap / 4);
        self.room = (2 * kept.len()).max(16).min(cap);
        self.accounts = kept.into_iter().map(|(_, entry)| entry).collect();
    }
}
