//! One counter on one replica, as threads share it: its ledger, and the calls that wait for the next grant.

mod errands;

use std::sync::{
    Arc,
    atomic::{AtomicU32, AtomicU64, Ordering},
};

use futures::channel::oneshot;
use parking_lot::Mutex;

pub(super) use self::errands::Errand;
use super::{
    ledger::{Ledger, Spent},
    terms::Terms,
};
use crate::{
    base::{Key, MILLISECOND, Nanos, nanos},
    limit::{Ask, Denial, Leases},
};

/// A refusal is remembered for no longer, so that the ledger sees that calls are still coming.
const MAX_REMEMBERED: Nanos = 100 * MILLISECOND;

pub(super) struct Account {
    /// Blocks of the lease, so that threads rarely take the lock.
    blocks: Leases,
    /// Until then, while the fleet has `refused_with` replicas, a call of one unit is refused without the lock.
    refused_until: AtomicU64,
    refused_with: AtomicU32,
    retry_at: AtomicU64,
    terms: Arc<Terms>,
    key: Key,
    counter: Arc<str>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    ledger: Ledger,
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
    /// The service must be asked, through [`Account::wait`].
    Missed,
    /// If the answer is cancelled, the service did not give one.
    Pending(oneshot::Receiver<Result<Claim, Denial>>),
    /// The service cannot be asked, or not in time.
    Unreachable,
}

/// Quota for a waiting call. It goes back when this is dropped, unless it is kept.
pub(super) struct Claim {
    account: Option<Arc<Account>>,
    units: u64,
    stamp: Nanos,
}

impl Claim {
    pub(super) fn keep(mut self) -> Nanos {
        self.account = None;
        self.stamp
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.account.iter().for_each(|account| account.give_back(self.units, self.stamp));
    }
}

impl Account {
    pub(super) fn new(terms: Arc<Terms>, key: Key, counter: Arc<str>) -> Arc<Self> {
        let (blocks, refused_until, refused_with, retry_at, state) = Default::default();
        Arc::new(Self { blocks, refused_until, refused_with, retry_at, terms, key, counter, state })
    }

    #[inline]
    pub(super) fn take(self: &Arc<Self>, ask: &Ask) -> Decision {
        let units = u64::from(ask.units);
        if self.blocks.withdraw(ask.now, Nanos::MAX, units, units) {
            return Decision::Admitted(ask.now);
        }
        let until = self.refused_until.load(Ordering::Acquire);
        if ask.now < until && units == 1 && self.refused_with.load(Ordering::Relaxed) == self.terms.link.replicas() {
            return Decision::Refused(Denial { retry_at: Some(self.retry_at.load(Ordering::Relaxed)), until });
        }
        self.take_locked(ask.now, units, if ask.can_wait { Patience::Later } else { Patience::None })
    }

    /// Takes quota for a call that [`take`](Self::take) could not decide, and that is now ready to wait.
    pub(super) fn wait(self: &Arc<Self>, now: Nanos, units: u64) -> Decision {
        self.take_locked(now, units, Patience::Now)
    }

    fn take_locked(self: &Arc<Self>, now: Nanos, units: u64, patience: Patience) -> Decision {
        let state = &mut *self.state.lock();
        let replicas = self.terms.link.replicas();
        if units > self.terms.capacity(self.key, replicas) {
            return Decision::Refused(Denial { retry_at: None, until: 0 });
        }
        if patience == Patience::None {
            if !state.ledger.reserve.is_reviewed(now) {
                state.ledger.credit.open(now, self.terms.share.left(self.key, now), replicas);
            }
            state.ledger.reserve.expect(now, units);
        }
        if let Some(stamp) = self.take_leased(state, now, units).or_else(|| self.take_reserved(state, now, units)) {
            return Decision::Admitted(stamp);
        }
        match state.ledger.spent(now, units, replicas) {
            Some(spent) => self.refuse(state, spent, now, units, patience),
            None => self.miss(state, now, units, patience),
        }
    }

    fn take_leased(self: &Arc<Self>, state: &mut State, now: Nanos, units: u64) -> Option<Nanos> {
        let stamp = state.ledger.withdraw(now, units).or_else(|| {
            self.recall(state);
            state.ledger.withdraw(now, units)
        })?;
        state.ledger.note_demand(now, units);
        if let Some((until, amount)) = state.ledger.lend(now, self.blocks.width()) {
            state.ledger.unlend(self.blocks.open(until, amount));
        }
        if state.ledger.runs_low() {
            self.summon(state);
        }
        Some(stamp)
    }

    fn take_reserved(self: &Arc<Self>, state: &mut State, now: Nanos, units: u64) -> Option<Nanos> {
        let stamp = (!self.terms.link.is_down()).then(|| state.ledger.withdraw_reserved(now, units))??;
        state.ledger.note_demand(now, units);
        // While there is no more to be had, one report will do for the whole reserve.
        if !state.ledger.is_spent(now) || state.ledger.reserve.is_empty() {
            state.ledger.want_more();
            state.ledger.reserve.report_soon();
            self.summon(state);
        }
        Some(stamp)
    }

    fn refuse(
        self: &Arc<Self>,
        state: &mut State,
        spent: Spent,
        now: Nanos,
        units: u64,
        patience: Patience,
    ) -> Decision {
        // A replica whose calls are rare and cannot wait would leave idle what the others freed for it.
        let could_use_more = patience != Patience::None || state.ledger.reserve.is_busy(now);
        if could_use_more && state.ledger.starve(&spent.denial) {
            self.summon(state);
        }
        if units == 1 {
            self.retry_at.store(spent.denial.retry_at.unwrap_or_default(), Ordering::Relaxed);
            self.refused_with.store(spent.replicas, Ordering::Relaxed);
            self.refused_until.store(spent.denial.until.min(now + MAX_REMEMBERED), Ordering::Release);
        }
        Decision::Refused(spent.denial)
    }

    /// Decides a call for which there is no quota in hand, though the fleet may have some.
    fn miss(self: &Arc<Self>, state: &mut State, now: Nanos, units: u64, patience: Patience) -> Decision {
        let link = &self.terms.link;
        if patience == Patience::Later && !link.is_down() {
            return Decision::Missed;
        }
        if link.is_down() || !self.summon(state) {
            self.terms.share.count(self.key, state.ledger.take_used(), now);
            return Decision::Unreachable;
        }
        state.ledger.note_demand(now, units);
        state.ledger.want_more();
        if patience == Patience::Now {
            let (answer, pending) = oneshot::channel();
            state.waiters.push(Waiter { units, arrival: now, answer });
            return Decision::Pending(pending);
        }
        state.ledger.reserve.report_soon();
        let answered_by = link.attachment.get().map(|service| now.saturating_add(nanos(service.timeout)));
        let refusal = Decision::Refused(Denial { retry_at: answered_by, until: 0 });
        state.ledger.withdraw_on_credit(now, units).map_or(refusal, Decision::Admitted)
    }

    /// Has the fleet count a call that passed without its answer, because that was slow to come.
    pub(super) fn charge(self: &Arc<Self>, units: u64) {
        let state = &mut *self.state.lock();
        if !self.terms.link.is_down() && self.summon(state) {
            state.ledger.credit.charge(units);
        }
    }

    pub(super) fn give_back(self: &Arc<Self>, units: u64, stamp: Nanos) {
        let state = &mut *self.state.lock();
        state.ledger.give_back(units, stamp);
        self.refused_until.store(0, Ordering::Release);
        if state.watched < state.ledger.lease_end() || state.ledger.has_returns() {
            self.summon(state);
        }
    }

    /// Puts the account in the driver's hands, and says whether it is there.
    fn summon(self: &Arc<Self>, state: &mut State) -> bool {
        state.busy = state.busy || self.terms.link.enqueue(self, state.is_known || self.key == Key::NO_VALUE);
        state.busy
    }

    fn recall(&self, state: &mut State) {
        state.ledger.unlend(self.blocks.recall());
    }

    /// How much would be lost by forgetting the account.
    pub(super) fn worth(&self, now: Nanos) -> Worth {
        let state = &mut *self.state.lock();
        if state.busy {
            Worth::Busy
        } else if state.ledger.is_spent(now) {
            Worth::Spent
        } else if state.ledger.is_idle(now) {
            Worth::Idle
        } else {
            Worth::Recent
        }
    }
}

/// Whether a call can wait for the service.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Patience {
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
