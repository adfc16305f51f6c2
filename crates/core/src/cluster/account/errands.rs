//! What the driver does with an account: it asks what to send, books the answer, and comes back when a timer ends.

use std::sync::{Arc, atomic::Ordering};

use super::{Account, Claim, Waiter};
use crate::{
    base::Nanos,
    cluster::{TokenGrant, TokenRequest},
};

/// What the driver should do next for an account.
pub(in crate::cluster) enum Errand {
    Ask(TokenRequest),
    /// Nothing, but call [`Account::expire`] at `watch`, and [`Account::review`] at `review`.
    Rest {
        watch: Option<Nanos>,
        review: Option<Nanos>,
    },
}

impl Account {
    pub(in crate::cluster) fn next_errand(&self, now: Nanos) -> Errand {
        let state = &mut *self.state.lock();
        state.waiters.retain(|waiter| !waiter.answer.is_canceled());
        self.recall(state);
        // A balance that cannot serve the waiting calls is refunded, so that the service can grant it anew.
        if now >= state.ledger.lease_end() || !state.waiters.is_empty() {
            state.ledger.close_lease();
        }
        self.terms.share.count(self.key, state.ledger.take_used(), now);

        // In a flood of values, one that credit has served gets no reserve.
        if state.ledger.credit.has_news() && self.terms.standby(self.key) == 0 {
            state.ledger.reserve.stand_down();
        }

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
    pub(in crate::cluster) fn expire(self: &Arc<Self>, end: Nanos) {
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
    pub(in crate::cluster) fn review(self: &Arc<Self>, time: Nanos) {
        let state = &mut *self.state.lock();
        if state.ledger.reserve.review(time, self.terms.standby(self.key)) {
            self.summon(state);
        }
    }

    /// The service will not answer, so the waiting calls fall back.
    pub(in crate::cluster) fn abandon(&self) {
        let state = &mut *self.state.lock();
        state.ledger.forget_reports();
        self.terms.share.count(self.key, state.ledger.take_used(), self.terms.clock.nanos());
        (state.busy, state.waiters) = (false, Vec::new());
    }
}
