//! Keeping the application's panics out of the engine's bookkeeping.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs the application's code at a point where a panic would skip the engine's bookkeeping, or abort in a `Drop`.
pub(crate) fn contain(what: &'static str, code: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(code)).is_err() {
        log(|| tracing::error!(target: "tower_sentinel", "a {what} panicked"));
    }
}

/// Logs from inside a call. A subscriber may panic, as the usual one does on a thread that is ending.
pub(crate) fn log(event: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(event));
}
