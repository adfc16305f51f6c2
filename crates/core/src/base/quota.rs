//! What is left of a limit.

use std::time::Duration;

use crate::base::Nanos;

/// The state of one rate limit, as `RateLimit` response headers report it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quota {
    /// How many calls the limit allows when none of it is used.
    pub limit: u64,
    /// How many it allows now.
    pub remaining: u64,
    /// How long until it next allows more. It is zero if none is used.
    pub reset: Duration,
}

impl Quota {
    pub(crate) fn new(limit: u64, used: u64, reset_in: Nanos) -> Self {
        let reset = Duration::from_nanos(if used == 0 { 0 } else { reset_in });
        Self { limit, remaining: limit.saturating_sub(used), reset }
    }
}
