//! One limit for each origin or value.

use std::{collections::HashMap, sync::Arc};

use super::{
    Ask, CompactRate, Concurrency, Control, Denial, Grant, KeyedControl, Loan, MAX_LOAN, Pace, Role, Standing,
    TokenBucket,
    key_lease::{Holder, KeyLease},
    key_table::{KeyTable, KeyedCap, Shard, Slot},
};
use crate::base::{Balance, Id, Key, MutexGuard, Nanos, SECOND};

pub(crate) struct Keyed<C: KeyedControl> {
    /// Tells these thresholds from those before a reload, which share the table.
    id: Id,
    control: C,
    /// The keys with a threshold of their own, by [short key](Key::short).
    items: HashMap<u64, C, foldhash::fast::RandomState>,
    tiers: Box<[C]>,
    /// Says when any other key can be forgotten. A key [within a resource](Key::within) no longer shows whether it is an
    /// item's, or of which tier, so this is then the strictest of all the controls.
    judge: C,
    table: Arc<KeyTable<C::State>>,
}

impl<C: KeyedControl> Keyed<C> {
    pub(crate) fn new(
        control: C,
        items: impl IntoIterator<Item = (Key, C)>,
        tiers: Box<[C]>,
        judge: C,
        cap: &Arc<KeyedCap>,
    ) -> Arc<Self> {
        let items = items.into_iter().map(|(key, control)| (key.short(), control)).collect();
        Arc::new(Self { id: Id::next(), control, items, tiers, judge, table: Arc::new(KeyTable::new(cap)) })
    }

    /// These thresholds, over the keys of `old`.
    fn over(&self, old: &Self) -> Arc<Self> {
        Arc::new(Self { items: self.items.clone(), tiers: self.tiers.clone(), table: old.table.clone(), ..*self })
    }

    #[inline]
    fn control(&self, value: Key, tier: u8) -> &C {
        let of_tier = self.tiers.get(usize::from(tier).wrapping_sub(1));
        of_tier.or_else(|| self.items.get(&value.short())).unwrap_or(&self.control)
    }

    fn take(&self, key: Key, value: Key, text: &str, ask: &Ask) -> Result<Grant, Denial> {
        let (control, holder) = (self.control(value, ask.tier), Holder::new(key, self.id, ask.tier));
        if self.table.lease(key).is_some_and(|lease| lease.withdraw(holder, ask, control.loan_length())) {
            return Ok(Grant::at_once(ask));
        }
        let (mut shard, contended) = self.table.lock_for_call(key);
        match contended.or_else(|| self.table.lease(key).filter(|lease| lease.is_of(key))) {
            None => self.take_exactly(&mut shard, control, key, value, text, ask),
            Some(lease) => self.take_hot(&mut shard, lease, holder, value, text, ask),
        }
    }

    /// Decides a call of a key that may be hot, and leases this thread more of its quota.
    #[cold]
    fn take_hot(
        &self,
        shard: &mut Shard<C::State>,
        lease: &KeyLease,
        holder: Holder,
        value: Key,
        text: &str,
        ask: &Ask,
    ) -> Result<Grant, Denial> {
        let (control, key) = (self.control(value, ask.tier), holder.key);
        // While leases are out the count is an upper bound, so only a plain admission can be trusted.
        let slot = shard.slot(key).filter(|_| lease.is_open(holder, ask.now));
        let plain =
            slot.and_then(|slot| control.take(&mut slot.state, &Ask { prioritized: false, ..*ask }, Role::Take).ok());
        let grant = plain.map(Ok).unwrap_or_else(|| {
            self.recall(shard, key);
            self.take_exactly(shard, control, key, value, text, ask)
        })?;
        let loan = shard.slot(key).and_then(|slot| control.lend(&mut slot.state, 2 * lease.width(), MAX_LOAN));
        self.repay(shard, loan.and_then(|loan| lease.open(holder, loan)));
        Ok(grant)
    }

    fn recall(&self, shard: &mut Shard<C::State>, key: Key) {
        self.repay(shard, self.table.lease(key).filter(|lease| lease.is_of(key)).and_then(KeyLease::recall));
    }

    fn repay(&self, shard: &mut Shard<C::State>, left: Option<(Key, Loan)>) {
        if let Some((key, Loan { until, amount })) = left
            && let Some(slot) = shard.slot(key)
        {
            self.control.give_back(&mut slot.state, amount, until - 1, Role::Take);
        }
    }

    /// Locks the shard of `key`, with none of its quota leased.
    fn lock_exact(&self, key: Key) -> MutexGuard<'_, Shard<C::State>> {
        let mut shard = self.table.lock(key);
        self.recall(&mut shard, key);
        shard
    }

    #[inline]
    fn take_exactly(
        &self,
        shard: &mut Shard<C::State>,
        control: &C,
        key: Key,
        value: Key,
        text: &str,
        ask: &Ask,
    ) -> Result<Grant, Denial> {
        let result = match shard.slot(key) {
            Some(slot) => control.take(&mut slot.state, ask, Role::Take).inspect_err(|_| slot.refuse()),
            None => {
                let mut state = C::State::default();
                control.take(&mut state, ask, Role::Take).inspect(|_| self.insert(shard, key, state, ask.now))
            }
        };
        if result.is_err() {
            self.table.note_refusal(shard, key, value, text, ask.now);
        }
        result
    }

    /// Visits the state of `key` with the control of `value`. A new key is kept if the visit has left anything in it.
    fn with<R>(&self, key: Key, value: Key, ask: &Ask, visit: impl FnOnce(&C, &mut C::State) -> R) -> R {
        let (control, shard) = (self.control(value, ask.tier), &mut *self.lock_exact(key));
        if let Some(slot) = shard.slot(key) {
            return visit(control, &mut slot.state);
        }
        let mut state = C::State::default();
        let result = visit(control, &mut state);
        if control.standing(&state, ask.now) != Standing::Idle {
            self.insert(shard, key, state, ask.now);
        }
        result
    }

    fn insert(&self, shard: &mut Shard<C::State>, key: Key, state: C::State, now: Nanos) {
        self.table.insert(shard, key, state, |slot| self.standing(slot, now));
    }

    /// A refused key is kept for a second after it recovers. If it came back as a newcomer, a flood could push it out
    /// again and again while it has used little.
    fn standing(&self, slot: &Slot<C::State>, now: Nanos) -> Standing {
        let item = self.items.get(&slot.key());
        let at = |time| match item.unwrap_or(&self.control).standing(&slot.state, time) {
            Standing::Idle if item.is_none() => self.judge.standing(&slot.state, time).min(Standing::Partial(0)),
            standing => standing,
        };
        match at(now) {
            Standing::Idle if slot.refusals() > 0 && at(now.saturating_sub(SECOND)) != Standing::Idle => {
                Standing::Partial(0)
            }
            standing => standing,
        }
    }
}

/// A keyed limit of any sort.
#[derive(Clone)]
pub(crate) enum KeyedLimiter {
    Rate(Arc<Keyed<CompactRate>>),
    Concurrency(Arc<Keyed<Concurrency>>),
    Pace(Arc<Keyed<Pace>>),
    TokenBucket(Arc<Keyed<TokenBucket>>),
}

macro_rules! dispatch {
    ($limiter:expr, $limit:ident => $call:expr) => {
        match $limiter {
            KeyedLimiter::Rate($limit) => $call,
            KeyedLimiter::Concurrency($limit) => $call,
            KeyedLimiter::Pace($limit) => $call,
            KeyedLimiter::TokenBucket($limit) => $call,
        }
    };
}

impl KeyedLimiter {
    /// `text` is what `key` stands for, and is kept only if it is among the most refused.
    #[inline]
    pub(crate) fn take(&self, key: Key, text: &str, ask: &Ask) -> Result<Grant, Denial> {
        self.take_as(key, key, text, ask)
    }

    /// The same, where the state of `value` is kept under `key`.
    #[inline]
    pub(crate) fn take_as(&self, key: Key, value: Key, text: &str, ask: &Ask) -> Result<Grant, Denial> {
        dispatch!(self, limit => limit.take(key, value, text, ask))
    }

    /// Whether anything would be lost with the state of `key`.
    pub(crate) fn is_in_use(&self, key: Key, now: Nanos) -> bool {
        dispatch!(self, limit => limit.table.lock(key).slot(key).is_some_and(|slot| limit.standing(slot, now) != Standing::Idle))
    }

    /// Frees the keys that have been idle for a minute, if there are many. A paced key's next batch may still have to wait.
    pub(crate) fn tidy(&self, now: Nanos) {
        dispatch!(self, limit => limit.table.tidy(now, |slot| limit.standing(slot, now.saturating_sub(60 * SECOND))));
    }

    /// `ask` has the time against which the call was counted.
    pub(crate) fn give_back(&self, key: Key, value: Key, ask: &Ask) {
        fn give_back<C: Control>(control: &C, state: &mut C::State, ask: &Ask) {
            control.give_back(state, C::amount(ask.units), ask.now, Role::Take);
        }
        dispatch!(self, limit => limit.with(key, value, ask, |control, state| give_back(control, state, ask)));
    }

    /// See [`Control::adjust`].
    pub(crate) fn adjust(&self, key: Key, value: Key, ask: &Ask, by: i64, at: Nanos) {
        dispatch!(self, limit => limit.with(key, value, ask, |control, state| control.adjust(state, by, at, ask.now)));
    }

    pub(crate) fn balance(&self, key: Key, value: Key, ask: &Ask) -> Balance {
        dispatch!(self, limit => limit.with(key, value, ask, |control, state| control.balance(state, ask)))
    }

    /// Forgets what `key` has used.
    pub(crate) fn reset(&self, key: Key) {
        dispatch!(self, limit => limit.lock_exact(key).slot(key).into_iter().for_each(|slot| slot.state = Default::default()));
    }

    /// Goes on from the state of `old`, if that is of the same sort.
    pub(crate) fn inherit(&mut self, old: &Self, now: Nanos) {
        match (self, old) {
            // Calls on the old chain go on using its buckets, so the keys are copied.
            (Self::Rate(new), Self::Rate(old)) if new.control.0.span != old.control.0.span => {
                let recall = |shard: &mut _, key| old.repay(shard, old.table.lease(key).and_then(KeyLease::recall));
                new.table.copy_from(&old.table, recall, |state| new.control.carry_over(&old.control, state, now));
            }
            (Self::Rate(new), Self::Rate(old)) => *new = new.over(old),
            (Self::Concurrency(new), Self::Concurrency(old)) => *new = new.over(old),
            (Self::Pace(new), Self::Pace(old)) => *new = new.over(old),
            (Self::TokenBucket(new), Self::TokenBucket(old)) => *new = new.over(old),
            (Self::Rate(_) | Self::Concurrency(_) | Self::Pace(_) | Self::TokenBucket(_), _) => {}
        }
    }

    /// Forgets every key.
    pub(crate) fn clear(&self) {
        dispatch!(self, limit => limit.table.each_shard(|shard| *shard = Shard::new()));
    }

    pub(crate) fn needs_precise_time(&self) -> bool {
        dispatch!(self, limit => limit.control.needs_precise_time())
    }

    /// Lists among the most refused a call that another limit has refused.
    pub(crate) fn note_refusal(&self, key: Key, text: &str, now: Nanos) {
        dispatch!(self, limit => limit.table.note_refusal(&mut limit.table.lock(key), key, key, text, now));
    }

    /// The values refused most lately, most first. With a `resource`, only those within it.
    pub(crate) fn most_refused(&self, now: Nanos, resource: Option<Key>) -> Vec<(String, u64)> {
        dispatch!(self, limit => limit.table.most_refused(now, resource))
    }

    /// Whether a call gives back what it took when it ends.
    pub(crate) fn is_concurrency(&self) -> bool {
        matches!(self, Self::Concurrency(_))
    }
}
