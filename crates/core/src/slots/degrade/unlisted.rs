//! The breakers of names beyond the cap on resources.
//!
//! Such names share one node. If they shared its breakers too, one's failures would shut out the rest.

use std::{collections::HashMap, sync::Arc};

use foldhash::fast::RandomState;
use parking_lot::Mutex;

use super::{Breaker, OnChange, Pause, rule_of, settings::Settings};
use crate::{
    base::{Exit, Id, Key, Nanos, Refusal, SECOND, shortened},
    chain::{Applied, CallInfo, Check, CheckContext, Holds, LoadedRule, Needs, Reservation, Stopwatch, Timing},
    slots::Environment,
};

const MAX_BREAKERS: usize = 10_000;
/// Long enough for rare calls to show a run of failures.
const KEPT_FOR: Nanos = 600 * SECOND;

/// An engine's breakers of such names, by their check and name.
#[derive(Default)]
pub(crate) struct Unlisted(Mutex<Table>);

#[derive(Default)]
struct Table {
    breakers: HashMap<(Id, Key), (Arc<Breaker>, LastUse), RandomState>,
    uses: u64,
}

/// Its time, and its number among all uses.
type LastUse = (Nanos, u64);

impl Unlisted {
    pub(crate) fn tidy(&self, now: Nanos) {
        let breakers = &mut self.0.lock().breakers;
        breakers.retain(|_, (breaker, (used, _))| now.saturating_sub(*used) < KEPT_FOR || !breaker.is_at_rest(now));
        breakers.shrink_to_fit();
    }

    pub(crate) fn clear(&self) {
        *self.0.lock() = Table::default();
    }
}

impl Table {
    /// Forgets half: closed breakers before others, and among those the ones that have gone unused for longest.
    fn make_room(&mut self, now: Nanos) {
        let rank = |(key, (breaker, used)): (&_, &(Arc<Breaker>, LastUse))| (!breaker.is_at_rest(now), *used, *key);
        let mut ranks: Vec<_> = self.breakers.iter().map(rank).collect();
        let (least, ..) = ranks.select_nth_unstable_by_key(MAX_BREAKERS / 2, |(matters, used, _)| (*matters, *used));
        least.iter().for_each(|(.., key)| _ = self.breakers.remove(key));
    }
}

/// A degrade rule on an overflow node, which gives each name a breaker of its own.
#[derive(Clone)]
pub(crate) struct ByName {
    id: Id,
    /// That of the check before its rule was last edited.
    previous: Option<Id>,
    rule: Arc<LoadedRule>,
    table: Arc<Unlisted>,
    on_change: OnChange,
}

impl ByName {
    pub(super) fn new(env: &Environment, rule: &Arc<LoadedRule>) -> Self {
        Self {
            id: Id::next(),
            previous: None,
            rule: rule.clone(),
            table: env.unlisted.clone(),
            on_change: env.on_breaker.clone(),
        }
    }

    pub(in crate::slots) fn breaker(&self, name: &str, now: Nanos) -> Arc<Breaker> {
        let (key, table) = (Key::of(name), &mut *self.table.0.lock());
        if table.breakers.len() >= MAX_BREAKERS && !table.breakers.contains_key(&(self.id, key)) {
            table.make_room(now);
        }
        table.uses += 1;
        let old = self.previous.and_then(|previous| table.breakers.remove(&(previous, key))).map(|(old, _)| old);
        let new = || {
            let pause = old.as_ref().map_or_else(Pause::default, |old| old.pause.clone());
            let mut breaker = Breaker::new(shortened(name).into(), key, pause, &self.rule, &self.on_change);
            old.inspect(|old| breaker.inherit(old, false, now));
            (breaker, (0, 0))
        };
        let (breaker, used) = table.breakers.entry((self.id, key)).or_insert_with(new);
        *used = (now, table.uses);
        breaker.clone()
    }

    /// Visits the breaker that has admitted a call, unless it has been forgotten.
    fn with(&self, reservation: Reservation, visit: impl FnOnce(&Arc<Breaker>)) {
        let Reservation::Breaker(call) = reservation else { return };
        let breaker = self.table.0.lock().breakers.get(&(self.id, call.key)).map(|(breaker, _)| breaker.clone());
        breaker.inspect(visit);
    }
}

impl Check for ByName {
    fn check(&self, call: &CallInfo<'_>, cx: &mut CheckContext<'_>) -> Result<Applied, Refusal> {
        self.breaker(call.unlisted.unwrap_or(call.resource), cx.ask.now).check(call, cx)
    }

    fn undo(&self, reservation: Reservation, holds: &mut Holds) {
        self.with(reservation, |breaker| breaker.undo(reservation, holds));
    }

    fn start(&self, reservation: Reservation) {
        self.with(reservation, |breaker| breaker.start(reservation));
    }

    fn time(&self, reservation: &mut Reservation, stopwatch: Stopwatch) {
        self.with(*reservation, |breaker| breaker.time(reservation, stopwatch));
    }

    fn respond(&self, reservation: &mut Reservation, now: Nanos, exit: &Exit) {
        self.with(*reservation, |breaker| breaker.respond(reservation, now, exit));
    }

    fn complete(&self, reservation: Reservation, call: &CallInfo<'_>, now: Nanos, exit: &Exit) {
        self.with(reservation, |breaker| breaker.complete(reservation, call, now, exit));
    }

    fn inherit(&mut self, old: &Self, _: bool, _: Nanos) {
        if Settings::new(rule_of(&self.rule)) == Settings::new(rule_of(&old.rule)) {
            (self.id, self.previous) = (old.id, old.previous);
        } else {
            self.previous = Some(old.id);
        }
    }

    fn keeps(&self, unlisted: &str, now: Nanos) -> bool {
        let table = self.table.0.lock();
        table.breakers.get(&(self.id, Key::of(unlisted))).is_some_and(|(breaker, _)| !breaker.is_at_rest(now))
    }

    fn needs(&self) -> Needs {
        let is_timed = !Settings::new(rule_of(&self.rule)).counts_failures;
        Needs::timing(if is_timed { Timing::Response } else { Timing::Coarse })
    }
}
