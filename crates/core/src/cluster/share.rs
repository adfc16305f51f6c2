//! What calls have used without a grant, until the service has counted it.

use std::time::Duration;

use super::thresholds::Terms;
use crate::base::Nanos;

/// Each list has an amount for each of the window's buckets, with the time of its last call, oldest first.
#[derive(Debug, Default)]
pub(super) struct Share {
    unreported: Vec<(Nanos, u64)>,
    /// In the request that is under way.
    reported: Vec<(Nanos, u64)>,
}

impl Share {
    /// What counts at `now`.
    pub(super) fn used(&self, terms: &Terms, now: Nanos) -> u64 {
        let uses = self.reported.iter().chain(&self.unreported);
        uses.filter(|(time, _)| now < terms.span.expiry(terms.span.bucket(*time))).map(|(_, units)| units).sum()
    }

    pub(super) fn add(&mut self, terms: &Terms, now: Nanos, units: u64) {
        let span = terms.span;
        match self.unreported.last_mut() {
            Some((time, used)) if span.bucket(*time) >= span.bucket(now) => {
                (*time, *used) = (now.max(*time), *used + units)
            }
            _ => {
                self.unreported.retain(|(time, _)| now < span.expiry(span.bucket(*time)));
                self.unreported.push((now, units));
            }
        }
    }

    /// Takes up to `units` off the latest use, if that was after `since`, and returns the rest of `units`.
    pub(super) fn cancel(&mut self, units: u64, since: Nanos) -> u64 {
        let Some((_, used)) = self.unreported.last_mut().filter(|(time, _)| *time >= since) else { return units };
        let cancelled = units.min(*used);
        *used -= cancelled;
        self.unreported.pop_if(|(_, used)| *used == 0);
        units - cancelled
    }

    pub(super) fn has_news(&self) -> bool {
        !self.unreported.is_empty()
    }

    pub(super) fn report(&mut self, now: Nanos) -> Vec<(Duration, u64)> {
        self.reported = std::mem::take(&mut self.unreported);
        self.reported.iter().map(|(time, units)| (Duration::from_nanos(now.saturating_sub(*time)), *units)).collect()
    }

    /// A report that has no answer is made again. To count it twice is safer than not to count it.
    pub(super) fn end_report(&mut self, is_answered: bool) {
        let reported = std::mem::take(&mut self.reported);
        if !is_answered {
            self.unreported.splice(..0, reported);
        }
    }
}
