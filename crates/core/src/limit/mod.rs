//! The arithmetic of limits, and the two places where their state lives.
//!
//! A [`Control`] is a plain single-threaded algorithm. [`Shared`] runs one for all callers, with leases in front so
//! that threads rarely meet. [`Keyed`] runs one for each origin or value, in a bounded table.

mod compact_rate;
mod concurrency;
mod hot;
mod key_lease;
mod key_table;
mod keyed;
mod lease;
mod pace;
mod rate;
mod shared;
mod token_bucket;
mod warm_up;

pub(crate) use compact_rate::CompactRate;
pub(crate) use concurrency::{Concurrency, Inheriting, Running};
pub(crate) use key_table::KeyedCap;
pub(crate) use keyed::{Keyed, KeyedLimiter};
pub(crate) use lease::Leases;
pub(crate) use pace::Pace;
pub(crate) use rate::{Rate, Window};
pub(crate) use shared::{Limiter, Shared};
pub(crate) use token_bucket::TokenBucket;
pub(crate) use warm_up::WarmUp;

use crate::base::{Balance, MILLISECOND, Nanos, Refusal};

/// A period this long is ten ticks of the usual coarse clock, which is then enough to tell one period from the next.
const LONG_PERIOD: Nanos = 40 * MILLISECOND;

/// Enough to make a lock's cost vanish.
const MAX_LOAN: u64 = 4096;

/// What a call wants of a limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ask {
    pub(crate) now: Nanos,
    pub(crate) units: u32,
    /// The wait that earlier checks have already given the call.
    pub(crate) wait: Nanos,
    pub(crate) can_wait: bool,
    pub(crate) prioritized: bool,
    /// Which of the rule's tiers gives the threshold, from 1. Zero is for its `count`.
    pub(crate) tier: u8,
    /// Whether `units` is a cost, and not a batch of calls. It then needs only one place under a concurrency limit.
    pub(crate) is_cost: bool,
}

impl Ask {
    /// One that cannot wait, and has no priority or tier.
    #[inline]
    pub(crate) fn new(now: Nanos, units: u32) -> Self {
        Self { now, units, wait: 0, can_wait: false, prioritized: false, tier: 0, is_cost: false }
    }
}

/// How a call stands to a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// It is checked, and counted.
    Take,
    /// It is checked against other calls' traffic, and not counted.
    Peek,
    /// It is the traffic that other calls are checked against.
    Count,
}

/// An admission.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grant {
    /// The call's whole wait, with that of earlier checks.
    pub(crate) wait: Nanos,
    /// The time against which the call was counted, for handing it back.
    pub(crate) at: Nanos,
    /// The call was admitted beside older ones, so [`Limiter::leave_queue`] must be told when it starts or gives up.
    pub(crate) queued: bool,
}

impl Grant {
    #[inline]
    pub(crate) fn at_once(ask: &Ask) -> Self {
        Self::new(ask.wait, ask.now)
    }

    #[inline]
    fn new(wait: Nanos, at: Nanos) -> Self {
        Self { wait, at, queued: false }
    }
}

/// A refusal.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Denial {
    /// When the same call would pass, if that is known.
    pub(crate) retry_at: Option<Nanos>,
    /// Until then the same call is sure to be refused, unless something is handed back.
    pub(crate) until: Nanos,
}

impl Denial {
    #[inline]
    pub(crate) fn at(self, now: Nanos) -> Refusal {
        Refusal::until(self.retry_at, now)
    }
}

/// Quota that is set aside for one stripe.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loan {
    until: Nanos,
    amount: u64,
}

pub(crate) trait Control: Copy + Send + Sync + 'static {
    type State: Default + Send;

    /// Admits and counts a call, or refuses it and counts nothing.
    fn take(&self, state: &mut Self::State, ask: &Ask, role: Role) -> Result<Grant, Denial>;

    /// Reverses a grant or a loan.
    fn give_back(&self, state: &mut Self::State, amount: u64, at: Nanos, role: Role);

    /// What an admitted call of this size uses up.
    #[inline]
    fn amount(units: u32) -> u64 {
        units.into()
    }

    /// Counts as used a part of what is left: one in `parts`, and `most` at most. It follows a `take` at the same time.
    fn lend(&self, _state: &mut Self::State, _parts: u64, _most: u64) -> Option<Loan> {
        None
    }

    /// Corrects what a call that ran was counted `at`. What it has used beyond that counts `now`, room or not.
    fn adjust(&self, state: &mut Self::State, by: i64, at: Nanos, now: Nanos) {
        match u32::try_from(by) {
            Ok(more) => _ = self.take(state, &Ask::new(now, more), Role::Count),
            Err(_) => self.give_back(state, by.unsigned_abs(), at, Role::Take),
        }
    }

    /// How it stands for a call, which is not counted.
    fn balance(&self, state: &Self::State, ask: &Ask) -> Balance;

    /// Whether a reading of the clock that is a few milliseconds old would mislead it.
    fn needs_precise_time(&self) -> bool;

    /// The least time that a loan covers, back from its end.
    fn loan_length(&self) -> Nanos {
        0
    }
}

/// A control that can run for each key, since it can tell what forgetting a key would cost.
pub(crate) trait KeyedControl: Control {
    fn standing(&self, state: &Self::State, now: Nanos) -> Standing;
}

/// How much a key's state matters, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    /// A new key would be treated the same.
    Idle,
    /// It has used this much of its limit, out of 255.
    Partial(u8),
    /// Its next call would be refused or delayed.
    Throttled,
    /// It has calls running.
    Running,
}

impl Standing {
    fn of(used: u64, limit: u64) -> Self {
        match used {
            0 => Self::Idle,
            _ if used >= limit => Self::Throttled,
            _ => Self::Partial((255.0 * used as f64 / limit as f64) as u8),
        }
    }
}
