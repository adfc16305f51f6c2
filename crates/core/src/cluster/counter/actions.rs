//! What the driver does with a counter: it asks what to send, records the answer, and comes back when a timer ends.

use std::sync::{Arc, atomic::Ordering};

use super::{Claim, RemoteCounter, Waiter};
use crate::{
    base::Nanos,
    cluster::{TokenGrant, TokenRequest},
};

/// What the driver should do next for a counter.
pub(in crate::cluster) enum Action {
    Ask(TokenRequest),
    /// Nothing, but call [`RemoteCounter::expire`] at `watch`, and [`RemoteCounter::review`] at `review`.
    Rest {
        watch: Option<Nanos>,
        review: Option<Nanos>,
    },
}

impl RemoteCounter {
    pub(in crate::cluster) fn next_action(&self, now: Nanos) -> Action {
        let state = &mut *self.state.lock();
        state.waiters.retain(|waiter| !waiter.answer.is_canceled());
        self.recall(state);
        // A balance that cannot serve the waiting calls is refunded, so that the service can grant it anew.
        if now >= state.lease.lease_end() || !state.waiters.is_empty() {
            state.lease.close_lease();
        }
        self.config.share.count(self.key, state.lease.take_used(), now);

        // In a flood of values, one that credit has served gets no reserve.
        if state.lease.credit.has_news() && self.config.standby(self.key) == 0 {
            state.lease.reserve.stand_down();
        }

        let needs = || state.waiters.iter().map(|waiter| waiter.units);
        let mut request = self.config.request(self.key, self.name.clone());
        (request.need, request.least) = (needs().sum(), needs().min().unwrap_or(1));
        if state.lease.fill(&mut request, now) {
            return Action::Ask(request);
        }
        state.busy = false;
        let end = state.lease.lease_end();
        let watch = (state.lease.balance() > 0 && state.watched < end).then_some(end);
        state.watched = watch.unwrap_or(state.watched);
        let room = state.lease.spent_until(now);
        Action::Rest { watch, review: state.lease.reserve.arm(room) }
    }

    /// Records the answer to `request`, and answers the calls that it decides, in order of arrival.
    pub(in crate::cluster) fn receive(
        self: &Arc<Self>,
        request: &TokenRequest,
        grant: &TokenGrant,
        sent: Nanos,
        now: Nanos,
    ) {
        let mut answers = Vec::new();
        let mut state = self.state.lock();
        self.recall(&mut state);
        self.refused_until.store(0, Ordering::Release);
        state.is_known = true;
        state.lease.receive(request, grant, sent, now);
        for waiter in std::mem::take(&mut state.waiters) {
            let Waiter { units, arrival, .. } = waiter;
            if let Some(stamp) = state.lease.withdraw(arrival, units) {
                answers.push((waiter.answer, Ok(Claim { counter: Some(self.clone()), units, stamp })));
            } else if let Some(spent) = state.lease.spent(arrival, units, request.replicas) {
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
    pub(in crate::cluster) fn expire(self: &Arc<Self>, end: Nanos) {
        let state = &mut *self.state.lock();
        if state.watched == end {
            state.watched = 0;
        }
        if state.lease.lease_end() <= end {
            self.recall(state);
            self.config.share.count(self.key, state.lease.take_used(), end);
            if state.lease.balance() > 0 {
                state.lease.close_lease();
                state.lease.want_more();
                self.schedule(state);
            }
        }
    }

    /// Renews the reserve or gives it up, unless a request has put that off since `time` was set.
    pub(in crate::cluster) fn review(self: &Arc<Self>, time: Nanos) {
        let state = &mut *self.state.lock();
        if state.lease.reserve.review(time, self.config.standby(self.key)) {
            self.schedule(state);
        }
    }

    /// The service will not answer, so the waiting calls fall back.
    pub(in crate::cluster) fn abandon(&self) {
        let state = &mut *self.state.lock();
        state.lease.forget_reports();
        self.config.share.count(self.key, state.lease.take_used(), self.config.clock.nanos());
        (state.busy, state.waiters) = (false, Vec::new());
    }
}
