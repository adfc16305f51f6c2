//! The arithmetic of one counter on one replica: what it has leased, what it owes, and what to ask for next.
//!
//! A lease is counted in one period of the service's clock. It serves only calls that arrived before that period
//! can have ended, timed from when the request was sent, so the fleet's clocks need not agree.

use std::time::Duration;

use super::{
    TokenGrant, TokenRequest,
    demand::{Demand, HORIZON},
};
use crate::{
    clock::{Nanos, nanos},
    limit::Denial,
};

/// Unused quota goes back to the fleet after this long at most.
pub(super) const MAX_LEASE: Duration = Duration::from_millis(500);
/// Under this limit nothing is leased ahead, so no call is refused for quota that sits on another replica.
const MIN_LEASED_LIMIT: u64 = 100;
/// A lease for fewer calls than this saves little, and needs a request to refund it.
const MIN_DEMAND: u64 = 4;

#[derive(Debug, Default)]
pub(super) struct Ledger {
    lease: Lease,
    refunds: Vec<(u64, u64)>,
    /// Used by calls that could not wait, and not yet reported.
    debt: u64,
    /// The same, in the request that is under way.
    reported_debt: u64,
    /// The room that the service last had, and until when that says anything.
    room: Option<(u64, Nanos)>,
    spent: Option<Spent>,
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

impl Ledger {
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

    /// Admits a call that cannot wait, if the unreported ones stay within this replica's part of the room.
    pub(super) fn borrow(&mut self, now: Nanos, units: u64, capacity: u64, replicas: u32) -> bool {
        let room = self.room.filter(|(_, until)| now < *until).map_or(capacity, |(room, _)| room);
        let owed = self.debt + self.reported_debt;
        let fits = units <= room && (owed == 0 || owed + units <= room.div_ceil(replicas.into()));
        if fits {
            self.debt += units;
            self.used += units;
        }
        fits
    }

    pub(super) fn give_back(&mut self, units: u64, stamp: Nanos) {
        self.used = self.used.saturating_sub(units);
        if self.debt >= units {
            self.debt -= units;
        } else if (self.lease.since..self.lease.until.max(self.lease.since + 1)).contains(&stamp) {
            self.lease.balance += units;
        }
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
        self.reported_debt = std::mem::take(&mut self.debt);
        request.debt = self.reported_debt;
        let has_room = self.spent(now, request.least, request.replicas).is_none();
        if std::mem::take(&mut self.hungry) && has_room && request.limit >= MIN_LEASED_LIMIT {
            request.spare = self.spare(now, request.need + request.debt);
        }
        request.need + request.debt + request.spare > 0 || !request.refunds.is_empty()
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

    /// Books a grant. No block of the lease may be out with a thread.
    pub(super) fn receive(&mut self, request: &TokenRequest, grant: &TokenGrant, sent: Nanos, now: Nanos) {
        if grant.period != self.lease.period {
            self.close_lease();
            self.lease = Lease { period: grant.period, since: sent.max(self.lease.until), ..Lease::default() };
        }
        // Calls that borrowed meanwhile are paid for out of what the waiting ones do not need.
        let repaid = self.debt.min(grant.granted.saturating_sub(request.need));
        (self.debt, self.reported_debt) = (self.debt - repaid, 0);
        let lease = &mut self.lease;
        lease.balance += grant.granted - repaid;
        lease.until = lease.until.max(sent + nanos(grant.valid_for).max(1));
        lease.ends_period = grant.valid_for < MAX_LEASE;
        lease.low = grant.granted.saturating_sub(request.need).div_ceil(4);

        let after = |delay| now.saturating_add(nanos(delay));
        self.spent = (grant.left < request.least).then(|| Spent {
            least: request.least,
            replicas: request.replicas,
            denial: Denial { retry_at: Some(after(grant.retry_after)), until: after(grant.recheck_after) },
        });
        self.room = self.spent.is_none().then_some((grant.left, after(grant.valid_for)));
        if let Some(spent) = self.spent.filter(|spent| spent.least == 1) {
            self.demand.pause(now, spent.denial.until);
        }
    }

    /// Forgets what was to be told to a service that may have lost its counters, or counted it already.
    pub(super) fn forget_reports(&mut self) {
        (self.refunds, self.debt, self.reported_debt, self.room) = (Vec::new(), 0, 0, None);
    }

    pub(super) fn take_used(&mut self) -> u64 {
        std::mem::take(&mut self.used)
    }

    /// Whether a new ledger would do the same.
    pub(super) fn is_idle(&mut self, now: Nanos) -> bool {
        self.lease.balance == 0 && !self.is_spent(now) && self.demand.recent(now) == 0
    }

    pub(super) fn is_spent(&self, now: Nanos) -> bool {
        self.spent.is_some_and(|spent| now < spent.denial.until)
    }
}
