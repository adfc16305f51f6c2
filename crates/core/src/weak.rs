//! A handle for background work that should end with its `Sentinel`.

use std::sync::{Arc, Weak, atomic::Ordering};

use futures::channel::oneshot;
use parking_lot::Mutex;

use crate::{Sentinel, engine::Engine};

/// Refers to a [`Sentinel`] without keeping it alive.
#[derive(Debug)]
pub struct WeakSentinel(Weak<Engine>);

impl WeakSentinel {
    /// Also gives a future that ends when the last clone of `sentinel` is dropped.
    pub fn new(sentinel: &Sentinel) -> (Self, impl Future<Output = ()> + Send + use<>) {
        let (sender, dropped) = oneshot::channel();
        let mut waiting = sentinel.engine.dependents.0.lock();
        waiting.retain(|sender| !sender.is_canceled());
        waiting.push(sender);
        (Self(Arc::downgrade(&sentinel.engine)), async { _ = dropped.await })
    }

    /// The `Sentinel`, while any clone of it lives.
    pub fn upgrade(&self) -> Option<Sentinel> {
        self.0.upgrade().filter(|engine| engine.handles.load(Ordering::Relaxed) > 0).map(Sentinel::from_engine)
    }
}

/// Those who wait for an engine's last `Sentinel` to be dropped.
#[derive(Default)]
pub(crate) struct Dependents(Mutex<Vec<oneshot::Sender<()>>>);

impl Dependents {
    pub(crate) fn wake(&self) {
        // A waker may do anything, so the senders are dropped outside the lock.
        let _senders = std::mem::take(&mut *self.0.lock());
    }
}
