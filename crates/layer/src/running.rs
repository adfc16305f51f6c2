//! An admitted call of a service, up to its response.

use std::{
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::FutureExt;
use tower_sentinel_core::{Entry, Outcome, Sleep, TimedOut};

pub(crate) const FINISHED: &str = "polled after it finished";

/// An admitted call, kept beside the service's future, which is too large to move into a wrapper.
///
/// Dropping it cancels the call. The default is no call.
#[derive(Default)]
pub(crate) struct Running {
    entry: Option<Entry>,
    /// The end of the call's timeout, and its length. Boxed, so that a call with none stays small.
    deadline: Option<Box<(Sleep, Duration)>>,
}

impl Running {
    #[inline]
    pub(crate) fn new(mut entry: Entry, timeout: Option<Duration>) -> Self {
        entry.set_outcome(Outcome::Cancelled);
        Self { deadline: timeout.map(|timeout| Box::new((entry.clock().sleep(timeout), timeout))), entry: Some(entry) }
    }

    /// Runs `code`, which makes or polls the service's future, in the call's context.
    #[inline]
    pub(crate) fn in_scope<R>(&mut self, code: impl FnOnce() -> R) -> R {
        self.entry.as_mut().expect(FINISHED).in_scope(code)
    }

    /// Takes the entry, for the service's result to decide how it ends.
    #[inline]
    pub(crate) fn finish(&mut self) -> Entry {
        self.entry.take().expect(FINISHED)
    }

    /// Ends the call as a failure once its time is up. `stop` drops the work, which must come before its slot is free.
    pub(crate) fn poll_deadline(&mut self, cx: &mut Context<'_>, stop: impl FnOnce()) -> Poll<TimedOut> {
        let Some((sleep, timeout)) = self.deadline.as_deref_mut() else { return Poll::Pending };
        ready!(sleep.poll_unpin(cx));
        let timed_out = TimedOut::new(*timeout);
        self.in_scope(stop);
        self.finish().fail();
        Poll::Ready(timed_out)
    }

    /// Drops the work with `stop`, in the call's context, if the call has not ended.
    #[inline]
    pub(crate) fn cancel(&mut self, stop: impl FnOnce()) {
        if let Some(entry) = &mut self.entry {
            entry.in_scope(stop);
        }
    }
}

/// Takes the instance of a service that was polled ready, to call it after a wait, and leaves a clone in its place.
pub(crate) fn take_ready<S: Clone>(service: &mut S) -> S {
    let clone = service.clone();
    std::mem::replace(service, clone)
}
