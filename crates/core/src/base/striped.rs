//! Values that split into one copy per thread, but only once threads have collided on them.

use std::{
    cell::Cell,
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
};

use crossbeam_utils::CachePadded;

use crate::base::{AtomicU64, OnceLock};

static WIDTH: LazyLock<usize> =
    LazyLock::new(|| (2 * std::thread::available_parallelism().map_or(1, usize::from)).next_power_of_two().min(64));

thread_local! {
    /// Picks this thread's stripe. It changes after a collision, until each busy thread has a stripe to itself.
    static PROBE: Cell<usize> = const { Cell::new(0) };
}

#[derive(Debug, Default)]
pub(crate) struct Striped<T> {
    first: T,
    rest: OnceLock<Box<[CachePadded<T>]>>,
}

impl<T: Default> Striped<T> {
    /// This thread's stripe.
    #[inline]
    pub(crate) fn local(&self) -> &T {
        match self.rest.get() {
            None => &self.first,
            Some(rest) => &rest[PROBE.with(Cell::get) & (rest.len() - 1)],
        }
    }

    /// The number of this thread's stripe, for another thread to [`get`](Self::get) later.
    pub(crate) fn index(&self) -> u8 {
        self.rest.get().map_or(0, |rest| 1 + (PROBE.with(Cell::get) & (rest.len() - 1)) as u8)
    }

    pub(crate) fn get(&self, index: u8) -> &T {
        self.rest.get().filter(|_| index > 0).map_or(&self.first, |rest| &rest[usize::from(index) - 1])
    }

    /// Reports that another thread was using this thread's stripe.
    #[cold]
    pub(crate) fn collided(&self) {
        #[cfg(not(all(test, loom)))]
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        // Each run of a model must start alike.
        #[cfg(all(test, loom))]
        loom::lazy_static!(static ref NEXT: AtomicUsize = AtomicUsize::new(1););
        self.rest.get_or_init(|| (0..*WIDTH).map(|_| CachePadded::default()).collect());
        PROBE.with(|probe| probe.set(NEXT.fetch_add(1, Ordering::Relaxed)));
    }

    /// The number of stripes that threads choose from.
    pub(crate) fn width(&self) -> usize {
        self.rest.get().map_or(1, |rest| rest.len())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        std::iter::once(&self.first).chain(self.rest.get().into_iter().flatten().map(|stripe| &**stripe))
    }
}

/// A sum that many threads add to.
#[derive(Debug, Default)]
pub(crate) struct Counter(Striped<AtomicU64>);

impl Counter {
    pub(crate) fn add(&self, amount: i64) {
        let stripe = self.0.local();
        let before = stripe.load(Ordering::Relaxed);
        if stripe.fetch_add(amount.cast_unsigned(), Ordering::Relaxed) != before {
            self.0.collided();
        }
    }

    pub(crate) fn get(&self) -> u64 {
        let sum = self.0.iter().fold(0_u64, |sum, stripe| sum.wrapping_add(stripe.load(Ordering::Relaxed)));
        // A reading can catch a decrement on one stripe and miss its increment on another.
        sum.cast_signed().max(0).cast_unsigned()
    }
}
