//! Per-stripe balances that a limit's lock holder opens and recalls, and that other threads change without the lock.

use std::sync::atomic::Ordering;

use crate::base::{AtomicU64, MILLISECOND, Nanos, Striped};

const BALANCE_BITS: u32 = 20;
const MAX_BALANCE: u64 = (1 << BALANCE_BITS) - 1;

/// Each stripe is one word: the millisecond at which its lease ends, then its balance. A closed lease is zero.
///
/// Opening and recalling need the owner's lock. After a recall no balance can change, so the owner's count is exact.
#[derive(Debug, Default)]
pub(crate) struct Leases(Striped<AtomicU64>);

#[inline]
fn split(word: u64) -> (Nanos, u64) {
    ((word >> BALANCE_BITS) * MILLISECOND, word & MAX_BALANCE)
}

impl Leases {
    /// The end of a lease that does not end.
    pub(crate) const FOREVER: Nanos = (u64::MAX >> BALANCE_BITS) * MILLISECOND;

    /// Takes `amount` from this thread's lease, if `now` is in the last `length` of it and it has at least `need`.
    #[inline]
    pub(crate) fn withdraw(&self, now: Nanos, length: Nanos, need: u64, amount: u64) -> bool {
        self.update(|until, balance| {
            (now < until && until - now <= length && balance >= need).then(|| balance - amount)
        })
    }

    /// Adds `amount` to this thread's lease, if `time` is in the last `length` of it.
    #[inline]
    pub(crate) fn deposit(&self, time: Nanos, length: Nanos, amount: u64) -> bool {
        self.update(|until, balance| {
            (time < until && until - time <= length && balance + amount <= MAX_BALANCE).then_some(balance + amount)
        })
    }

    /// Whether this thread's lease is open at `now` and has at least `need`.
    #[inline]
    pub(crate) fn covers(&self, now: Nanos, need: u64) -> bool {
        let (until, balance) = split(self.0.local().load(Ordering::Acquire));
        now < until && balance >= need
    }

    #[inline]
    fn update(&self, change: impl Fn(Nanos, u64) -> Option<u64>) -> bool {
        let stripe = self.0.local();
        let word = stripe.load(Ordering::Relaxed);
        let (until, balance) = split(word);
        let Some(balance) = change(until, balance) else { return false };
        let new = word & !MAX_BALANCE | balance;
        let swapped = stripe.compare_exchange(word, new, Ordering::AcqRel, Ordering::Relaxed).is_ok();
        if !swapped {
            self.0.collided();
        }
        swapped
    }

    /// Opens this thread's lease, and returns the balance of the one that it replaces.
    pub(crate) fn open(&self, until: Nanos, balance: u64) -> u64 {
        debug_assert!(balance <= MAX_BALANCE);
        split(self.0.local().swap((until / MILLISECOND) << BALANCE_BITS | balance, Ordering::AcqRel)).1
    }

    /// Closes every lease, and returns the sum of their balances.
    pub(crate) fn recall(&self) -> u64 {
        let open = self.0.iter().filter(|stripe| stripe.load(Ordering::Relaxed) != 0);
        open.map(|stripe| split(stripe.swap(0, Ordering::AcqRel)).1).sum()
    }

    /// The sum of the balances, which stay open.
    pub(crate) fn unused(&self) -> u64 {
        self.0.iter().map(|stripe| split(stripe.load(Ordering::Acquire)).1).sum()
    }

    pub(crate) fn width(&self) -> u64 {
        self.0.width() as u64
    }
}
