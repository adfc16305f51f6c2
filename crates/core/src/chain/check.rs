//! What every check does.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::{CallInfo, Charge, CheckContext, Holds, LoadedRule, Reservation};
use crate::{
    base::{Balance, Clock, Exit, Key, Nanos, Origin, Refusal},
    rules::Counts,
};

/// The compiled form of one rule, or a slot of the application's.
///
/// Each reservation that [`check`](Self::check) makes is followed either by [`undo`](Self::undo), or by
/// [`start`](Self::start), [`respond`](Self::respond), [`complete`](Self::complete) and [`release`](Self::release) in
/// that order. Those four are left out for [quota](Reservation::is_quota), which a call that runs simply uses up.
#[expect(unused_variables)]
pub(crate) trait Check {
    /// Admits the call and reserves what it needs, or refuses it.
    fn check(&self, call: &CallInfo<'_>, cx: &mut CheckContext<'_>) -> Result<Applied, Refusal>;

    /// The fast path: [`check`](Self::check), where that is simple and gives no wait. Otherwise it does nothing.
    ///
    /// The call has no request, and no Layer further out has charged it.
    fn try_check(&self, call: &CallInfo<'_>, cx: &mut CheckContext<'_>) -> Option<Result<(), Refusal>> {
        None
    }

    /// The call will not run: a later check refused it, or it was dropped while it waited.
    fn undo(&self, reservation: Reservation, holds: &mut Holds) {}

    /// The call's wait is over, and it runs. Only a reservation that [awaits this](Reservation::awaits_start) comes here.
    fn start(&self, reservation: Reservation) {}

    /// The call's response time starts, pauses or goes on.
    fn time(&self, reservation: &mut Reservation, stopwatch: Stopwatch) {}

    /// The call's response time is known. Its outcome may not be, and is then given as a success.
    fn respond(&self, reservation: &mut Reservation, now: Nanos, exit: &Exit) {}

    /// The call's outcome is known. Its response may still be streaming.
    fn complete(&self, reservation: Reservation, call: &CallInfo<'_>, now: Nanos, exit: &Exit) {}

    /// The call is over.
    fn release(&self, reservation: Reservation, holds: &mut Holds, call: &CallInfo<'_>, exit: &Exit) {}

    /// All three, for the usual call, which does not stream.
    #[inline]
    fn exit(&self, mut reservation: Reservation, holds: &mut Holds, call: &CallInfo<'_>, now: Nanos, exit: &Exit) {
        self.respond(&mut reservation, now, exit);
        self.complete(reservation, call, now, exit);
        self.release(reservation, holds, call, exit);
    }

    /// Takes over the state of the check that this one replaces in a reload.
    fn inherit(&mut self, old: &Self, unchanged: bool, now: Nanos) {}

    /// Frees the state that callers can grow, because the `Sentinel` is gone.
    fn close(&self) {}

    /// Frees the state of idle keys.
    fn tidy(&self, now: Nanos) {}

    /// Whether the `unlisted` name has state here that it would lose if it got a node of its own.
    fn keeps(&self, unlisted: &str, now: Nanos) -> bool {
        false
    }

    /// What the engine and the adapters must supply.
    fn needs(&self) -> Needs {
        Needs::default()
    }

    /// The key of the one origin that the check is about, if it is. Other origins' calls can then pass over it.
    fn sole_origin(&self) -> Option<Key> {
        None
    }

    /// The looser rules that this check makes redundant.
    fn covered(&self) -> &[Arc<LoadedRule>] {
        &[]
    }

    /// Whether [`check`](Self::check) would apply to `call`.
    fn applies_to(&self, call: &CallInfo<'_>) -> bool {
        true
    }

    /// What a call uses of it, if it limits a rate.
    fn counts(&self) -> Option<Counts> {
        None
    }

    /// Visits what `call` would be charged, each with the caller's text that it is for, or none if it is for all.
    fn charges(&self, call: &CallInfo<'_>, now: Nanos, visit: &mut dyn FnMut(Charge, Option<&str>)) {}

    /// How its limit stands for one more `charge`, as far as this process knows.
    fn balance(&self, charge: &Charge, now: Nanos) -> Option<Balance> {
        None
    }

    /// Corrects the `charge` of a call from `origin` that has run.
    fn adjust(&self, charge: &Charge, by: i64, now: Nanos, origin: Option<&Origin>) {}

    /// What keeps the state that is needed to adjust `charge`, however late and whatever other keys come.
    fn pin(&self, charge: &Charge) -> Option<Pin> {
        None
    }

    /// Brings the count of a charge's key up to date, and first clears it if it `resets`. If that is done elsewhere,
    /// the future says whether it was.
    fn refresh(&self, charge: &Charge, text: Option<&str>, resets: bool) -> Option<BoxFuture<'static, bool>> {
        None
    }

    /// The values that it has refused most lately, most first.
    fn most_refused(&self, now: Nanos) -> Vec<(String, u64)> {
        Vec::new()
    }
}

pub(crate) type Pin = Arc<dyn Send + Sync>;

/// Whether a check that does not refuse a call was about it at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Applied {
    Yes,
    No,
}

/// How a call's response time is running.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Stopwatch {
    Running {
        since: Nanos,
    },
    /// The call is waiting for its caller.
    Paused,
    /// It may wait for its caller, and nobody can tell when.
    Unreliable,
}

/// What a check, or a whole chain, needs of a call.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Needs {
    pub(crate) timing: Timing,
    pub(crate) args: ArgUse,
    /// Whether it reads the [`GatewayRequest`](super::GatewayRequest).
    pub(crate) request: bool,
    /// The number of limits on a rate.
    pub(crate) rates: u8,
}

impl Needs {
    pub(crate) fn timing(timing: Timing) -> Self {
        Self { timing, ..Self::default() }
    }

    pub(crate) fn and(self, other: Self) -> Self {
        let (timing, args) = (self.timing.max(other.timing), self.args.max(other.args));
        Self { timing, args, request: self.request || other.request, rates: self.rates.saturating_add(other.rates) }
    }
}

/// How well a call is timed, cheapest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timing {
    /// Well enough to choose a bucket.
    #[default]
    Coarse,
    /// Its arrival is precise.
    Arrival,
    /// Its response time is too, and never comes from a sample.
    Response,
}

impl Timing {
    #[inline]
    pub(crate) fn read(self, clock: &Clock) -> Nanos {
        if self == Self::Coarse { clock.coarse_nanos() } else { clock.nanos() }
    }
}

/// What rules and slots do with a call's arguments, least first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ArgUse {
    /// Nothing reads them, so an adapter need not find them.
    #[default]
    Unread,
    /// Only shadow rules read them.
    Watched,
    /// They can get the call refused.
    Checked,
}
