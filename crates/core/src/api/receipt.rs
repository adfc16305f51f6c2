//! What a request has been charged, and the handle that settles it.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;

use super::{Entry, Quota};
use crate::{
    chain::{Check, Pin},
    engine::{Bill, Charged, settle},
};

/// What one request has been charged so far. With it, adapters can be stacked, and each rule still charges once.
///
/// An adapter adds to it with [`Entry::add_to`], and sends it on with the request. One further in
/// gives it to [`Call::after`](crate::Call::after). One receipt serves any number of `Sentinel`s.
///
/// Keep the first entry until the work is done, since it alone holds the request's place under a concurrency limit.
#[derive(Clone, Default)]
pub struct Receipt {
    pub(super) bill: Bill,
    usage: Option<Usage>,
}

/// Settles a request with its true cost, at any time and from any task. Clones settle the same request.
///
/// The default is of no request, and does nothing.
#[derive(Clone, Default)]
pub struct Usage(Arc<Mutex<(Vec<Charged>, Vec<Pin>)>>);

impl Receipt {
    /// The handle that settles the request, with whatever is added later.
    pub fn usage(&mut self) -> Usage {
        let new = || {
            let usage = Usage::default();
            usage.add(self.bill.charges.iter().cloned());
            usage
        };
        self.usage.get_or_insert_with(new).clone()
    }

    /// What is left of each rate limit that has charged the request.
    #[inline]
    pub fn quotas(&self) -> impl Iterator<Item = Quota> {
        let charges = &self.bill.charges;
        let is_last = |(index, one): &(usize, &Charged)| !charges[index + 1..].iter().any(|other| one.is_with(other));
        charges.iter().enumerate().filter(is_last).filter_map(|(_, charged)| Quota::of(charged.clone()))
    }
}

impl Usage {
    /// See [`Entry::settle`].
    pub fn settle(&self, cost: u32) {
        settle(&mut self.0.lock().0, cost, None, |_| true);
    }

    /// Settles at zero what `entry` has been charged, and what adapters further out have charged on its own resource.
    pub fn refund(&self, entry: &Entry) {
        settle(&mut self.0.lock().0, 0, None, |charged| entry.0.is_charged(charged));
    }

    fn add(&self, more: impl Iterator<Item = Charged>) {
        let (charges, pins) = &mut *self.0.lock();
        charges.extend(more.inspect(|one| pins.extend(one.step().check.pin(&one.charge))));
    }
}

/// For [adapters](crate::adapter).
impl Entry {
    /// Adds what the call has been charged to its request's `receipt`. Settle it through that from then on.
    #[inline]
    pub fn add_to(&self, receipt: &mut Receipt) {
        self.0.add_to(&mut receipt.bill);
        if let Some(usage) = &receipt.usage {
            usage.add(self.0.charges());
        }
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt").finish_non_exhaustive()
    }
}

impl fmt::Debug for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Usage").finish_non_exhaustive()
    }
}
