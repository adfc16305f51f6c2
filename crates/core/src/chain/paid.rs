//! What a request has been charged, for when it meets the same rules again.

use smallvec::SmallVec;

use crate::base::{Id, Key};

/// What one request has been charged so far, by which each rule charges it once.
#[derive(Clone, Debug, Default)]
pub(crate) struct Paid(SmallVec<[Item; 3]>);

/// A step has charged `key`, a resource has counted the origin `key`, or an engine has counted an inbound call.
#[derive(Clone, Copy, Debug)]
struct Item {
    by: Id,
    key: Key,
    units: u32,
}

impl Paid {
    #[inline]
    pub(crate) fn push(&mut self, by: Id, key: Key, units: u32) {
        self.0.push(Item { by, key, units });
    }

    /// The units that `by` has charged to `key`, if it has charged any.
    pub(crate) fn find(&self, by: Id, key: Key) -> Option<u32> {
        let items = self.0.iter().filter(|item| item.by == by && item.key == key);
        items.map(|item| item.units).reduce(u32::saturating_add)
    }

    pub(crate) fn has(&self, by: Id) -> bool {
        self.0.iter().any(|item| item.by == by)
    }
}
