//! A limit on the calls in a sliding window, with warm-up and with booking of the next bucket.

use std::num::NonZeroU64;

use super::{
    Ask, Control, Denial, Grant, KeyedControl, Loan, Role, Standing,
    warm_up::{WarmUp, Warmth},
};
use crate::{
    Quota,
    clock::{MILLISECOND, Nanos, SECOND},
    leap_array::{LeapArray, Span},
};

/// A prioritized call waits less than this for the next bucket.
const MAX_OCCUPY_WAIT: Nanos = 500 * MILLISECOND;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rate {
    pub(crate) count: f64,
    pub(crate) span: Span,
    pub(crate) warm_up: Option<WarmUp>,
}

#[derive(Debug, Default)]
pub(crate) struct Window {
    /// The bucket after `newest` holds what prioritized calls have booked.
    passed: LeapArray<u64>,
    newest: u64,
    warmth: Option<Box<Warmth>>,
}

impl Window {
    /// A window in which `passed` has already been used.
    pub(crate) fn after(passed: LeapArray<u64>) -> Self {
        Self { passed, ..Self::default() }
    }

    fn add(&mut self, bucket: u64, time: Nanos, amount: u64) {
        *self.passed.at(bucket) += amount;
        if let Some(warmth) = &mut self.warmth {
            warmth.add(time, amount);
        }
    }
}

impl Rate {
    fn limit(&self, window: &Window) -> u64 {
        match (&self.warm_up, &window.warmth) {
            // A cold rate below one would admit nothing, and so never warm up.
            (Some(curve), Some(warmth)) => curve.rate(warmth).max(self.count.min(1.0)) as u64,
            _ => self.count as u64,
        }
    }

    fn used(&self, window: &Window, bucket: u64) -> u64 {
        window.passed.within(self.span.window(bucket)).sum()
    }

    fn denial(&self, window: &Window, now: Nanos, units: u64, limit: u64) -> Denial {
        let mut used: u64 = window.passed.iter().map(|(_, passed)| passed).sum();
        let freed = window.passed.iter().find_map(|(bucket, passed)| {
            used -= passed;
            (used + units <= limit).then(|| self.span.expiry(bucket))
        });
        // A warming rate changes each second.
        let next_second = (now / SECOND + 1) * SECOND;
        let until = freed.unwrap_or(next_second);
        Denial { retry_at: freed, until: if self.warm_up.is_some() { until.min(next_second) } else { until } }
    }
}

impl Control for Rate {
    type State = Window;

    fn take(&self, window: &mut Window, ask: &Ask, role: Role) -> Result<Grant, Denial> {
        // A thread that read the clock just before another turned the bucket over joins the new bucket.
        let (bucket, now) = match self.span.bucket(ask.now) {
            bucket if bucket >= window.newest => (bucket, ask.now),
            _ => (window.newest, self.span.start(window.newest)),
        };
        window.newest = bucket;
        window.passed.expire(*self.span.window(bucket).start());
        Warmth::update(&mut window.warmth, self.warm_up.as_ref(), now, role);

        let (units, limit) = (u64::from(ask.units), self.limit(window));
        if role == Role::Count || self.used(window, bucket) + units <= limit {
            if role != Role::Peek {
                window.add(bucket, now, units);
            }
            return Ok(Grant { wait: ask.wait, stamp: now });
        }
        if ask.prioritized && ask.can_wait && role == Role::Take && self.warm_up.is_none() {
            let next = self.span.start(bucket + 1);
            if next - now < MAX_OCCUPY_WAIT && self.used(window, bucket + 1) + units <= limit {
                window.add(bucket + 1, next, units);
                return Ok(Grant { wait: ask.wait.max(next - ask.now), stamp: next });
            }
        }
        Err(self.denial(window, now, units, limit))
    }

    fn give_back(&self, window: &mut Window, amount: u64, stamp: Nanos, role: Role) {
        if role != Role::Peek {
            window.passed.subtract(self.span.bucket(stamp), amount);
            if let Some(warmth) = &mut window.warmth {
                warmth.subtract(stamp, amount);
            }
        }
    }

    fn lend(&self, window: &mut Window, parts: u64, most: u64) -> Option<Loan> {
        let bucket = window.newest;
        let amount = (self.limit(window).saturating_sub(self.used(window, bucket)) / parts).min(most);
        let settled = window.warmth.as_ref().is_none_or(|warmth| warmth.is_synced(self.span.start(bucket)));
        (amount > 0 && settled).then(|| {
            let until = self.span.start(bucket + 1);
            window.add(bucket, until - 1, amount);
            Loan { until, amount }
        })
    }

    fn quota(&self, window: &Window, now: Nanos) -> Option<Quota> {
        let bucket = self.span.bucket(now).max(window.newest);
        let oldest = window.passed.iter().find(|(at, passed)| **passed > 0 && self.span.window(bucket).contains(at));
        let reset_in = oldest.map_or(0, |(at, _)| self.span.expiry(at).saturating_sub(now));
        Some(Quota::new(self.limit(window), self.used(window, bucket), reset_in))
    }

    fn loan_length(&self) -> Nanos {
        self.span.bucket_length()
    }
}

/// A [`Rate`] whose state is two words for a key that was seen in two adjacent buckets at most, as nearly all are.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CompactRate(pub(crate) Rate);

#[derive(Debug)]
pub(crate) enum CompactWindow {
    Pair(Pair),
    Full(Box<Window>),
}

const _: () = assert!(size_of::<CompactWindow>() <= 16);

/// The counts of a bucket and of the one before it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pair {
    /// The number of the bucket after them. That it is never zero saves the enum a tag.
    end: NonZeroU64,
    passed: u32,
    before: u32,
}

impl Default for CompactWindow {
    fn default() -> Self {
        Self::Pair(Pair { end: NonZeroU64::MIN, passed: 0, before: 0 })
    }
}

impl Pair {
    fn of(window: &Window) -> Option<Self> {
        let mut used = window.passed.iter().filter(|(_, passed)| **passed > 0);
        let (bucket, passed, before) = match (used.next(), used.next(), used.next()) {
            (None, ..) => (window.newest, 0, 0),
            (Some((bucket, passed)), None, _) => (bucket, *passed, 0),
            (Some((first, before)), Some((bucket, passed)), None) if first + 1 == bucket => (bucket, *passed, *before),
            _ => return None,
        };
        let (passed, before) = (passed.try_into().ok()?, before.try_into().ok()?);
        let fits = bucket <= window.newest && window.warmth.is_none();
        fits.then_some(Self { end: NonZeroU64::MIN.saturating_add(bucket), passed, before })
    }

    #[inline]
    fn bucket(self) -> u64 {
        self.end.get() - 1
    }

    fn expand(self) -> Window {
        let mut window = Window { newest: self.bucket(), ..Window::default() };
        if self.before > 0 {
            window.add(self.bucket() - 1, 0, self.before.into());
        }
        window.add(self.bucket(), 0, self.passed.into());
        window
    }
}

impl CompactWindow {
    #[inline(never)]
    fn update<R>(&mut self, change: impl FnOnce(&mut Window) -> R) -> R {
        let mut window = match self {
            Self::Full(window) => return change(window),
            Self::Pair(pair) => pair.expand(),
        };
        let result = change(&mut window);
        *self = Pair::of(&window).map_or_else(|| Self::Full(Box::new(window)), Self::Pair);
        result
    }
}

impl Control for CompactRate {
    type State = CompactWindow;

    #[inline]
    fn take(&self, state: &mut CompactWindow, ask: &Ask, role: Role) -> Result<Grant, Denial> {
        // A call that plainly fits in the key's newest bucket changes one count.
        if let (CompactWindow::Pair(pair), Rate { count, span, warm_up: None }, Role::Take) =
            (&mut *state, &self.0, role)
            && pair.bucket() == span.bucket(ask.now)
            && let Some(passed) = pair.passed.checked_add(ask.units)
            && f64::from(passed) + f64::from(pair.before) <= *count
        {
            pair.passed = passed;
            return Ok(Grant::at_once(ask));
        }
        state.update(|window| self.0.take(window, ask, role))
    }

    fn give_back(&self, state: &mut CompactWindow, amount: u64, stamp: Nanos, role: Role) {
        state.update(|window| self.0.give_back(window, amount, stamp, role));
    }

    fn quota(&self, state: &CompactWindow, now: Nanos) -> Option<Quota> {
        match state {
            CompactWindow::Pair(pair) => self.0.quota(&pair.expand(), now),
            CompactWindow::Full(window) => self.0.quota(window, now),
        }
    }
}

impl KeyedControl for CompactRate {
    fn standing(&self, state: &CompactWindow, now: Nanos) -> Standing {
        let Self(rate) = self;
        let oldest = *rate.span.window(rate.span.bucket(now)).start();
        match state {
            CompactWindow::Pair(pair) if pair.bucket() < oldest => Standing::Idle,
            CompactWindow::Pair(pair) => {
                let before = if pair.bucket() > oldest { pair.before } else { 0 };
                Standing::of(u64::from(pair.passed) + u64::from(before), rate.count as u64)
            }
            CompactWindow::Full(window) => {
                let used = Standing::of(window.passed.within(oldest..=u64::MAX).sum(), rate.limit(window));
                used.max(WarmUp::standing(rate.warm_up.as_ref(), window.warmth.as_deref(), now))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_compact_window_decides_as_a_full_one_does() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let span = Span::new(Duration::from_secs(1), random.u32(1..=4));
            let rate = Rate { count: random.u32(0..12).into(), span, warm_up: None };
            let (mut full, mut compact, mut now) = (Window::default(), CompactWindow::default(), 0);
            for _ in 0..200 {
                now += random.u64(0..=400).pow(2) / 200 * MILLISECOND;
                let ask =
                    Ask { now, units: random.u32(1..=3), wait: 0, can_wait: true, prioritized: random.u8(..) < 8 };
                let expected = rate.take(&mut full, &ask, Role::Take);
                let found = CompactRate(rate).take(&mut compact, &ask, Role::Take);
                assert_eq!(format!("{found:?}"), format!("{expected:?}"), "seed {seed}");
                if let (Ok(grant), 0) = (expected, random.u8(..5)) {
                    rate.give_back(&mut full, ask.units.into(), grant.stamp, Role::Take);
                    CompactRate(rate).give_back(&mut compact, ask.units.into(), grant.stamp, Role::Take);
                }
                assert_eq!(CompactRate(rate).quota(&compact, now), rate.quota(&full, now), "seed {seed}");
            }
        }
    }
}
