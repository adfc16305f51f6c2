//! What a check has set aside for one call.

use crate::{
    base::{Key, Nanos},
    limit::Ask,
};

/// What a check has set aside for one call. It means something only to that check.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Reservation {
    /// Quota, tokens or a pacing turn.
    Quota(Charge),
    /// A place among the calls that run at once in the fleet.
    Slot { key: Key },
    /// A place among the calls that run at once. See [`Grant::queued`](crate::limit::Grant::queued).
    Place { key: Key, queued: bool },
    /// Nothing, but the check is to hear how the call ends, as that of the system's response time is.
    Watch,
    /// A breaker's leave to run.
    Breaker(BreakerCall),
    /// A place under an adaptive limit, until the response begins.
    Permit(Ticket),
    /// What a slot of the application's holds for this origin, which is in the call's [`Holds`](super::Holds).
    Custom { origin: Key },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Charge {
    pub(crate) key: Key,
    pub(crate) units: u32,
    /// The time against which it was counted.
    pub(crate) at: Nanos,
    /// See [`Ask::tier`].
    pub(crate) tier: u8,
}

impl Charge {
    #[inline]
    pub(crate) fn new(key: Key, ask: &Ask) -> Self {
        Self { key, units: ask.units, at: ask.now, tier: ask.tier }
    }

    /// The same again, at `now`.
    #[inline]
    pub(crate) fn ask(&self, now: Nanos) -> Ask {
        Ask { tier: self.tier, ..Ask::new(now, self.units) }
    }
}

/// A call that a breaker has admitted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BreakerCall {
    /// When it was due to start.
    pub(crate) start: Nanos,
    /// When its response time counts from, while it is [listed](Progress::Listed).
    pub(crate) since: Nanos,
    /// Which breaker, where one check has many.
    pub(crate) key: Key,
    pub(crate) is_probe: bool,
    pub(crate) progress: Progress,
}

impl BreakerCall {
    #[inline]
    pub(crate) fn new(start: Nanos, is_probe: bool) -> Self {
        Self { start, since: start, key: Key::NO_VALUE, is_probe, progress: Progress::Untimed }
    }
}

/// What a breaker knows of a call so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    /// The breaker does not care how long it takes.
    Untimed,
    /// Its response time is not running yet, or not just now.
    Unlisted,
    /// It is among the calls that can become overdue.
    Listed { stripe: u8 },
    /// If it is bad, that may be the doing of its caller, or of one endpoint among several.
    Excused,
    /// The breaker has counted it.
    Judged,
}

/// How a call took its place under an adaptive limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    pub(crate) since: Nanos,
    /// The calls that were running then, itself included.
    pub(crate) concurrency: u32,
    /// The cohort that measures it.
    pub(crate) cohort: Option<u16>,
    /// Its caller, if that is told apart from the others.
    pub(crate) caller: Option<u16>,
    /// The nanoseconds for which it has kept a thread, if that is to be measured.
    pub(crate) busy: Option<f32>,
}

impl Reservation {
    /// Whether a call that runs uses it up, so that its check need hear no more.
    #[inline]
    pub(crate) fn is_quota(&self) -> bool {
        matches!(self, Self::Quota(_))
    }

    /// Whether its check has something to do when the call starts.
    #[inline]
    pub(crate) fn awaits_start(&self) -> bool {
        match self {
            Self::Breaker(call) => call.is_probe || call.progress == Progress::Unlisted,
            _ => matches!(self, Self::Place { queued: true, .. }),
        }
    }

    /// Whether it is held for as long as the response streams.
    #[inline]
    pub(crate) fn outlasts_response(&self) -> bool {
        matches!(self, Self::Place { .. } | Self::Slot { .. } | Self::Custom { .. })
    }

    /// The key that it is for, and how much of a call's size it covers.
    #[inline]
    pub(crate) fn covers(&self) -> (Key, u32) {
        match self {
            Self::Quota(charge) => (charge.key, charge.units),
            Self::Place { key, .. } | Self::Slot { key } | Self::Custom { origin: key } => (*key, u32::MAX),
            Self::Watch | Self::Breaker(_) | Self::Permit(_) => (Key::NO_VALUE, u32::MAX),
        }
    }
}
