//! Guarding a future.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;

use super::Entry;
use crate::base::Outcome;

pin_project! {
    /// The future of [`Entry::guard`].
    #[must_use = "futures do nothing unless polled"]
    pub struct Guarded<F, C> {
        #[pin]
        future: Option<F>,
        running: Option<(Entry, C)>,
    }

    impl<F, C> PinnedDrop for Guarded<F, C> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if let Some((entry, _)) = this.running {
                entry.in_scope(|| this.future.set(None));
            }
        }
    }
}

impl<F, C> Guarded<F, C> {
    #[inline]
    pub(super) fn new(future: F, entry: Entry, classify: C) -> Self {
        Self { future: Some(future), running: Some((entry, classify)) }
    }
}

impl<F: Future, C: FnOnce(&F::Output) -> Outcome> Future for Guarded<F, C> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        let (entry, _) = this.running.as_mut().expect("polled after it finished");
        let output = ready!(entry.in_scope(|| {
            let output = ready!(this.future.as_mut().as_pin_mut().expect("it lives as long as the entry").poll(cx));
            // After a timeout the future still holds its work, which must stop before the call's slot is free.
            this.future.set(None);
            Poll::Ready(output)
        }));
        if let Some((mut entry, classify)) = this.running.take() {
            entry.set_outcome(classify(&output));
        }
        Poll::Ready(output)
    }
}

impl<F, C> fmt::Debug for Guarded<F, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guarded").field("entry", &self.running.as_ref().map(|(entry, _)| entry)).finish_non_exhaustive()
    }
}
