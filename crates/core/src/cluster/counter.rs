//! A replica's handle on one of the service's counters, as calls meet it. [`exchange`](super::exchange) has the driver's side.

use std::sync::Arc;

use futures::channel::oneshot;
use parking_lot::{Mutex, MutexGuard};

use super::{
    lease::Lease,
    limit::Config,
    link::Priority,
    reading::{FRESH_FOR, Reading},
    share::Share,
    thresholds::Terms,
};
use crate::{
    base::{Balance, Key, MILLISECOND, Nanos, SECOND},
    limit::Leases,
};

/// A refusal that is due to an outage or to the queue says to retry after this long.
pub(super) const RETRY_SOON: Nanos = SECOND;
/// A counter is remembered for this long after its last answer, for calls that are settled late.
const KEPT_FOR: Nanos = 600 * SECOND;

pub(super) struct RemoteCounter {
    /// Blocks of the lease, so that threads rarely take the lock.
    pub(super) blocks: Leases,
    pub(super) config: Arc<Config>,
    key: Key,
    pub(super) name: Arc<str>,
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) lease: Lease,
    pub(super) reading: Reading,
    pub(super) share: Share,
    /// That of the last call.
    pub(super) tier: u8,
    /// When quota last went back, which the reading may not show.
    pub(super) refunded: Nanos,
    /// The calls that it has admitted under a concurrency rule, and that have not ended.
    pub(super) running: u64,
    /// The slots that the service takes this replica to have, and those that it is being told of.
    pub(super) held: u64,
    pub(super) stated: u64,
    pub(super) waiters: Vec<Waiter>,
    pub(super) readers: Vec<Reader>,
    pub(super) queued: Option<Priority>,
    /// While a request is under way: whether there is more to say after it.
    pub(super) in_flight: Option<bool>,
    /// The reading is due to be refreshed.
    pub(super) rechecks: bool,
    /// The driver will look at it at this time.
    pub(super) review: Nanos,
}

pub(super) struct Waiter {
    pub(super) units: u64,
    pub(super) tier: u8,
    pub(super) arrival: Nanos,
    /// Dropping it sends the call to the share.
    pub(super) answer: oneshot::Sender<Result<Claim, Option<Nanos>>>,
}

/// It waits for the answer to a request that is sent after it came.
pub(super) struct Reader {
    pub(super) resets: bool,
    pub(super) is_asked: bool,
    pub(super) answer: oneshot::Sender<()>,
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
    /// With the time against which it counts.
    Admitted(Nanos),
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
    at: Nanos,
}

impl Claim {
    pub(super) fn keep(mut self) -> Nanos {
        self.counter = None;
        self.at
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.counter.iter().for_each(|counter| counter.adjust(-self.units.cast_signed(), self.at));
    }
}

impl RemoteCounter {
    pub(super) fn new(config: Arc<Config>, key: Key, name: Arc<str>) -> Arc<Self> {
        Arc::new(Self { blocks: Leases::default(), config, key, name, state: Mutex::default() })
    }

    pub(super) fn terms(&self, tier: u8) -> Terms {
        self.config.terms(self.key, tier)
    }

    pub(super) fn take(self: &Arc<Self>, now: Nanos, units: u64, tier: u8, wait: Wait) -> Decision {
        let (state, terms, link) = (&mut *self.state.lock(), self.terms(tier), &self.config.link);
        if units > terms.capacity {
            return Decision::Refused(None);
        }
        state.tier = tier;
        if let Wait::Never | Wait::Later = wait {
            state.lease.note_demand(now, units);
        }
        if state.lease.usable(now) < units.max(1) {
            self.recall(state);
        }
        let is_spent = state.is_spent(&terms, now, units);
        if !is_spent && state.lease.usable(now) >= units.max(1) {
            return self.take_leased(state, &terms, now, units);
        }
        if wait == Wait::Over || link.is_down() {
            link.fallbacks.add(1);
            return self.take_share(state, &terms, now, units, !terms.falls_back);
        }
        let age = state.reading.age(now);
        let is_current = age < FRESH_FOR && state.refunded < state.reading.sent && !terms.is_concurrency();
        if is_spent && (wait == Wait::Never || is_current) {
            // Another replica may have refunded something.
            if age > (terms.interval / 20).clamp(50 * MILLISECOND, FRESH_FOR / 2) && state.in_flight.is_none() {
                state.rechecks = true;
                self.schedule(state, Priority::Known);
            }
            // An old reading may be from before a reset. A new one is on its way.
            let latest = if age < FRESH_FOR { Nanos::MAX } else { now + RETRY_SOON };
            return Decision::Refused(state.room_at(&terms, now, units).map(|time| time.min(latest)));
        }
        if wait == Wait::Never {
            return self.take_share(state, &terms, now, units, false);
        } else if wait == Wait::Later {
            return Decision::Missed;
        }
        let (answer, pending) = oneshot::channel();
        state.waiters.push(Waiter { units, tier, arrival: now, answer });
        let is_known = state.reading.sent > 0 || self.key == Key::NO_VALUE;
        self.schedule(state, if is_known { Priority::Known } else { Priority::New });
        Decision::Pending(pending)
    }

    fn take_leased(self: &Arc<Self>, state: &mut State, terms: &Terms, now: Nanos, units: u64) -> Decision {
        state.lease.balance -= units;
        if terms.is_concurrency() {
            state.running += 1;
        } else if !terms.has_tiers
            && let Some(block) = state.lease.lend(now, self.blocks.width())
        {
            // A block is used by the coarse clock, which may be two ticks behind.
            let until = state.lease.until.saturating_sub(2 * self.config.clock.tick());
            state.lease.unlend(self.blocks.open(until, block));
        }
        if state.lease.balance < state.lease.low {
            state.lease.low = 0;
            self.schedule(state, Priority::Known);
        }
        Decision::Admitted(now)
    }

    fn take_share(
        self: &Arc<Self>,
        state: &mut State,
        terms: &Terms,
        now: Nanos,
        units: u64,
        is_open: bool,
    ) -> Decision {
        let (known, own) = state.used(terms, now);
        // A share that rounds to nothing would refuse every call, so it is at least one.
        let fits = own == 0 || own + units <= terms.capacity.saturating_sub(known) / terms.shares;
        if !(is_open || fits && known + own + units <= terms.capacity) {
            return Decision::Refused(Some(now + RETRY_SOON));
        }
        state.share.add(terms, now, units.cast_signed());
        state.running += u64::from(terms.is_concurrency());
        self.report(state);
        Decision::Admitted(now)
    }

    /// Adds to what a call has used, or takes back some of what it was counted `at`, or the slot of one that has ended.
    pub(super) fn adjust(self: &Arc<Self>, by: i64, at: Nanos) {
        let (mut state, now, units) = (self.state.lock(), self.config.clock.nanos(), by.unsigned_abs());
        let terms = self.terms(state.tier);
        state.running -= u64::from(terms.is_concurrency());
        if by > 0 {
            self.recall(&mut state);
            let leased = units.min(state.lease.usable(now));
            state.lease.balance -= leased;
            state.share.add(&terms, now, (units - leased).cast_signed());
        } else if terms.is_concurrency() || state.is_in_leases_period(at, now) {
            (state.lease.balance, state.refunded) = (state.lease.balance + state.share.cancel(units, at), now);
        } else {
            state.share.add(&terms, at, by);
            state.refunded = now;
        }
        let served = self.serve(&mut state, Nanos::MAX);
        if state.review <= now
            || state.share.has_news()
            || state.lease.balance > 2 * self.lease_size(&state, &terms, now)
        {
            self.report(&mut state);
        }
        answer(state, served);
    }

    /// Takes out the calls that came by `latest` and that the lease serves, in order of arrival.
    pub(super) fn serve(self: &Arc<Self>, state: &mut State, latest: Nanos) -> Vec<(Waiter, Claim)> {
        let mut served = Vec::new();
        for waiter in std::mem::take(&mut state.waiters).into_iter().filter(|waiter| !waiter.answer.is_canceled()) {
            let (Waiter { units, arrival, .. }, terms) = (&waiter, self.terms(waiter.tier));
            let at = state.reading.sent.max(*arrival);
            if *arrival <= latest
                && at < state.lease.until
                && state.lease.balance >= *units
                && !state.is_spent(&terms, at, *units)
            {
                state.lease.balance -= units;
                state.running += u64::from(terms.is_concurrency());
                let claim = Claim { counter: Some(self.clone()), units: *units, at };
                served.push((waiter, claim));
            } else {
                state.waiters.push(waiter);
            }
        }
        served
    }

    pub(super) fn balance(&self, now: Nanos, units: u32, tier: u8) -> Balance {
        let (state, terms) = (&mut *self.state.lock(), self.terms(tier));
        self.recall(state);
        let (known, own) = state.used(&terms, now);
        Balance::new(terms.capacity, known + own, units, |room| {
            Some(state.room_at(&terms, now, room)?.saturating_sub(now))
        })
    }

    /// The answer is cancelled if the service gives none.
    pub(super) fn refresh(self: &Arc<Self>, tier: u8, resets: bool) -> oneshot::Receiver<()> {
        let (state, (answer, answered)) = (&mut *self.state.lock(), oneshot::channel());
        if !self.config.link.is_down() {
            state.tier = tier;
            state.readers.push(Reader { resets, is_asked: false, answer });
            self.schedule(state, Priority::Known);
        }
        answered
    }

    fn report(self: &Arc<Self>, state: &mut State) {
        self.schedule(state, if state.reading.sent > 0 { Priority::Known } else { Priority::Report });
    }

    pub(super) fn schedule(self: &Arc<Self>, state: &mut State, priority: Priority) {
        if state.in_flight.is_some() {
            state.in_flight = Some(true);
        } else if state.queued.is_none_or(|queued| priority < queued) && self.config.link.enqueue(self, priority) {
            state.queued = Some(priority);
        }
    }

    pub(super) fn recall(&self, state: &mut State) {
        state.lease.unlend(self.blocks.recall());
    }

    pub(super) fn lease_size(&self, state: &State, terms: &Terms, now: Nanos) -> u64 {
        let link = &self.config.link;
        if link.is_closing() { 0 } else { state.lease.size(terms, now, link.round_trip()) }
    }

    /// What speaks for remembering it: running calls, a spent limit, and a recent reading.
    pub(super) fn worth(&self, now: Nanos) -> Option<(bool, bool, Nanos)> {
        let state = self.state.lock();
        let (terms, is_recent) = (self.terms(state.tier), state.reading.age(now) < KEPT_FOR);
        let (known, own) = state.used(&terms, now);
        (state.running + known + own > 0 || is_recent).then_some((
            state.running > 0,
            known + own >= terms.capacity,
            state.reading.sent,
        ))
    }
}

/// A claim whose call is gone gives itself back, which takes the lock.
pub(super) fn answer(state: MutexGuard<'_, State>, served: Vec<(Waiter, Claim)>) {
    drop(state);
    served.into_iter().for_each(|(waiter, claim)| drop(waiter.answer.send(Ok(claim))));
}

impl State {
    /// Whether what was charged `at` surely counts in the lease's period. A report under way may begin another, and
    /// only the service knows whether an old charge has been reset.
    fn is_in_leases_period(&self, at: Nanos, now: Nanos) -> bool {
        self.lease.since <= at && now < self.lease.until.min(at + FRESH_FOR) && !self.share.is_reporting()
    }

    /// What the fleet is known to be using, and what this replica has used beyond that.
    fn used(&self, terms: &Terms, now: Nanos) -> (u64, u64) {
        let (idle, own) = if terms.is_concurrency() {
            let held = if self.reading.age(now) < FRESH_FOR { self.held } else { 0 };
            (held.saturating_sub(self.running), self.running.saturating_sub(held))
        } else {
            let (refunds, own) =
                (self.lease.refunds.iter().map(|(_, amount)| amount).sum::<u64>(), self.share.used(terms, now));
            (self.lease.balance + self.lease.refunding + refunds + own.min(0).unsigned_abs(), own.max(0).unsigned_abs())
        };
        (self.reading.used(terms, now).saturating_sub(idle), own)
    }

    pub(super) fn is_spent(&self, terms: &Terms, now: Nanos, units: u64) -> bool {
        let (known, own) = self.used(terms, now);
        known + own + units > terms.capacity
    }

    /// When there is `room`, which there is not now. What this replica has just used is the last to come back.
    pub(super) fn room_at(&self, terms: &Terms, now: Nanos, room: u64) -> Option<Nanos> {
        let (known, own) = self.used(terms, now);
        let excess = (known + own + room).saturating_sub(terms.capacity);
        if room > terms.capacity || terms.is_concurrency() {
            return None;
        }
        if excess > known {
            Some(terms.span.expiry(terms.span.bucket(now)))
        } else {
            self.reading.freed_at(terms, now, excess)
        }
    }
}
