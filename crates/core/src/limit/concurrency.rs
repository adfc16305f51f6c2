//! A limit on the calls that run at once.

use super::{Ask, Control, Denial, Grant, KeyedControl, Leases, Loan, Role, Standing};
use crate::base::{Balance, Nanos, SECOND};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Concurrency {
    limit: u64,
    /// Whether a batch needs room for its whole size. Either way it takes one place.
    batches: bool,
}

impl Concurrency {
    pub(crate) fn new(limit: u64) -> Self {
        Self { limit, batches: true }
    }

    pub(crate) fn ignoring_batches(limit: u64) -> Self {
        Self { limit, batches: false }
    }
}

impl Control for Concurrency {
    /// The calls running.
    type State = u64;

    fn take(&self, running: &mut u64, ask: &Ask, role: Role) -> Result<Grant, Denial> {
        let need = if self.batches && !ask.is_cost { ask.units.max(1).into() } else { 1 };
        if role != Role::Count && *running + need > self.limit {
            return Err(Denial { retry_at: None, until: Nanos::MAX });
        }
        *running += u64::from(role != Role::Peek);
        Ok(Grant::at_once(ask))
    }

    fn needs_precise_time(&self) -> bool {
        false
    }

    #[inline]
    fn amount(_units: u32) -> u64 {
        1
    }

    fn balance(&self, running: &u64, _: &Ask) -> Balance {
        Balance { limit: self.limit, used: *running, reset: 0, wait: 0 }
    }

    fn give_back(&self, running: &mut u64, amount: u64, _at: Nanos, role: Role) {
        if role != Role::Peek {
            *running = running.saturating_sub(amount);
        }
    }
}

impl KeyedControl for Concurrency {
    fn standing(&self, running: &u64, _now: Nanos) -> Standing {
        if *running == 0 { Standing::Idle } else { Standing::Running }
    }
}

/// A shared concurrency limit, which also counts the calls that were running before it was loaded.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Inheriting(pub(crate) Concurrency);

#[derive(Default)]
pub(crate) struct Running {
    own: u64,
    /// For as long as there may be calls that this limit did not admit.
    older: Option<Older>,
}

struct Older {
    /// Reads the number of all running calls from the statistics.
    in_flight: Box<dyn Fn() -> u64 + Send>,
    /// The limit's own calls that have not started, and so are not in the statistics.
    queued: u64,
    /// Since when every reading has shown no older call.
    absent_since: Option<Nanos>,
}

impl Running {
    pub(crate) fn after(in_flight: impl Fn() -> u64 + Send + 'static) -> Self {
        Self { own: 0, older: Some(Older { in_flight: Box::new(in_flight), queued: 0, absent_since: None }) }
    }

    /// A [queued](Grant::queued) call has started, or never will.
    pub(super) fn leave_queue(&mut self) {
        self.older.iter_mut().for_each(|older| older.queued -= 1);
    }

    /// The older calls that still run, unless it is sure that there are none.
    fn count_older(&mut self, now: Nanos) -> Option<u64> {
        let older = self.older.as_mut()?;
        let count = ((older.in_flight)() + older.queued).saturating_sub(self.own);
        older.absent_since = (count == 0).then(|| older.absent_since.unwrap_or(now));
        // An own call leaves the statistics a moment before it frees its place, and hides an older one meanwhile.
        if older.absent_since.is_some_and(|since| self.own == 0 || now.saturating_sub(since) >= SECOND) {
            self.older = None;
        }
        self.older.as_ref().map(|_| count)
    }
}

impl Control for Inheriting {
    type State = Running;

    fn take(&self, running: &mut Running, ask: &Ask, role: Role) -> Result<Grant, Denial> {
        let Some(older) = running.count_older(ask.now) else { return self.0.take(&mut running.own, ask, role) };
        let left = Concurrency { limit: self.0.limit.saturating_sub(older), ..self.0 };
        // An older call hands nothing back when it ends, so this refusal must not be remembered.
        let grant = left.take(&mut running.own, ask, role).map_err(|denial| Denial { until: 0, ..denial })?;
        running.older.iter_mut().for_each(|older| older.queued += 1);
        Ok(Grant { queued: true, ..grant })
    }

    fn balance(&self, running: &Running, ask: &Ask) -> Balance {
        self.0.balance(&running.own, ask)
    }

    fn give_back(&self, running: &mut Running, amount: u64, at: Nanos, role: Role) {
        self.0.give_back(&mut running.own, amount, at, role);
    }

    fn needs_precise_time(&self) -> bool {
        false
    }

    #[inline]
    fn amount(_units: u32) -> u64 {
        1
    }

    fn lend(&self, running: &mut Running, parts: u64, most: u64) -> Option<Loan> {
        let amount = (self.0.limit.saturating_sub(running.own) / parts).min(most);
        (amount > 0 && running.older.is_none()).then(|| {
            running.own += amount;
            Loan { until: Leases::FOREVER, amount }
        })
    }

    fn loan_length(&self) -> Nanos {
        Nanos::MAX
    }
}
