//! The rate of a resource that is warming up.
//!
//! Idle time fills a store of tokens and passes drain it. Above the `warn` level, the fuller the store, the lower the
//! rate. The expressions are evaluated in Java Sentinel's order, so that they round as its do.

use std::time::Duration;

use super::{Role, Standing};
use crate::base::{LeapArray, Nanos, SECOND};

const COLD_FACTOR: u64 = 3;

#[derive(Clone, Copy, Debug)]
pub(crate) struct WarmUp {
    count: f64,
    warn: u64,
    max: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Warmth {
    tokens: u64,
    /// The second after that of the last sync; zero before the first.
    due: u64,
    /// By the second in which the call's wait ends.
    passed: LeapArray<u64>,
}

impl Warmth {
    /// Brings the state of a limit that follows `curve` up to `now`. A limit that does not warm up has none.
    pub(super) fn update(warmth: &mut Option<Box<Self>>, curve: Option<&WarmUp>, now: Nanos, role: Role) {
        match curve {
            None => *warmth = None,
            // Only a check moves the store. The traffic that a relate or chain rule reads is just noted.
            Some(_) if role == Role::Count => {
                warmth.get_or_insert_default().passed.expire((now / SECOND).saturating_sub(1));
            }
            Some(curve) => curve.sync(warmth.get_or_insert_default(), now),
        }
    }

    /// Whether the rate for the second of `time` is settled.
    pub(super) fn is_synced(&self, time: Nanos) -> bool {
        time / SECOND < self.due
    }

    pub(super) fn add(&mut self, time: Nanos, amount: u64) {
        *self.passed.at(time / SECOND) += amount;
    }

    pub(super) fn subtract(&mut self, time: Nanos, amount: u64) {
        self.passed.subtract(time / SECOND, amount);
    }
}

impl WarmUp {
    pub(crate) fn new(count: f64, period: Duration) -> Self {
        let period = period.as_secs() as f64;
        let warn = (period * count) as u64 / (COLD_FACTOR - 1);
        let max = warn.saturating_add((2.0 * period * count / (COLD_FACTOR + 1) as f64) as u64);
        Self { count, warn, max }
    }

    /// Refills and drains the store, once a second.
    fn sync(&self, warmth: &mut Warmth, now: Nanos) {
        let second = now / SECOND;
        if second < warmth.due {
            return;
        }
        let passed: u64 = second.checked_sub(1).map_or(0, |last| warmth.passed.within(last..=last).sum());
        // Java stops refilling at exactly `warn`, and above it for a count below 3, however long the resource is idle.
        if warmth.due == 0 {
            warmth.tokens = self.max;
        } else if warmth.tokens < self.warn || passed < (self.count as u64 / COLD_FACTOR).max(1) {
            let idle_millis = ((second + 1 - warmth.due) * 1000) as f64;
            warmth.tokens = (warmth.tokens as f64 + idle_millis * self.count / 1000.0) as u64;
        }
        warmth.tokens = warmth.tokens.min(self.max).saturating_sub(passed);
        warmth.due = second + 1;
        warmth.passed.expire(second);
    }

    pub(super) fn rate(&self, warmth: &Warmth) -> f64 {
        // With no room between the two levels there is no slope to warm along.
        if warmth.tokens < self.warn || self.max == self.warn {
            return self.count;
        }
        let slope = (COLD_FACTOR - 1) as f64 / self.count / (self.max - self.warn) as f64;
        let above = (warmth.tokens.min(self.max) - self.warn) as f64;
        (1.0 / (above * slope + 1.0 / self.count)).next_up()
    }

    /// A key that has been away long enough to fill its store is as cold as a new one.
    pub(super) fn standing(curve: Option<&Self>, warmth: Option<&Warmth>, now: Nanos) -> Standing {
        let cooling = curve.zip(warmth).is_some_and(|(curve, warmth)| {
            let away = (now / SECOND).saturating_sub(warmth.due);
            (away as f64 * curve.count) < curve.max as f64
        });
        if cooling { Standing::Partial(0) } else { Standing::Idle }
    }
}
