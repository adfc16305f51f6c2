//! A flag for what is done only once, such as a warning.

use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Default)]
pub(super) struct Once(AtomicBool);

impl Once {
    #[inline]
    pub(super) fn is_spent(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// True the first time. Later calls write nothing.
    #[inline]
    pub(super) fn spend(&self) -> bool {
        !self.is_spent() && !self.0.swap(true, Ordering::Relaxed)
    }
}
