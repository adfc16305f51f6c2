//! An admitted call of a service, up to its response.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::FutureExt;
use pin_project_lite::pin_project;
use tower_sentinel_core::{Entry, Outcome, Sleep, TimedOut};

pub(crate) const FINISHED: &str = "polled after it finished";

pin_project! {
    /// Makes, polls and drops a service's future in its call's context. Dropping this cancels the call.
    pub(crate) struct Running<T> {
        #[pin]
        future: Option<T>,
        entry: Option<Entry>,
        // Boxed, so that a call with no timeout stays small.
        deadline: Option<Box<(Sleep, Duration)>>,
    }

    impl<T> PinnedDrop for Running<T> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if let Some(entry) = this.entry {
                entry.in_scope(|| this.future.set(None));
            }
        }
    }
}

impl<T> Running<T> {
    #[inline]
    pub(crate) fn start(mut entry: Entry, timeout: Option<Duration>, call: impl FnOnce() -> T) -> Self {
        let deadline = timeout.map(|timeout| Box::new((entry.clock().sleep(timeout), timeout)));
        entry.set_outcome(Outcome::Cancelled);
        Self { future: Some(entry.in_scope(call)), entry: Some(entry), deadline }
    }
}

impl<T: Future> Future for Running<T> {
    /// The entry comes with the output, which decides how it ends.
    type Output = Result<(T::Output, Entry), TimedOut>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let (entry, future) = this.entry.as_mut().zip(this.future.as_mut().as_pin_mut()).expect(FINISHED);
        if let Poll::Ready(output) = entry.in_scope(|| future.poll(cx)) {
            return Poll::Ready(Ok((output, this.entry.take().expect(FINISHED))));
        }
        let Some((sleep, timeout)) = this.deadline.as_deref_mut() else { return Poll::Pending };
        ready!(sleep.poll_unpin(cx));
        // The work must stop before its slot is free.
        entry.in_scope(|| this.future.set(None));
        entry.fail();
        *this.entry = None;
        Poll::Ready(Err(TimedOut::new(*timeout)))
    }
}

/// Takes the instance of a service that was polled ready, to call it after a wait, and leaves a clone in its place.
pub(crate) fn take_ready<S: Clone>(service: &mut S) -> S {
    let clone = service.clone();
    std::mem::replace(service, clone)
}
