//! One recorded call, whichever format it came from.

use smol_str::SmolStr;
use tower_sentinel_core::{Arg, Origin};

/// Milliseconds: a time since the Unix epoch, or a length of time.
pub(super) type Millis = u64;

pub(super) struct Record {
    pub(super) at: Millis,
    pub(super) resource: SmolStr,
    pub(super) origin: Option<Origin>,
    pub(super) rt: Millis,
    pub(super) failed: bool,
    pub(super) details: Details,
}

pub(super) enum Details {
    Traced { entrance: Option<SmolStr>, count: u32, prioritized: bool, inbound: bool, args: Vec<Arg<'static>> },
}
