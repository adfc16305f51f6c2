//! What calls have been charged, apart from the calls: for settling later, and for reading what is left.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{CallState, Input};
use crate::{
    base::{Balance, Nanos, Origin},
    chain::{Charge, Check, Paid, Position, Reach, Reservation, Step},
    engine::LocalResource,
    rules::Counts,
    slots::AnyCheck,
};

/// A charge, with the step that it is of.
#[derive(Clone)]
pub(crate) struct Charged {
    pub(crate) local: Arc<LocalResource>,
    pub(super) position: Position,
    pub(crate) charge: Charge,
}

impl Charged {
    #[inline]
    pub(crate) fn step(&self) -> &Step<AnyCheck> {
        &self.local.chain.steps[self.position.step as usize]
    }

    #[inline]
    pub(crate) fn now(&self) -> Nanos {
        self.local.chain.needs.timing.read(&self.local.clock)
    }

    #[inline]
    pub(crate) fn balance(&self) -> Option<Balance> {
        self.step().check.balance(&self.charge, self.now())
    }

    pub(crate) fn is_with(&self, other: &Self) -> bool {
        self.step().id == other.step().id && self.charge.key == other.charge.key
    }
}

/// Makes the charges of each limit that counts cost add up to `cost`. More counts now, and less comes off the latest.
pub(crate) fn settle(
    charges: &mut Vec<Charged>,
    cost: u32,
    origin: Option<&Origin>,
    is_wanted: impl Fn(&Charged) -> bool,
) {
    charges.sort_by_key(|one| (one.step().id.get(), one.charge.key.get(), one.charge.at));
    let mut added = Vec::new();
    for of_limit in charges.chunk_by_mut(Charged::is_with) {
        let (local, step, now) = (of_limit[0].local.clone(), of_limit[0].position.step, of_limit[0].now());
        let check = &local.chain.steps[step as usize].check;
        if check.counts() != Some(Counts::Cost) || !is_wanted(&of_limit[0]) {
            continue;
        }
        let mut owed = i64::from(cost) - of_limit.iter().map(|one| i64::from(one.charge.units)).sum::<i64>();
        if owed > 0 {
            check.adjust(&of_limit[0].charge, owed, now, origin);
            match of_limit {
                // A stream may settle at every token, so the list is kept short. A refund is then only dated early.
                [_, _, _, .., last] => last.charge.units += owed as u32,
                _ => added.push(Charged {
                    charge: Charge { units: owed as u32, at: now, ..of_limit[0].charge },
                    ..of_limit[0].clone()
                }),
            }
        }
        for one in of_limit.iter_mut().rev() {
            let refund = (-owed).min(one.charge.units.into());
            if refund > 0 {
                if !local.engine.resets.has_cleared(one) {
                    check.adjust(&one.charge, -refund, now, origin);
                }
                (one.charge.units, owed) = (one.charge.units - refund as u32, owed + refund);
            }
        }
    }
    charges.append(&mut added);
}

impl CallState {
    #[inline]
    pub(super) fn charged(&self, position: Position, charge: Charge) -> Charged {
        Charged { local: self.resources.get(position.resource).local.clone(), position, charge }
    }

    #[inline]
    pub(crate) fn charges(&self) -> impl Iterator<Item = Charged> {
        self.reserved.list.iter().filter_map(|(position, reservation)| match reservation {
            Reservation::Quota(charge) => Some(self.charged(*position, *charge)),
            _ => None,
        })
    }

    /// Whether `charged` is the call's own, or is on a resource that it enters by its name and not as a group.
    pub(crate) fn is_charged(&self, charged: &Charged) -> bool {
        self.charges().any(|own| own.is_with(charged))
            || self.resources.iter().any(|entered| entered.reach > Reach::Named && entered.local.id == charged.local.id)
    }

    pub(crate) fn settle(&mut self, cost: u32) {
        let mut charges = Vec::from_iter(self.charges());
        settle(&mut charges, cost, self.origin.as_ref(), |_| true);
        self.reserved.list.retain(|(_, reservation)| !reservation.is_quota());
        self.reserved.list.extend(charges.iter().map(|one| (one.position, Reservation::Quota(one.charge))));
    }

    /// Visits what the call would be charged by each limit that can refuse it, with the caller's text that that is for.
    pub(crate) fn visit_charges(&self, input: &Input<'_>, mut visit: impl FnMut(Charged, Option<&str>)) {
        let now = self.now();
        self.visit_steps(input, |position, step, call| {
            if !step.shadow {
                step.check.charges(call, now, &mut |charge, text| visit(self.charged(position, charge), text));
            }
        });
    }

    /// Makes the refusal of a rate limit last until every other one has room too, those of Layers further out included.
    #[cold]
    pub(super) fn extend_refusal(&mut self, input: &Input<'_>) {
        let (position, refused) = (self.refusal.0, self.reserved.refused.map(|charge| charge.key));
        let mut others = SmallVec::<[Charged; 4]>::new();
        self.visit_charges(input, |other, _| {
            others.extend(((other.position, Some(other.charge.key)) != (position, refused)).then_some(other))
        });
        self.outlast(others.iter().chain(input.receipt.iter().flat_map(|bill| &bill.charges)));
    }

    /// The same, for these `others`.
    pub(super) fn outlast<'a>(&mut self, others: impl IntoIterator<Item = &'a Charged>) {
        let can_refuse = |step: &Step<AnyCheck>| step.is_rate() && !step.shadow;
        if self.refusal.1.retry_after == 0 || !can_refuse(self.resources.step(self.refusal.0)) {
            return;
        }
        let waits = others
            .into_iter()
            .filter(|other| can_refuse(other.step()))
            .filter_map(|other| Some((other.balance()?.wait, other)));
        if let Some((wait, other)) =
            waits.max_by_key(|(wait, _)| *wait).filter(|(wait, _)| *wait > self.refusal.1.retry_after)
        {
            (self.refusal.1.retry_after, self.longest_refusal) =
                (if wait == Nanos::MAX { 0 } else { wait }, Some(Box::new(other.clone())));
        }
    }
}

/// What one request has been charged so far.
#[derive(Clone, Default)]
pub(crate) struct Bill {
    pub(crate) paid: Paid,
    pub(crate) charges: SmallVec<[Charged; 1]>,
}
