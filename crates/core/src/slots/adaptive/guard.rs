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
    door::{Door, Ticket, Waiter},
    probe::Hush,
    scheduler::{Scheduler, requeue},
};
use crate::{
    CallInfo,
    base::{Clock, Exit, MILLISECOND, Nanos, Outcome, Refusal, SECOND},
    slots::{Held, Seat},
};

/// Of the calls that are too quick to be worth refusing, one is watched in each such interval.
const SAMPLE_INTERVAL: Nanos = MILLISECOND;

type Sender = oneshot::Sender<Permit>;

/// The protection of one resource.
pub(super) struct Guard {
    clock: Clock,
    scheduler: Arc<Scheduler>,
    shadow: bool,
    /// A copy of the door's, so that such calls take no lock.
    trivial: AtomicBool,
    next_sample: AtomicU64,
    door: Mutex<Door<Sender>>,
}

impl Guard {
    pub(super) fn new(clock: Clock, scheduler: Arc<Scheduler>, hush: Hush, shadow: bool) -> Self {
        let door = Mutex::new(Door::new(clock.nanos(), hush, shadow));
        Self { clock, scheduler, shadow, trivial: false.into(), next_sample: 0.into(), door }
    }

    pub(super) fn check(self: &Arc<Self>, seat: &mut Seat<'_>) -> Result<(), Refusal> {
        let (now, prioritized, can_wait) = (seat.ask.now, seat.ask.prioritized, seat.ask.can_wait);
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
                seat.hold_boxed(Box::new(self.permit(ticket.ok_or_else(overloaded)?)));
                return Ok(());
            }
        }
        drop(door);
        let guard = self.clone();
        seat.defer(Box::pin(async move {
            if measures {
                guard.pass_scheduler(prioritized).await?;
            }
            Ok(Some(Box::new(guard.pass_door(prioritized).await?) as Box<dyn Held>))
        }));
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

    fn permit(self: &Arc<Self>, ticket: Ticket) -> Permit {
        Permit { guard: self.clone(), ticket: Some(ticket) }
    }

    pub(super) fn read(self: &Arc<Self>) -> AdaptiveLimit {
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

/// Holds a slot until the call's response begins, so that a long stream keeps no other call out.
struct Permit {
    guard: Arc<Guard>,
    ticket: Option<Ticket>,
}

impl Held for Permit {
    fn undo(self: Box<Self>) {}

    fn respond(&mut self, now: Nanos, rt: Nanos, outcome: Outcome) {
        let Some(ticket) = self.ticket.take() else { return };
        let mut door = self.guard.door.lock();
        door.leave(now, ticket, rt, outcome);
        if door.is_trivial() != self.guard.trivial.load(Relaxed) {
            self.guard.trivial.store(door.is_trivial(), Relaxed);
        }
        self.guard.settle(door, now);
    }

    fn outlasts_response(&self) -> bool {
        false
    }

    fn exit(self: Box<Self>, _: &CallInfo<'_>, _: &Exit) {}
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            let mut door = self.guard.door.lock();
            door.withdraw(ticket);
            self.guard.settle(door, self.guard.clock.nanos());
        }
    }
}
