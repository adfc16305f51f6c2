//! The log slot: a `tracing` event for refusals, at most once a second for each resource and rule.

use std::sync::atomic::{AtomicU64, Ordering};

use super::{CallInfo, Step};
use crate::{
    base::{Nanos, Refusal, SECOND, log, shortened},
    rules::redact,
};

#[derive(Debug, Default)]
pub(super) struct BlockLog {
    quiet_until: AtomicU64,
}

impl<C> Step<C> {
    /// Logs that the step has refused `call`, or as a shadow would have.
    #[inline]
    pub(crate) fn log<'a>(
        &self,
        now: Nanos,
        refusal: &Refusal,
        shows_callers: bool,
        call: impl FnOnce() -> CallInfo<'a>,
    ) {
        let quiet_until = &self.log.quiet_until;
        let is_due = |until| (now >= until).then_some(now + SECOND);
        if quiet_until.fetch_update(Ordering::Relaxed, Ordering::Relaxed, is_due).is_ok() {
            self.write(&call(), refusal.reason, shows_callers);
        }
    }

    #[cold]
    fn write(&self, call: &CallInfo<'_>, reason: Option<&str>, shows_callers: bool) {
        // Callers choose these texts, so they are logged escaped.
        let (resource, kind) = (call.resource(), self.kind.as_str());
        let shown = |origin: &str| if shows_callers { shortened(origin).into() } else { redact(origin) };
        let origin = call.origin().map(|origin| tracing::field::debug(shown(origin)));
        let rule = self.rule.as_ref().map(|loaded| tracing::field::display(loaded.for_log(shows_callers)));
        log(|| {
            if self.shadow {
                tracing::info!(target: "tower_sentinel", ?resource, kind, origin, rule, "a shadow rule would block calls");
            } else {
                tracing::warn!(target: "tower_sentinel", ?resource, kind, origin, rule, reason, "blocking calls");
            }
        });
    }
}
