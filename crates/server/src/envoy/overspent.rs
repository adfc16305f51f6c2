//! The counts that have refused a cost in their present window.
//!
//! Envoy can look before a request, with a cost of zero, and charge its true cost afterwards. A charge that does not fit
//! uses nothing, so without this a caller with a little left would pass every look.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
};

use parking_lot::Mutex;

const MAX_COUNTS: usize = 1 << 18;

#[derive(Default)]
pub(super) struct Overspent {
    hasher: RandomState,
    /// The second at which each one's window ends.
    until: Mutex<HashMap<u64, u64>>,
}

impl Overspent {
    pub(super) fn insert(&self, count: (&str, &str), until: u64, now: u64) {
        let mut counts = self.until.lock();
        if counts.len() >= MAX_COUNTS {
            // Making room for many keeps this rare. One that is forgotten comes back with its next charge.
            let mut kept = 0..MAX_COUNTS / 2;
            counts.retain(|_, until| *until > now && kept.next().is_some());
        }
        counts.insert(self.hasher.hash_one(count), until);
    }

    pub(super) fn contains(&self, count: (&str, &str), now: u64) -> bool {
        self.until.lock().get(&self.hasher.hash_one(count)).is_some_and(|until| *until > now)
    }

    pub(super) fn clear(&self) {
        self.until.lock().clear();
    }
}
