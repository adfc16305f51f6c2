//! What the code that `#[sentinel_resource]` writes needs. It may change in any release.
//!
//! The traits here exist for their error messages, and to choose by type where a macro sees only tokens.

mod answer;
mod name;
mod outcome;
#[cfg(feature = "axum")]
mod response;

pub use tower_sentinel_core::__Site as Site;

#[cfg(feature = "axum")]
pub use self::response::{respond, respond_to, responding, responding_ok};
pub use self::{
    answer::{block_as_error, keep, or_timed_out, recoverable, refuse, timing},
    name::function_path,
    outcome::{by_type, either, outcome_by},
};
use crate::{Arg, Call, ToArg};

#[inline]
pub fn arg<T: ToArg + ?Sized>(value: &T) -> Arg<'_> {
    value.to_arg()
}

/// A count that does not fit is more than any limit, never less.
#[inline]
pub fn units(count: impl TryInto<u32>) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

#[inline]
pub fn prioritize(call: Call<'_>, prioritized: bool) -> Call<'_> {
    if prioritized { call.prioritized() } else { call }
}
