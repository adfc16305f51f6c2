//! A call that has been refused.

use std::sync::Arc;

use super::Pooled;
use crate::{
    base::Refusal,
    chain::{Position, Step},
    engine::{Cache, LocalResource},
    slots::AnyCheck,
};

/// Which step of which resource has refused a call, and what it said. It keeps the call's state, so it is made for free.
pub(crate) struct Refused(pub(crate) Pooled);

impl Refused {
    /// One for a call that goes on without it, as when a listener is told.
    pub(super) fn new(local: &Arc<LocalResource>, step: u32, refusal: Refusal) -> Self {
        let mut state = Cache::call(local.clone());
        state.refusal = (Position { resource: 0, step }, refusal);
        Self(state)
    }

    #[inline]
    pub(crate) fn local(&self) -> &Arc<LocalResource> {
        &self.0.resources.get(self.0.refusal.0.resource).local
    }

    #[inline]
    pub(crate) fn step(&self) -> &Step<AnyCheck> {
        self.0.resources.step(self.0.refusal.0)
    }

    #[inline]
    pub(crate) fn refusal(&self) -> Refusal {
        self.0.refusal.1
    }
}

impl Clone for Refused {
    fn clone(&self) -> Self {
        Self::new(self.local(), self.0.refusal.0.step, self.refusal())
    }
}
