//! What is left of a limit.

use crate::base::Nanos;

/// How one limit stands for one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Balance {
    pub(crate) limit: u64,
    pub(crate) used: u64,
    /// How long until it next allows more.
    pub(crate) reset: Nanos,
    /// How long until it allows the call: zero if it does, and the maximum if it never will.
    pub(crate) wait: Nanos,
}

impl Balance {
    /// `room_in` says how long it takes until there is so much room, which there is not now.
    pub(crate) fn new(limit: u64, used: u64, units: u32, room_in: impl Fn(u64) -> Option<Nanos>) -> Self {
        let wait = if used + u64::from(units) <= limit {
            0
        } else {
            room_in(units.into()).map_or(Nanos::MAX, |wait| wait.max(1))
        };
        let reset = match wait {
            _ if wait > 0 && wait < Nanos::MAX => wait,
            _ if used == 0 => 0,
            _ => room_in(limit.saturating_sub(used) + 1).unwrap_or(0),
        };
        Self { limit, used, reset, wait }
    }
}
