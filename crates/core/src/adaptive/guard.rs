//! Takes calls through the scheduler and a resource's limiter. The locks, the futures and the clock are here.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use futures::channel::oneshot;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::{
    AdaptiveLimit,
    limiter::{ConcurrencyLimiter, Waiter},
    probe::ProbeWindow,
    scheduler::{Scheduler, requeue},
};
use crate::{
    base::{Clock, Exit, MILLISECOND, Nanos, Refusal, SECOND},
    chain::{CheckContext, Reservation, Ticket},
    limit::Ask,
};

/// Of the calls that are too quick to be worth refusing, one is watched in each such interval.
const SAMPLE_INTERVAL: Nanos = MILLISECOND;

type Sender = oneshot::Sender<Permit>;

/// The protection of one resource.
pub(crate) struct Guard {
    clock: Clock,
    scheduler: Arc<Scheduler>,
    pub(crate) shadow: bool,
    /// A copy of the limiter's, so that such calls take no lock.
    trivial: AtomicBool,
    next_sample: AtomicU64,
    limiter: Mutex<ConcurrencyLimiter<Sender>>,
}

impl Guard {
    pub(crate) fn new(clock: Clock, scheduler: Arc<Scheduler>, probe_window: ProbeWindow, shadow: bool) -> Self {
        let limiter = Mutex::new(ConcurrencyLimiter::new(clock.nanos(), probe_window, shadow));
        Self { clock, scheduler, shadow, trivial: false.into(), next_sample: 0.into(), limiter }
    }

    pub(crate) fn check(self: &Arc<Self>, cx: &mut CheckContext<'_>) -> Result<(), Refusal> {
        let Ask { now, prioritized, can_wait, .. } = cx.ask;
        if self.trivial.load(Relaxed) {
            if now < self.next_sample.load(Relaxed) {
                return Ok(());
            }
            self.next_sample.store(now + SAMPLE_INTERVAL, Relaxed);
        }
        let mut limiter = self.limiter.lock();
        // A limit that binds bounds the resource's work by itself, and needs a supply of waiting calls to keep it going.
        let measures = can_wait && !self.scheduler.is_calm(now) && !limiter.is_binding(now);
        if !measures {
            if limiter.would_shed(now, prioritized) {
                return Err(overloaded());
            }
            let ticket = match limiter.enter(now) {
                None if !can_wait => limiter.push_in(now, prioritized),
                ticket => ticket,
            };
            if ticket.is_some() || !can_wait {
                // Waiters that have left keep the limiter full, and there may be no other call to clear them away.
                self.settle(limiter, now);
                cx.reserve(Reservation::Permit(ticket.ok_or_else(overloaded)?));
                return Ok(());
            }
        }
        drop(limiter);
        let guard = self.clone();
        cx.defer(None, async move {
            if measures {
                guard.pass_scheduler(prioritized).await?;
            }
            Ok(guard.pass_limiter(prioritized).await?.ticket.take().map(Reservation::Permit))
        });
        Ok(())
    }

    async fn pass_scheduler(&self, prioritized: bool) -> Result<(), Refusal> {
        let before = self.clock.nanos();
        // A real rule would have cleared a standing queue by now, so the wait in one says nothing of what it would shed.
        let estimates = self.shadow && self.scheduler.join_as_shadow(before);
        let abandonment = Abandonment(self);
        requeue().await;
        std::mem::forget(abandonment);
        let now = self.clock.nanos();
        let sheds = self.scheduler.sheds(now, now.saturating_sub(before), prioritized);
        let sheds = if estimates { self.scheduler.is_excess() && !prioritized } else { sheds };
        if sheds && !self.trivial.load(Relaxed) { Err(overloaded()) } else { Ok(()) }
    }

    async fn pass_limiter(self: Arc<Self>, prioritized: bool) -> Result<Permit, Refusal> {
        let now = self.clock.nanos();
        let (turn, timeouts) = {
            let mut limiter = self.limiter.lock();
            if limiter.would_shed(now, prioritized) {
                return Err(overloaded());
            }
            if let Some(ticket) = limiter.enter(now) {
                return Ok(self.permit(ticket));
            }
            let ((sender, turn), timeouts) = (oneshot::channel(), limiter.timeouts());
            limiter.wait(now, prioritized, sender);
            self.settle(limiter, now);
            (turn, timeouts)
        };
        // Other calls' arrivals and ends settle a wait. The timeout is for when there are none.
        let max_wait = std::time::Duration::from_nanos(timeouts.max_wait());
        self.clock.timeout(max_wait, turn).await.ok().and_then(Result::ok).ok_or_else(overloaded)
    }

    /// Hands free slots to waiting calls, and sheds those that have waited too long.
    fn settle(self: &Arc<Self>, mut limiter: MutexGuard<'_, ConcurrencyLimiter<Sender>>, now: Nanos) {
        if limiter.waiting() == 0 {
            return;
        }
        let settled: SmallVec<[_; 4]> = std::iter::from_fn(|| limiter.next(now)).collect();
        // A permit that finds its call gone takes the lock to give its slot back.
        drop(limiter);
        // The calls that get a slot are woken last, since tokio runs the task that it last woke first.
        for (sender, ticket) in settled.into_iter().rev() {
            if let Some(ticket) = ticket {
                let _ = sender.send(self.permit(ticket));
            }
        }
    }

    /// Frees the slot of a call whose response has begun, so that a long stream keeps no other call out.
    pub(crate) fn leave(self: &Arc<Self>, ticket: Ticket, now: Nanos, exit: &Exit) {
        let mut limiter = self.limiter.lock();
        let latency = if ticket.paused { now.saturating_sub(ticket.since) } else { exit.rt };
        limiter.leave(now, ticket, latency, exit.outcome);
        if limiter.is_trivial() != self.trivial.load(Relaxed) {
            self.trivial.store(limiter.is_trivial(), Relaxed);
        }
        self.settle(limiter, now);
    }

    /// Frees the slot of a call that did not run.
    pub(crate) fn withdraw(self: &Arc<Self>, ticket: Ticket) {
        let mut limiter = self.limiter.lock();
        limiter.withdraw(ticket);
        self.settle(limiter, self.clock.nanos());
    }

    fn permit(self: &Arc<Self>, ticket: Ticket) -> Permit {
        Permit { guard: self.clone(), ticket: Some(ticket) }
    }

    pub(crate) fn read(self: &Arc<Self>) -> AdaptiveLimit {
        let (mut limiter, now) = (self.limiter.lock(), self.clock.nanos());
        limiter.lift_if_spent(now);
        let reading = AdaptiveLimit { limit: limiter.limit(), running: limiter.running(), waiting: limiter.waiting() };
        self.settle(limiter, now);
        reading
    }
}

fn overloaded() -> Refusal {
    Refusal::until(Some(SECOND), 0)
}

impl Waiter for Sender {
    fn has_left(&self) -> bool {
        self.is_canceled()
    }
}

/// Tells the scheduler if a call is dropped in the run queue.
struct Abandonment<'a>(&'a Guard);

impl Drop for Abandonment<'_> {
    fn drop(&mut self) {
        self.0.scheduler.note_abandoned(self.0.clock.nanos());
    }
}

/// A slot on its way to a waiting call. It goes back if the call is gone.
struct Permit {
    guard: Arc<Guard>,
    ticket: Option<Ticket>,
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.ticket.into_iter().for_each(|ticket| self.guard.withdraw(ticket));
    }
}
