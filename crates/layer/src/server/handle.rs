//! A reference to a Layer's shared state that is cheap to clone.
//!
//! A router clones its service for each request, calls it and drops it, all on one thread. A plain `Arc` would have every
//! thread write one reference count twice for each request, so a thread keeps the clone it last used for its next request.

use std::{any::Any, cell::Cell, ops::Deref, ptr, sync::Arc};

thread_local! {
    static SPARE: Cell<Option<Arc<dyn Any + Send + Sync>>> = const { Cell::new(None) };
}

pub(super) struct Handle<T: Send + Sync + 'static> {
    /// It is only taken on drop.
    shared: Option<Arc<T>>,
    /// Whether this clone has served a request. A router's own service never has.
    used: bool,
}

impl<T: Send + Sync + 'static> Handle<T> {
    pub(super) fn new(shared: Arc<T>) -> Self {
        Self { shared: Some(shared), used: false }
    }

    /// Notes that this clone has served a request, and so is likely to be followed by another.
    #[inline]
    pub(super) fn mark_used(&mut self) {
        self.used = true;
    }

    /// Takes the thread's spare if it is a clone of this.
    #[inline]
    fn take_spare(&self) -> Option<Arc<T>> {
        let take = |slot: &Cell<Option<Arc<dyn Any + Send + Sync>>>| {
            let spare = slot.take()?;
            if ptr::addr_eq(Arc::as_ptr(&spare), Arc::as_ptr(self)) {
                return spare.downcast().ok();
            }
            slot.set(Some(spare));
            None
        };
        SPARE.try_with(take).ok()?
    }
}

impl<T: Send + Sync + 'static> Deref for Handle<T> {
    type Target = Arc<T>;

    #[inline]
    fn deref(&self) -> &Arc<T> {
        self.shared.as_ref().expect("it is only taken on drop")
    }
}

impl<T: Send + Sync + 'static> Clone for Handle<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self { shared: Some(self.take_spare().unwrap_or_else(|| Arc::clone(self))), used: false }
    }
}

impl<T: Send + Sync + 'static> Drop for Handle<T> {
    /// When the router's own service goes, so does this thread's spare. Other threads drop theirs when they next serve a
    /// request through any Layer, or when they end.
    #[inline]
    fn drop(&mut self) {
        if self.used {
            let _replaced = SPARE.try_with(|slot| slot.replace(self.shared.take().map(|shared| shared as _)));
        } else {
            drop(self.take_spare());
        }
    }
}
