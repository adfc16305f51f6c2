//! What the steps have reserved for one call, so that all of it can be handed back.

use futures::future::BoxFuture;
use smallvec::SmallVec;

use crate::{
    CallInfo, Exit, Refusal,
    clock::Nanos,
    key::Key,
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

    /// The call's response time is known. It may still be streaming.
    fn respond(&mut self, _now: Nanos, _rt: Nanos) {}

    /// The call is over.
    fn exit(self: Box<Self>, call: &CallInfo<'_>, exit: &Exit);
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
    /// A bit for each of the first 64 steps that holds the usual thing: no key, and the time of arrival.
    plain: u64,
    /// All the others. Few calls have any, so they are not worth their room in every entry.
    others: Option<Box<Others>>,
}

#[derive(Default)]
struct Others {
    listed: SmallVec<[(usize, Hold); 4]>,
    boxed: Vec<Box<dyn Held>>,
}

thread_local! {
    /// The last list that was emptied, so that a keyed limit allocates nothing for each call.
    static SPARE: std::cell::Cell<Option<Box<Others>>> = const { std::cell::Cell::new(None) };
}

impl Holds {
    fn others(&mut self) -> &mut Others {
        self.others.get_or_insert_with(|| SPARE.try_with(|spare| spare.take()).ok().flatten().unwrap_or_default())
    }

    /// Visits the holds that steps look after.
    #[inline(always)]
    pub(crate) fn for_each(&self, arrival: Nanos, mut visit: impl FnMut(usize, Hold)) {
        let mut plain = self.plain;
        while plain != 0 {
            visit(plain.trailing_zeros() as usize, Hold { key: None, stamp: arrival });
            plain &= plain - 1;
        }
        if let Some(others) = &self.others {
            // Backward, so that a value's later turn is handed back before its earlier one.
            others.listed.iter().rev().for_each(|(step, hold)| visit(*step, *hold));
        }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.plain == 0 && self.others.is_none()
    }

    #[inline(always)]
    pub(crate) fn has_others(&self) -> bool {
        self.others.is_some()
    }

    /// Forgets the plain holds that are not in `mask`.
    #[inline(always)]
    pub(crate) fn keep_plain(&mut self, mask: u64) {
        self.plain &= mask;
    }

    /// Forgets the listed holds of the steps that `keep` rejects.
    pub(crate) fn keep_listed(&mut self, mut keep: impl FnMut(usize) -> bool) {
        if let Some(others) = &mut self.others {
            others.listed.retain(|(step, _)| keep(*step));
        }
        self.recycle();
    }

    /// Removes the listed holds of one step.
    pub(crate) fn take_step(&mut self, step: usize, mut visit: impl FnMut(Hold)) {
        while let Some(others) = self.others.as_mut().filter(|o| o.listed.last().is_some_and(|last| last.0 == step)) {
            others.listed.pop().into_iter().for_each(|(_, hold)| visit(hold));
        }
    }

    pub(crate) fn push_boxed(&mut self, held: Box<dyn Held>) {
        self.others().boxed.push(held);
    }

    pub(crate) fn boxed(&mut self) -> impl Iterator<Item = &mut Box<dyn Held>> {
        self.others.iter_mut().flat_map(|others| &mut others.boxed)
    }

    /// Forgets every hold, and visits those that look after themselves, last first.
    #[inline(always)]
    pub(crate) fn clear(&mut self, visit: impl FnMut(Box<dyn Held>)) {
        self.plain = 0;
        if let Some(others) = &mut self.others {
            others.listed.clear();
            others.boxed.drain(..).rev().for_each(visit);
            self.recycle();
        }
    }

    fn recycle(&mut self) {
        if let Some(empty) = self.others.take_if(|others| others.listed.is_empty() && others.boxed.is_empty()) {
            let _ = SPARE.try_with(|spare| spare.set(Some(empty)));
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
}

impl Seat<'_> {
    /// Notes that the current step holds the usual thing.
    #[inline(always)]
    pub(crate) fn hold_plain(&mut self) {
        self.hold(Hold { key: None, stamp: self.ask.now });
    }

    #[inline(always)]
    pub(crate) fn hold(&mut self, hold: Hold) {
        if hold.key.is_none() && hold.stamp == self.ask.now && self.step < 64 {
            self.holds.plain |= 1 << self.step;
        } else {
            self.hold_listed(hold);
        }
    }

    #[inline(never)]
    fn hold_listed(&mut self, hold: Hold) {
        self.holds.others().listed.push((self.step, hold));
    }

    pub(crate) fn hold_boxed(&mut self, held: Box<dyn Held>) {
        self.holds.push_boxed(held);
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
    pub(super) fn take_keyed(&mut self, limiter: &KeyedLimiter, key: Key, text: &str) -> Result<(), Refusal> {
        let result = limiter.take(key, text, &self.ask);
        self.accept(Some(key), result)
    }

    #[inline(always)]
    fn accept(&mut self, key: Option<Key>, result: Result<Grant, Denial>) -> Result<(), Refusal> {
        let grant = result.map_err(|denial| Refusal::denied(denial, self.ask.now))?;
        self.ask.wait = grant.wait;
        self.hold(Hold { key, stamp: grant.stamp });
        Ok(())
    }
}
