//! What the driver does with a counter: it asks what to send, records the answer, and comes back while there is a lease.

use std::{sync::Arc, time::Duration};

use super::{
    Algorithm, TokenGrant, TokenRequest,
    counter::{RETRY_SOON, RemoteCounter, State, answer},
    lease::REVIEW,
    link::Priority,
    reading::{FRESH_FOR, Reading},
};
use crate::base::Nanos;

impl RemoteCounter {
    /// What to ask the service, if anything. [`receive`](Self::receive) or [`fail`](Self::fail) must follow a request.
    ///
    /// Calls that came before `shed_before` are refused, so that those behind them can be answered in time.
    pub(super) fn request(self: &Arc<Self>, now: Nanos, shed_before: Nanos) -> Option<TokenRequest> {
        let (state, link) = (&mut *self.state.lock(), &self.config.link);
        state.queued = None;
        if state.in_flight.is_some() {
            return None;
        }
        state.waiters.retain(|waiter| !waiter.answer.is_canceled());
        state.readers.retain(|reader| !reader.answer.is_canceled());
        // The highest threshold is asked for, and each call is then held to its own.
        let tiers =
            state.waiters.iter().map(|waiter| waiter.tier).filter(|tier| *tier != state.tier).chain([state.tier]);
        let terms = tiers.map(|tier| self.terms(tier)).max_by_key(|terms| terms.capacity)?;
        let shed = state.waiters.extract_if(.., |waiter| waiter.arrival < shed_before).inspect(|_| link.shed.add(1));
        shed.filter(|_| terms.falls_back).for_each(|waiter| drop(waiter.answer.send(Err(Some(now + RETRY_SOON)))));

        self.recall(state);
        let (size, reset) = (self.lease_size(state, &terms, now), state.readers.iter().any(|reader| reader.resets));
        let State { lease, waiters, readers, reading, share, .. } = state;
        // A balance that cannot serve the waiting calls is refunded, so that the service can grant it anew.
        if now >= lease.until || !waiters.is_empty() || reset {
            lease.cut_to(0);
        } else if lease.balance > 2 * size {
            lease.cut_to(size);
        }
        let (spare, held) = (if lease.balance <= size / 2 { size } else { 0 }, state.running + lease.balance);
        let renews = held > 0 && reading.age(now) >= if terms.is_concurrency() { REVIEW } else { FRESH_FOR };
        let has_news = std::mem::take(&mut state.rechecks) || renews || share.has_news() || !lease.refunds.is_empty();
        if !has_news && spare == 0 && waiters.is_empty() && readers.is_empty() {
            self.rest(state, now);
            return None;
        }
        readers.iter_mut().for_each(|reader| reader.is_asked = true);
        (state.in_flight, lease.refunding) = (Some(false), lease.refunds.iter().map(|(_, amount)| amount).sum());
        let needs = || waiters.iter().map(|waiter| waiter.units);
        let mut request = TokenRequest {
            counter: self.name.clone(),
            algorithm: terms.algorithm,
            limit: terms.limit,
            interval: Duration::from_nanos(terms.interval),
            heard: reading.grant.clone(),
            refunds: std::mem::take(&mut lease.refunds),
            reports: share.report(now),
            report_id: share.report_id,
            reset,
            least: needs().min().unwrap_or(1).max(1),
            need: needs().sum(),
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
        let mut guard = self.state.lock();
        let (state, granted) = (&mut *guard, grant.granted);
        self.recall(state);
        if grant.period != state.lease.period {
            state.lease.cut_to(0);
            state.lease.since = sent;
        }
        state.reading = Reading::new(grant, sent, now);
        (state.lease.period, state.lease.until) = (state.reading.grant.period, state.reading.period_end);
        (state.lease.balance, state.lease.refunding) = (state.lease.balance + granted, 0);
        state.held = state.stated + granted;
        state.share.confirm();
        state.readers.extract_if(.., |reader| reader.is_asked).for_each(|reader| _ = reader.answer.send(()));

        let mut served = self.serve(state, sent);
        // The service did not know of what the share served meanwhile, so the grant is not on top of that.
        state.lease.balance = state.share.cancel(state.lease.balance, sent);
        served.append(&mut self.serve(state, Nanos::MAX));
        state.lease.low = if granted > 0 { state.lease.balance.div_ceil(3) } else { 0 };
        for waiter in std::mem::take(&mut state.waiters) {
            let (terms, at) = (self.terms(waiter.tier), waiter.arrival.max(sent));
            if state.is_spent(&terms, at, waiter.units) {
                drop(waiter.answer.send(Err(state.room_at(&terms, at, waiter.units))));
            } else {
                state.waiters.push(waiter);
            }
        }
        let has_surplus = state.lease.balance > 2 * self.lease_size(state, &self.terms(state.tier), now);
        if state.in_flight.take() == Some(true)
            || has_surplus
            || state.share.has_news()
            || !state.lease.refunds.is_empty()
            || !state.waiters.is_empty()
        {
            self.schedule(state, Priority::Known);
        } else {
            self.rest(state, now);
        }
        answer(guard, served);
    }

    /// The request has no answer. Its refunds are not made again, since that could free quota twice.
    pub(super) fn fail(self: &Arc<Self>) {
        let state = &mut *self.state.lock();
        state.share.retry();
        (state.in_flight, state.lease.refunding, state.waiters, state.readers) = Default::default();
        self.schedule(state, Priority::Known);
    }

    /// Sends the waiting calls to the share.
    pub(super) fn release_waiters(&self) {
        let state = &mut *self.state.lock();
        (state.waiters, state.readers) = Default::default();
    }

    /// Has the driver look at what it holds. Threads give their blocks back, and so meet a new threshold.
    pub(super) fn review(self: &Arc<Self>) {
        let state = &mut *self.state.lock();
        self.recall(state);
        if state.lease.balance + state.running > 0 {
            self.schedule(state, Priority::Known);
        }
    }

    /// Has the driver come back, while it holds anything.
    fn rest(self: &Arc<Self>, state: &mut State, now: Nanos) {
        let (link, time) = (
            &self.config.link,
            (now + REVIEW).min(if state.lease.balance > 0 { state.lease.until } else { Nanos::MAX }),
        );
        if state.lease.balance + state.running > 0 && !link.is_closing() && (state.review <= now || time < state.review)
        {
            state.review = time;
            link.review_at(time, self);
        }
    }
}
