//! An admitted call.

use std::fmt;

use super::{
    Guarded,
    record::{Phase, Pooled, Record},
};
use crate::{
    Context,
    base::{BlockKind, Clock, Origin, Outcome},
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
pub struct Entry(pub(crate) Pooled);

impl Entry {
    /// Marks the call as failed.
    #[inline]
    pub fn fail(&mut self) {
        self.set_outcome(Outcome::Failure);
    }

    /// Sets the outcome that the call has if it ends now.
    #[inline]
    pub fn set_outcome(&mut self, outcome: Outcome) {
        if self.0.phase < Phase::Completed {
            self.0.outcome = outcome;
        }
    }

    /// Fixes the response time, for a call whose outcome comes later, as a gRPC status does in trailers.
    pub fn stop_clock(&mut self) {
        let now = self.clock().nanos();
        self.0.members_mut(|member| member.respond(now, Outcome::Success));
    }

    /// Records the outcome now, and keeps the call's concurrency slots until the entry is dropped.
    ///
    /// This is for a response that streams: breakers hear of it at once, and it counts as running until it ends.
    pub fn complete(&mut self, outcome: Outcome) {
        if self.0.phase < Phase::Completed {
            self.0.outcome = outcome;
            self.0.end(false);
        }
    }

    /// Runs `code` in the call's context, so that calls made there are nested in this one and have its origin.
    ///
    /// If `code` panics, the call is marked as failed.
    #[inline(always)]
    pub fn in_scope<R>(&mut self, code: impl FnOnce() -> R) -> R {
        let _scope = Scope::new(self);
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

    #[inline]
    pub(crate) fn holds_slot(&self) -> bool {
        let holds_slot = |member: &Record| {
            let mut found = member.holds.outlast_response();
            member.holds.for_each(0, |step, _| found |= member.lane().steps[step].kind != BlockKind::Degrade);
            found
        };
        (!self.0.holds.is_empty() || !self.0.also.is_empty()) && self.0.members().any(holds_slot)
    }

    /// The call's context, to hand to a spawned task.
    pub fn context(&self) -> Context {
        Context(Some(self.0.to_context()))
    }

    /// The resource's name.
    pub fn resource(&self) -> &str {
        &self.0.lane().node.name
    }

    /// The caller, if it is known.
    pub fn origin(&self) -> Option<&Origin> {
        self.0.origin.as_ref()?.named()
    }

    /// The clock of the call's `Sentinel`.
    #[inline]
    pub fn clock(&self) -> &Clock {
        &self.0.lane().engine.clock
    }
}

/// [`Entry::in_scope`] as a guard, for code whose input is too large to move into a closure. Never hold it over an `await`.
pub struct Scope<'a> {
    entry: &'a mut Entry,
    was_panicking: bool,
}

impl<'a> Scope<'a> {
    /// Makes the call the thread's context until this is dropped.
    #[inline(always)]
    pub fn new(entry: &'a mut Entry) -> Self {
        Context::swap(&mut entry.0.0);
        Self { entry, was_panicking: std::thread::panicking() }
    }
}

impl Drop for Scope<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        Context::swap(&mut self.entry.0.0);
        if std::thread::panicking() && !self.was_panicking {
            self.entry.fail();
        }
    }
}

impl fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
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
