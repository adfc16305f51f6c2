//! Takes calls through the scheduler and a resource's limiter. The locks and the futures are here.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::channel::oneshot;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::{
    AdaptiveLimit,
    fairness::Flow,
    limiter::{Claim, ConcurrencyLimiter, Waiter},
    neighbours::Neighbours,
    scheduler::{Scheduler, Triage, requeue},
};
use crate::{
    base::{Clock, Exit, Key, MILLISECOND, Nanos, Refusal, SECOND},
    chain::{CheckContext, Reservation, Ticket},
    limit::Ask,
};

/// Refusing a call costs about as much as running one that is quicker than this.
const TRIVIAL: Nanos = MILLISECOND / 100;
/// After this many such calls in a row, only one in each interval takes the lock, until one of those is slower.
const TRIVIAL_RUN: u32 = 64;
const SAMPLE_INTERVAL: Nanos = MILLISECOND;
/// Arrivals and ends settle a wait. A waiting call also looks this often, since time alone can open the window.
const POLL: Duration = Duration::from_millis(25);

type Sender = oneshot::Sender<Permit>;

/// The protection of one resource.
pub(crate) struct Guard {
    clock: Clock,
    /// Only the system rule sheds calls for a busy CPU.
    scheduler: Option<Arc<Scheduler>>,
    pub(crate) shadow: bool,
    /// Calls are trivial, and pass unwatched, until this time.
    next_sample: AtomicU64,
    state: Mutex<State>,
}

struct State {
    limiter: ConcurrencyLimiter<Sender>,
    /// The resource's use of the runtime's workers.
    cpu: Flow,
    trivial_calls: u32,
}

impl Guard {
    pub(crate) fn new(
        clock: Clock,
        scheduler: Option<Arc<Scheduler>>,
        neighbours: Arc<Neighbours>,
        shadow: bool,
    ) -> Self {
        let limiter = ConcurrencyLimiter::new(clock.clone(), neighbours, shadow);
        let state = Mutex::new(State { limiter, cpu: Flow::default(), trivial_calls: 0 });
        Self { clock, scheduler, shadow, next_sample: 0.into(), state }
    }

    pub(crate) fn check(self: &Arc<Self>, origin: Option<Key>, cx: &mut CheckContext<'_>) -> Result<(), Refusal> {
        let Ask { now, prioritized, can_wait, .. } = cx.ask;
        if now < self.next_sample.load(Relaxed) {
            return Ok(());
        }
        let mut state = self.state.lock();
        let is_timed = can_wait && state.trivial_calls < TRIVIAL_RUN;
        let scheduler = self.scheduler.as_ref().filter(|scheduler| is_timed && !scheduler.is_calm(now));
        let busy_scheduler = scheduler.filter(|scheduler| scheduler.is_busy(now));
        let claim = state.limiter.weigh(now, Claim::new(origin, prioritized), busy_scheduler.is_some());
        let triage = busy_scheduler.map_or(Triage::Timed, |scheduler| scheduler.triage(claim, &mut state.cpu));
        if busy_scheduler.is_some() && triage == Triage::Timed {
            state.limiter.note_cpu_bound(now);
        }
        // A limit that binds bounds the resource's work by itself, and needs a supply of waiting calls to keep it
        // going.
        let yields_to = scheduler.filter(|_| triage == Triage::Timed && !state.limiter.is_binding(now)).cloned();
        let busy = scheduler.map(|_| 0.0);
        // A call that must first wait for another rule takes its slot afterwards.
        if yields_to.is_none()
            && !cx.must_wait()
            && let Some(answer) = self.try_enter(&mut state, claim, triage, can_wait)
        {
            // Waiters that have left keep the limiter full, and there may be no other call to clear them away.
            self.settle(state, now);
            cx.reserve(Reservation::Permit(Ticket { busy, ..answer? }));
            return Ok(());
        }
        drop(state);
        let guard = self.clone();
        cx.defer(None, async move {
            let turn = yields_to.as_ref().map(|scheduler| scheduler.join(&guard.clock, guard.shadow));
            if turn.is_some() {
                requeue().await;
            }
            let claim = {
                let State { limiter, cpu, .. } = &mut *guard.state.lock();
                let now = guard.clock.nanos();
                let claim =
                    limiter.weigh(now, claim, yields_to.as_ref().is_some_and(|scheduler| scheduler.is_busy(now)));
                (!turn.is_some_and(|turn| turn.sheds(claim, cpu))).then_some(claim).ok_or_else(overloaded)?
            };
            let ticket = guard.pass_limiter(claim).await?.ticket.take();
            Ok(ticket.map(|ticket| Reservation::Permit(Ticket { busy, ..ticket })))
        });
        Ok(())
    }

    /// The call's answer, unless it is to wait for one.
    fn try_enter(
        &self,
        state: &mut State,
        claim: Claim,
        triage: Triage,
        can_wait: bool,
    ) -> Option<Result<Ticket, Refusal>> {
        if let Triage::HeldUp(delay) = triage
            && let Some(ticket) = state.limiter.enter_held_up(claim, delay)
        {
            return Some(Ok(ticket));
        }
        let ticket = match if self.shadow { state.limiter.foresee(claim) } else { state.limiter.enter(claim) } {
            None if self.shadow => None,
            None if can_wait => return None,
            None => state.limiter.push_in(claim),
            ticket => ticket,
        };
        Some(ticket.ok_or_else(overloaded))
    }

    async fn pass_limiter(self: &Arc<Self>, claim: Claim) -> Result<Permit, Refusal> {
        let mut turn = {
            let mut state = self.state.lock();
            if let Some(answer) = self.try_enter(&mut state, claim, Triage::Timed, true) {
                return answer.map(|ticket| self.permit(ticket));
            }
            let (sender, turn) = oneshot::channel();
            state.limiter.wait(claim, sender);
            self.settle(state, self.clock.nanos());
            turn
        };
        loop {
            match self.clock.timeout(POLL, &mut turn).await {
                Ok(answer) => return answer.map_err(|_| overloaded()),
                Err(_) => self.settle(self.state.lock(), self.clock.nanos()),
            }
        }
    }

    /// Hands free slots to waiting calls, and sheds those that have waited too long.
    fn settle(self: &Arc<Self>, mut state: MutexGuard<'_, State>, now: Nanos) {
        if state.limiter.waiting() == 0 {
            return;
        }
        let mut settled: SmallVec<[_; 4]> = std::iter::from_fn(|| state.limiter.next(now)).collect();
        // A permit that finds its call gone takes the lock to give its slot back.
        drop(state);
        // The calls that get a slot are woken last, since tokio runs the task that it last woke first.
        settled.retain(|(_, ticket)| ticket.is_some());
        for (sender, ticket) in settled {
            let _ = sender.send(Permit { guard: self.clone(), ticket });
        }
    }

    /// Frees the slot of a call whose response has begun, so that a long stream keeps no other call out.
    pub(crate) fn leave(self: &Arc<Self>, ticket: Ticket, now: Nanos, exit: &Exit) {
        let mut state = self.state.lock();
        state.limiter.leave(now, ticket, exit.outcome);
        // A call whose polls were not timed may have computed for all of its time.
        let busy = ticket.busy.map(|busy| if busy > 0.0 { busy.into() } else { exit.rt as f64 });
        busy.into_iter().for_each(|busy| state.cpu.note_cost(busy));
        state.trivial_calls = if exit.rt < TRIVIAL { state.trivial_calls.saturating_add(1) } else { 0 };
        if state.trivial_calls >= TRIVIAL_RUN {
            self.next_sample.store(now + SAMPLE_INTERVAL, Relaxed);
        }
        self.settle(state, now);
    }

    /// Frees the slot of a call that did not run.
    pub(crate) fn withdraw(self: &Arc<Self>, ticket: Ticket) {
        let mut state = self.state.lock();
        state.limiter.withdraw(ticket);
        self.settle(state, self.clock.nanos());
    }

    pub(crate) fn tidy(&self, now: Nanos) {
        self.state.lock().limiter.tidy(now);
    }

    fn permit(self: &Arc<Self>, ticket: Ticket) -> Permit {
        Permit { guard: self.clone(), ticket: Some(ticket) }
    }

    pub(crate) fn read(self: &Arc<Self>) -> AdaptiveLimit {
        self.settle(self.state.lock(), self.clock.nanos());
        self.state.lock().limiter.read(self.clock.nanos())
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
