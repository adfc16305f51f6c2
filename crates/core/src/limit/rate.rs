//! A limit on the calls in a sliding window, with warm-up and with booking of the next bucket.

use super::{
    Ask, Control, Denial, Grant, LONG_PERIOD, Loan, Role,
    warm_up::{WarmUp, Warmth},
};
use crate::base::{Balance, LeapArray, MILLISECOND, Nanos, SECOND, Span};

/// A prioritized call waits less than this for the next bucket.
const MAX_OCCUPY_WAIT: Nanos = 500 * MILLISECOND;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rate {
    pub(crate) count: f64,
    pub(crate) span: Span,
    pub(crate) warm_up: Option<WarmUp>,
}

#[derive(Debug, Default)]
pub(crate) struct Window<const INLINE: usize = 2> {
    /// The bucket after `newest` holds what prioritized calls have booked.
    pub(super) passed: LeapArray<u64, INLINE>,
    pub(super) newest: u64,
    pub(super) warmth: Option<Box<Warmth>>,
}

impl Window {
    /// A window in which `passed` has already been used.
    pub(crate) fn after(passed: LeapArray<u64>) -> Self {
        Self { passed, ..Self::default() }
    }
}

impl<const N: usize> Window<N> {
    pub(super) fn add(&mut self, bucket: u64, time: Nanos, amount: u64) {
        *self.passed.at(bucket) += amount;
        if let Some(warmth) = &mut self.warmth {
            warmth.add(time, amount);
        }
    }
}

impl Rate {
    pub(super) fn limit<const N: usize>(&self, window: &Window<N>) -> u64 {
        match (&self.warm_up, &window.warmth) {
            // A cold rate below one would admit nothing, and so never warm up.
            (Some(curve), Some(warmth)) => curve.rate(warmth).max(self.count.min(1.0)) as u64,
            _ => self.count as u64,
        }
    }

    fn used<const N: usize>(&self, window: &Window<N>, bucket: u64) -> u64 {
        window.passed.within(self.span.window(bucket)).sum()
    }

    fn denial<const N: usize>(&self, window: &Window<N>, now: Nanos, units: u64, limit: u64) -> Denial {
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

    pub(super) fn take_from<const N: usize>(
        &self,
        window: &mut Window<N>,
        ask: &Ask,
        role: Role,
    ) -> Result<Grant, Denial> {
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
            return Ok(Grant::new(ask.wait, now));
        }
        if ask.prioritized && ask.can_wait && role == Role::Take && self.warm_up.is_none() {
            let next = self.span.start(bucket + 1);
            if next - now < MAX_OCCUPY_WAIT && self.used(window, bucket + 1) + units <= limit {
                window.add(bucket + 1, next, units);
                return Ok(Grant::new(ask.wait.max(next - ask.now), next));
            }
        }
        Err(self.denial(window, now, units, limit))
    }

    pub(super) fn give_back_to<const N: usize>(&self, window: &mut Window<N>, amount: u64, at: Nanos, role: Role) {
        if role != Role::Peek {
            window.passed.subtract(self.span.bucket(at), amount);
            if let Some(warmth) = &mut window.warmth {
                warmth.subtract(at, amount);
            }
        }
    }

    pub(super) fn lend_from<const N: usize>(&self, window: &mut Window<N>, parts: u64, most: u64) -> Option<Loan> {
        let bucket = window.newest;
        let amount = (self.limit(window).saturating_sub(self.used(window, bucket)) / parts).min(most);
        let settled = window.warmth.as_ref().is_none_or(|warmth| warmth.is_synced(self.span.start(bucket)));
        (amount > 0 && settled).then(|| {
            let until = self.span.start(bucket + 1);
            window.add(bucket, until - 1, amount);
            Loan { until, amount }
        })
    }

    pub(super) fn balance_of<const N: usize>(&self, window: &Window<N>, ask: &Ask) -> Balance {
        let (bucket, limit) = (self.span.bucket(ask.now).max(window.newest), self.limit(window));
        let used = self.used(window, bucket);
        Balance::new(limit, used, ask.units, |room| {
            let (mut used, mut counted) =
                (used, window.passed.iter().filter(|(at, _)| self.span.window(bucket).contains(at)));
            let (last, _) = counted.find(|(_, passed)| {
                used -= *passed;
                used + room <= limit
            })?;
            Some(self.span.expiry(last).saturating_sub(ask.now))
        })
    }

    /// What `window` holds under `old`, in this rate's buckets. A call counts from the latest that it can have come.
    pub(super) fn carry_over<const N: usize, const M: usize>(
        &self,
        old: &Self,
        window: &Window<N>,
        now: Nanos,
    ) -> Window<M> {
        let mut new = Window { newest: self.span.bucket(now), ..Window::default() };
        for (bucket, passed) in window.passed.iter() {
            new.add(self.span.bucket((old.span.start(bucket + 1) - 1).min(now)), 0, *passed);
        }
        new
    }
}

impl Control for Rate {
    type State = Window;

    fn take(&self, window: &mut Window, ask: &Ask, role: Role) -> Result<Grant, Denial> {
        self.take_from(window, ask, role)
    }

    fn give_back(&self, window: &mut Window, amount: u64, at: Nanos, role: Role) {
        self.give_back_to(window, amount, at, role);
    }

    fn balance(&self, window: &Window, ask: &Ask) -> Balance {
        self.balance_of(window, ask)
    }

    fn lend(&self, window: &mut Window, parts: u64, most: u64) -> Option<Loan> {
        self.lend_from(window, parts, most)
    }

    fn needs_precise_time(&self) -> bool {
        self.span.bucket_length() < LONG_PERIOD
    }

    fn loan_length(&self) -> Nanos {
        self.span.bucket_length()
    }
}
