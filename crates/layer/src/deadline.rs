//! The end of a call's timeout.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use futures::FutureExt;
use tower_sentinel_core::{Clock, Sleep, TimedOut};

pub(crate) struct Deadline {
    at: Duration,
    sleep: Sleep,
    timeout: Duration,
    /// When the reader was given the head or the body's last frame, unless it has asked for the next since.
    idle_since: Option<Duration>,
}

impl Deadline {
    pub(crate) fn new(clock: &Clock, timeout: Duration) -> Box<Self> {
        Box::new(Self {
            at: clock.now().saturating_add(timeout),
            sleep: clock.sleep(timeout),
            timeout,
            idle_since: None,
        })
    }

    /// Polls it for a call that is waiting.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<TimedOut> {
        self.idle_since = None;
        self.sleep.poll_unpin(cx).map(|()| TimedOut::new(self.timeout))
    }

    /// The head or a frame has come. If that was waiting for the reader, the time since the last one was the reader's, and
    /// does not count. Otherwise a proxy's slow client could time its upstream out.
    pub(crate) fn note_frame(&mut self, clock: &Clock) {
        let now = clock.now();
        if let Some(since) = self.idle_since.replace(now) {
            self.at = self.at.saturating_add(now.saturating_sub(since));
            self.sleep = clock.sleep(self.at.saturating_sub(now));
        }
    }
}
