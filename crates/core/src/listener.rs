//! Callbacks for what happens to calls and breakers.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{Blocked, BreakerEvent, CallInfo, Exit, adapter::aside};

/// Hears of what happens to calls and breakers. Add one with [`Builder::listener`](crate::Builder::listener).
///
/// The methods run on the caller's thread with no lock held, so they should be quick. They may make calls and load
/// rules. A panic in one is logged.
///
/// ```
/// use tower_sentinel_core::{BreakerEvent, Listener, Sentinel};
///
/// struct Pager;
///
/// impl Listener for Pager {
///     fn on_breaker(&self, event: &BreakerEvent<'_>) {
///         println!("the breaker of {} is now {}", event.resource, event.to);
///     }
/// }
///
/// let sentinel = Sentinel::builder().listener(Pager).build();
/// ```
#[expect(unused_variables)]
pub trait Listener: Send + Sync + 'static {
    /// A call was admitted, and any wait is over.
    fn on_pass(&self, call: &CallInfo<'_>) {}

    /// A call was refused.
    fn on_block(&self, call: &CallInfo<'_>, blocked: &Blocked) {}

    /// A shadow rule would have refused a call.
    fn on_would_block(&self, call: &CallInfo<'_>, blocked: &Blocked) {}

    /// An admitted call ended.
    fn on_exit(&self, call: &CallInfo<'_>, exit: &Exit) {}

    /// A circuit breaker changed state.
    fn on_breaker(&self, event: &BreakerEvent<'_>) {}
}

#[derive(Default)]
pub(crate) struct Listeners(Vec<Box<dyn Listener>>);

impl Listeners {
    pub(crate) fn push(&mut self, listener: impl Listener) {
        self.0.push(Box::new(listener));
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(crate) fn notify(&self, tell: impl Fn(&dyn Listener)) {
        for listener in &self.0 {
            contain("listener", || tell(&**listener));
        }
    }
}

/// Runs the application's code at a point where a panic would skip the engine's bookkeeping, or abort in a `Drop`.
#[inline(never)]
pub(crate) fn contain(what: &'static str, code: impl FnOnce()) {
    if aside(|| catch_unwind(AssertUnwindSafe(code))).is_err() {
        log(|| tracing::error!(target: "tower_sentinel", "a {what} panicked"));
    }
}

/// Logs from inside a call. A subscriber may panic, as the usual one does on a thread that is ending.
pub(crate) fn log(event: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(event));
}
