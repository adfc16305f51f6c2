//! One counter on one replica, as threads share it: its ledger, and the calls that wait for the next grant.

use std::sync::{
    Arc,
    atomic::{AtomicU32, AtomicU64, Ordering},
};

use futures::channel::oneshot;
use parking_lot::Mutex;

use super::{TokenGrant, TokenRequest, ledger::Ledger, terms::Terms};
use crate::{
    clock::Nanos,
    key::Key,
    limit::{Ask, Denial, Leases},
};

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
    /// The call cannot wait, and this replica holds nothing for it yet.
    Unprepared,
    /// If the answer is cancelled, the service did not give one.
    Pending(oneshot::Receiver<Result<Claim, Denial>>),
    /// The service cannot be asked.
    Unreachable,
}

/// What the driver should do next for an account.
pub(super) enum Errand {
    Ask(TokenRequest),
    /// Nothing, but call [`Account::expire`] at `watch`, and [`Account::review`] at `review`.
    Rest {
        watch: Option<Nanos>,
        review: Option<Nanos>,
    },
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

    #[inline(never)]
    fn take_locked(self: &Arc<Self>, now: Nanos, units: u64, patience: Patience) -> Decision {
        let state = &mut *self.state.lock();
        let replicas = self.terms.link.replicas();
        if units > self.terms.capacity(self.key, replicas) {
            return Decision::Refused(Denial { retry_at: None, until: 0 });
        }
        if patience == Patience::None {
            state.ledger.reserve.expect(now, units);
        }
        let leased = state.ledger.withdraw(now, units).or_else(|| {
            self.recall(state);
            state.ledger.withdraw(now, units)
        });
        if let Some(stamp) = leased {
            state.ledger.note_demand(now, units);
            if let Some((until, amount)) = state.ledger.lend(now, self.blocks.width()) {
                state.ledger.unlend(self.blocks.open(until, amount));
            }
            if state.ledger.runs_low() {
                self.summon(state);
            }
            return Decision::Admitted(stamp);
        }

        if !self.terms.link.is_down()
            && let Some(stamp) = state.ledger.withdraw_reserved(now, units)
        {
            state.ledger.note_demand(now, units);
            // While there is no more to be had, one report will do for the whole reserve.
            if !state.ledger.is_spent(now) || state.ledger.reserve.is_empty() {
                state.ledger.want_more();
                state.ledger.reserve.report_soon();
                self.summon(state);
            }
            return Decision::Admitted(stamp);
        }

        if let Some(spent) = state.ledger.spent(now, units, replicas) {
            if units == 1 {
                self.retry_at.store(spent.denial.retry_at.unwrap_or_default(), Ordering::Relaxed);
                self.refused_with.store(spent.replicas, Ordering::Relaxed);
                self.refused_until.store(spent.denial.until, Ordering::Release);
            }
            return Decision::Refused(spent.denial);
        }
        if patience == Patience::Later && !self.terms.link.is_down() {
            return Decision::Missed;
        }
        // A call that cannot wait would be refused even if there were room in the queue.
        if self.terms.link.is_down() || (!self.summon(state) && patience == Patience::Now) {
            self.terms.share.count(self.key, state.ledger.take_used(), now);
            return Decision::Unreachable;
        }
        state.ledger.note_demand(now, units);
        state.ledger.want_more();
        if patience == Patience::Now {
            let (answer, pending) = oneshot::channel();
            state.waiters.push(Waiter { units, arrival: now, answer });
            Decision::Pending(pending)
        } else {
            state.ledger.reserve.report_soon();
            Decision::Unprepared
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
        state.busy = state.busy || self.terms.link.enqueue(self);
        state.busy
    }

    fn recall(&self, state: &mut State) {
        state.ledger.unlend(self.blocks.recall());
    }

    pub(super) fn next_errand(&self, now: Nanos) -> Errand {
        let state = &mut *self.state.lock();
        state.waiters.retain(|waiter| !waiter.answer.is_canceled());
        self.recall(state);
        // A balance that cannot serve the waiting calls is refunded, so that the service can grant it anew.
        if now >= state.ledger.lease_end() || !state.waiters.is_empty() {
            state.ledger.close_lease();
        }
        self.terms.share.count(self.key, state.ledger.take_used(), now);

        let needs = || state.waiters.iter().map(|waiter| waiter.units);
        let mut request = self.terms.request(self.key, self.counter.clone());
        (request.need, request.least) = (needs().sum(), needs().min().unwrap_or(1));
        if state.ledger.fill(&mut request, now) {
            return Errand::Ask(request);
        }
        state.busy = false;
        let end = state.ledger.lease_end();
        let watch = (state.ledger.balance() > 0 && state.watched < end).then_some(end);
        state.watched = watch.unwrap_or(state.watched);
        let room = state.ledger.spent_until(now);
        Errand::Rest { watch, review: state.ledger.reserve.arm(room) }
    }

    /// Books the answer to `request`, and answers the calls that it decides, in order of arrival.
    pub(super) fn receive(self: &Arc<Self>, request: &TokenRequest, grant: &TokenGrant, sent: Nanos, now: Nanos) {
        let mut answers = Vec::new();
        let mut state = self.state.lock();
        self.recall(&mut state);
        self.refused_until.store(0, Ordering::Release);
        state.ledger.receive(request, grant, sent, now);
        for waiter in std::mem::take(&mut state.waiters) {
            let Waiter { units, arrival, .. } = waiter;
            if let Some(stamp) = state.ledger.withdraw(arrival, units) {
                answers.push((waiter.answer, Ok(Claim { account: Some(self.clone()), units, stamp })));
            } else if let Some(spent) = state.ledger.spent(arrival, units, request.replicas) {
                answers.push((waiter.answer, Err(spent.denial)));
            } else {
                state.waiters.push(waiter);
            }
        }
        drop(state);
        // A claim whose call is gone gives itself back, which takes the lock.
        answers.into_iter().for_each(|(answer, decision)| drop(answer.send(decision)));
    }

    /// Refunds the lease, unless it has been renewed past `end`, and fetches the next if calls are still coming.
    pub(super) fn expire(self: &Arc<Self>, end: Nanos) {
        let state = &mut *self.state.lock();
        if state.watched == end {
            state.watched = 0;
        }
        if state.ledger.lease_end() <= end {
            self.recall(state);
            self.terms.share.count(self.key, state.ledger.take_used(), end);
            if state.ledger.balance() > 0 {
                state.ledger.close_lease();
                state.ledger.want_more();
                self.summon(state);
            }
        }
    }

    /// Renews the reserve or gives it up, unless a request has put that off since `time` was set.
    pub(super) fn review(self: &Arc<Self>, time: Nanos) {
        let state = &mut *self.state.lock();
        if state.ledger.reserve.review(time, self.terms.standby(self.key)) {
            self.summon(state);
        }
    }

    /// The service will not answer, so the waiting calls fall back.
    pub(super) fn abandon(&self) {
        let state = &mut *self.state.lock();
        state.ledger.forget_reports();
        self.terms.share.count(self.key, state.ledger.take_used(), self.terms.clock.nanos());
        (state.busy, state.waiters) = (false, Vec::new());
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
