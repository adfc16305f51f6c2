//! The runtime's run queue, where calls wait when the CPU is the bottleneck.
//!
//! That queue is ahead of every middleware, and no count of running calls shows it. A call that yields goes to its
//! back, so the time until it is polled again is the queue's delay, and it has done no work yet if that is too long.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{
    fairness::{Flow, Total},
    limiter::Claim,
    queue_delay::{QueueDelay, QueueTimeouts},
    shadow::Excess,
    unseen::{GlobalQueue, ListenBacklog},
};
use crate::base::{Clock, MILLISECOND, Nanos, SECOND};

/// After a delay shorter than this, calls do not yield for as long again. So a healthy service seldom pays for a yield.
const CALM: Nanos = 5 * MILLISECOND;
/// The number of calls that the share of shed ones, and the time between calls, are means over.
pub(super) const RECENT: f64 = 64.0;
/// The most by which the target delay shrinks, which takes it down to a calm one.
const MOST_HASTE: f64 = 4.0;

#[derive(Debug, Default)]
pub(crate) struct Scheduler {
    calm_until: AtomicU64,
    busy_until: AtomicU64,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    delay: QueueDelay,
    global_queue: GlobalQueue,
    listen_backlog: ListenBacklog,
    /// The routes' use of the workers.
    routes: Total,
    /// The share of recent calls that were shed, or whose callers gave up.
    shed: f64,
    /// Until this time, prioritized calls are short of CPU, and no others are spared.
    priority_short: Nanos,
    /// The longest delay of late, and when it ended.
    peak: (Nanos, Nanos),
    excess: Excess,
}

impl State {
    fn is_light(&self, route: &Flow, now: Nanos) -> bool {
        route.is_known() && self.routes.spares(route, now)
    }

    fn spares(&self, claim: Claim, route: &Flow) -> bool {
        let within_share = claim.within_share || self.is_light(route, claim.since);
        within_share && (claim.prioritized || claim.since >= self.priority_short)
    }
}

impl Scheduler {
    /// Whether the queue was so short, so lately, that there is no need to measure it.
    pub(super) fn is_calm(&self, now: Nanos) -> bool {
        now < self.calm_until.load(Relaxed)
    }

    /// Whether calls have lately waited for longer than the target.
    pub(super) fn is_busy(&self, now: Nanos) -> bool {
        now < self.busy_until.load(Relaxed)
    }

    /// What is to be done with a call that arrives while the CPU is busy. One that is not to be timed is charged now.
    pub(super) fn triage(&self, claim: Claim, route: &mut Flow) -> Triage {
        let (now, state) = (claim.since, &mut *self.state.lock());
        if !state.spares(claim, route) {
            return Triage::Timed;
        }
        let is_light = state.is_light(route, now);
        state.routes.charge(route, now);
        if is_light && state.peak.0 > QueueTimeouts::RUN_QUEUE.long_wait() / 2 {
            Triage::HeldUp(state.peak.0)
        } else {
            Triage::Spared
        }
    }

    /// A call goes to the back of the queue.
    pub(super) fn join<'a>(&'a self, clock: &'a Clock, shadow: bool) -> Turn<'a> {
        let since = clock.nanos();
        // A real rule would have cleared a standing queue by now, so the wait in one says nothing of what it would
        // shed.
        let is_estimated = shadow && {
            let State { delay, excess, .. } = &mut *self.state.lock();
            excess.join(since, delay.is_standing(since))
        };
        Turn { scheduler: self, clock, since, is_estimated, is_over: false }
    }

    pub(crate) fn delay(&self, now: Nanos) -> Nanos {
        let (delay, at) = self.state.lock().peak;
        if now > at + SECOND { 0 } else { delay }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Triage {
    /// It goes through the queue, and is shed if that takes too long.
    Timed,
    /// Its route or its caller is within a fair share, so it would not be shed, and need not wait.
    Spared,
    /// The same, and other routes' calls will hold it up for about this long.
    HeldUp(Nanos),
}

/// A call in the run queue. If it is dropped there, its caller has given up.
pub(super) struct Turn<'a> {
    scheduler: &'a Scheduler,
    clock: &'a Clock,
    since: Nanos,
    is_estimated: bool,
    is_over: bool,
}

impl Turn<'_> {
    /// The call is through the queue. Says whether it is to be shed, and otherwise charges its `route`.
    pub(super) fn sheds(mut self, claim: Claim, route: &mut Flow) -> bool {
        self.is_over = true;
        let (Claim { since: now, prioritized, .. }, state) = (claim, &mut *self.scheduler.state.lock());
        let wait = now.saturating_sub(self.since).max(state.global_queue.wait(now));
        // The counter is not this process's alone, so it counts only while calls wait here too.
        let is_overflowing = wait >= CALM && self.clock.is_real() && state.listen_backlog.is_overflowing(now);
        if is_overflowing {
            state.delay.note_abandoned(now, QueueTimeouts::RUN_QUEUE);
        }
        if wait >= state.peak.0 || now > state.peak.1 + SECOND / 2 {
            state.peak = (wait, now);
        }
        // The more calls there are to spare, the less any need wait. That also gets refusals out faster, which a client
        // with a limited number of streams needs in order to clear its own queue.
        let is_hasty = state.delay.is_standing(now) && !prioritized;
        let excess = if is_overflowing { MOST_HASTE } else { 0.5 / (1.0 - state.shed) };
        let haste = if is_hasty { excess.clamp(1.0, MOST_HASTE) } else { 1.0 };
        let is_late = state.delay.sheds(now, (wait as f64 * haste) as Nanos, prioritized, QueueTimeouts::RUN_QUEUE);
        let is_late = if self.is_estimated { state.excess.serve() && !prioritized } else { is_late };
        let sheds = is_late && !state.spares(claim, route);
        if !sheds {
            state.routes.charge(route, now);
        } else if prioritized {
            state.priority_short = now + SECOND;
        }
        state.shed += (f64::from(sheds) - state.shed) / RECENT;
        let is_calm = wait < CALM && !state.delay.is_standing(now);
        self.scheduler.calm_until.store(if is_calm { now + CALM } else { 0 }, Relaxed);
        if sheds || wait > QueueTimeouts::RUN_QUEUE.target(false) {
            self.scheduler.busy_until.store(now + SECOND, Relaxed);
        }
        sheds
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if !self.is_over {
            let State { delay, shed, .. } = &mut *self.scheduler.state.lock();
            delay.note_abandoned(self.clock.nanos(), QueueTimeouts::RUN_QUEUE);
            *shed += (1.0 - *shed) / RECENT;
        }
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
