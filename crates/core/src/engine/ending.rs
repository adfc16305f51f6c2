//! Using the registry's maps on a thread that is ending.
//!
//! They have a thread-local of their own, and panic once it is destroyed. In the destructor of another thread-local, where
//! an application may well make a call, that aborts the process. Only reading through `pin_owned` always works.

use std::{panic::resume_unwind, thread};

/// Whether the maps' thread-local may be gone.
///
/// Ask right before each use of it. The witness is then made together with it, and destroyed together with it.
#[inline]
pub(super) fn is_ending() -> bool {
    struct Witness;

    impl Drop for Witness {
        fn drop(&mut self) {}
    }

    std::thread_local!(static WITNESS: Witness = const { Witness });
    WITNESS.try_with(|_| ()).is_err()
}

/// Runs `change`, which writes to the maps. A thread that is ending borrows another for it.
pub(super) fn on_live_thread<R: Send>(change: impl FnOnce() -> R + Send) -> R {
    // Windows starts no thread while another runs its destructors, so there the wait would never end.
    if !is_ending() || cfg!(windows) {
        return change();
    }
    thread::scope(|scope| scope.spawn(change).join()).unwrap_or_else(|panic| resume_unwind(panic))
}
