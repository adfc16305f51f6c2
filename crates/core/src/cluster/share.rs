//! What calls have used without a grant, or have given back too late for their lease, until the service has counted it.

use std::time::Duration;

use super::thresholds::Terms;
use crate::base::{Id, Nanos};

/// Each list has an amount for each of the window's buckets, with the time of its last call, oldest first.
#[derive(Debug, Default)]
pub(super) struct Share {
    unreported: Vec<(Nanos, i64)>,
    /// In the request that is under way, or in one that has had no answer.
    reported: Vec<(Nanos, i64)>,
    pub(super) report_id: u64,
}

impl Share {
    /// What counts at `now`.
    pub(super) fn used(&self, terms: &Terms, now: Nanos) -> i64 {
        let uses = self.reported.iter().chain(&self.unreported);
        uses.filter(|(time, _)| now < terms.span.expiry(terms.span.bucket(*time))).map(|(_, units)| units).sum()
    }

    pub(super) fn add(&mut self, terms: &Terms, at: Nanos, units: i64) {
        let span = terms.span;
        self.unreported.retain(|(time, _)| at < span.expiry(span.bucket(*time)));
        match self.unreported.binary_search_by_key(&span.bucket(at), |(time, _)| span.bucket(*time)) {
            Ok(index) => self.unreported[index] = (at.max(self.unreported[index].0), self.unreported[index].1 + units),
            Err(index) => self.unreported.insert(index, (at, units)),
        }
        self.unreported.retain(|(_, units)| *units != 0);
    }

    /// Takes up to `units` off the latest use, if that was after `since`, and returns the rest of `units`.
    pub(super) fn cancel(&mut self, units: u64, since: Nanos) -> u64 {
        let Some((_, used)) = self.unreported.last_mut().filter(|(time, used)| *time >= since && *used > 0) else {
            return units;
        };
        let cancelled = units.min(used.unsigned_abs());
        *used -= cancelled as i64;
        self.unreported.pop_if(|(_, used)| *used == 0);
        units - cancelled
    }

    pub(super) fn has_news(&self) -> bool {
        !self.unreported.is_empty() || self.is_reporting()
    }

    pub(super) fn is_reporting(&self) -> bool {
        !self.reported.is_empty()
    }

    pub(super) fn report(&mut self, now: Nanos) -> Vec<(Duration, i64)> {
        if self.reported.is_empty() && !self.unreported.is_empty() {
            (self.reported, self.report_id) = (std::mem::take(&mut self.unreported), Id::next().get());
        }
        self.reported.iter().map(|(time, units)| (Duration::from_nanos(now.saturating_sub(*time)), *units)).collect()
    }

    pub(super) fn confirm(&mut self) {
        self.reported.clear();
    }

    /// Use that has no answer is reported again, and a refund is not. To count too much is the safer mistake.
    pub(super) fn retry(&mut self) {
        self.reported.retain(|(_, units)| *units > 0);
    }
}
