//! The arithmetic of one counter on one replica: what it has leased, and what to ask for next.
//!
//! A lease is counted in one period of the service's clock. It serves only calls that arrived before that period
//! can have ended, timed from when the request was sent, so the fleet's clocks need not agree.

use std::time::Duration;

use super::{
    TokenGrant, TokenRequest,
    credit::{Credit, Heard},
    demand::{Demand, HORIZON},
    reserve::Reserve,
};
use crate::{
    base::{Nanos, nanos},
    limit::Denial,
};

/// Unused quota goes back to the fleet after this long at most.
pub(super) const MAX_LEASE: Duration = Duration::from_millis(500);
/// Under this limit nothing is leased ahead, so no call is refused for quota that sits on another replica.
const MIN_LEASED_LIMIT: u64 = 100;
/// A lease for fewer calls than this saves little, and needs a request to refund it.
const MIN_DEMAND: u64 = 4;
/// What a counter that is far below its limit leases as soon as it has been called twice lately.
const SMALL_LEASE: u64 = 16;
/// From this demand up, a reserve bridges the round trip between one period's lease and the next one's.
const MIN_BRIDGED_DEMAND: u64 = 100;
/// Set in the stamp of quota that came from the reserve or on credit, and so is counted when it is reported.
const UNCOUNTED: u64 = 1 << 62;

#[derive(Debug, Default)]
pub(super) struct LeaseState {
    lease: Lease,
    refunds: Vec<(u64, u64)>,
    pub(super) reserve: Reserve,
    pub(super) credit: Credit,
    /// Given back to the reserve or the credit after it was reported, each with the time at which it was taken.
    returned: Vec<(Nanos, u64)>,
    /// When the last grant came.
    answered: Nanos,
    spent: Option<Spent>,
    /// A call has been refused that this replica could have used more quota for.
    starved: bool,
    /// That is worth a request of its own.
    complains: bool,
    /// The last grant said that some replica is starved.
    contended: bool,
    /// A call has found the lease short or low, so the next request should bring more.
    hungry: bool,
    demand: Demand,
    /// Admitted, and not yet counted against the replica's share.
    used: u64,
}

#[derive(Debug, Default)]
struct Lease {
    period: u64,
    /// Calls that arrived since then can only have been served from this period.
    since: Nanos,
    /// What was taken from the reserve after this was not counted in an earlier period.
    follows: Nanos,
    until: Nanos,
    /// `until` is the end of the period, so a further grant would end then too.
    ends_period: bool,
    balance: u64,
    /// More is fetched when the balance falls below this.
    low: u64,
}

/// The service has no room for a call of `least` units.
#[derive(Clone, Copy, Debug)]
pub(super) struct Spent {
    least: u64,
    /// A limit per replica grows with the fleet.
    pub(super) replicas: u32,
    pub(super) denial: Denial,
}

impl LeaseState {
    pub(super) fn note_demand(&mut self, now: Nanos, units: u64) {
        self.demand.add(now, units);
    }

    /// Takes `units` from the lease, and returns the stamp by which to give them back.
    pub(super) fn withdraw(&mut self, arrival: Nanos, units: u64) -> Option<Nanos> {
        let lease = &mut self.lease;
        (arrival < lease.until && lease.balance >= units).then(|| {
            lease.balance -= units;
            self.used += units;
            arrival.max(lease.since)
        })
    }

    /// Takes a block of a large lease for one of `stripes` threads, and returns its end and size.
    pub(super) fn lend(&mut self, now: Nanos, stripes: u64) -> Option<(Nanos, u64)> {
        let amount = (self.lease.balance / (8 * stripes)).min(1024);
        (amount >= 8 && self.withdraw(now, amount).is_some()).then(|| {
            self.demand.add(now, amount);
            (self.lease.until, amount)
        })
    }

    /// Takes back what a thread has not used of its block.
    pub(super) fn unlend(&mut self, amount: u64) {
        self.lease.balance += amount;
        self.used = self.used.saturating_sub(amount);
        self.demand.subtract(amount);
    }

    /// Takes `units` from the reserve, and returns the stamp by which to give them back.
    pub(super) fn withdraw_reserved(&mut self, now: Nanos, units: u64) -> Option<Nanos> {
        self.reserve.withdraw(now, units).then(|| self.use_uncounted(now, units))
    }

    /// Takes `units` on credit, and returns the stamp by which to give them back.
    pub(super) fn withdraw_on_credit(&mut self, now: Nanos, units: u64) -> Option<Nanos> {
        self.credit.withdraw(units).then(|| self.use_uncounted(now, units))
    }

    fn use_uncounted(&mut self, now: Nanos, units: u64) -> Nanos {
        self.used += units;
        now | UNCOUNTED
    }

    pub(super) fn give_back(&mut self, units: u64, stamp: Nanos) {
        self.used = self.used.saturating_sub(units);
        if stamp & UNCOUNTED == 0 {
            if (self.lease.since..self.lease.until.max(self.lease.since + 1)).contains(&stamp) {
                self.lease.balance += units;
            }
        } else if !self.credit.give_back(units) && !self.reserve.give_back(units) {
            self.returned.push((stamp & !UNCOUNTED, units));
        }
    }

    /// Notes a refusal, and says whether the fleet should hear of it now, since others hold quota that they could free.
    pub(super) fn starve(&mut self, denial: &Denial) -> bool {
        self.starved = true;
        let is_news = !self.contended && denial.retry_at > Some(denial.until);
        self.complains |= is_news;
        is_news
    }

    pub(super) fn has_returns(&self) -> bool {
        !self.returned.is_empty()
    }

    /// What the service is known to have no room for, if that covers a call of `units`.
    pub(super) fn spent(&self, now: Nanos, units: u64, replicas: u32) -> Option<Spent> {
        self.spent.filter(|spent| units >= spent.least && now < spent.denial.until && spent.replicas == replicas)
    }

    pub(super) fn want_more(&mut self) {
        self.hungry = true;
    }

    /// Says, once for each grant, that it is time to fetch the next.
    pub(super) fn runs_low(&mut self) -> bool {
        let low = self.lease.balance < self.lease.low;
        if low {
            (self.lease.low, self.hungry) = (0, true);
        }
        low
    }

    pub(super) fn lease_end(&self) -> Nanos {
        self.lease.until
    }

    pub(super) fn balance(&self) -> u64 {
        self.lease.balance
    }

    /// Moves what is left of the lease to the refunds.
    pub(super) fn close_lease(&mut self) {
        if self.lease.balance > 0 {
            self.refunds.push((self.lease.period, std::mem::take(&mut self.lease.balance)));
        }
    }

    /// Completes `request`, whose `need` is set, and says whether it is worth sending.
    pub(super) fn fill(&mut self, request: &mut TokenRequest, now: Nanos) -> bool {
        request.refunds = std::mem::take(&mut self.refunds);
        let returned = self.returned.drain(..).filter(|(taken, _)| *taken > self.lease.follows);
        request.refunds.extend(returned.map(|(_, units)| (self.lease.period, units)));
        let has_room = self.spent(now, request.least, request.replicas).is_none();
        if std::mem::take(&mut self.hungry) && has_room && request.limit >= MIN_LEASED_LIMIT {
            request.spare = self.spare(now, request.need).max(self.ample_spare(now, request));
        }
        let is_due = self.reserve.take_due(now, has_room);
        let has_news = std::mem::take(&mut self.complains) || self.credit.has_news() || !request.refunds.is_empty();
        let is_worth_it = is_due || has_news || request.need + request.spare > 0;
        if is_worth_it {
            let wanted = self.reserve_size(now, request.limit / u64::from(request.replicas));
            request.reserve = self.reserve.request(now, wanted);
            (request.on_credit, request.starved) = (self.credit.report(), std::mem::take(&mut self.starved));
        }
        is_worth_it
    }

    /// Enough for a slow round trip or a small burst, and yet little beside this replica's `part` of the limit.
    fn reserve_size(&mut self, now: Nanos, part: u64) -> u64 {
        let demand = self.demand.recent(now);
        if self.reserve.is_wanted() && (!self.contended || self.reserve.is_busy(now)) {
            demand.div_ceil(2).clamp(part / 20, part / 2).max(self.reserve.largest_call())
        } else if demand >= MIN_BRIDGED_DEMAND && self.lease.ends_period && !self.contended {
            (demand / 16).min(part / 20)
        } else {
            0
        }
    }

    /// Enough for a whole lease, as far as the other replicas would not miss it.
    fn ample_spare(&mut self, now: Nanos, request: &TokenRequest) -> u64 {
        let (demand, negligible) = (self.demand.recent(now), request.limit / u64::from(request.replicas) / 50);
        if demand > request.need.max(1) { (3 * demand).max(SMALL_LEASE).min(negligible) } else { 0 }
    }

    fn spare(&mut self, now: Nanos, asked: u64) -> u64 {
        let demand = self.demand.recent(now);
        // One large batch is no sign that more will follow.
        if demand < MIN_DEMAND || demand <= asked {
            return 0;
        }
        match self.lease.until.checked_sub(now).filter(|left| self.lease.ends_period && *left < HORIZON) {
            // Half as much again as should last the period, so that the lease does not run low once more.
            Some(left) => {
                let wanted = (1.5 * demand as f64 * left as f64 / HORIZON as f64).ceil() as u64;
                wanted.min(demand).saturating_sub(self.lease.balance).max(wanted.min(demand) / 2)
            }
            None => demand,
        }
    }

    /// Records a grant. No block of the lease may be out with a thread.
    pub(super) fn receive(&mut self, request: &TokenRequest, grant: &TokenGrant, sent: Nanos, now: Nanos) {
        if grant.period != self.lease.period {
            self.close_lease();
            let (since, follows) = (sent.max(self.lease.until), self.answered);
            self.lease = Lease { period: grant.period, since, follows, ..Lease::default() };
        }
        self.answered = now;
        if request.reserve.is_some() {
            self.reserve.receive(grant.reserved, sent);
        }
        let lease = &mut self.lease;
        lease.balance += grant.granted;
        lease.until = lease.until.max(sent + nanos(grant.valid_for).max(1));
        lease.ends_period = grant.valid_for < MAX_LEASE;
        lease.low = grant.granted.saturating_sub(request.need).div_ceil(4);
        // The service did not know of credit that was taken during the request, so this grant is not on top of that.
        lease.balance -= self.credit.settle(lease.balance);
        let reserved = self.credit.settle(self.reserve.balance(sent));
        if reserved > 0 && self.reserve.withdraw(sent, reserved) {
            self.reserve.report_soon();
        }

        let after = |delay| now.saturating_add(nanos(delay));
        // A replica that is alone contends with nobody.
        let contended = grant.contended && request.replicas > 1;
        if std::mem::replace(&mut self.contended, contended) != contended && !self.reserve.is_busy(now) {
            self.reserve.report_soon();
        }
        let heard = Heard { left: grant.left, retry_at: after(grant.retry_after), stale_at: after(request.interval) };
        self.credit.receive(heard, contended, request.replicas);
        self.spent = (grant.left < request.least).then(|| Spent {
            least: request.least,
            replicas: request.replicas,
            denial: Denial { retry_at: Some(after(grant.retry_after)), until: after(grant.recheck_after) },
        });
        if let Some(spent) = self.spent.filter(|spent| spent.least == 1) {
            self.demand.pause(now, spent.denial.until);
        }
    }

    /// Forgets what was to be told to a service that may have lost its counters, or counted it already.
    pub(super) fn forget_reports(&mut self) {
        self.refunds.clear();
        self.returned.clear();
        self.reserve.forget();
        self.credit.forget_reports();
    }

    pub(super) fn take_used(&mut self) -> u64 {
        std::mem::take(&mut self.used)
    }

    /// Whether a new lease state would do the same.
    pub(super) fn is_idle(&mut self, now: Nanos) -> bool {
        let holds_nothing = self.lease.balance == 0 && self.reserve.is_empty() && !self.reserve.is_wanted();
        let knows_something = self.is_spent(now) || self.reserve.has_been_tried() && self.credit.is_informed(now);
        holds_nothing && !knows_something && self.demand.recent(now) == 0
    }

    pub(super) fn is_spent(&self, now: Nanos) -> bool {
        self.spent_until(now).is_some()
    }

    pub(super) fn spent_until(&self, now: Nanos) -> Option<Nanos> {
        self.spent.map(|spent| spent.denial.until).filter(|until| now < *until)
    }
}
