//! Leases of one hot key's quota, so that threads that all call with that key do not queue for its shard's lock.
//!
//! As with a [`Shared`](super::Shared) limit, what is leased counts as used, and is recalled before a call is refused.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{Ask, Leases, Loan};
use crate::base::{AtomicU64, Id, Key, MILLISECOND, Nanos};

/// The calls that a lease serves: those with one key, one tier and one version of the rule.
#[derive(Clone, Copy)]
pub(super) struct Holder {
    pub(super) key: Key,
    tag: u64,
}

impl Holder {
    #[inline]
    pub(super) fn new(key: Key, limit: Id, tier: u8) -> Self {
        Self { key, tag: key.get() ^ (limit.get() << 8 | u64::from(tier)) }
    }
}

/// Each shard has one. Everything but [`withdraw`](Self::withdraw) needs the shard's lock.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct KeyLease {
    /// Zero while nothing is leased.
    key: AtomicU64,
    tag: AtomicU64,
    until: AtomicU64,
    /// `leases` holds this in place of an end time, so it moves on by a millisecond for each holder. Holders can have
    /// the same real end, and a thread could then take from the wrong one's lease.
    generation: AtomicU64,
    leases: Leases,
}

impl KeyLease {
    /// Takes the call's units from this thread's lease, which covers the `length` of time before its end.
    #[inline]
    pub(super) fn withdraw(&self, holder: Holder, ask: &Ask, length: Nanos) -> bool {
        // Read first, so that the holder is this generation's, or else a later one's and these leases are closed.
        let (generation, units) = (self.generation.load(Acquire), ask.units.into());
        self.tag.load(Acquire) == holder.tag
            && (1..=length).contains(&self.until.load(Acquire).saturating_sub(ask.now))
            && self.leases.withdraw(generation.saturating_sub(1), 1, u64::max(units, 1), units)
    }

    pub(super) fn is_of(&self, key: Key) -> bool {
        self.key.load(Relaxed) == key.get()
    }

    pub(super) fn is_open(&self, holder: Holder, now: Nanos) -> bool {
        self.tag.load(Relaxed) == holder.tag && now < self.until.load(Relaxed)
    }

    pub(super) fn width(&self) -> u64 {
        self.leases.width()
    }

    /// Gives this thread `loan`, and returns what was left of the leases that it replaces.
    pub(super) fn open(&self, holder: Holder, loan: Loan) -> Option<(Key, Loan)> {
        if self.tag.load(Relaxed) == holder.tag && self.until.load(Relaxed) == loan.until {
            let amount = self.leases.open(self.generation.load(Relaxed), loan.amount);
            return Some((holder.key, Loan { amount, ..loan }));
        }
        let (left, generation) = (self.recall(), self.generation.load(Relaxed) + MILLISECOND);
        self.key.store(holder.key.get(), Relaxed);
        self.tag.store(holder.tag, Release);
        self.until.store(loan.until, Release);
        self.generation.store(generation, Release);
        self.leases.open(generation, loan.amount);
        left
    }

    /// Closes every lease, and returns whose they were and what was left.
    pub(super) fn recall(&self) -> Option<(Key, Loan)> {
        let key = Some(self.key.swap(0, Relaxed)).filter(|key| *key != 0)?;
        let amount = self.leases.recall();
        self.tag.store(0, Release);
        Some((Key::from_short(key), Loan { until: self.until.load(Relaxed), amount }))
    }
}
