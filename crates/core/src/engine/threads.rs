//! What an engine can reach of each thread's cache.

use std::sync::{
    Arc,
    atomic::{
        AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
};

use crossbeam_utils::CachePadded;
use hashbrown::HashTable;
use parking_lot::Mutex;

use super::cache::Cached;
use crate::base::Nanos;

/// The threads that have called one engine.
#[derive(Default)]
pub(super) struct Threads {
    all: Mutex<Vec<Arc<ThreadState>>>,
    /// The counts of threads that have ended, or are ending.
    pub(super) others: Uses,
}

/// One thread's part of one engine.
#[derive(Default)]
pub(super) struct ThreadState {
    /// The resources that are not among the thread's hottest. Only a closing engine ever waits for this lock.
    pub(super) cold: Mutex<HashTable<Box<Cached>>>,
    pub(super) uses: CachePadded<Uses>,
}

/// Counts the calls that a thread has made and dropped, which together give those that are alive.
#[derive(Default)]
pub(super) struct Uses {
    pub(super) made: AtomicU64,
    pub(super) dropped: AtomicU64,
}

/// Adds one to a count that only this thread writes, with no locked instruction.
#[inline]
pub(super) fn increment(count: &AtomicU64) {
    count.store(count.load(Relaxed) + 1, Release);
}

impl Threads {
    pub(super) fn join(&self) -> Arc<ThreadState> {
        let mut all = self.all.lock();
        for ended in all.extract_if(.., |state| Arc::get_mut(state).is_some()) {
            self.others.made.fetch_add(ended.uses.made.load(Relaxed), Release);
            self.others.dropped.fetch_add(ended.uses.dropped.load(Relaxed), Release);
        }
        all.push_mut(Arc::default()).clone()
    }

    /// Whether any call, entry or refusal is alive.
    pub(super) fn has_calls(&self) -> bool {
        let all = self.all.lock();
        let uses = || all.iter().map(|state| &*state.uses).chain([&self.others]);
        // In this order, a call that starts inside another is not missed when the outer one ends meanwhile.
        let dropped: u64 = uses().map(|uses| uses.dropped.load(Acquire)).sum();
        dropped != uses().map(|uses| uses.made.load(Acquire)).sum::<u64>()
    }

    /// Drops what the threads whose number `is_due` have not used since `time`, but for their hottest resources.
    pub(super) fn drop_unused(&self, is_due: impl Fn(u64) -> bool, time: Nanos) {
        let due = Vec::from_iter(
            (0..).zip(&*self.all.lock()).filter(|(number, _)| is_due(*number)).map(|(_, state)| state.clone()),
        );
        for state in due {
            let mut cold = state.cold.lock();
            let _unused: Vec<_> = cold.extract_if(|cached| cached.is_unused_since(time)).collect();
            cold.shrink_to_fit(|cached| cached.hash);
            drop(cold);
        }
    }

    pub(super) fn clear(&self) {
        let all = self.all.lock().clone();
        all.iter().for_each(|state| state.clear());
    }
}

impl ThreadState {
    pub(super) fn clear(&self) {
        // They are dropped outside the lock.
        let _cold = std::mem::take(&mut *self.cold.lock());
    }
}
