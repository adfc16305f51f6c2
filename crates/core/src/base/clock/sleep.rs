//! Waiting on a clock.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::FutureExt;
use pin_project_lite::pin_project;

use super::{Clock, Nanos, Source, manual::Alarm};

/// The future of [`Clock::sleep`].
#[must_use = "futures do nothing unless polled"]
pub struct Sleep {
    clock: Clock,
    deadline: Nanos,
    /// Set at the first poll, so a timeout on a future that is ready at once costs no timer.
    timer: Option<Timer>,
}

enum Timer {
    #[cfg(feature = "tokio")]
    Tokio(Pin<Box<tokio::time::Sleep>>),
    Thread(futures_timer::Delay),
    Manual(Alarm),
}

impl Sleep {
    pub(super) fn new(clock: Clock, deadline: Nanos) -> Self {
        Self { clock, deadline, timer: None }
    }
}

impl Timer {
    fn start(clock: &Clock, deadline: Nanos) -> Self {
        let left = || Duration::from_nanos(deadline.saturating_sub(clock.nanos()));
        match &clock.0 {
            Source::Manual(clock) => Self::Manual(clock.alarm(deadline)),
            #[cfg(feature = "tokio")]
            _ if let Some(sleep) = tokio_sleep(left()) => Self::Tokio(Box::pin(sleep)),
            _ => Self::Thread(futures_timer::Delay::new(left())),
        }
    }
}

/// A sleep on the current runtime, if there is one and it has a timer.
///
/// Tokio tells of a missing timer only by panicking, so a thread tries each runtime once.
#[cfg(feature = "tokio")]
fn tokio_sleep(duration: Duration) -> Option<tokio::time::Sleep> {
    use std::cell::Cell;

    use tokio::runtime::{Handle, Id};

    thread_local!(static WITHOUT_TIMER: Cell<Option<Id>> = const { Cell::new(None) });
    let runtime = Some(Handle::try_current().ok()?.id());
    if WITHOUT_TIMER.get() == runtime {
        return None;
    }
    std::panic::catch_unwind(|| tokio::time::sleep(duration)).inspect_err(|_| WITHOUT_TIMER.set(runtime)).ok()
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { clock, deadline, timer } = self.get_mut();
        if timer.is_none() && clock.nanos() >= *deadline {
            return Poll::Ready(());
        }
        match timer.get_or_insert_with(|| Timer::start(clock, *deadline)) {
            #[cfg(feature = "tokio")]
            Timer::Tokio(sleep) => sleep.poll_unpin(cx),
            Timer::Thread(delay) => delay.poll_unpin(cx),
            Timer::Manual(alarm) => alarm.poll(cx.waker()),
        }
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sleep").field("deadline", &Duration::from_nanos(self.deadline)).finish_non_exhaustive()
    }
}

pin_project! {
    /// The future of [`Clock::timeout`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct Timeout<F> {
        #[pin]
        future: F,
        sleep: Sleep,
        limit: Duration,
    }
}

impl<F> Timeout<F> {
    pub(super) fn new(future: F, sleep: Sleep, limit: Duration) -> Self {
        Self { future, sleep, limit }
    }
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, TimedOut>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        match this.future.poll(cx) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => this.sleep.poll_unpin(cx).map(|()| Err(TimedOut::new(*this.limit))),
        }
    }
}

/// A call ran past its timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("timed out after {limit:?}")]
pub struct TimedOut {
    limit: Duration,
}

impl TimedOut {
    /// The error for a call that was allowed `limit`.
    pub fn new(limit: Duration) -> Self {
        Self { limit }
    }

    /// The time that the call was allowed.
    pub fn limit(&self) -> Duration {
        self.limit
    }
}
