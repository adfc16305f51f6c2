//! A replica's handle on one of the service's counters: it decides calls, and says what to ask the service next.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use futures::channel::oneshot;
use parking_lot::Mutex;

use super::{
    Algorithm, TokenGrant, TokenRequest,
    lease::{Lease, REVIEW},
    limit::Config,
    link::Priority,
    reading::{FRESH_FOR, Reading},
    share::Share,
    thresholds::Terms,
};
use crate::{
    base::{Key, MILLISECOND, Nanos, SECOND},
    limit::Leases,
};

/// A refusal that is due to an outage or to the queue says to retry after this long.
const RETRY_SOON: Nanos = SECOND;

pub(super) struct RemoteCounter {
    /// Blocks of the lease, so that threads rarely take the lock, and the lease's period.
    blocks: Leases,
    period: AtomicU64,
    config: Arc<Config>,
    key: Key,
    name: Arc<str>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    lease: Lease,
    reading: Reading,
    share: Share,
    /// The calls that it has admitted under a concurrency rule, and that have not ended.
    running: u64,
    /// The slots that the service takes this replica to have, and those that it is being told of.
    held: u64,
    stated: u64,
    waiters: Vec<Waiter>,
    queued: Option<Priority>,
    /// While a request is under way: whether there is more to say after it.
    in_flight: Option<bool>,
    /// The reading is due to be refreshed.
    rechecks: bool,
    /// The driver will look at it at this time.
    review: Nanos,
}

struct Waiter {
    units: u64,
    arrival: Nanos,
    /// Dropping it sends the call to the share.
    answer: oneshot::Sender<Result<Claim, Option<Nanos>>>,
}

/// Whether a call can wait for the service.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    Never,
    /// Once every other check has passed it, so that a call that is refused anyway costs no request.
    Later,
    Now,
    /// It has, and there was no answer.
    Over,
}

pub(super) enum Decision {
    /// With the period in which it counts.
    Admitted(u64),
    /// With the time at which to retry.
    Refused(Option<Nanos>),
    /// It is to come back and wait.
    Missed,
    Pending(oneshot::Receiver<Result<Claim, Option<Nanos>>>),
}

/// Quota for a waiting call. It goes back when this is dropped, unless it is kept.
pub(super) struct Claim {
    counter: Option<Arc<RemoteCounter>>,
    units: u64,
    period: u64,
}

impl Claim {
    pub(super) fn keep(mut self) -> u64 {
        self.counter = None;
        self.period
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.counter.iter().for_each(|counter| counter.give_back(self.units, self.period));
    }
}

/// Deciding calls.
impl RemoteCounter {
    pub(super) fn new(config: Arc<Config>, key: Key, name: Arc<str>) -> Arc<Self> {
        let (blocks, period, state) = Default::default();
        Arc::new(Self { blocks, period, config, key, name, state })
    }

    /// The fast path, which returns the period.
    #[inline]
    pub(super) fn take_from_block(&self, now: Nanos, units: u64) -> Option<u64> {
        // If this is outdated, a refund goes to an earlier period, which frees no more than it should.
        let period = self.period.load(Relaxed);
        self.blocks.withdraw(now, Nanos::MAX, units, units).then_some(period)
    }

    pub(super) fn take(self: &Arc<Self>, now: Nanos, units: u64, wait: Wait) -> Decision {
        let (state, terms, link) = (&mut *self.state.lock(), self.config.terms(self.key), &self.config.link);
        if units > terms.capacity {
            return Decision::Refused(None);
        }
        if let Wait::Never | Wait::Later = wait {
            state.lease.note_demand(now, units);
        }
        if self.take_leased(state, &terms, now, units) {
            return Decision::Admitted(state.lease.period);
        }
        if wait == Wait::Over || link.is_down() {
            link.fallbacks.add(1);
            return self.take_share(state, &terms, now, units, !terms.falls_back);
        }
        let (age, is_spent) = (state.reading.age(now), state.is_spent(&terms, now, units));
        if is_spent && (wait == Wait::Never || age < FRESH_FOR && !terms.is_concurrency()) {
            // Another replica may have refunded something.
            if age > (terms.interval / 20).clamp(50 * MILLISECOND, FRESH_FOR / 2) && state.in_flight.is_none() {
                state.rechecks = true;
                self.schedule(state, Priority::Known);
            }
            return Decision::Refused(state.reading.room_at(&terms, units));
        }
        if wait == Wait::Never {
            return self.take_share(state, &terms, now, units, false);
        } else if wait == Wait::Later {
            return Decision::Missed;
        }
        let (answer, pending) = oneshot::channel();
        state.waiters.push(Waiter { units, arrival: now, answer });
        let is_known = state.reading.sent > 0 || self.key == Key::NO_VALUE;
        self.schedule(state, if is_known { Priority::Known } else { Priority::New });
        Decision::Pending(pending)
    }

    fn take_leased(self: &Arc<Self>, state: &mut State, terms: &Terms, now: Nanos, units: u64) -> bool {
        if state.lease.usable(now) < units {
            self.recall(state);
        }
        if !state.lease.withdraw(now, units) {
            return false;
        }
        if terms.is_concurrency() {
            state.running += 1;
        } else if let Some(block) = state.lease.lend(now, self.blocks.width()) {
            state.lease.unlend(self.blocks.open(state.lease.until, block));
        }
        if state.lease.balance < state.lease.low {
            state.lease.low = 0;
            self.schedule(state, Priority::Known);
        }
        true
    }

    fn take_share(
        self: &Arc<Self>,
        state: &mut State,
        terms: &Terms,
        now: Nanos,
        units: u64,
        is_open: bool,
    ) -> Decision {
        let (left, used) = state.room(terms, now);
        // A share that rounds to nothing would refuse every call, so it is at least one.
        if !(is_open || used + units <= left / terms.replicas || used == 0 && units <= left) {
            return Decision::Refused(Some(now + RETRY_SOON));
        }
        state.share.add(terms, now, units);
        state.running += u64::from(terms.is_concurrency());
        self.schedule(state, if state.reading.sent > 0 { Priority::Known } else { Priority::Report });
        Decision::Admitted(state.lease.period)
    }

    /// Takes back the quota of a call that did not run, or the slot of one that has ended.
    pub(super) fn give_back(self: &Arc<Self>, units: u64, period: u64) {
        let (mut state, terms, now) = (self.state.lock(), self.config.terms(self.key), self.config.clock.nanos());
        state.running -= u64::from(terms.is_concurrency());
        if period == state.lease.period || period == 0 {
            state.lease.balance += state.share.cancel(units, 0);
        } else {
            state.lease.refund(period, units);
        }
        let answers = self.serve(&mut state, &terms);
        if state.review <= now
            || state.lease.balance > 2 * self.lease_size(&state, &terms, now)
            || !state.lease.refunds.is_empty()
        {
            self.schedule(&mut state, Priority::Known);
        }
        // A claim whose call is gone gives itself back, which takes the lock.
        drop(state);
        answers.into_iter().for_each(|(waiter, claim)| drop(waiter.answer.send(Ok(claim))));
    }

    /// Takes out the waiting calls that the lease serves, in order of arrival.
    fn serve(self: &Arc<Self>, state: &mut State, terms: &Terms) -> Vec<(Waiter, Claim)> {
        let State { waiters, lease, running, .. } = state;
        let period = lease.period;
        let served = waiters
            .extract_if(.., |waiter| !waiter.answer.is_canceled() && lease.withdraw(waiter.arrival, waiter.units));
        let claim = |waiter: Waiter| {
            *running += u64::from(terms.is_concurrency());
            let claim = Claim { counter: Some(self.clone()), units: waiter.units, period };
            (waiter, claim)
        };
        served.map(claim).collect()
    }

    fn schedule(self: &Arc<Self>, state: &mut State, priority: Priority) {
        if state.in_flight.is_some() {
            state.in_flight = Some(true);
        } else if state.queued.is_none_or(|queued| priority < queued) && self.config.link.enqueue(self, priority) {
            state.queued = Some(priority);
        }
    }

    fn recall(&self, state: &mut State) {
        state.lease.unlend(self.blocks.recall());
    }

    fn lease_size(&self, state: &State, terms: &Terms, now: Nanos) -> u64 {
        let link = &self.config.link;
        if link.is_closing() { 0 } else { state.lease.size(terms, now, link.round_trip()) }
    }

    /// Has the driver look at it. A lease is refunded if a new threshold leaves no room for it.
    pub(super) fn review(self: &Arc<Self>) {
        let (state, terms) = (&mut *self.state.lock(), self.config.terms(self.key));
        self.recall(state);
        if state.reading.used(&terms, self.config.clock.nanos()) > terms.capacity {
            state.lease.cut_to(0);
        }
        if state.lease.balance + state.running > 0 || !state.lease.refunds.is_empty() {
            self.schedule(state, Priority::Known);
        }
    }

    /// What speaks for remembering it: running calls, a spent limit, and a recent reading that still tells something.
    pub(super) fn worth(&self, now: Nanos) -> Option<(bool, bool, Nanos)> {
        let (state, terms) = (self.state.lock(), self.config.terms(self.key));
        let used = state.reading.used(&terms, now) + state.share.used(&terms, now);
        (state.running + used > 0).then_some((state.running > 0, used >= terms.capacity, state.reading.sent))
    }
}

/// The driver's side.
impl RemoteCounter {
    /// What to ask the service, if anything. [`receive`](Self::receive) or [`fail`](Self::fail) must follow a request.
    ///
    /// Calls that came before `shed_before` are refused, so that those behind them can be answered in time.
    pub(super) fn request(self: &Arc<Self>, now: Nanos, shed_before: Nanos) -> Option<TokenRequest> {
        let (state, terms, link) = (&mut *self.state.lock(), self.config.terms(self.key), &self.config.link);
        state.queued = None;
        if state.in_flight.is_some() {
            return None;
        }
        state.waiters.retain(|waiter| !waiter.answer.is_canceled());
        let shed = state.waiters.extract_if(.., |waiter| waiter.arrival < shed_before).inspect(|_| link.shed.add(1));
        shed.filter(|_| terms.falls_back).for_each(|waiter| drop(waiter.answer.send(Err(Some(now + RETRY_SOON)))));
        self.recall(state);
        let size = self.lease_size(state, &terms, now);
        let State { lease, waiters, reading, share, .. } = state;
        // A balance that cannot serve the waiting calls is refunded, so that the service can grant it anew.
        if now >= lease.until || !waiters.is_empty() {
            lease.cut_to(0);
        } else if lease.balance > 2 * size {
            lease.cut_to(size);
        }
        let needs = || waiters.iter().map(|waiter| waiter.units);
        let (need, spare) = (needs().sum(), if lease.balance <= size / 2 { size } else { 0 });
        let held = state.running + lease.balance;
        let renews = terms.is_concurrency() && held > 0 && reading.age(now) >= REVIEW;
        let has_news = std::mem::take(&mut state.rechecks) || renews || share.has_news() || !lease.refunds.is_empty();
        if !has_news && need + spare == 0 {
            self.rest(state, now);
            return None;
        }
        state.in_flight = Some(false);
        let mut request = TokenRequest {
            counter: self.name.clone(),
            algorithm: terms.algorithm,
            limit: terms.limit,
            interval: std::time::Duration::from_nanos(terms.interval),
            heard: reading.counts.clone(),
            has_reconnected: reading.connection != link.connection(),
            refunds: std::mem::take(&mut lease.refunds),
            reports: share.report(now),
            least: needs().min().unwrap_or(1),
            need,
            spare,
        };
        if terms.is_concurrency() {
            (request.algorithm, state.stated) = (Algorithm::Concurrency { holder: self.config.id.get(), held }, held);
            (request.heard, request.refunds, request.reports) = Default::default();
        }
        Some(request)
    }

    /// Records an answer, and answers the calls that it decides.
    pub(super) fn receive(self: &Arc<Self>, grant: TokenGrant, sent: Nanos, now: Nanos) {
        let (mut guard, terms) = (self.state.lock(), self.config.terms(self.key));
        let state = &mut *guard;
        self.recall(state);
        if grant.period != state.lease.period && state.reading.sent > 0 {
            state.lease.cut_to(0);
        }
        self.period.store(grant.period, Relaxed);
        let granted = grant.granted;
        state.reading = Reading::new(grant, sent, now, self.config.link.connection());
        (state.lease.period, state.lease.until) = (state.reading.period, state.reading.period_end);
        (state.lease.balance, state.held) = (state.lease.balance + granted, state.stated + granted);
        state.share.end_report(true);

        let answers = self.serve(state, &terms);
        // The service did not know of what the share served meanwhile, so the grant is not on top of that.
        state.lease.balance = state.share.cancel(state.lease.balance, sent);
        state.lease.low = if granted > 0 { state.lease.balance.div_ceil(3) } else { 0 };
        for waiter in std::mem::take(&mut state.waiters) {
            if state.is_spent(&terms, waiter.arrival.max(sent), waiter.units) {
                drop(waiter.answer.send(Err(state.reading.room_at(&terms, waiter.units))));
            } else {
                state.waiters.push(waiter);
            }
        }
        let is_idle = state.lease.balance > 2 * self.lease_size(state, &terms, now) || !state.lease.refunds.is_empty();
        if state.in_flight.take() == Some(true) || is_idle || !state.waiters.is_empty() {
            self.schedule(state, Priority::Known);
        } else {
            self.rest(state, now);
        }
        drop(guard);
        answers.into_iter().for_each(|(waiter, claim)| drop(waiter.answer.send(Ok(claim))));
    }

    /// The request has no answer. Its refunds are not made again, since that could free quota twice.
    pub(super) fn fail(self: &Arc<Self>) {
        let state = &mut *self.state.lock();
        state.share.end_report(false);
        (state.in_flight, state.waiters) = (None, Vec::new());
        self.schedule(state, Priority::Known);
    }

    /// Sends the waiting calls to the share.
    pub(super) fn release_waiters(&self) {
        self.state.lock().waiters.clear();
    }

    /// Has the driver come back, while it holds anything.
    fn rest(self: &Arc<Self>, state: &mut State, now: Nanos) {
        let time = (now + REVIEW).min(if state.lease.balance > 0 { state.lease.until } else { Nanos::MAX });
        if state.lease.balance + state.running > 0
            && !self.config.link.is_closing()
            && (state.review <= now || time < state.review)
        {
            state.review = time;
            self.config.link.review_at(time, self);
        }
    }
}

impl State {
    /// What the last reading leaves for the fleet, and what this replica has used of that.
    fn room(&self, terms: &Terms, now: Nanos) -> (u64, u64) {
        let (idle, used) = if terms.is_concurrency() {
            let held = if self.reading.age(now) < FRESH_FOR { self.held } else { 0 };
            (held.saturating_sub(self.running), self.running.saturating_sub(held))
        } else {
            let refunds: u64 = self.lease.refunds.iter().map(|(_, amount)| amount).sum();
            (self.lease.balance + refunds, self.share.used(terms, now))
        };
        (terms.capacity.saturating_sub(self.reading.used(terms, now).saturating_sub(idle)), used)
    }

    fn is_spent(&self, terms: &Terms, now: Nanos, units: u64) -> bool {
        self.room(terms, now).0 < units
    }
}
