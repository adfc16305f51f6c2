//! A rate limit's state for one of very many keys.

use std::num::NonZeroU64;

use super::{Ask, Control, Denial, Grant, KeyedControl, Rate, Role, Standing, WarmUp, Window};
use crate::base::{Nanos, Quota};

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

    fn give_back(&self, state: &mut CompactWindow, amount: u64, at: Nanos, role: Role) {
        state.update(|window| self.0.give_back(window, amount, at, role));
    }

    fn needs_precise_time(&self) -> bool {
        self.0.needs_precise_time()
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
    use crate::base::{MILLISECOND, Span};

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
                    rate.give_back(&mut full, ask.units.into(), grant.at, Role::Take);
                    CompactRate(rate).give_back(&mut compact, ask.units.into(), grant.at, Role::Take);
                }
                assert_eq!(CompactRate(rate).quota(&compact, now), rate.quota(&full, now), "seed {seed}");
            }
        }
    }
}
