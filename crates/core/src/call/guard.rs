//! Guarding a future.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;

use super::Entry;
use crate::{
    Blocked,
    base::{Outcome, TimedOut},
};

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
        crate::adapter::set_just_refused(false);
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

/// Why [`run`](crate::Resource::run) gave no value.
///
/// ```
/// use tower_sentinel_core::{RunError, Sentinel};
///
/// # futures::executor::block_on(async {
/// let price = match Sentinel::new().resource("prices").run(async { "12".parse::<u32>() }).await {
///     Ok(price) => Some(price),
///     Err(RunError::Blocked(_) | RunError::TimedOut(_)) => None,
///     Err(RunError::Inner(error)) => return Err(error),
/// };
/// assert_eq!(price, Some(12));
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Debug)]
pub enum RunError<E> {
    /// The call was refused, and the future never ran.
    Blocked(Blocked),
    /// The future ran past its timeout.
    TimedOut(TimedOut),
    /// The future's own error.
    Inner(E),
}

impl<E> From<Blocked> for RunError<E> {
    fn from(blocked: Blocked) -> Self {
        Self::Blocked(blocked)
    }
}

impl<E> From<TimedOut> for RunError<E> {
    fn from(timed_out: TimedOut) -> Self {
        Self::TimedOut(timed_out)
    }
}

impl<E: fmt::Display> fmt::Display for RunError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blocked(blocked) => blocked.fmt(f),
            Self::TimedOut(timed_out) => timed_out.fmt(f),
            Self::Inner(error) => error.fmt(f),
        }
    }
}

/// `E` need not be an `Error` itself, so that `?` also works around a boxed error or an `anyhow` one.
impl<E: fmt::Debug + fmt::Display> std::error::Error for RunError<E> {
    /// An enclosing call looks here for a refusal, which is not its own failure.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        if let Self::Blocked(blocked) = self { Some(blocked) } else { None }
    }
}
