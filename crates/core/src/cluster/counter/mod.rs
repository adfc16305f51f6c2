//! A replica's handle on one of the service's counters: its lease state, and the calls that wait for the next grant.

mod actions;

use std::sync::{
    Arc,
    atomic::{AtomicU32, AtomicU64, Ordering},
};

use futures::channel::oneshot;
use parking_lot::Mutex;

pub(super) use self::actions::Action;
use super::{
    config::Config,
    lease::{LeaseState, Spent},
};
use crate::{
    base::{Key, MILLISECOND, Nanos, nanos},
    limit::{Ask, Denial, Leases},
};

/// A refusal is remembered for no longer, so that the lease state sees that calls are still coming.
const MAX_REMEMBERED: Nanos = 100 * MILLISECOND;

pub(super) struct RemoteCounter {
    /// Blocks of the lease, so that threads rarely take the lock.
    blocks: Leases,
    /// Until then, while the fleet has `refused_with` replicas, a call of one unit is refused without the lock.
    refused_until: AtomicU64,
    refused_with: AtomicU32,
    retry_at: AtomicU64,
    config: Arc<Config>,
    key: Key,
    name: Arc<str>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    lease: LeaseState,
    waiters: Vec<Waiter>,
    /// It is in the driver's hands, which will look at it again before it lets go.
    busy: bool,
    /// The service has answered for it before.
    is_known: bool,
    /// The driver will look at it at this time.
    watched: Nanos,
}

struct Waiter {
    units: u64,
    arrival: Nanos,
    answer: oneshot::Sender<Result<Claim, Denial>>,
}

pub(super) enum Decision {
    /// With the stamp by which to give the quota back.
    Admitted(Nanos),
    Refused(Denial),
    /// The service must be asked, through [`RemoteCounter::wait`].
    Missed,
    /// If the answer is cancelled, the service did not give one.
    Pending(oneshot::Receiver<Result<Claim, Denial>>),
    /// The service cannot be asked, or not in time.
    Unreachable,
}

/// Quota for a waiting call. It goes back when this is dropped, unless it is kept.
pub(super) struct Claim {
    counter: Option<Arc<RemoteCounter>>,
    units: u64,
    stamp: Nanos,
}

impl Claim {
    pub(super) fn keep(mut self) -> Nanos {
        self.counter = None;
        self.stamp
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.counter.iter().for_each(|counter| counter.give_back(self.units, self.stamp));
    }
}

impl RemoteCounter {
    pub(super) fn new(config: Arc<Config>, key: Key, name: Arc<str>) -> Arc<Self> {
        let (blocks, refused_until, refused_with, retry_at, state) = Default::default();
        Arc::new(Self { blocks, refused_until, refused_with, retry_at, config, key, name, state })
    }

    #[inline]
    pub(super) fn take(self: &Arc<Self>, ask: &Ask) -> Decision {
        let units = u64::from(ask.units);
        if self.blocks.withdraw(ask.now, Nanos::MAX, units, units) {
            return Decision::Admitted(ask.now);
        }
        let until = self.refused_until.load(Ordering::Acquire);
        if ask.now < until && units == 1 && self.refused_with.load(Ordering::Relaxed) == self.config.link.replicas() {
            return Decision::Refused(Denial { retry_at: Some(self.retry_at.load(Ordering::Relaxed)), until });
        }
        self.take_locked(ask.now, units, if ask.can_wait { WaitMode::Later } else { WaitMode::None })
    }

    /// Takes quota for a call that [`take`](Self::take) could not decide, and that is now ready to wait.
    pub(super) fn wait(self: &Arc<Self>, now: Nanos, units: u64) -> Decision {
        self.take_locked(now, units, WaitMode::Now)
    }

    fn take_locked(self: &Arc<Self>, now: Nanos, units: u64, wait: WaitMode) -> Decision {
        let state = &mut *self.state.lock();
        let replicas = self.config.link.replicas();
        if units > self.config.capacity(self.key, replicas) {
            return Decision::Refused(Denial { retry_at: None, until: 0 });
        }
        if wait == WaitMode::None {
            if !state.lease.reserve.is_reviewed(now) {
                state.lease.credit.open(now, self.config.share.left(self.key, now), replicas);
            }
            state.lease.reserve.expect(now, units);
        }
        if let Some(stamp) = self.take_leased(state, now, units).or_else(|| self.take_reserved(state, now, units)) {
            return Decision::Admitted(stamp);
        }
        match state.lease.spent(now, units, replicas) {
            Some(spent) => self.refuse(state, spent, now, units, wait),
            None => self.miss(state, now, units, wait),
        }
    }

    fn take_leased(self: &Arc<Self>, state: &mut State, now: Nanos, units: u64) -> Option<Nanos> {
        let stamp = state.lease.withdraw(now, units).or_else(|| {
            self.recall(state);
            state.lease.withdraw(now, units)
        })?;
        state.lease.note_demand(now, units);
        if let Some((until, amount)) = state.lease.lend(now, self.blocks.width()) {
            state.lease.unlend(self.blocks.open(until, amount));
        }
        if state.lease.runs_low() {
            self.schedule(state);
        }
        Some(stamp)
    }

    fn take_reserved(self: &Arc<Self>, state: &mut State, now: Nanos, units: u64) -> Option<Nanos> {
        let stamp = (!self.config.link.is_down()).then(|| state.lease.withdraw_reserved(now, units))??;
        state.lease.note_demand(now, units);
        // While there is no more to be had, one report will do for the whole reserve.
        if !state.lease.is_spent(now) || state.lease.reserve.is_empty() {
            state.lease.want_more();
            state.lease.reserve.report_soon();
            self.schedule(state);
        }
        Some(stamp)
    }

    fn refuse(self: &Arc<Self>, state: &mut State, spent: Spent, now: Nanos, units: u64, wait: WaitMode) -> Decision {
        // A replica whose calls are rare and cannot wait would leave idle what the others freed for it.
        let could_use_more = wait != WaitMode::None || state.lease.reserve.is_busy(now);
        if could_use_more && state.lease.starve(&spent.denial) {
            self.schedule(state);
        }
        if units == 1 {
            self.retry_at.store(spent.denial.retry_at.unwrap_or_default(), Ordering::Relaxed);
            self.refused_with.store(spent.replicas, Ordering::Relaxed);
            self.refused_until.store(spent.denial.until.min(now + MAX_REMEMBERED), Ordering::Release);
        }
        Decision::Refused(spent.denial)
    }

    /// Decides a call for which there is no quota in hand, though the fleet may have some.
    fn miss(self: &Arc<Self>, state: &mut State, now: Nanos, units: u64, wait: WaitMode) -> Decision {
        let link = &self.config.link;
        if wait == WaitMode::Later && !link.is_down() {
            return Decision::Missed;
        }
        if link.is_down() || !self.schedule(state) {
            self.config.share.count(self.key, state.lease.take_used(), now);
            return Decision::Unreachable;
        }
        state.lease.note_demand(now, units);
        state.lease.want_more();
        if wait == WaitMode::Now {
            let (answer, pending) = oneshot::channel();
            state.waiters.push(Waiter { units, arrival: now, answer });
            return Decision::Pending(pending);
        }
        state.lease.reserve.report_soon();
        let answered_by = link.attachment.get().map(|service| now.saturating_add(nanos(service.timeout)));
        let refusal = Decision::Refused(Denial { retry_at: answered_by, until: 0 });
        state.lease.withdraw_on_credit(now, units).map_or(refusal, Decision::Admitted)
    }

    /// Has the fleet count a call that passed without its answer, because that was slow to come.
    pub(super) fn charge(self: &Arc<Self>, units: u64) {
        let state = &mut *self.state.lock();
        if !self.config.link.is_down() && self.schedule(state) {
            state.lease.credit.charge(units);
        }
    }

    pub(super) fn give_back(self: &Arc<Self>, units: u64, stamp: Nanos) {
        let state = &mut *self.state.lock();
        state.lease.give_back(units, stamp);
        self.refused_until.store(0, Ordering::Release);
        if state.watched < state.lease.lease_end() || state.lease.has_returns() {
            self.schedule(state);
        }
    }

    /// Queues the counter for the driver unless it is `busy` already, and says whether the driver has it.
    fn schedule(self: &Arc<Self>, state: &mut State) -> bool {
        state.busy = state.busy || self.config.link.enqueue(self, state.is_known || self.key == Key::NO_VALUE);
        state.busy
    }

    fn recall(&self, state: &mut State) {
        state.lease.unlend(self.blocks.recall());
    }

    /// How much would be lost by forgetting the counter.
    pub(super) fn worth(&self, now: Nanos) -> Worth {
        let state = &mut *self.state.lock();
        if state.busy {
            Worth::Busy
        } else if state.lease.is_spent(now) {
            Worth::Spent
        } else if state.lease.is_idle(now) {
            Worth::Idle
        } else {
            Worth::Recent
        }
    }
}

/// Whether a call can wait for the service.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WaitMode {
    None,
    /// Once every other check has passed it, so that a call that is refused anyway costs no request.
    Later,
    Now,
}

/// Least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Worth {
    Idle,
    Recent,
    Spent,
    Busy,
}
