//! The state of each origin or value, in a table of bounded size.
//!
//! Idle keys are dropped whenever a shard would grow, and when they have come to fill most of it. A shard that is still full forgets the keys that matter least.
//! Seven eighths of it are residents, which are never forgotten while throttled, so a flood cannot free them. The rest
//! is where newcomers compete, by how often they have been refused, so a flood cannot lock newcomers out either.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use hashbrown::HashTable;

use super::{Standing, hot::MostRefused, key_lease::KeyLease};
use crate::base::{Key, Mutex, MutexGuard, Nanos, OnceLock};

/// With this many, a million keys fill their shards' tables well.
const MAX_SHARDS: usize = 40;
/// A table is one shard until it has more keys than this, or two threads meet on it. Most stay small that way.
const SPLIT_AT: usize = 200;
/// One in this many calls that wait for a shard take its lease. Two hot keys in a shard then rarely trade it.
const CONTENTIONS_PER_LEASE: u8 = 32;
/// A table lists its keys in no order, so its first few stand for all.
const SAMPLE: usize = 64;

/// The cap on the keys of each rule, and the count of those forgotten because of it.
#[derive(Debug)]
pub(crate) struct KeyedCap {
    pub(crate) max_keys: usize,
    pub(crate) evictions: AtomicU64,
}

pub(super) struct KeyTable<S> {
    cap: Arc<KeyedCap>,
    split_at: usize,
    /// Empty once there are `shards`, which are made under its lock.
    whole: Mutex<Shard<S>>,
    shards: OnceLock<Box<[Padded<S>]>>,
    /// One for each of `shards`, once threads have met on one.
    leases: OnceLock<Box<[KeyLease]>>,
}

#[repr(align(64))]
struct Padded<S>(Mutex<Shard<S>>);

pub(super) struct Shard<S> {
    slots: HashTable<Slot<S>>,
    /// The size at which the shard is next swept.
    room: usize,
    hot: Option<Box<MostRefused>>,
    /// How often a thread has found it locked.
    contentions: u8,
}

/// Three words in all.
pub(super) struct Slot<S> {
    /// The short key. Its spare byte holds whether the key is a resident, then its refusals.
    tag: u64,
    pub(super) state: S,
}

impl<S> Slot<S> {
    const ONE_REFUSAL: u64 = 1 << Key::SPARE_BYTE.trailing_zeros();
    const RESIDENT: u64 = Self::ONE_REFUSAL << 7;
    const REFUSALS: u64 = Key::SPARE_BYTE & !Self::RESIDENT;

    #[inline]
    pub(super) fn key(&self) -> u64 {
        self.tag & !Key::SPARE_BYTE
    }

    fn is_resident(&self) -> bool {
        self.tag & Self::RESIDENT != 0
    }

    fn settle(&mut self) {
        self.tag |= Self::RESIDENT;
    }

    pub(super) fn refusals(&self) -> u64 {
        self.tag & Self::REFUSALS
    }

    pub(super) fn refuse(&mut self) {
        if self.refusals() != Self::REFUSALS {
            self.tag += Self::ONE_REFUSAL;
        }
    }
}

impl<S> Shard<S> {
    pub(super) fn new() -> Self {
        Self { slots: HashTable::new(), room: 0, hot: None, contentions: 0 }
    }

    #[inline]
    pub(super) fn slot(&mut self, key: Key) -> Option<&mut Slot<S>> {
        self.slots.find_mut(key.short(), |slot| slot.key() == key.short())
    }
}

/// Which of `shards` has a key, whether whole or short. The table within a shard uses the lowest and highest bits.
#[inline]
fn place(key: u64, shards: usize) -> usize {
    (usize::from((key >> 24) as u16) * shards) >> 16
}

impl<S> KeyTable<S> {
    pub(super) fn new(cap: &Arc<KeyedCap>) -> Self {
        let (whole, shards, leases) = (Mutex::new(Shard::new()), OnceLock::new(), OnceLock::new());
        let table = Self { cap: cap.clone(), split_at: 0, whole, shards, leases };
        Self { split_at: SPLIT_AT.min(table.shard_cap()), ..table }
    }

    /// Locks the shard that has `key`.
    #[inline]
    pub(super) fn lock(&self, key: Key) -> MutexGuard<'_, Shard<S>> {
        match self.shards.get() {
            Some(shards) => shards[place(key.get(), shards.len())].0.lock(),
            None => self.lock_whole(key),
        }
    }

    /// Locks the shard that has `key`. A call that has to wait for it may be of a hot key, so some such
    /// calls get the shard's lease too.
    #[inline]
    pub(super) fn lock_for_call(&self, key: Key) -> (MutexGuard<'_, Shard<S>>, Option<&KeyLease>) {
        let Some(shards) = self.shards.get() else { return (self.lock_whole(key), None) };
        let place = place(key.get(), shards.len());
        if let Some(shard) = shards[place].0.try_lock() {
            return (shard, None);
        }
        let mut shard = shards[place].0.lock();
        let is_due = shard.contentions.is_multiple_of(CONTENTIONS_PER_LEASE);
        shard.contentions = shard.contentions.wrapping_add(1);
        let leases = || self.leases.get_or_init(|| shards.iter().map(|_| KeyLease::default()).collect());
        (shard, is_due.then(|| &leases()[place]))
    }

    /// The lease of the shard that has `key`, whichever key holds it.
    #[inline]
    pub(super) fn lease(&self, key: Key) -> Option<&KeyLease> {
        self.leases.get().map(|leases| &leases[place(key.get(), leases.len())])
    }

    fn lock_whole(&self, key: Key) -> MutexGuard<'_, Shard<S>> {
        let (mut whole, is_contended) =
            self.whole.try_lock().map_or_else(|| (self.whole.lock(), true), |whole| (whole, false));
        if self.shards.get().is_none() && !is_contended && whole.slots.len() < self.split_at {
            return whole;
        }
        let shards = self.shards.get_or_init(|| self.split(std::mem::replace(&mut whole, Shard::new())));
        drop(whole);
        shards[place(key.get(), shards.len())].0.lock()
    }

    #[cold]
    fn split(&self, whole: Shard<S>) -> Box<[Padded<S>]> {
        let count = self.shard_count();
        let mut shards: Vec<_> = (0..count).map(|_| Shard::new()).collect();
        for slot in whole.slots {
            shards[place(slot.key(), count)].slots.insert_unique(slot.key(), slot, Slot::key);
        }
        for (key, part) in whole.hot.into_iter().flat_map(|hot| hot.into_parts()) {
            shards[place(key.get(), count)].hot.get_or_insert_default().absorb(part);
        }
        shards.into_iter().map(|shard| Padded(Mutex::new(shard))).collect()
    }

    fn shard_count(&self) -> usize {
        (self.cap.max_keys / 1000).clamp(1, MAX_SHARDS)
    }

    /// Keys do not spread quite evenly, so each of several shards gets a tenth more than its share.
    fn shard_cap(&self) -> usize {
        match self.shard_count() {
            1 => self.cap.max_keys.max(16),
            shards => self.cap.max_keys / shards / 10 * 11,
        }
    }

    fn max_residents(&self) -> usize {
        self.shard_cap() / 8 * 7
    }

    /// Adds a key that `shard` lacks. If that needs room, `standing` says which others matter.
    pub(super) fn insert(&self, shard: &mut Shard<S>, key: Key, state: S, standing: impl Fn(&Slot<S>) -> Standing) {
        if shard.slots.len() >= shard.room {
            self.sweep(shard, standing);
        }
        let mut slot = Slot { tag: key.short(), state };
        if shard.slots.len() < self.max_residents() {
            slot.settle();
        }
        shard.slots.insert_unique(slot.key(), slot, Slot::key);
    }

    /// Moves the keys that are worth keeping to a table of the right size. The room made pays for the next sweep.
    #[cold]
    fn sweep(&self, shard: &mut Shard<S>, standing: impl Fn(&Slot<S>) -> Standing) {
        let cap = self.shard_cap();
        let mut kept: Vec<_> = std::mem::take(&mut shard.slots)
            .into_iter()
            .map(|slot| (standing(&slot), slot))
            .filter(|(standing, _)| *standing != Standing::Idle)
            .collect();

        let most = cap - cap / 16;
        if kept.len() > most {
            let running = kept.iter().filter(|(standing, _)| *standing == Standing::Running).count();
            let surplus = kept.len() - most.max(running);
            if surplus > 0 {
                kept.select_nth_unstable_by_key(surplus - 1, |(standing, slot)| {
                    // Below the throttled, a key that has been refused matters more than one that has used more.
                    let class = (*standing).max(Standing::Partial(u8::MAX));
                    (class, slot.is_resident() && *standing == Standing::Throttled, slot.refusals(), *standing)
                });
                kept.drain(..surplus);
                self.cap.evictions.fetch_add(surplus as u64, Ordering::Relaxed);
            }
        }

        let mut vacant = self.max_residents().saturating_sub(kept.iter().filter(|kept| kept.1.is_resident()).count());
        let least = kept.len() + kept.len() / 16 + 1;
        shard.slots = HashTable::with_capacity((kept.len() + kept.len() / 4).max(3).min(cap).max(least));
        shard.room = shard.slots.capacity().min(cap).max(least);
        for (standing, mut slot) in kept {
            if !slot.is_resident() && standing == Standing::Throttled && vacant > 0 {
                slot.settle();
                vacant -= 1;
            }
            shard.slots.insert_unique(slot.key(), slot, Slot::key);
        }
    }

    /// Sweeps the shards in which a sample of the keys is mostly idle.
    pub(super) fn tidy(&self, now: Nanos, standing: impl Fn(&Slot<S>) -> Standing) {
        self.each_shard(|shard| {
            let sample = shard.slots.iter().take(SAMPLE);
            if 2 * sample.filter(|slot| standing(slot) == Standing::Idle).count() > shard.slots.len().min(SAMPLE) {
                self.sweep(shard, &standing);
            }
            shard.hot.take_if(|hot| hot.read(now, None).next().is_none());
        });
    }

    /// Adds the keys of `old`, each with the state that `convert` makes of its own.
    ///
    /// `recall` is given a key of each shard, under the lock that copies it, so that nothing leased is copied as used.
    pub(super) fn copy_from(&self, old: &Self, recall: impl Fn(&mut Shard<S>, Key), convert: impl Fn(&S) -> S) {
        old.each_shard(|shard| {
            if let Some(key) = shard.slots.iter().next().map(Slot::key) {
                recall(shard, Key::from_short(key));
            }
            for slot in &shard.slots {
                let key = Key::from_short(slot.key());
                self.insert(&mut self.lock(key), key, convert(&slot.state), |_| Standing::Throttled);
            }
        });
    }

    /// Lists `text`, which `value` stands for, if it is among the most refused.
    pub(super) fn note_refusal(&self, shard: &mut Shard<S>, key: Key, value: Key, text: &str, now: Nanos) {
        let room = (64 / self.shards.get().map_or(1, |shards| shards.len())).max(4);
        shard.hot.get_or_insert_default().record(key, value, text, now, room);
    }

    pub(super) fn each_shard(&self, mut visit: impl FnMut(&mut Shard<S>)) {
        // Held throughout, so that the table does not split meanwhile.
        let mut whole = self.whole.lock();
        visit(&mut whole);
        self.shards.get().into_iter().flatten().for_each(|shard| visit(&mut shard.0.lock()));
    }

    /// The values refused most lately, most first.
    pub(super) fn most_refused(&self, now: Nanos, resource: Option<Key>) -> Vec<(String, u64)> {
        let mut values = Vec::new();
        self.each_shard(|shard| values.extend(shard.hot.iter_mut().flat_map(|hot| hot.read(now, resource))));
        values.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        values
    }
}
