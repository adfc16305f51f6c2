//! One limit for each origin or value, in a table of bounded size that needs no clean-up task.
//!
//! Idle keys are dropped whenever a shard would grow. A shard that is still full forgets the keys that matter least.
//! Seven eighths of it are residents, which are never forgotten while throttled, so a flood cannot free them. The rest
//! is where newcomers compete, by how often they have been refused, so a flood cannot lock newcomers out either.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use hashbrown::HashTable;

use super::{
    Ask, CompactRate, Concurrency, Denial, Grant, KeyedControl, Pace, Role, Standing, TokenBucket, hot::MostRefused,
};
use crate::{
    Quota,
    clock::{Nanos, SECOND},
    key::{Key, KeyMap},
    sync::{Mutex, OnceLock},
};

/// With this many, a million keys fill their shards' tables well.
const MAX_SHARDS: usize = 40;

/// The cap on the keys of each rule, and the count of those forgotten because of it.
#[derive(Debug)]
pub(crate) struct KeyedCap {
    pub(crate) max_keys: usize,
    pub(crate) evictions: AtomicU64,
}

pub(crate) struct Keyed<C: KeyedControl> {
    control: C,
    /// The keys with a threshold of their own.
    items: HashMap<u64, C, foldhash::fast::RandomState>,
    store: Arc<Store<C::State>>,
}

struct Store<S> {
    cap: Arc<KeyedCap>,
    shards: OnceLock<Box<[Padded<S>]>>,
}

#[repr(align(64))]
struct Padded<S>(Mutex<Shard<S>>);

struct Shard<S> {
    slots: HashTable<Slot<S>>,
    /// The size at which the shard is next swept.
    room: usize,
    hot: Option<Box<MostRefused>>,
}

impl<S> Shard<S> {
    #[inline(always)]
    fn slot(&mut self, key: Key) -> Option<&mut Slot<S>> {
        self.slots.find_mut(key.short(), |slot| slot.key() == key.short())
    }
}

/// Three words in all.
struct Slot<S> {
    /// The short key. Its spare byte holds whether the key is a resident, then its refusals.
    tag: u64,
    state: S,
}

impl<S> Slot<S> {
    const ONE_REFUSAL: u64 = 1 << Key::SPARE_BYTE.trailing_zeros();
    const RESIDENT: u64 = Self::ONE_REFUSAL << 7;
    const REFUSALS: u64 = Key::SPARE_BYTE & !Self::RESIDENT;

    #[inline]
    fn key(&self) -> u64 {
        self.tag & !Key::SPARE_BYTE
    }

    fn is_resident(&self) -> bool {
        self.tag & Self::RESIDENT != 0
    }

    fn settle(&mut self) {
        self.tag |= Self::RESIDENT;
    }

    fn refusals(&self) -> u64 {
        self.tag & Self::REFUSALS
    }

    fn refuse(&mut self) {
        if self.refusals() != Self::REFUSALS {
            self.tag += Self::ONE_REFUSAL;
        }
    }
}

impl<S> Store<S> {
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

    #[inline]
    fn shard(&self, key: Key) -> &Mutex<Shard<S>> {
        let new = |_| Padded(Mutex::new(Shard { slots: HashTable::new(), room: 0, hot: None }));
        let shards = self.shards.get_or_init(|| (0..self.shard_count()).map(new).collect());
        // The table within a shard uses the hash's lowest and highest bits.
        &shards[(usize::from((key.get() >> 32) as u16) * shards.len()) >> 16].0
    }
}

impl<C: KeyedControl> Keyed<C> {
    /// A limit that goes on from the state of `previous`, if there is one.
    pub(crate) fn new(control: C, items: KeyMap<C>, previous: Option<&Arc<Self>>, cap: &Arc<KeyedCap>) -> Arc<Self> {
        let fresh = || Arc::new(Store { cap: cap.clone(), shards: OnceLock::new() });
        let items = items.into_iter().map(|(key, control)| (key.short(), control)).collect();
        Arc::new(Self { control, items, store: previous.map_or_else(fresh, |previous| previous.store.clone()) })
    }

    #[inline]
    fn control(&self, short_key: u64) -> &C {
        self.items.get(&short_key).unwrap_or(&self.control)
    }

    fn take(&self, key: Key, text: &str, ask: &Ask) -> Result<Grant, Denial> {
        let control = self.control(key.short());
        let shard = &mut *self.store.shard(key).lock();
        let result = match shard.slot(key) {
            Some(slot) => control.take(&mut slot.state, ask, Role::Take).inspect_err(|_| slot.refuse()),
            None => {
                let mut state = C::State::default();
                control.take(&mut state, ask, Role::Take).inspect(|_| self.insert(shard, key, state, ask.now))
            }
        };
        if result.is_err() {
            self.record_refusal(shard, key, text, ask.now);
        }
        result
    }

    fn record_refusal(&self, shard: &mut Shard<C::State>, key: Key, text: &str, now: Nanos) {
        let room = (64 / self.store.shard_count()).max(4);
        shard.hot.get_or_insert_default().record(key, text, now, room);
    }

    fn count(&self, key: Key, units: u32, now: Nanos) {
        let ask = Ask { now, units, wait: 0, can_wait: false, prioritized: false };
        let count = |state: &mut C::State| self.control(key.short()).take(state, &ask, Role::Count).is_ok();
        let shard = &mut *self.store.shard(key).lock();
        if let Some(slot) = shard.slot(key) {
            count(&mut slot.state);
        } else {
            let mut state = C::State::default();
            if count(&mut state) {
                self.insert(shard, key, state, now);
            }
        }
    }

    fn give_back(&self, key: Key, units: u32, stamp: Nanos) {
        if let Some(slot) = self.store.shard(key).lock().slot(key) {
            self.control(key.short()).give_back(&mut slot.state, C::amount(units), stamp, Role::Take);
        }
    }

    #[inline(never)]
    fn quota(&self, key: Key, now: Nanos) -> Option<Quota> {
        let (mut shard, fresh) = (self.store.shard(key).lock(), C::State::default());
        self.control(key.short()).quota(shard.slot(key).map_or(&fresh, |slot| &slot.state), now)
    }

    fn insert(&self, shard: &mut Shard<C::State>, key: Key, state: C::State, now: Nanos) {
        if shard.slots.len() >= shard.room {
            self.sweep(shard, now);
        }
        let mut slot = Slot { tag: key.short(), state };
        if shard.slots.len() < self.store.max_residents() {
            slot.settle();
        }
        shard.slots.insert_unique(slot.key(), slot, Slot::key);
    }

    /// A refused key is kept for a second after it recovers. If it came back as a newcomer, a flood could push it out
    /// again and again while it has used little.
    fn standing(&self, slot: &Slot<C::State>, now: Nanos) -> Standing {
        let at = |time| self.control(slot.key()).standing(&slot.state, time);
        match at(now) {
            Standing::Idle if slot.refusals() > 0 && at(now.saturating_sub(SECOND)) != Standing::Idle => {
                Standing::Partial(0)
            }
            standing => standing,
        }
    }

    /// Moves the keys that are worth keeping to a table of the right size. The room made pays for the next sweep.
    #[cold]
    fn sweep(&self, shard: &mut Shard<C::State>, now: Nanos) {
        let cap = self.store.shard_cap();
        let mut kept: Vec<_> = std::mem::take(&mut shard.slots)
            .into_iter()
            .map(|slot| (self.standing(&slot, now), slot))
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
                self.store.cap.evictions.fetch_add(surplus as u64, Ordering::Relaxed);
            }
        }

        let mut vacant =
            self.store.max_residents().saturating_sub(kept.iter().filter(|kept| kept.1.is_resident()).count());
        shard.room = (2 * kept.len()).max(14).min(cap).max(kept.len() + kept.len() / 16 + 1);
        shard.slots = HashTable::with_capacity(shard.room);
        for (standing, mut slot) in kept {
            if !slot.is_resident() && standing == Standing::Throttled && vacant > 0 {
                slot.settle();
                vacant -= 1;
            }
            shard.slots.insert_unique(slot.key(), slot, Slot::key);
        }
    }

    fn most_refused(&self, now: Nanos) -> Vec<(String, u64)> {
        let mut values = Vec::new();
        for Padded(shard) in self.store.shards.get().into_iter().flatten() {
            values.extend(shard.lock().hot.iter_mut().flat_map(|hot| hot.read(now)));
        }
        values.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        values
    }
}

/// A keyed limit of any sort.
#[derive(Clone)]
pub(crate) enum KeyedLimiter {
    Rate(Arc<Keyed<CompactRate>>),
    Concurrency(Arc<Keyed<Concurrency>>),
    Pace(Arc<Keyed<Pace>>),
    TokenBucket(Arc<Keyed<TokenBucket>>),
}

/// A [`KeyedLimiter`] of one sort, which goes on from the state of `previous` if that is of the same sort.
macro_rules! keyed_limiter {
    ($sort:ident, $control:expr, $items:expr, $previous:expr, $cap:expr) => {{
        use $crate::limit::{Keyed, KeyedLimiter};
        let previous = if let Some(KeyedLimiter::$sort(previous)) = $previous { Some(previous) } else { None };
        KeyedLimiter::$sort(Keyed::new($control, $items, previous, $cap))
    }};
}
pub(crate) use keyed_limiter;

macro_rules! dispatch {
    ($limiter:expr, $limit:ident => $call:expr) => {
        match $limiter {
            KeyedLimiter::Rate($limit) => $call,
            KeyedLimiter::Concurrency($limit) => $call,
            KeyedLimiter::Pace($limit) => $call,
            KeyedLimiter::TokenBucket($limit) => $call,
        }
    };
}

impl KeyedLimiter {
    /// `text` is what `key` stands for, and is kept only if it is among the most refused.
    #[inline(always)]
    pub(crate) fn take(&self, key: Key, text: &str, ask: &Ask) -> Result<Grant, Denial> {
        dispatch!(self, limit => limit.take(key, text, ask))
    }

    pub(crate) fn give_back(&self, key: Key, units: u32, stamp: Nanos) {
        dispatch!(self, limit => limit.give_back(key, units, stamp));
    }

    /// Counts calls that another limit has admitted. A token bucket counts them only if they fit.
    pub(crate) fn count(&self, key: Key, units: u32, now: Nanos) {
        dispatch!(self, limit => limit.count(key, units, now));
    }

    /// Lists among the most refused a call that another limit has refused.
    pub(crate) fn note_refusal(&self, key: Key, text: &str, now: Nanos) {
        dispatch!(self, limit => limit.record_refusal(&mut limit.store.shard(key).lock(), key, text, now));
    }

    pub(crate) fn quota(&self, key: Key, now: Nanos) -> Option<Quota> {
        dispatch!(self, limit => limit.quota(key, now))
    }

    /// The values refused most lately, most first.
    pub(crate) fn most_refused(&self, now: Nanos) -> Vec<(String, u64)> {
        dispatch!(self, limit => limit.most_refused(now))
    }

    /// Whether a call gives back what it took when it ends.
    pub(crate) fn is_concurrency(&self) -> bool {
        matches!(self, Self::Concurrency(_))
    }
}
