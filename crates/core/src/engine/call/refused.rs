//! A call that has been refused.

use std::sync::Arc;

use super::{Charged, Pooled};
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

    /// What the limit that refuses the call for longest was asked, if a limit has refused it.
    pub(crate) fn charged(&self) -> Option<Charged> {
        let own = || Some(self.0.charged(self.0.refusal.0, self.0.reserved.refused?));
        self.0.longest_refusal.as_deref().cloned().or_else(own)
    }
}

impl Clone for Refused {
    fn clone(&self) -> Self {
        let mut copy = Self::new(self.local(), self.0.refusal.0.step, self.refusal());
        (copy.0.reserved.refused, copy.0.longest_refusal) = (self.0.reserved.refused, self.0.longest_refusal.clone());
        copy
    }
}
