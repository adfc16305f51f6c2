//! A limit that spaces calls evenly, by making each wait for its turn.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Ask, Control, Denial, Grant, KeyedControl, Role, Standing,
    warm_up::{WarmUp, Warmth},
};
use crate::base::{Balance, MILLISECOND, Nanos, SECOND, nanos};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    count: f64,
    interval: Nanos,
    /// A wait must be shorter than this.
    wait_bound: Nanos,
    cost: Cost,
}

/// Java Sentinel rounds the gap between calls in three ways. Each is kept where it is harmless.
#[derive(Clone, Copy, Debug)]
enum Cost {
    Flow,
    WarmUp(WarmUp),
    Param,
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    /// The turn of the last call admitted.
    last: Turn,
    /// What `last` was before that call, or `last` itself if that is no longer known.
    before: Turn,
    warmth: Option<Box<Warmth>>,
    rare: Option<Box<Rare>>,
}

#[derive(Debug, Default)]
struct Rare {
    /// The turns before `last` that have been given up, each with the size of its call.
    vacant: BTreeMap<Nanos, u64>,
    /// When the first call, which is free whatever its size, has been paid for. A key is not forgotten before then.
    paid_at: Nanos,
}

/// A call looks at this many vacant turns for one that is large enough.
const VACANCIES_TRIED: usize = 16;

/// An `Option<Nanos>` in one word, since there is a queue for each key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Turn(u64);

impl Turn {
    fn at(time: Nanos) -> Self {
        Self(time.saturating_add(1))
    }

    fn time(self) -> Option<Nanos> {
        self.0.checked_sub(1)
    }
}

impl Pace {
    /// A flow rule's pacing, which allows a wait of exactly `max_wait`.
    pub(crate) fn flow(count: f64, interval: Duration, max_wait: Duration, warm_up: Option<WarmUp>) -> Self {
        let cost = warm_up.map_or(Cost::Flow, Cost::WarmUp);
        Self { count, interval: nanos(interval), wait_bound: nanos(max_wait).saturating_add(1), cost }
    }

    /// A param rule's pacing, which does not.
    pub(crate) fn param(count: u64, interval: Duration, max_wait: Duration) -> Self {
        Self { count: count as f64, interval: nanos(interval), wait_bound: nanos(max_wait).max(1), cost: Cost::Param }
    }

    fn cost(&self, queue: &Queue, units: u64) -> Nanos {
        let units = units as f64;
        let exact_millis = (self.interval / MILLISECOND) as f64 * units / self.count;
        // Rounding a short gap to whole milliseconds would change the rate greatly, or remove the limit.
        let (millis, whole) = match (&self.cost, &queue.warmth) {
            (Cost::Flow, _) => {
                let divides = self.count <= 1000.0 && 1000_u64.checked_rem(self.count.round() as u64) == Some(0);
                if !(divides && self.interval == SECOND) {
                    return (self.interval as f64 * units / self.count).round() as Nanos;
                }
                (exact_millis, true)
            }
            (Cost::WarmUp(curve), Some(warmth)) => {
                let millis = units / curve.rate(warmth) * 1000.0;
                (millis, millis >= 10.0)
            }
            _ => (exact_millis, exact_millis >= 10.0),
        };
        if whole {
            (millis.round() as Nanos).saturating_mul(MILLISECOND)
        } else {
            (millis * MILLISECOND as f64).round() as Nanos
        }
    }

    /// Gives the call the next turn, and returns its time.
    fn next_turn(&self, queue: &mut Queue, ask: &Ask) -> Result<Nanos, Denial> {
        if self.count == 0.0 {
            return Err(Denial { retry_at: None, until: Nanos::MAX });
        }
        let ready = ask.now + ask.wait;
        let (cost, vacant) =
            (self.cost(queue, ask.units.into()), queue.rare.as_mut().and_then(|rare| rare.first_vacant(ask)));
        // Idle time earns no credit, and the first call is free whatever its size.
        let turn =
            vacant.unwrap_or_else(|| queue.last.time().map_or(ready, |last| last.saturating_add(cost).max(ready)));
        let bound = if ask.can_wait { self.wait_bound } else { 1 };
        if turn - ready >= bound {
            // What is remembered must hold for callers who can wait and for those who cannot.
            let for_all = bound == self.wait_bound && !matches!(self.cost, Cost::WarmUp(_));
            let retry_at = turn - (bound - 1) - ask.wait;
            return Err(Denial { retry_at: Some(turn), until: if for_all { retry_at } else { 0 } });
        }
        if vacant.is_some() {
            queue.rare.get_or_insert_default().vacant.remove(&turn);
            return Ok(turn);
        }
        if queue.last.time().is_none() && cost > self.interval {
            queue.rare.get_or_insert_default().paid_at = turn.saturating_add(cost);
        }
        (queue.before, queue.last) = (queue.last, Turn::at(turn));
        Ok(turn)
    }

    /// Takes back the last turn, which was for `amount`, and the vacant ones that are then last.
    fn retract(&self, queue: &mut Queue, mut amount: u64) {
        while let Some(last) = queue.last.time() {
            if queue.before == queue.last {
                queue.before = last.checked_sub(self.cost(queue, amount)).map(Turn::at).unwrap_or_default();
            }
            queue.last = queue.before;
            let Some(rare) = &mut queue.rare else { return };
            let Some(last) = queue.last.time() else { return queue.rare = None };
            let Some(vacant) = rare.vacant.split_off(&last).remove(&last) else { return };
            amount = vacant;
        }
    }
}

impl Rare {
    fn first_vacant(&mut self, ask: &Ask) -> Option<Nanos> {
        while let Some(past) = self.vacant.first_entry().filter(|first| *first.key() < ask.now) {
            past.remove();
        }
        let mut turns = self.vacant.range(ask.now + ask.wait..).take(VACANCIES_TRIED);
        turns.find(|(_, size)| **size >= ask.units.into()).map(|(turn, _)| *turn)
    }
}

impl Control for Pace {
    type State = Queue;

    fn take(&self, queue: &mut Queue, ask: &Ask, role: Role) -> Result<Grant, Denial> {
        let curve = if let Cost::WarmUp(curve) = &self.cost { Some(curve) } else { None };
        Warmth::update(&mut queue.warmth, curve, ask.now, role);
        let turn = if role == Role::Count || ask.units == 0 { ask.now + ask.wait } else { self.next_turn(queue, ask)? };
        if let Some(warmth) = queue.warmth.as_mut().filter(|_| role != Role::Peek) {
            warmth.add(turn, ask.units.into());
        }
        Ok(Grant::new(turn - ask.now, turn))
    }

    /// Later calls wait for what this one has used beyond its turn. Turns that have been given stay as they are.
    fn adjust(&self, queue: &mut Queue, by: i64, _at: Nanos, now: Nanos) {
        let (cost, last) = (self.cost(queue, by.unsigned_abs()), queue.last.time().unwrap_or(0));
        if by > 0 && self.count > 0.0 {
            queue.last = Turn::at(last.max(now).saturating_add(cost));
        } else if last <= now {
            queue.last = Turn::at(last.saturating_sub(cost));
        }
        queue.before = queue.last;
    }

    fn balance(&self, queue: &Queue, ask: &Ask) -> Balance {
        let turn = queue.last.time().map_or(0, |last| last.saturating_add(self.cost(queue, ask.units.into())));
        let wait = Some(turn.saturating_sub(ask.now)).filter(|wait| *wait >= self.wait_bound).unwrap_or(0);
        Balance {
            limit: self.count as u64,
            used: 0,
            reset: wait,
            wait: if self.count == 0.0 { Nanos::MAX } else { wait },
        }
    }

    fn needs_precise_time(&self) -> bool {
        true
    }

    fn give_back(&self, queue: &mut Queue, amount: u64, at: Nanos, role: Role) {
        match queue.last.time().filter(|_| role != Role::Count && amount > 0) {
            Some(last) if at == last => self.retract(queue, amount),
            Some(last) if at < last => _ = queue.rare.get_or_insert_default().vacant.insert(at, amount),
            _ => {}
        }
        if let Some(warmth) = queue.warmth.as_mut().filter(|_| role != Role::Peek) {
            warmth.subtract(at, amount);
        }
    }
}

impl KeyedControl for Pace {
    fn standing(&self, queue: &Queue, now: Nanos) -> Standing {
        let since = queue.last.time().map_or(Nanos::MAX, |last| now.saturating_sub(last));
        match &self.cost {
            _ if since < self.cost(queue, 1) || queue.rare.as_ref().is_some_and(|rare| now < rare.paid_at) => {
                Standing::Throttled
            }
            _ if since < self.interval => Standing::Partial(0),
            Cost::WarmUp(curve) => WarmUp::standing(Some(curve), queue.warmth.as_deref(), now),
            Cost::Flow | Cost::Param => Standing::Idle,
        }
    }
}
