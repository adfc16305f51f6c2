//! The application's code, as the engine holds it.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use arc_swap::ArcSwapOption;

/// A listener or a slot. It can be dropped with its `Sentinel`, though idle threads' caches still point here.
pub(crate) struct Hook<T: ?Sized>(ArcSwapOption<Box<T>>);

impl<T: ?Sized> Hook<T> {
    pub(crate) fn new(hook: Box<T>) -> Arc<Self> {
        Arc::new(Self(ArcSwapOption::from_pointee(hook)))
    }

    pub(crate) fn with<R>(&self, run: impl FnOnce(&T) -> R) -> Option<R> {
        self.0.load().as_deref().map(|hook| run(hook))
    }

    pub(crate) fn close(&self) {
        self.0.store(None);
    }
}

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
