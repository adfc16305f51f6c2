//! The calls that are running under a slow-call breaker, so that one that hangs counts before it ends.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering},
};

use parking_lot::Mutex;

use crate::{
    base::{Nanos, SECOND, Striped},
    chain::{BreakerCall, Progress},
};

/// A call that ends sooner than this after the threshold is counted at its end, as Java Sentinel counts all.
const GRACE: Nanos = SECOND;

pub(super) struct RunningCalls {
    /// How long a call may run before it is overdue.
    limit: Nanos,
    /// No call is overdue before this time.
    due: AtomicU64,
    stripes: Striped<Mutex<Calls>>,
}

/// How many calls there are of each `since`, `start` and `is_probe`.
type Calls = BTreeMap<(Nanos, Nanos, bool), u32>;

impl RunningCalls {
    pub(super) fn new(max_rt: Nanos) -> Self {
        Self { limit: max_rt.saturating_add(GRACE), due: Nanos::MAX.into(), stripes: Striped::default() }
    }

    #[inline]
    pub(super) fn is_due(&self, now: Nanos) -> bool {
        now >= self.due.load(Ordering::Relaxed)
    }

    /// Lists a call whose response time counts from `since`.
    pub(super) fn add(&self, call: &mut BreakerCall, since: Nanos) {
        let index = self.stripes.index();
        let stripe = self.stripes.get(index);
        let mut calls = stripe.try_lock().unwrap_or_else(|| {
            self.stripes.collided();
            stripe.lock()
        });
        (call.since, call.progress) = (since, Progress::Listed { stripe: index });
        *calls.entry((since, call.start, call.is_probe)).or_default() += 1;
        self.note(since);
    }

    /// Takes a call off the list. If it is no longer there, it has been judged.
    pub(super) fn remove(&self, call: &mut BreakerCall) {
        let Progress::Listed { stripe } = call.progress else { return };
        let (mut calls, key) = (self.stripes.get(stripe).lock(), (call.since, call.start, call.is_probe));
        let count = calls.remove(&key);
        calls.extend(count.filter(|count| *count > 1).map(|count| (key, count - 1)));
        call.progress = if count.is_some() { Progress::Unlisted } else { Progress::Judged };
    }

    /// Takes off the calls that are overdue, and visits each.
    pub(super) fn take_overdue(&self, now: Nanos, mut visit: impl FnMut(Nanos, bool)) {
        self.due.store(Nanos::MAX, Ordering::Relaxed);
        for stripe in self.stripes.iter() {
            let mut calls = stripe.lock();
            while let Some(first) = calls.first_entry().filter(|first| now.saturating_sub(first.key().0) >= self.limit)
            {
                let ((_, start, is_probe), count) = first.remove_entry();
                (0..count).for_each(|_| visit(start, is_probe));
            }
            calls.keys().next().inspect(|(since, ..)| self.note(*since));
        }
    }

    /// Every call reads `due`, so it is written only when it falls.
    fn note(&self, since: Nanos) {
        let due = since.saturating_add(self.limit);
        if due < self.due.load(Ordering::Relaxed) {
            self.due.fetch_min(due, Ordering::Relaxed);
        }
    }
}
