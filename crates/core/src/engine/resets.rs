//! When callers' counts were last reset, so that an earlier call's refund does not come off a later call's use.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use parking_lot::Mutex;

use super::Charged;
use crate::{
    base::{Key, MILLISECOND, Nanos},
    chain::Check,
};

/// Longer than a call runs.
const KEPT_FOR: Nanos = 86_400_000 * MILLISECOND;

#[derive(Default)]
pub(crate) struct Resets {
    /// Spares most refunds the lock.
    latest: AtomicU64,
    times: Mutex<HashMap<(Key, Key), Nanos>>,
}

impl Resets {
    pub(crate) fn note(&self, reset: &Charged) {
        let (times, now) = (&mut *self.times.lock(), reset.charge.at);
        if times.len() == times.capacity() {
            times.retain(|_, time| now.saturating_sub(*time) < KEPT_FOR);
        }
        times.insert(resource_and_caller(reset), now);
        self.latest.fetch_max(now, Relaxed);
    }

    pub(super) fn has_cleared(&self, charged: &Charged) -> bool {
        let is_later = |time: &Nanos| charged.charge.at < *time;
        is_later(&self.latest.load(Relaxed))
            && self.times.lock().get(&resource_and_caller(charged)).is_some_and(is_later)
    }
}

fn resource_and_caller(charged: &Charged) -> (Key, Key) {
    (Key::of(&charged.local.node.name), charged.step().check.sole_origin().unwrap_or(charged.charge.key))
}
