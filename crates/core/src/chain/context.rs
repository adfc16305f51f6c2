//! A call on its way through a chain.

use futures::future::BoxFuture;

use super::{Receipt, Reservation};
use crate::{
    base::{Id, Key, Refusal},
    limit::Ask,
};

/// Which step of which of a call's resources. Its own resource is the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) resource: usize,
    pub(crate) step: usize,
}

/// A check's answer that is not known yet. It is first polled once the call's wait is over.
pub(crate) struct Pending {
    pub(crate) position: Position,
    pub(crate) answer: BoxFuture<'static, Result<Option<Reservation>, Refusal>>,
}

/// What a check is told of the admission so far, and where it leaves what it reserves.
pub(crate) struct CheckContext<'a> {
    pub(crate) ask: Ask,
    pub(crate) position: Position,
    /// What the request has already been charged, with the id of the current step.
    pub(crate) earlier: Option<(&'a Receipt, Id)>,
    pub(crate) reservations: &'a mut Vec<(Position, Reservation)>,
    pub(crate) pending: &'a mut Vec<Pending>,
}

impl CheckContext<'_> {
    /// What the call still has to ask of this check for `key`, unless a Layer further out has asked all of it.
    #[inline]
    pub(crate) fn owed(&self, key: Key) -> Option<Ask> {
        match self.earlier.and_then(|(receipt, step)| receipt.find(step, key)) {
            None => Some(self.ask),
            Some(paid) => (paid < self.ask.units).then(|| Ask { units: self.ask.units - paid, ..self.ask }),
        }
    }

    #[inline]
    pub(crate) fn reserve(&mut self, reservation: Reservation) {
        self.reservations.push((self.position, reservation));
    }

    /// Leaves the check's answer for later. Only a call that [can wait](Ask::can_wait) may be given one.
    pub(crate) fn defer(
        &mut self,
        answer: impl Future<Output = Result<Option<Reservation>, Refusal>> + Send + 'static,
    ) {
        debug_assert!(self.ask.can_wait);
        self.pending.push(Pending { position: self.position, answer: Box::pin(answer) });
    }
}
