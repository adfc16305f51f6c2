//! One recorded call, whichever format it came from.

use tower_sentinel_core::Origin;

use super::{log::Request, trace::Traced};

/// Milliseconds: a time since the Unix epoch, or a length of time.
pub(super) type Millis = u64;

/// About the year 2286, which leaves the clock room for any wait and response time.
pub(super) const MAX_TIME: Millis = 10_000_000_000_000;
pub(super) const MAX_RT: Millis = 366 * 24 * 3_600_000;

pub(super) struct Record {
    pub(super) at: Millis,
    /// Whether `at` is only the start of the second in which the call arrived.
    pub(super) is_coarse: bool,
    pub(super) origin: Option<Origin>,
    pub(super) rt: Millis,
    pub(super) failed: bool,
    pub(super) subject: Subject,
}

pub(super) enum Subject {
    Traced(Traced),
    Request(Request),
}
