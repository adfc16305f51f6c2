//! The token bucket of param flow and gateway rules. It refills only once more than a whole interval has passed.

use std::time::Duration;

use super::{Ask, Control, Denial, Grant, KeyedControl, LONG_PERIOD, Loan, Role, Standing};
use crate::base::{Balance, MILLISECOND, Nanos, nanos};

#[derive(Clone, Copy, Debug)]
pub(crate) struct TokenBucket {
    count: u64,
    capacity: u64,
    interval: Nanos,
}

/// What is used is stored, not what is left, so that a changed threshold grants no fresh burst.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tokens {
    used: u64,
    refilled: Nanos,
}

impl TokenBucket {
    pub(crate) fn new(count: u64, burst: u64, interval: Duration) -> Self {
        let capacity = if count == 0 { 0 } else { count.saturating_add(burst) };
        Self { count, capacity, interval: nanos(interval) }
    }

    #[inline]
    fn refill(&self, tokens: Tokens, now: Nanos) -> Tokens {
        let elapsed = now.saturating_sub(tokens.refilled);
        if tokens.used == 0 {
            Tokens { used: 0, refilled: now }
        } else if elapsed > self.interval {
            let earned = u128::from(elapsed) * u128::from(self.count) / u128::from(self.interval);
            // After a threshold is lowered, a key owes no more than one whole bucket.
            let used = tokens.used.min(self.capacity).saturating_sub(earned.try_into().unwrap_or(u64::MAX));
            Tokens { used, refilled: now }
        } else {
            tokens
        }
    }

    fn retry_at(&self, tokens: Tokens, units: u64) -> Option<Nanos> {
        let allowed = self.capacity.checked_sub(units).filter(|_| self.count > 0)?;
        let short = tokens.used.min(self.capacity).saturating_sub(allowed);
        let earning = (self.interval as f64 * short as f64 / self.count as f64).ceil() as Nanos;
        Some(tokens.refilled.saturating_add(earning.max(self.interval + MILLISECOND)))
    }
}

impl Control for TokenBucket {
    type State = Tokens;

    #[inline]
    fn take(&self, tokens: &mut Tokens, ask: &Ask, role: Role) -> Result<Grant, Denial> {
        let units = u64::from(ask.units);
        let Tokens { used, refilled } = self.refill(*tokens, ask.now);
        if (self.count == 0 || used + units > self.capacity) && role != Role::Count {
            return Err(Denial { retry_at: self.retry_at(*tokens, units), until: 0 });
        }
        *tokens = Tokens { used: used + units, refilled };
        // A thread that read the clock just before another refilled the bucket has taken from that refill.
        Ok(Grant::new(ask.wait, ask.now.max(refilled)))
    }

    fn lend(&self, tokens: &mut Tokens, parts: u64, most: u64) -> Option<Loan> {
        // An unused bucket has not begun its interval.
        let amount = (self.capacity.saturating_sub(tokens.used) / parts).min(most) * u64::from(tokens.used > 0);
        tokens.used += amount;
        (amount > 0).then(|| Loan { until: tokens.refilled + self.interval, amount })
    }

    fn loan_length(&self) -> Nanos {
        self.interval
    }

    fn needs_precise_time(&self) -> bool {
        self.interval < LONG_PERIOD
    }

    fn balance(&self, tokens: &Tokens, ask: &Ask) -> Balance {
        let refilled = self.refill(*tokens, ask.now);
        Balance::new(self.capacity, refilled.used, ask.units, |room| {
            Some(self.retry_at(refilled, room)?.saturating_sub(ask.now))
        })
    }

    fn give_back(&self, tokens: &mut Tokens, amount: u64, at: Nanos, _role: Role) {
        // A refill since then has already returned these tokens.
        if tokens.refilled <= at {
            tokens.used = tokens.used.saturating_sub(amount);
        }
    }
}

impl KeyedControl for TokenBucket {
    fn standing(&self, tokens: &Tokens, now: Nanos) -> Standing {
        Standing::of(self.refill(*tokens, now).used, self.capacity)
    }
}
