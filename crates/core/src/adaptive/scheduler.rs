//! The runtime's run queue, where calls wait when the CPU is the bottleneck.
//!
//! That queue is ahead of every middleware, and no count of running calls shows it. A call that yields goes to its
//! back, so the time until it is polled again is the queue's delay, and it has done no work yet if that is too long.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{
    backlog::{Backlog, QueueTimeouts},
    shadow::Excess,
};
use crate::base::{MILLISECOND, Nanos, SECOND};

/// After a delay shorter than this, calls do not yield for as long again.
const CALM: Nanos = 5 * MILLISECOND;
/// The number of calls that the share of shed ones is taken over.
const RECENT: f64 = 64.0;

#[derive(Debug, Default)]
pub(crate) struct Scheduler {
    calm_until: AtomicU64,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    backlog: Backlog,
    /// The share of recent calls that were shed, or whose callers gave up.
    shed: f64,
    /// The longest delay of late, and when it ended.
    peak: (Nanos, Nanos),
    excess: Excess,
}

impl Scheduler {
    /// Whether the queue was so short, so lately, that there is no need to measure it.
    pub(super) fn is_calm(&self, now: Nanos) -> bool {
        now < self.calm_until.load(Relaxed)
    }

    /// Notes that a call spent `delay` in the run queue, and says whether it is to be shed.
    pub(super) fn sheds(&self, now: Nanos, delay: Nanos, prioritized: bool) -> bool {
        let State { backlog, shed, peak, .. } = &mut *self.state.lock();
        if delay >= peak.0 || now > peak.1 + SECOND / 2 {
            *peak = (delay, now);
        }
        // The more calls there are to spare, the less any need wait. That also gets refusals out faster, which a client
        // with a limited number of streams needs in order to clear its own queue.
        let haste = if backlog.is_standing(now) && !prioritized { (0.5 / (1.0 - *shed)).clamp(1.0, 4.0) } else { 1.0 };
        let sheds = backlog.sheds(now, (delay as f64 * haste) as Nanos, prioritized, QueueTimeouts::RUN_QUEUE);
        *shed += (f64::from(sheds) - *shed) / RECENT;
        self.calm_until.store(if delay < CALM && !backlog.is_standing(now) { now + CALM } else { 0 }, Relaxed);
        sheds
    }

    /// Notes that a call of a shadow rule joins the run queue, and says whether the queue stands.
    pub(super) fn join_as_shadow(&self, now: Nanos) -> bool {
        let State { backlog, excess, .. } = &mut *self.state.lock();
        let standing = backlog.is_standing(now);
        if standing {
            excess.join(now);
        } else {
            *excess = Excess::default();
        }
        standing
    }

    /// Whether a call that joined a standing queue, and is through it, is to be reported as one too many.
    pub(super) fn is_excess(&self) -> bool {
        self.state.lock().excess.serve()
    }

    pub(super) fn note_abandoned(&self, now: Nanos) {
        let State { backlog, shed, .. } = &mut *self.state.lock();
        backlog.note_abandoned(now, QueueTimeouts::RUN_QUEUE);
        *shed += (1.0 - *shed) / RECENT;
    }

    pub(crate) fn delay(&self, now: Nanos) -> Nanos {
        let (delay, at) = self.state.lock().peak;
        if now > at + SECOND { 0 } else { delay }
    }
}

/// Goes to the back of the run queue. Tokio first polls its sockets, so the calls that wait there are counted too.
#[cfg(feature = "tokio")]
pub(super) use tokio::task::yield_now as requeue;

/// Goes to the back of the run queue.
#[cfg(not(feature = "tokio"))]
pub(super) async fn requeue() {
    let mut woken = false;
    std::future::poll_fn(|cx| {
        if std::mem::replace(&mut woken, true) {
            return std::task::Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        std::task::Poll::Pending
    })
    .await;
}
