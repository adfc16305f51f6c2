//! An admitted call of a service, up to its response.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tower_sentinel_core::{Entry, Outcome, TimedOut};

use crate::{deadline::Deadline, upload::Upload};

pub(crate) const FINISHED: &str = "polled after it finished";

/// An admitted call, kept beside the service's future, which is too large to move into a wrapper.
///
/// Dropping it cancels the call. The default is no call.
#[derive(Default)]
pub(crate) struct Running {
    entry: Option<Entry>,
    pub(crate) deadline: Option<Box<Deadline>>,
    upload: Option<Arc<Upload>>,
}

impl Running {
    #[inline]
    pub(crate) fn new(mut entry: Entry, timeout: Option<Duration>, upload: Option<Arc<Upload>>) -> Self {
        entry.set_outcome(Outcome::Cancelled);
        if upload.as_ref().is_some_and(|upload| upload.is_unseen()) {
            entry.excuse_slowness();
        }
        Self { deadline: timeout.map(|timeout| Deadline::new(entry.clock(), timeout)), entry: Some(entry), upload }
    }

    #[inline]
    pub(crate) fn entry(&self) -> &Entry {
        self.entry.as_ref().expect(FINISHED)
    }

    /// Runs `code`, which makes or drops the service's future, in the call's context.
    #[inline]
    pub(crate) fn in_scope<R>(&mut self, code: impl FnOnce() -> R) -> R {
        self.entry.as_mut().expect(FINISHED).in_scope(code)
    }

    /// Polls the service's future. The call's clock stands still while that waits for the request's body.
    #[inline]
    pub(crate) fn poll<R>(&mut self, cx: &mut Context<'_>, poll: impl FnOnce(&mut Context<'_>) -> Poll<R>) -> Poll<R> {
        let entry = self.entry.as_mut().expect(FINISHED);
        if let Some(upload) = &self.upload {
            upload.before_poll(cx);
            entry.resume_clock();
        }
        let polled = entry.in_scope(|| poll(cx));
        if polled.is_pending() && self.upload.as_ref().is_some_and(|upload| upload.is_waiting(cx)) {
            entry.pause_clock();
        }
        polled
    }

    /// Takes the entry, for the service's result to decide how it ends.
    ///
    /// If the caller has broken its upload off, the result says nothing of the service, and the call is cancelled.
    #[inline]
    pub(crate) fn finish(&mut self) -> Entry {
        let mut entry = self.entry.take().expect(FINISHED);
        if self.upload.as_ref().is_some_and(|upload| upload.is_broken()) {
            entry.complete(Outcome::Cancelled);
        }
        entry
    }

    /// Ends the call once its time is up. `stop` drops the work, which must come before its slot is free.
    ///
    /// That is a failure, unless the upload has taken most of the time.
    pub(crate) fn poll_deadline(&mut self, cx: &mut Context<'_>, stop: impl FnOnce()) -> Poll<(TimedOut, Outcome)> {
        let Some(deadline) = &mut self.deadline else { return Poll::Pending };
        let timed_out = ready!(deadline.poll(cx));
        self.in_scope(stop);
        let mut entry = self.finish();
        let is_to_blame = |upload: &Arc<Upload>| upload.is_unseen() || entry.elapsed() < timed_out.limit() / 2;
        let outcome = if self.upload.as_ref().is_some_and(is_to_blame) { Outcome::Cancelled } else { Outcome::Failure };
        entry.set_outcome(outcome);
        Poll::Ready((timed_out, outcome))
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
