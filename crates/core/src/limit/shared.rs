//! One limit for all callers, exact under any number of threads.
//!
//! A stripe leases quota in blocks, which count as used, so nothing overshoots. Every lease is recalled before a call
//! is refused, so nothing is refused early. A refusal is then remembered, so that the next ones only read.

use std::sync::{Arc, atomic::Ordering};

use super::{Ask, Control, Denial, Grant, Inheriting, Leases, Pace, Rate, Role};
use crate::base::{AtomicU64, Mutex, Nanos, Quota};

/// Enough to make the lock's cost vanish.
const MAX_LOAN: u64 = 4096;

pub(crate) struct Shared<C: Control> {
    leases: Leases,
    loan_length: Nanos,
    /// Until then, a plain call of one unit is refused.
    full_until: AtomicU64,
    /// What such a call is told; zero if unknown.
    retry_at: AtomicU64,
    inner: Mutex<Inner<C>>,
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
        Arc::new(Self {
            leases: Leases::default(),
            loan_length: control.loan_length(),
            full_until: AtomicU64::new(0),
            retry_at: AtomicU64::new(0),
            inner: Mutex::new(Inner { control, state, lent_until: None }),
        })
    }

    /// Changes the threshold, and keeps what has been used.
    pub(crate) fn retuned(self: &Arc<Self>, control: C) -> Arc<Self> {
        let mut inner = self.inner.lock();
        self.recall(&mut inner);
        self.forget_refusal();
        inner.control = control;
        self.clone()
    }

    #[inline]
    pub(crate) fn take(&self, ask: &Ask, role: Role) -> Result<Grant, Denial> {
        self.glance(ask, role)
            .map_or_else(|| self.take_locked(ask, role), |answer| answer.map(|()| Grant::at_once(ask)))
    }

    /// Answers from this thread's lease, or from a remembered refusal, if either can.
    #[inline(always)]
    fn glance(&self, ask: &Ask, role: Role) -> Option<Result<(), Denial>> {
        let need = u64::from(ask.units.max(1));
        let leased = match role {
            Role::Peek => self.leases.covers(ask.now, need),
            Role::Take | Role::Count => self.leases.withdraw(ask.now, self.loan_length, need, C::amount(ask.units)),
        };
        if leased {
            return Some(Ok(()));
        }
        let until = self.full_until.load(Ordering::Acquire);
        (ask.now < until && is_plain(ask, role)).then(|| {
            let retry_at = self.retry_at.load(Ordering::Relaxed);
            Err(Denial { retry_at: (retry_at > 0).then_some(retry_at), until })
        })
    }

    #[inline(never)]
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
                self.retry_at.store(denial.retry_at.unwrap_or(0), Ordering::Relaxed);
                self.full_until.store(denial.until, Ordering::Release);
            }
            Err(_) => {}
        }
        result
    }

    #[inline]
    pub(crate) fn give_back(&self, units: u32, stamp: Nanos, role: Role) {
        if role == Role::Peek || !self.leases.deposit(stamp, self.loan_length, C::amount(units)) {
            self.give_back_locked(units, stamp, role);
        }
    }

    #[inline(never)]
    fn give_back_locked(&self, units: u32, stamp: Nanos, role: Role) {
        let inner = &mut *self.inner.lock();
        inner.control.give_back(&mut inner.state, C::amount(units), stamp, role);
        self.forget_refusal();
    }

    pub(crate) fn quota(&self, now: Nanos) -> Option<Quota> {
        let inner = &mut *self.inner.lock();
        self.recall(inner);
        inner.control.quota(&inner.state, now)
    }

    fn lend(&self, inner: &mut Inner<C>) {
        if let Some(loan) = inner.control.lend(&mut inner.state, 2 * self.leases.width(), MAX_LOAN) {
            let left = self.leases.open(loan.until, loan.amount);
            inner.control.give_back(&mut inner.state, left, loan.until - 1, Role::Take);
            inner.lent_until = Some(loan.until);
        }
    }

    fn recall(&self, inner: &mut Inner<C>) {
        if let Some(until) = inner.lent_until.take() {
            inner.control.give_back(&mut inner.state, self.leases.recall(), until - 1, Role::Take);
        }
    }

    fn forget_refusal(&self) {
        self.full_until.store(0, Ordering::Release);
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

impl Limiter {
    /// The answer of [`take`](Self::take), if it needs no lock. An admission is at once.
    #[inline(always)]
    pub(crate) fn glance(&self, ask: &Ask, role: Role) -> Option<Result<(), Denial>> {
        match self {
            Self::Rate(limit) => limit.glance(ask, role),
            Self::Concurrency(limit) => limit.glance(ask, role),
            Self::Pace(limit) => limit.glance(ask, role),
        }
    }

    #[inline(always)]
    pub(crate) fn take(&self, ask: &Ask, role: Role) -> Result<Grant, Denial> {
        match self {
            Self::Rate(limit) => limit.take(ask, role),
            Self::Concurrency(limit) => limit.take(ask, role),
            Self::Pace(limit) => limit.take(ask, role),
        }
    }

    #[inline]
    pub(crate) fn give_back(&self, units: u32, stamp: Nanos, role: Role) {
        match self {
            Self::Rate(limit) => limit.give_back(units, stamp, role),
            Self::Concurrency(limit) => limit.give_back(units, stamp, role),
            Self::Pace(limit) => limit.give_back(units, stamp, role),
        }
    }

    /// The call that was given `stamp` has started, or never will.
    #[inline]
    pub(crate) fn leave_queue(&self, stamp: Nanos) {
        if let (Inheriting::QUEUED, Self::Concurrency(limit)) = (stamp, self) {
            limit.inner.lock().state.leave_queue();
        }
    }

    /// Whether a call gives back what it took when it ends.
    pub(crate) fn is_concurrency(&self) -> bool {
        matches!(self, Self::Concurrency(_))
    }
}
