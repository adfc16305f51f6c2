//! What the steps have reserved for one call, so that all of it can be handed back.

use futures::future::BoxFuture;

use super::{
    Check, Step,
    custom::{AnyHold, AnySlot},
};
use crate::{
    CallInfo,
    base::{Exit, Key, Nanos, Outcome, Refusal},
    limit::{Ask, Denial, Grant, KeyedLimiter, Limiter, Role},
};

/// One reservation, in terms that its step understands.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hold {
    pub(crate) key: Option<Key>,
    /// The time of the call's arrival, unless the step put something else here.
    pub(crate) stamp: u64,
}

impl Hold {
    pub(super) fn give_back(self, limiter: &KeyedLimiter, units: u32) {
        if let Some(key) = self.key {
            limiter.give_back(key, units, self.stamp);
        }
    }
}

/// A reservation that looks after itself, for steps that are not on the fast path.
pub(crate) trait Held: Send + Sync {
    /// The call will not run.
    fn undo(self: Box<Self>);

    /// The call's response time is known. It may still be streaming, and is a success unless something else is known.
    fn respond(&mut self, _now: Nanos, _rt: Nanos, _outcome: Outcome) {}

    /// Whether it is held while the response streams.
    fn outlasts_response(&self) -> bool {
        true
    }

    /// The call is over.
    fn exit(self: Box<Self>, call: &CallInfo<'_>, exit: &Exit);
}

/// A reservation with a type of its own.
pub(crate) enum Boxed {
    Held(Box<dyn Held>),
    /// That of the application's slot at this step.
    Slot(usize, AnyHold),
}

impl Boxed {
    pub(crate) fn undo(self, steps: &[Step]) {
        match self {
            Self::Held(held) => held.undo(),
            Self::Slot(step, hold) => slot(&steps[step]).undo(hold),
        }
    }

    pub(crate) fn exit(self, steps: &[Step], call: &CallInfo<'_>, exit: &Exit) {
        match self {
            Self::Held(held) => held.exit(call, exit),
            Self::Slot(step, hold) => slot(&steps[step]).exit(hold, call, exit),
        }
    }
}

fn slot(step: &Step) -> &dyn AnySlot {
    let Check::Custom(slot) = &step.check else { unreachable!("only a slot's step holds for a slot") };
    &**slot
}

/// A step's answer that is not known yet. It is first polled once the call's wait is over.
pub(crate) struct Gate {
    /// Which of the call's names the step belongs to: zero for its own.
    pub(crate) member: usize,
    pub(crate) step: usize,
    pub(crate) answer: BoxFuture<'static, Result<Option<Box<dyn Held>>, Refusal>>,
}

#[derive(Default)]
pub(crate) struct Holds {
    /// A bit for each of the first 64 steps that has a plain hold: no key, and the time of arrival.
    plain: u64,
    /// Any other hold, with its step.
    listed: Vec<(usize, Hold)>,
    boxed: Vec<Boxed>,
}

impl Holds {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.plain == 0 && self.listed.is_empty() && self.boxed.is_empty()
    }

    /// Whether any boxed hold lasts while the response streams.
    #[inline]
    pub(crate) fn outlast_response(&self) -> bool {
        self.boxed.iter().any(|boxed| !matches!(boxed, Boxed::Held(held) if !held.outlasts_response()))
    }

    /// How many steps, from the first, can have a plain hold.
    pub(crate) const PLAIN_STEPS: usize = 64;

    #[inline(always)]
    pub(crate) fn push_plain(&mut self, step: usize) {
        self.plain |= 1 << step;
    }

    #[inline(always)]
    pub(crate) fn push_listed(&mut self, step: usize, hold: Hold) {
        self.listed.push((step, hold));
    }

    /// Visits the holds that steps look after.
    #[inline(always)]
    pub(crate) fn for_each(&self, arrival: Nanos, mut visit: impl FnMut(usize, Hold)) {
        let mut plain = self.plain;
        while plain != 0 {
            visit(plain.trailing_zeros() as usize, Hold { key: None, stamp: arrival });
            plain &= plain - 1;
        }
        // Backward, so that a value's later turn is handed back before its earlier one.
        self.listed.iter().rev().for_each(|(step, hold)| visit(*step, *hold));
    }

    /// Forgets the holds of those of the first 64 steps that are not in `mask`. Of the other listed holds, it keeps those
    /// that `keep` accepts.
    #[inline(always)]
    pub(crate) fn keep(&mut self, mask: u64, mut keep: impl FnMut(usize, Hold) -> bool) {
        self.plain &= mask;
        match self.listed[..] {
            [] => {}
            [(step, _)] if Self::is_masked(mask, step) => self.listed.clear(),
            _ => self.listed.retain(move |&(step, hold)| !Self::is_masked(mask, step) && keep(step, hold)),
        }
    }

    #[inline(always)]
    fn is_masked(mask: u64, step: usize) -> bool {
        step < Self::PLAIN_STEPS && mask >> step & 1 == 0
    }

    /// Removes the listed holds of the step that ran last.
    pub(crate) fn take_step(&mut self, step: usize, mut visit: impl FnMut(Hold)) {
        while let Some((_, hold)) = self.listed.pop_if(|last| last.0 == step) {
            visit(hold);
        }
    }

    pub(crate) fn push_boxed(&mut self, held: Box<dyn Held>) {
        self.boxed.push(Boxed::Held(held));
    }

    pub(crate) fn pop_boxed(&mut self) -> Option<Boxed> {
        self.boxed.pop()
    }

    #[inline(always)]
    pub(crate) fn boxed(&mut self) -> impl Iterator<Item = &mut Box<dyn Held>> {
        self.boxed.iter_mut().filter_map(|boxed| if let Boxed::Held(held) = boxed { Some(held) } else { None })
    }

    /// Forgets every hold, and visits those that look after themselves, last first.
    #[inline(always)]
    pub(crate) fn clear(&mut self, mut visit: impl FnMut(Boxed)) {
        self.plain = 0;
        self.listed.clear();
        while let Some(held) = self.boxed.pop() {
            visit(held);
        }
    }
}

/// A call on its way through a chain.
pub(crate) struct Seat<'a> {
    pub(crate) ask: Ask,
    /// The index of the step that is checking it.
    pub(crate) step: usize,
    pub(crate) holds: &'a mut Holds,
    pub(crate) gates: &'a mut Vec<Gate>,
    /// Written in place, since copying one that was just made stalls the processor.
    pub(crate) refusal: &'a mut Refusal,
}

impl Seat<'_> {
    /// Notes that the current step has a plain hold.
    #[inline(always)]
    pub(crate) fn hold_plain(&mut self) {
        self.hold(Hold { key: None, stamp: self.ask.now });
    }

    #[inline(always)]
    pub(crate) fn hold(&mut self, hold: Hold) {
        if hold.key.is_none() && hold.stamp == self.ask.now && self.step < Holds::PLAIN_STEPS {
            self.holds.push_plain(self.step);
        } else {
            self.holds.push_listed(self.step, hold);
        }
    }

    pub(crate) fn hold_boxed(&mut self, held: Box<dyn Held>) {
        self.holds.push_boxed(held);
    }

    pub(super) fn hold_for_slot(&mut self, hold: AnyHold) {
        self.holds.boxed.push(Boxed::Slot(self.step, hold));
    }

    /// Leaves the current step's answer for later. Only a call that [can wait](Ask::can_wait) may be given one.
    pub(crate) fn defer(&mut self, answer: BoxFuture<'static, Result<Option<Box<dyn Held>>, Refusal>>) {
        debug_assert!(self.ask.can_wait);
        self.gates.push(Gate { member: 0, step: self.step, answer });
    }

    #[inline(always)]
    pub(super) fn take(&mut self, limiter: &Limiter, role: Role) -> Result<(), Refusal> {
        let result = limiter.take(&self.ask, role);
        self.accept(None, result)
    }

    /// `text` is what `key` stands for.
    #[inline(always)]
    pub(super) fn take_keyed(&mut self, limiter: &KeyedLimiter, key: Key, text: &str) -> Result<(), Refusal> {
        let result = limiter.take(key, text, &self.ask);
        self.accept(Some(key), result)
    }

    #[inline(always)]
    fn accept(&mut self, key: Option<Key>, result: Result<Grant, Denial>) -> Result<(), Refusal> {
        let grant = result.map_err(|denial| denial.at(self.ask.now))?;
        self.ask.wait = grant.wait;
        self.hold(Hold { key, stamp: grant.stamp });
        Ok(())
    }
}
