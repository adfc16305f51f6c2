//! A rate limit's state for one of very many keys.

use std::num::NonZeroU64;

use super::{Ask, Control, Denial, Grant, KeyedControl, Loan, Rate, Role, Standing, WarmUp, Window};
use crate::base::{Balance, Nanos};

/// The default number of buckets in a window that is longer than a second.
const WIDE: usize = 20;

/// A [`Rate`] whose state takes two words for a key that was seen in two adjacent buckets at most, and eleven more for
/// one that fills the usual window.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CompactRate(pub(crate) Rate);

#[derive(Debug)]
pub(crate) enum CompactWindow {
    Pair(Run<2>),
    Boxed(Box<Large>),
}

#[derive(Debug)]
pub(crate) enum Large {
    Run(Run<WIDE>),
    /// For warm-up, a booked bucket, or more buckets or larger counts than a run holds.
    Window(Box<Window>),
}

const _: () = assert!(size_of::<CompactWindow>() <= 16 && size_of::<Large>() <= 88);

/// A run, unpacked. It needs no allocation.
type Unpacked = Window<{ WIDE + 2 }>;

/// The counts of `N` buckets in a row, newest first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Run<const N: usize> {
    /// The number of the bucket after them. That it is never zero saves the enums a tag.
    end: NonZeroU64,
    passed: [u32; N],
}

impl Default for CompactWindow {
    fn default() -> Self {
        Self::Pair(Run { end: NonZeroU64::MIN, passed: [0; 2] })
    }
}

impl<const N: usize> Run<N> {
    fn of(window: &Unpacked) -> Option<Self> {
        let used = || window.passed.iter().filter(|(_, passed)| **passed > 0);
        let (newest, mut passed) = (used().last().map_or(window.newest, |(bucket, _)| bucket), [0; N]);
        for (bucket, count) in used() {
            *passed.get_mut((newest - bucket) as usize)? = (*count).try_into().ok()?;
        }
        let fits = newest <= window.newest && window.warmth.is_none();
        fits.then_some(Self { end: NonZeroU64::MIN.saturating_add(newest), passed })
    }

    #[inline]
    fn newest(&self) -> u64 {
        self.end.get() - 1
    }

    fn unpack(&self) -> Unpacked {
        let mut window = Window { newest: self.newest(), ..Window::default() };
        for (age, passed) in self.passed.iter().enumerate().rev().filter(|(_, passed)| **passed > 0) {
            window.add(self.newest() - age as u64, 0, (*passed).into());
        }
        window
    }

    /// Counts a call that plainly fits in the newest bucket, and says whether it did.
    #[inline]
    fn try_take(&mut self, rate: &Rate, ask: &Ask) -> bool {
        let used = self.passed.iter().map(|passed| u64::from(*passed)).sum::<u64>() + u64::from(ask.units);
        let fits = self.newest() == rate.span.bucket(ask.now) && used <= (rate.count as u32).into();
        self.passed[0] += if fits { ask.units } else { 0 };
        fits
    }

    fn standing(&self, rate: &Rate, oldest: u64) -> Standing {
        let in_window = self.passed.iter().take(self.end.get().saturating_sub(oldest) as usize);
        Standing::of(in_window.map(|passed| u64::from(*passed)).sum(), rate.count as u64)
    }
}

/// Evaluates `$body` with `$window` bound to the state as a `Window`. With `mut`, what it changes is kept.
macro_rules! unpacked {
    ($state:expr, |$window:ident| $body:expr) => {
        match $state.unpack() {
            Ok(ref $window) => $body,
            Err($window) => $body,
        }
    };
    (mut $state:expr, |$window:ident| $body:expr) => {
        if let Ok(mut unpacked) = $state.unpack() {
            let $window = &mut unpacked;
            let result = $body;
            $state.pack(unpacked);
            result
        } else {
            let $window = $state.window_mut();
            $body
        }
    };
}

impl CompactWindow {
    fn unpack(&self) -> Result<Unpacked, &Window> {
        match self {
            Self::Pair(pair) => Ok(pair.unpack()),
            Self::Boxed(large) => match &**large {
                Large::Run(run) => Ok(run.unpack()),
                Large::Window(window) => Err(window),
            },
        }
    }

    fn window_mut(&mut self) -> &mut Window {
        let Self::Boxed(large) = self else { unreachable!("it could not be unpacked") };
        if let Large::Window(window) = &mut **large { window } else { unreachable!("it could not be unpacked") }
    }

    fn pack(&mut self, window: Unpacked) {
        if let Some(pair) = Run::of(&window) {
            return *self = Self::Pair(pair);
        }
        let large = Run::of(&window).map(Large::Run).unwrap_or_else(|| {
            let mut whole = Window { newest: window.newest, ..Window::default() };
            window.passed.iter().for_each(|(bucket, passed)| whole.add(bucket, 0, *passed));
            Large::Window(Box::new(Window { warmth: window.warmth, ..whole }))
        });
        match self {
            Self::Boxed(old) => **old = large,
            Self::Pair(_) => *self = Self::Boxed(Box::new(large)),
        }
    }
}

impl CompactRate {
    fn take_unpacked(&self, state: &mut CompactWindow, ask: &Ask, role: Role) -> Result<Grant, Denial> {
        unpacked!(mut state, |window| self.0.take_from(window, ask, role))
    }

    /// See [`Rate::carry_over`].
    pub(super) fn carry_over(&self, old: &Self, state: &CompactWindow, now: Nanos) -> CompactWindow {
        let mut new = CompactWindow::default();
        new.pack(unpacked!(state, |window| self.0.carry_over(&old.0, window, now)));
        new
    }
}

impl Control for CompactRate {
    type State = CompactWindow;

    #[inline]
    fn take(&self, state: &mut CompactWindow, ask: &Ask, role: Role) -> Result<Grant, Denial> {
        let is_taken = match state {
            _ if self.0.warm_up.is_some() || role != Role::Take => false,
            CompactWindow::Pair(pair) => pair.try_take(&self.0, ask),
            CompactWindow::Boxed(large) => {
                if let Large::Run(run) = &mut **large {
                    run.try_take(&self.0, ask)
                } else {
                    false
                }
            }
        };
        if is_taken { Ok(Grant::at_once(ask)) } else { self.take_unpacked(state, ask, role) }
    }

    fn give_back(&self, state: &mut CompactWindow, amount: u64, at: Nanos, role: Role) {
        unpacked!(mut state, |window| self.0.give_back_to(window, amount, at, role));
    }

    fn lend(&self, state: &mut CompactWindow, parts: u64, most: u64) -> Option<Loan> {
        unpacked!(mut state, |window| self.0.lend_from(window, parts, most))
    }

    fn loan_length(&self) -> Nanos {
        self.0.loan_length()
    }

    fn needs_precise_time(&self) -> bool {
        self.0.needs_precise_time()
    }

    fn balance(&self, state: &CompactWindow, ask: &Ask) -> Balance {
        unpacked!(state, |window| self.0.balance_of(window, ask))
    }
}

impl KeyedControl for CompactRate {
    fn standing(&self, state: &CompactWindow, now: Nanos) -> Standing {
        let Self(rate) = self;
        let oldest = *rate.span.window(rate.span.bucket(now)).start();
        match state {
            CompactWindow::Pair(pair) => pair.standing(rate, oldest),
            CompactWindow::Boxed(large) => match &**large {
                Large::Run(run) => run.standing(rate, oldest),
                Large::Window(window) => {
                    let used = Standing::of(window.passed.within(oldest..=u64::MAX).sum(), rate.limit(window));
                    used.max(WarmUp::standing(rate.warm_up.as_ref(), window.warmth.as_deref(), now))
                }
            },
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
            let span = Span::new(Duration::from_secs(1), [1, 2, 3, 4, 20, 25][random.usize(..6)]);
            let rate = Rate { count: random.u32(0..12).into(), span, warm_up: None };
            let (mut full, mut compact, mut now) = (<Window>::default(), CompactWindow::default(), 0);
            for _ in 0..200 {
                now += random.u64(0..=400).pow(2) / 200 * MILLISECOND;
                let ask = Ask { can_wait: true, prioritized: random.u8(..) < 8, ..Ask::new(now, random.u32(1..=3)) };
                let expected = rate.take(&mut full, &ask, Role::Take);
                let found = CompactRate(rate).take(&mut compact, &ask, Role::Take);
                assert_eq!(format!("{found:?}"), format!("{expected:?}"), "seed {seed}");
                if let (Ok(grant), 0) = (expected, random.u8(..5)) {
                    rate.give_back(&mut full, ask.units.into(), grant.at, Role::Take);
                    CompactRate(rate).give_back(&mut compact, ask.units.into(), grant.at, Role::Take);
                }
                assert_eq!(CompactRate(rate).balance(&compact, &ask), rate.balance(&full, &ask), "seed {seed}");
            }
        }
    }
}
