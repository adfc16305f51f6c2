//! Who takes more than a fair share of what is scarce.
//!
//! A flow is a route or a caller. Each is charged for the calls of its that are admitted, and those that have had less
//! than their peers are spared. So a flow that asks for little gets all of it, and the rest share what is left equally.

use std::collections::HashMap;

use foldhash::fast::FixedState;

use crate::base::{Key, Nanos, SECOND};

/// Use fades over this time: long enough to span many calls, and short enough to follow a flow that turns heavy.
const MEMORY: f64 = SECOND as f64;
/// A flow is spared while it has had less than this much of a fair share. Under 1, so that some flow can always be
/// shed.
const SPARED: f64 = 0.95;
/// The number of calls that a flow's cost is the mean over.
const COST_MEMORY: f64 = 16.0;
/// A caller can be told apart if it sends more than one call in this many.
const SLOTS: u64 = 512;
/// The lead that a caller needs over the others in its slot to be told apart, and the most that it can have.
const QUORUM: u8 = 4;
const MOST_VOTES: u8 = 32;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Flow {
    used: f64,
    at: Nanos,
    /// What one of its calls takes.
    cost: f64,
}

impl Flow {
    pub(super) fn note_cost(&mut self, cost: f64) {
        self.cost += (cost - self.cost) / if self.cost == 0.0 { 1.0 } else { COST_MEMORY };
    }

    pub(super) fn is_known(&self) -> bool {
        self.cost > 0.0
    }

    fn used(&self, now: Nanos) -> f64 {
        self.used * kept(self.at, now)
    }
}

fn kept(from: Nanos, to: Nanos) -> f64 {
    (-(to.saturating_sub(from) as f64) / MEMORY).exp()
}

/// The use of all the flows that compete.
#[derive(Debug, Default)]
pub(super) struct Total {
    used: f64,
    squares: f64,
    at: Nanos,
}

impl Total {
    /// The fair share is the mean use, weighted by use, so that any number of tiny flows do not lower it.
    pub(super) fn spares(&self, flow: &Flow, now: Nanos) -> bool {
        // Equal flows differ by chance, by about the root of their number of calls.
        let (used, chance) = (flow.used(now), (flow.used(now) * flow.cost).sqrt());
        (used + flow.cost + chance) * self.used < SPARED * self.squares * kept(self.at, now)
    }

    pub(super) fn charge(&mut self, flow: &mut Flow, now: Nanos) {
        let before = flow.used(now);
        (flow.used, flow.at) = (before + flow.cost, now);
        self.change(before, flow.used, now);
    }

    /// One flow's use has gone `from` one amount `to` another.
    fn change(&mut self, from: f64, to: f64, now: Nanos) {
        let kept = kept(std::mem::replace(&mut self.at, now), now);
        self.used = (self.used * kept + to - from).max(0.0);
        self.squares = (self.squares * kept * kept + to * to - from * from).max(0.0);
    }
}

/// The callers of one resource.
///
/// Each slot of a fixed table goes to the origin that sends most of the calls that hash to it, by Boyer and Moore's
/// majority vote. All other calls are one flow, and an origin that wins a slot starts with that flow's use. So a caller
/// gains nothing by taking new names.
#[derive(Debug, Default)]
pub(super) struct Callers {
    slots: HashMap<u16, Slot, FixedState>,
    others: Flow,
    total: Total,
}

#[derive(Clone, Copy, Debug)]
struct Slot {
    origin: Key,
    votes: u8,
    flow: Flow,
    /// Whether it has had a quorum. Until then its calls are among the others.
    is_apart: bool,
}

impl Callers {
    /// The slot of a call from `origin`, if that is told apart.
    pub(super) fn identify(&mut self, origin: Key, now: Nanos) -> Option<u16> {
        // It has a choice of two, or a pair of heavy callers could keep each other from a quorum.
        let choices = [origin.get(), origin.get() / SLOTS].map(|hash| (hash % SLOTS) as u16);
        let rival = |index| self.slots.get(&index).map_or((true, 0), |slot| (slot.origin != origin, slot.votes));
        let index = std::cmp::min_by_key(choices[0], choices[1], |index| rival(*index));
        let newcomer = Slot { origin, votes: 0, flow: self.others, is_apart: false };
        let slot = self.slots.entry(index).or_insert(newcomer);
        if slot.origin != origin {
            if slot.votes > 1 {
                slot.votes -= 1;
                return None;
            }
            self.total.change(if slot.is_apart { slot.flow.used(now) } else { 0.0 }, 0.0, now);
            *slot = newcomer;
        }
        slot.votes = (slot.votes + 1).min(MOST_VOTES);
        if slot.votes >= QUORUM && !slot.is_apart {
            (slot.is_apart, slot.flow.cost) = (true, self.others.cost);
            self.total.change(0.0, slot.flow.used(now), now);
        }
        slot.is_apart.then_some(index)
    }

    /// Whether a call is within its caller's share. If so it is charged now, or a batch of them would all be.
    pub(super) fn spare(&mut self, caller: Option<u16>, now: Nanos) -> bool {
        let (flow, total) = self.flow(caller);
        total.spares(flow, now).then(|| total.charge(flow, now)).is_some()
    }

    pub(super) fn charge(&mut self, caller: Option<u16>, now: Nanos) {
        let (flow, total) = self.flow(caller);
        total.charge(flow, now);
    }

    pub(super) fn note_cost(&mut self, caller: Option<u16>, cost: f64) {
        self.flow(caller).0.note_cost(cost);
    }

    fn flow(&mut self, caller: Option<u16>) -> (&mut Flow, &mut Total) {
        let own = caller.and_then(|index| self.slots.get_mut(&index)).filter(|slot| slot.is_apart);
        (own.map_or(&mut self.others, |slot| &mut slot.flow), &mut self.total)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callers_that_hash_to_one_slot_are_told_apart() {
        let keys = (0..).map(|name| Key::of(&format!("caller {name}")));
        let pair: Vec<_> =
            keys.filter(|key| key.get() % SLOTS == 1 && key.get() / SLOTS % SLOTS != 1).take(2).collect();
        let mut callers = Callers::default();
        let mut both_call = || [pair[0], pair[1]].map(|origin| callers.identify(origin, 0));
        (0..QUORUM).for_each(|_| _ = both_call());
        assert!(matches!(both_call(), [Some(first), Some(second)] if first != second));
    }
}
