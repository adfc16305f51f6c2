//! Callbacks for what happens to calls and breakers.

use super::Blocked;
use crate::{
    base::{Exit, contain},
    chain::CallInfo,
    engine::{Observer, Refused},
    slots::BreakerEvent,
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

/// A panic in one listener keeps no other from hearing.
impl Observer for Vec<Box<dyn Listener>> {
    fn on_pass(&self, call: &CallInfo<'_>) {
        each(self, |listener| listener.on_pass(call));
    }

    fn on_refusal(&self, call: &CallInfo<'_>, refused: Refused) {
        let (is_shadow, blocked) = (refused.step().shadow, &Blocked(refused));
        each(
            self,
            |listener| {
                if is_shadow { listener.on_would_block(call, blocked) } else { listener.on_block(call, blocked) }
            },
        );
    }

    fn on_exit(&self, call: &CallInfo<'_>, exit: &Exit) {
        each(self, |listener| listener.on_exit(call, exit));
    }

    fn on_breaker(&self, event: &BreakerEvent<'_>) {
        each(self, |listener| listener.on_breaker(event));
    }
}

fn each(listeners: &[Box<dyn Listener>], tell: impl Fn(&dyn Listener)) {
    listeners.iter().for_each(|listener| contain("listener", || tell(&**listener)));
}
