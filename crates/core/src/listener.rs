//! Callbacks for what happens to calls and breakers.

use crate::{
    Blocked, BreakerEvent, CallInfo,
    adapter::aside,
    base::{Exit, contain},
};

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
            aside(|| contain("listener", || tell(&**listener)));
        }
    }
}
