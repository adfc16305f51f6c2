//! A call on its way through a chain.

use std::any::Any;

use futures::future::BoxFuture;

use super::{Charge, Paid, Reservation};
use crate::{
    base::{Id, Key, Refusal},
    limit::Ask,
};

/// Which step of which of a call's resources. Its own resource is the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) resource: u32,
    pub(crate) step: u32,
}

/// A check's answer that is not known yet. It is first polled once the call's wait is over.
pub(crate) struct Pending {
    pub(crate) position: Position,
    /// What it asks of a limit.
    pub(crate) charge: Option<Charge>,
    pub(crate) answer: BoxFuture<'static, Result<Option<Reservation>, Refusal>>,
}

/// What the application's slots hold for a call. Reservations go back last first, so a slot's own is then the last.
pub(crate) type Holds = Vec<Box<dyn Any + Send + Sync>>;

/// All that checks have set aside for one call.
#[derive(Default)]
pub(crate) struct Reserved {
    /// In the order in which they were made.
    pub(crate) list: Vec<(Position, Reservation)>,
    /// Whether any is not [quota](Reservation::is_quota), and so must hear of the call's end.
    pub(crate) is_watched: bool,
    /// Whether any [awaits its start](Reservation::awaits_start).
    pub(crate) awaits_start: bool,
    pub(crate) holds: Holds,
    /// What a limit has last refused.
    pub(crate) refused: Option<Charge>,
}

impl Reserved {
    #[inline]
    pub(crate) fn push(&mut self, position: Position, reservation: Reservation) {
        self.is_watched |= !reservation.is_quota();
        self.awaits_start |= reservation.awaits_start();
        self.list.push((position, reservation));
    }
}

/// What a check is told of the admission so far, and where it leaves what it reserves.
pub(crate) struct CheckContext<'a> {
    pub(crate) ask: Ask,
    pub(crate) position: Position,
    /// What the request has already been charged, with the id of the current step.
    pub(crate) earlier: Option<(&'a Paid, Id)>,
    pub(crate) reserved: &'a mut Reserved,
    /// Whether the call is to wait in a queue, and so must take no later place until that is over.
    pub(crate) is_queued: bool,
    /// The fast path has none.
    pub(crate) pending: Option<&'a mut Vec<Pending>>,
}

impl<'a> CheckContext<'a> {
    #[inline]
    pub(crate) fn new(ask: Ask, reserved: &'a mut Reserved, pending: Option<&'a mut Vec<Pending>>) -> Self {
        Self { ask, position: Position::default(), earlier: None, is_queued: false, reserved, pending }
    }

    /// What the call still has to ask of this check for `key`, unless a Layer further out has asked all of it.
    #[inline]
    pub(crate) fn owed(&self, ask: Ask, key: Key) -> Option<Ask> {
        match self.earlier.and_then(|(receipt, step)| receipt.find(step, key)) {
            None => Some(ask),
            Some(paid) => (paid < ask.units).then(|| Ask { units: ask.units - paid, ..ask }),
        }
    }

    /// Whether an earlier check has the call wait.
    pub(crate) fn must_wait(&self) -> bool {
        self.ask.wait > 0 || self.pending.as_ref().is_some_and(|pending| !pending.is_empty())
    }

    #[inline]
    pub(crate) fn reserve(&mut self, reservation: Reservation) {
        self.reserved.push(self.position, reservation);
    }

    /// Leaves the check's answer for later. Only a call that [can wait](Ask::can_wait) may be given one.
    pub(crate) fn defer(
        &mut self,
        charge: Option<Charge>,
        answer: impl Future<Output = Result<Option<Reservation>, Refusal>> + Send + 'static,
    ) {
        debug_assert!(self.ask.can_wait);
        let pending = self.pending.as_mut().expect("only `Check::check` defers");
        pending.push(Pending { position: self.position, charge, answer: Box::pin(answer) });
    }
}
