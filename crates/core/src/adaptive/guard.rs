//! Takes calls through the scheduler and a resource's door. This is where the locks, the futures and the clock are.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use futures::channel::oneshot;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::{
    AdaptiveLimit,
    door::{Door, Waiter},
    probe::Hush,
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
    /// A copy of the door's, so that such calls take no lock.
    trivial: AtomicBool,
    next_sample: AtomicU64,
    door: Mutex<Door<Sender>>,
}

impl Guard {
    pub(crate) fn new(clock: Clock, scheduler: Arc<Scheduler>, hush: Hush, shadow: bool) -> Self {
        let door = Mutex::new(Door::new(clock.nanos(), hush, shadow));
        Self { clock, scheduler, shadow, trivial: false.into(), next_sample: 0.into(), door }
    }

    pub(crate) fn check(self: &Arc<Self>, cx: &mut CheckContext<'_>) -> Result<(), Refusal> {
        let Ask { now, prioritized, can_wait, .. } = cx.ask;
        if self.trivial.load(Relaxed) {
            if now < self.next_sample.load(Relaxed) {
                return Ok(());
            }
            self.next_sample.store(now + SAMPLE_INTERVAL, Relaxed);
        }
        let mut door = self.door.lock();
        // A limit that binds bounds the resource's work by itself, and needs a supply of waiting calls to keep it going.
        let measures = can_wait && !self.scheduler.is_calm(now) && !door.is_binding(now);
        if !measures {
            if door.would_shed(now, prioritized) {
                return Err(overloaded());
            }
            let ticket = match door.enter(now) {
                None if !can_wait => door.push_in(now, prioritized),
                ticket => ticket,
            };
            if ticket.is_some() || !can_wait {
                // Waiters that have left keep the door full, and there may be no other call to clear them away.
                self.settle(door, now);
                cx.reserve(Reservation::Permit(ticket.ok_or_else(overloaded)?));
                return Ok(());
            }
        }
        drop(door);
        let guard = self.clone();
        cx.defer(async move {
            if measures {
                guard.pass_scheduler(prioritized).await?;
            }
            Ok(guard.pass_door(prioritized).await?.ticket.take().map(Reservation::Permit))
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

    async fn pass_door(self: Arc<Self>, prioritized: bool) -> Result<Permit, Refusal> {
        let now = self.clock.nanos();
        let (turn, patience) = {
            let mut door = self.door.lock();
            if door.would_shed(now, prioritized) {
                return Err(overloaded());
            }
            if let Some(ticket) = door.enter(now) {
                return Ok(self.permit(ticket));
            }
            let ((sender, turn), patience) = (oneshot::channel(), door.patience());
            door.wait(now, prioritized, sender);
            self.settle(door, now);
            (turn, patience)
        };
        // Other calls' arrivals and ends settle a wait. The timeout is for when there are none.
        let utmost = std::time::Duration::from_nanos(patience.utmost());
        self.clock.timeout(utmost, turn).await.ok().and_then(Result::ok).ok_or_else(overloaded)
    }

    /// Hands free slots to waiting calls, and sheds those that have waited too long.
    fn settle(self: &Arc<Self>, mut door: MutexGuard<'_, Door<Sender>>, now: Nanos) {
        if door.waiting() == 0 {
            return;
        }
        let settled: SmallVec<[_; 4]> = std::iter::from_fn(|| door.next(now)).collect();
        // A permit that finds its call gone takes the lock to give its slot back.
        drop(door);
        // The calls that get a slot are woken last, since tokio runs the task that it last woke first.
        for (sender, ticket) in settled.into_iter().rev() {
            if let Some(ticket) = ticket {
                let _ = sender.send(self.permit(ticket));
            }
        }
    }

    /// Frees the slot of a call whose response has begun, so that a long stream keeps no other call out.
    pub(crate) fn leave(self: &Arc<Self>, ticket: Ticket, now: Nanos, exit: &Exit) {
        let mut door = self.door.lock();
        door.leave(now, ticket, exit.rt, exit.outcome);
        if door.is_trivial() != self.trivial.load(Relaxed) {
            self.trivial.store(door.is_trivial(), Relaxed);
        }
        self.settle(door, now);
    }

    /// Frees the slot of a call that did not run.
    pub(crate) fn withdraw(self: &Arc<Self>, ticket: Ticket) {
        let mut door = self.door.lock();
        door.withdraw(ticket);
        self.settle(door, self.clock.nanos());
    }

    fn permit(self: &Arc<Self>, ticket: Ticket) -> Permit {
        Permit { guard: self.clone(), ticket: Some(ticket) }
    }

    pub(crate) fn read(self: &Arc<Self>) -> AdaptiveLimit {
        let (mut door, now) = (self.door.lock(), self.clock.nanos());
        door.lift_if_spent(now);
        let reading = AdaptiveLimit { limit: door.limit(), running: door.running(), waiting: door.waiting() };
        self.settle(door, now);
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
