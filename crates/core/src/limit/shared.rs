//! One limit for all callers, exact under any number of threads.
//!
//! A stripe leases quota in blocks, which count as used, so nothing overshoots. Every lease is recalled before a call
//! is refused, so nothing is refused early. A refusal is then remembered, so that the next ones only read.

use std::sync::{Arc, atomic::Ordering};

use super::{Ask, Control, Denial, Grant, Inheriting, Leases, MAX_LOAN, Pace, Rate, Role};
use crate::base::{AtomicU64, Balance, Mutex, Nanos, Span};

pub(crate) struct Shared<C: Control> {
    front: Front,
    inner: Mutex<Inner<C>>,
}

/// What answers most calls without the lock.
struct Front {
    leases: Leases,
    loan_length: Nanos,
    /// Until then, a plain call of one unit is refused.
    full_until: AtomicU64,
    /// What such a call is told; zero if unknown.
    retry_at: AtomicU64,
}

impl Front {
    /// Takes `amount` from this thread's lease if that has the `need`, or repeats a remembered refusal.
    #[inline(always)] // Otherwise a call under three rules takes about 10% longer.
    fn try_take(&self, ask: &Ask, role: Role, need: u64, amount: u64) -> Option<Result<(), Denial>> {
        let leased = match role {
            Role::Peek => self.leases.covers(ask.now, need.max(1)),
            Role::Take | Role::Count => self.leases.withdraw(ask.now, self.loan_length, need.max(1), amount),
        };
        if leased {
            return Some(Ok(()));
        }
        let until = self.full_until.load(Ordering::Acquire);
        let retry_at = || Some(self.retry_at.load(Ordering::Relaxed)).filter(|at| *at > 0);
        (ask.now < until && is_plain(ask, role)).then(|| Err(Denial { retry_at: retry_at(), until }))
    }
}

struct Inner<C: Control> {
    /// Kept under the lock, so that a call that began before a reload cannot lease or refuse by the old threshold.
    control: C,
    state: C::State,
    /// The end of the open leases, which all have the same one.
    lent_until: Option<Nanos>,
}

impl<C: Control> Shared<C> {
    pub(crate) fn new(control: C, state: C::State) -> Arc<Self> {
        let (leases, full_until, retry_at) = Default::default();
        let front = Front { leases, loan_length: control.loan_length(), full_until, retry_at };
        Arc::new(Self { front, inner: Mutex::new(Inner { control, state, lent_until: None }) })
    }

    /// Takes the threshold of `new`, and keeps what has been used.
    fn retuned(self: &Arc<Self>, new: &Self) -> Arc<Self> {
        let control = new.inner.lock().control;
        let mut inner = self.inner.lock();
        self.recall(&mut inner);
        self.forget_refusal();
        inner.control = control;
        self.clone()
    }

    fn take_locked(&self, ask: &Ask, role: Role) -> Result<Grant, Denial> {
        let inner = &mut *self.inner.lock();
        if inner.lent_until.is_some_and(|until| ask.now >= until) {
            self.recall(inner);
        }
        // While leases are out the count is an upper bound, so only a plain admission can be trusted.
        let within_limit = inner.lent_until.and_then(|_| {
            let role = if role == Role::Count { Role::Take } else { role };
            inner.control.take(&mut inner.state, &Ask { prioritized: false, ..*ask }, role).ok()
        });
        let result = within_limit.map(Ok).unwrap_or_else(|| {
            self.recall(inner);
            inner.control.take(&mut inner.state, ask, role)
        });
        match result {
            Ok(_) => self.lend(inner),
            Err(denial) if is_plain(ask, role) => {
                self.front.retry_at.store(denial.retry_at.unwrap_or(0), Ordering::Relaxed);
                self.front.full_until.store(denial.until, Ordering::Release);
            }
            Err(_) => {}
        }
        result
    }

    #[cold]
    fn give_back_locked(&self, units: u32, at: Nanos, role: Role) {
        let inner = &mut *self.inner.lock();
        inner.control.give_back(&mut inner.state, C::amount(units), at, role);
        self.forget_refusal();
    }

    /// Visits the exact state, with no lease out and no refusal remembered.
    fn exactly<R>(&self, visit: impl FnOnce(&C, &mut C::State) -> R) -> R {
        let inner = &mut *self.inner.lock();
        self.recall(inner);
        self.forget_refusal();
        visit(&inner.control, &mut inner.state)
    }

    /// Each response may ask, so the leases stay out unless they would make the call wait.
    fn balance(&self, ask: &Ask) -> Balance {
        let inner = &mut *self.inner.lock();
        let with_leases = inner.control.balance(&inner.state, ask);
        if with_leases.wait > 0 || inner.lent_until.is_some_and(|until| ask.now >= until) {
            self.recall(inner);
            return inner.control.balance(&inner.state, ask);
        }
        let used = with_leases.used.saturating_sub(self.front.leases.unused());
        Balance { used, reset: if used == 0 { 0 } else { with_leases.reset }, ..with_leases }
    }

    fn lend(&self, inner: &mut Inner<C>) {
        if let Some(loan) = inner.control.lend(&mut inner.state, 2 * self.front.leases.width(), MAX_LOAN) {
            let left = self.front.leases.open(loan.until, loan.amount);
            inner.control.give_back(&mut inner.state, left, loan.until - 1, Role::Take);
            inner.lent_until = Some(loan.until);
        }
    }

    fn recall(&self, inner: &mut Inner<C>) {
        if let Some(until) = inner.lent_until.take() {
            inner.control.give_back(&mut inner.state, self.front.leases.recall(), until - 1, Role::Take);
        }
    }

    fn forget_refusal(&self) {
        self.front.full_until.store(0, Ordering::Release);
    }
}

impl Shared<Inheriting> {
    /// Frees the place of a call that has ended. Going through [`Limiter::give_back`] makes such a call 10% slower.
    #[inline]
    pub(crate) fn release(&self, role: Role) {
        if !self.front.leases.deposit(0, Nanos::MAX, 1) {
            self.give_back_locked(1, 0, role);
        }
    }
}

impl Shared<Rate> {
    /// As [`Limiter::try_take`], for a call that is checked and counted.
    #[inline]
    pub(crate) fn try_take(&self, ask: &Ask) -> Option<Result<(), Denial>> {
        self.front.try_take(ask, Role::Take, ask.units.into(), ask.units.into())
    }

    fn span(&self) -> Span {
        self.inner.lock().control.span
    }

    /// Copies what `old` has used, unless the statistics have shown that more exactly. Calls on the old chain keep `old`.
    fn carry_over(&self, old: &Self, now: Nanos) {
        let (new, used) = (&mut *self.inner.lock(), &mut *old.inner.lock());
        old.recall(used);
        if new.state.passed.iter().all(|(_, passed)| *passed == 0) {
            new.state = new.control.carry_over(&used.control, &used.state, now);
        }
    }
}

/// Whether one call's refusal says what happens to the next of the same sort.
#[inline]
fn is_plain(ask: &Ask, role: Role) -> bool {
    ask.units == 1 && !ask.prioritized && ask.wait == 0 && role != Role::Count
}

/// A shared limit of any sort.
#[derive(Clone)]
pub(crate) enum Limiter {
    Rate(Arc<Shared<Rate>>),
    Concurrency(Arc<Shared<Inheriting>>),
    Pace(Arc<Shared<Pace>>),
}

macro_rules! dispatch {
    ($limiter:expr, $limit:ident => $call:expr) => {
        match $limiter {
            Limiter::Rate($limit) => $call,
            Limiter::Concurrency($limit) => $call,
            Limiter::Pace($limit) => $call,
        }
    };
}

impl Limiter {
    pub(crate) fn take(&self, ask: &Ask, role: Role) -> Result<Grant, Denial> {
        self.try_take(ask, role).unwrap_or_else(|| dispatch!(self, limit => limit.take_locked(ask, role)))
    }

    /// Answers from this thread's lease, or from a remembered refusal, if either can.
    #[inline(always)] // Otherwise an admitted call takes about 15% longer.
    pub(crate) fn try_take(&self, ask: &Ask, role: Role) -> Option<Result<Grant, Denial>> {
        let need = if ask.is_cost { self.amount(ask.units) } else { ask.units.into() };
        let answer = dispatch!(self, limit => &limit.front).try_take(ask, role, need, self.amount(ask.units))?;
        Some(answer.map(|()| Grant::at_once(ask)))
    }

    #[inline]
    pub(crate) fn give_back(&self, units: u32, at: Nanos, role: Role) {
        let Front { leases, loan_length, .. } = dispatch!(self, limit => &limit.front);
        if role == Role::Peek || !leases.deposit(at, *loan_length, self.amount(units)) {
            dispatch!(self, limit => limit.give_back_locked(units, at, role));
        }
    }

    #[inline]
    fn amount(&self, units: u32) -> u64 {
        if self.is_concurrency() { Inheriting::amount(units) } else { units.into() }
    }

    /// See [`Control::adjust`].
    pub(crate) fn adjust(&self, by: i64, at: Nanos, now: Nanos) {
        dispatch!(self, limit => limit.exactly(|control, state| control.adjust(state, by, at, now)));
    }

    pub(crate) fn balance(&self, ask: &Ask) -> Balance {
        dispatch!(self, limit => limit.balance(ask))
    }

    /// Forgets what has been used.
    pub(crate) fn reset(&self) {
        dispatch!(self, limit => limit.exactly(|_, state| *state = Default::default()));
    }

    /// Goes on from the state of `old`, if that is of the same sort.
    pub(crate) fn inherit(&mut self, old: &Self, now: Nanos) {
        match (self, old) {
            (Self::Rate(new), Self::Rate(old)) if new.span() != old.span() => new.carry_over(old, now),
            (Self::Rate(new), Self::Rate(old)) => *new = old.retuned(new),
            (Self::Concurrency(new), Self::Concurrency(old)) => *new = old.retuned(new),
            (Self::Pace(new), Self::Pace(old)) => *new = old.retuned(new),
            (Self::Rate(_) | Self::Concurrency(_) | Self::Pace(_), _) => {}
        }
    }

    /// A [queued](Grant::queued) call has started, or never will.
    pub(crate) fn leave_queue(&self) {
        if let Self::Concurrency(limit) = self {
            limit.inner.lock().state.leave_queue();
        }
    }

    pub(crate) fn needs_precise_time(&self) -> bool {
        dispatch!(self, limit => limit.inner.lock().control.needs_precise_time())
    }

    /// Whether a call gives back what it took when it ends.
    #[inline]
    pub(crate) fn is_concurrency(&self) -> bool {
        matches!(self, Self::Concurrency(_))
    }
}
