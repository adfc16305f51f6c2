//! The log slot: a `tracing` event for refusals, at most once a second for each resource and rule.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::{
    Blocked,
    base::{Nanos, Origin, SECOND, log, shortened},
};

#[derive(Debug, Default)]
pub(crate) struct BlockLog {
    quiet_until: AtomicU64,
}

impl BlockLog {
    #[inline(always)]
    pub(crate) fn record(&self, now: Nanos, blocked: &Blocked, origin: Option<&Origin>) {
        let quiet_until = self.quiet_until.load(Ordering::Relaxed);
        if now >= quiet_until {
            self.write(quiet_until, now, blocked, origin);
        }
    }

    #[cold]
    fn write(&self, quiet_until: Nanos, now: Nanos, blocked: &Blocked, origin: Option<&Origin>) {
        if self.quiet_until.compare_exchange(quiet_until, now + SECOND, Ordering::Relaxed, Ordering::Relaxed).is_err() {
            return;
        }
        // Callers choose these texts, so they are logged escaped.
        let (resource, kind) = (blocked.resource(), blocked.kind().as_str());
        let origin = origin.and_then(Origin::named).map(|origin| tracing::field::debug(shortened(origin)));
        let rule = blocked.rule().map(tracing::field::display);
        log(|| {
            if blocked.step().shadow {
                tracing::info!(target: "tower_sentinel", ?resource, kind, origin, rule, "a shadow rule would block calls");
            } else {
                let reason = blocked.reason();
                tracing::warn!(target: "tower_sentinel", ?resource, kind, origin, rule, reason, "blocking calls");
            }
        });
    }
}

/// A copy is for another resource, which has its own second.
impl Clone for BlockLog {
    fn clone(&self) -> Self {
        Self::default()
    }
}
