//! For background work that should end with its `Sentinel`.

use std::sync::{Arc, Weak, atomic::Ordering};

use futures::channel::oneshot;

use super::Sentinel;
use crate::engine::Engine;

/// Refers to a [`Sentinel`] without keeping it alive.
#[derive(Debug)]
pub struct WeakSentinel(Weak<Engine>);

impl Sentinel {
    /// This `Sentinel`'s one value of the type `T`, by which separate crates that serve it can find each other.
    ///
    /// It lasts as long as the `Sentinel`, so it must not hold a clone of that.
    pub fn extension<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let mut extensions = self.engine.extensions.lock();
        let found = extensions.iter().find_map(|extension| extension.clone().downcast().ok());
        found.unwrap_or_else(|| {
            let made = Arc::<T>::default();
            extensions.push(made.clone());
            made
        })
    }
}

impl WeakSentinel {
    /// Also gives a future that ends when `sentinel` is shut down, or its last clone is dropped.
    pub fn new(sentinel: &Sentinel) -> (Self, impl Future<Output = ()> + Send + use<>) {
        let (sender, dropped) = oneshot::channel();
        let mut waiting = sentinel.engine.dependents.lock();
        waiting.retain(|sender| !sender.is_canceled());
        waiting.push(sender);
        (Self(Arc::downgrade(&sentinel.engine)), async { _ = dropped.await })
    }

    /// The `Sentinel`, while any clone of it lives.
    pub fn upgrade(&self) -> Option<Sentinel> {
        let engine = self.0.upgrade()?;
        engine
            .handles
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |count| (count > 0).then_some(count + 1))
            .ok()?;
        Some(Sentinel { engine })
    }
}
