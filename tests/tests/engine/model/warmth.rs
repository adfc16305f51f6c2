//! The model's warm-up: a store of tokens that idle time fills and passes drain.

use std::collections::BTreeMap;

use super::shapes::WARM_UP_SECONDS;

#[derive(Clone, Default)]
pub(super) struct Warmth {
    tokens: u64,
    /// The second of the last check.
    checked: Option<u64>,
    /// The units that passed in each second.
    pub(super) passed: BTreeMap<u64, u64>,
}

impl Warmth {
    /// Refills and drains the store, at the first check of each second.
    pub(super) fn check(&mut self, count: u64, now: u64) {
        let (second, (warn, max)) = (now / 1000, levels(count));
        if self.checked != Some(second) {
            let passed = self.passed.get(&(second - 1)).copied().unwrap_or(0);
            let cools = self.tokens < warn || passed < (count / 3).max(1);
            let filled = self.checked.map_or(max, |last| self.tokens + u64::from(cools) * (second - last) * count);
            (self.tokens, self.checked) = (filled.min(max).saturating_sub(passed), Some(second));
        }
    }

    pub(super) fn rate(&self, count: u64) -> f64 {
        let (warn, max) = levels(count);
        if self.tokens < warn || count == 0 {
            return count as f64;
        }
        let slope = 2.0 / count as f64 / (max - warn) as f64;
        (1.0 / ((self.tokens.min(max) - warn) as f64 * slope + 1.0 / count as f64)).next_up()
    }
}

/// The level of the store above which the rate falls, and its size.
fn levels(count: u64) -> (u64, u64) {
    (WARM_UP_SECONDS * count / 2, WARM_UP_SECONDS * count)
}
