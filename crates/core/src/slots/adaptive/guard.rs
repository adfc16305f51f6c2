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
    scheduler::{Scheduler, requeue},
};
use crate::{
    CallInfo, Clock, Exit, Outcome, Refusal,
    clock::{MILLISECOND, Nanos, SECOND},
    slots::{Held, Seat},
};

/// Of the calls that are too quick to be worth refusing, one is watched in each such interval.
const SAMPLE_INTERVAL: Nanos = MILLISECOND;

type Sender = oneshot::Sender<Permit>;

/// The protection of one resource.
pub(super) struct Guard {
    clock: Clock,
    scheduler: Arc<Scheduler>,
    /// A copy of the door's, so that such calls take no lock.
    trivial: AtomicBool,
    next_sample: AtomicU64,
    door: Mutex<Door<Sender>>,
}

impl Guard {
    pub(super) fn new(clock: Clock, scheduler: Arc<Scheduler>, shadow: bool) -> Self {
        let door = Mutex::new(Door::new(clock.nanos(), shadow));
        Self { clock, scheduler, trivial: false.into(), next_sample: 0.into(), door }
    }

    pub(super) fn check(self: &Arc<Self>, seat: &mut Seat<'_>) -> Result<(), Refusal> {
        let (now, prioritized, can_wait) = (seat.ask.now, seat.ask.prioritized, seat.ask.can_wait);
        if self.trivial.load(Relaxed) {
            if now < self.next_sample.load(Relaxed) {
                return Ok(());
            }
            self.next_sample.store(now + SAMPLE_INTERVAL, Relaxed);
        }
        if !can_wait || self.scheduler.is_calm(now) {
            let mut door = self.door.lock();
            if door.would_shed(now, prioritized) {
                return Err(overloaded());
            }
            let ticket = match door.enter(now) {
                None if !can_wait => Some(door.push_in(now, prioritized).ok_or_else(overloaded)?),
                ticket => ticket,
            };
            drop(door);
            if let Some(ticket) = ticket {
                seat.hold_boxed(Box::new(self.permit(ticket)));
                return Ok(());
            }
        }
        let guard = self.clone();
        seat.defer(Box::pin(async move { Ok(Some(Box::new(guard.enter(prioritized).await?) as Box<dyn Held>)) }));
        Ok(())
    }

    async fn enter(self: Arc<Self>, prioritized: bool) -> Result<Permit, Refusal> {
        let before = self.clock.nanos();
        requeue().await;
        let now = self.clock.nanos();
        if self.scheduler.sheds(now, now.saturating_sub(before), prioritized) && !self.trivial.load(Relaxed) {
            return Err(overloaded());
        }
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
        for (sender, ticket) in settled {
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

/// Holds a slot until the call's response begins, so that a long stream keeps no other call out.
struct Permit {
    guard: Arc<Guard>,
    ticket: Option<Ticket>,
}

impl Held for Permit {
    fn undo(self: Box<Self>) {}

    fn respond(&mut self, now: Nanos, rt: Nanos) {
        let Some(ticket) = self.ticket.take() else { return };
        let mut door = self.guard.door.lock();
        door.leave(now, ticket, rt);
        if door.is_trivial() != self.guard.trivial.load(Relaxed) {
            self.guard.trivial.store(door.is_trivial(), Relaxed);
        }
        self.guard.settle(door, now);
    }

    fn exit(self: Box<Self>, _: &CallInfo<'_>, exit: &Exit) {
        if exit.outcome != Outcome::Success {
            self.guard.door.lock().fail();
        }
    }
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
