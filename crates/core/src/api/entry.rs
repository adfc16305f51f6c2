//! An admitted call.

use std::fmt;

use super::{Context, Guarded, context::Loan};
use crate::{
    base::{Clock, Origin, Outcome},
    engine::Pooled,
};

/// An admitted call. Dropping it ends the call, on any thread and in any order.
///
/// The call is a success unless it was marked with [`fail`](Self::fail), or the thread is panicking.
///
/// ```
/// # let sentinel = tower_sentinel_core::Sentinel::new();
/// # fn charge() -> Result<(), ()> { Err(()) }
/// let payments = sentinel.resource("payments");
/// let mut entry = payments.try_enter()?;
/// if charge().is_err() {
///     entry.fail();
/// }
/// drop(entry);
/// assert_eq!(payments.stats().total.errors, 1);
/// # Ok::<(), tower_sentinel_core::Blocked>(())
/// ```
#[must_use = "the call ends when its entry is dropped"]
pub struct Entry(pub(super) Pooled);

impl Entry {
    /// Marks the call as failed.
    #[inline]
    pub fn fail(&mut self) {
        self.set_outcome(Outcome::Failure);
    }

    /// Sets the outcome that the call has if it ends now.
    #[inline]
    pub fn set_outcome(&mut self, outcome: Outcome) {
        self.0.set_outcome(outcome);
    }

    /// Replaces the estimate with which the call was admitted by its true `cost`, in each rate limit that counts cost.
    ///
    /// Zero is a refund. What is beyond the estimate counts now and in full, even past the limit. It may be called again.
    pub fn settle(&mut self, cost: u32) {
        self.0.settle(cost);
    }

    /// Fixes the response time, for a call whose outcome comes later, as a gRPC status does in trailers.
    pub fn stop_clock(&mut self) {
        self.0.stop_clock();
    }

    /// Records the outcome now, and keeps the call's concurrency slots until the entry is dropped.
    ///
    /// This is for a response that streams: breakers hear of it at once, and it counts as running until it ends.
    pub fn complete(&mut self, outcome: Outcome) {
        self.0.set_outcome(outcome);
        self.0.complete();
    }

    /// Runs `code` in the call's context, so that calls made there are nested in this one and have its origin.
    ///
    /// If `code` panics, the call is marked as failed.
    #[inline]
    pub fn in_scope<R>(&mut self, code: impl FnOnce() -> R) -> R {
        let _loan = Loan::new(&mut self.0);
        code()
    }

    /// Runs `future` in the call's context, and ends the call with the outcome that `classify` gives its output.
    ///
    /// If the future is dropped first, the call is cancelled.
    #[inline]
    pub fn guard<F: Future, C: FnOnce(&F::Output) -> Outcome>(mut self, future: F, classify: C) -> Guarded<F, C> {
        self.set_outcome(Outcome::Cancelled);
        Guarded::new(future, self, classify)
    }

    /// The call's context, to hand to a spawned task.
    pub fn context(&self) -> Context {
        Context::of(&self.0)
    }

    /// The resource's name.
    pub fn resource(&self) -> &str {
        &self.0.local().node.name
    }

    /// The caller, if it is known.
    pub fn origin(&self) -> Option<&Origin> {
        self.0.origin.as_ref()?.named()
    }

    /// The clock of the call's `Sentinel`.
    #[inline]
    pub fn clock(&self) -> &Clock {
        &self.0.local().clock
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry")
            .field("resource", &self.resource())
            .field("origin", &self.origin())
            .finish_non_exhaustive()
    }
}
