//! One recorded call, whichever format it came from.

use tower_sentinel_core::Origin;

use super::{access_log::Request, trace::Traced};

/// Milliseconds: a time since the Unix epoch, or a length of time.
pub(super) type Millis = u64;

/// About the year 2286, which leaves the clock room for any wait and response time.
pub(super) const MAX_TIME: Millis = 10_000_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Trace,
    AccessLog,
}

impl Format {
    pub(super) fn of(first_line: &str) -> Self {
        if first_line.starts_with(['{', '[']) { Self::Trace } else { Self::AccessLog }
    }
}

pub(super) struct Record {
    pub(super) at: Millis,
    pub(super) origin: Option<Origin>,
    pub(super) rt: Millis,
    pub(super) failed: bool,
    pub(super) subject: Subject,
}

pub(super) enum Subject {
    Traced(Traced),
    Request(Request),
}
