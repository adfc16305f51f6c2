//! A call's way through the engine: [`admit`] checks and starts it, [`wait`] holds it meanwhile, and [`exit`] ends it.

/// A call's [`CallInfo`] on a resource, without what it borrows from the caller. A method would borrow the whole state,
/// while checks change its reservations.
macro_rules! call_info {
    ($state:ident, $resource:expr) => {
        CallInfo {
            resource: $resource,
            unlisted: None,
            entrance: $state.entrance,
            origin: $state.origin.as_ref(),
            args: &[],
            request: None,
            tier: &$state.tier,
            units: $state.units,
            is_cost: $state.is_cost,
            inbound: $state.inbound,
            prioritized: $state.prioritized,
        }
    };
}

mod admit;
mod charges;
mod exit;
mod input;
mod refused;
mod resources;
mod running;
mod wait;

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use self::resources::{Entered, Resources};
pub(crate) use self::{
    admit::Decision,
    charges::{Bill, Charged, settle},
    input::{Args, Entrance, Input},
    refused::Refused,
    wait::Wait,
};
use super::{LocalResource, Name, Trust, cache::Cache};
use crate::{
    base::{Arg, Key, Nanos, Origin, Outcome, Refusal},
    chain::{CallInfo, Position, Reach, Reservation, Reserved, Timing},
    slots::Attempt,
};

/// All that is known of one call. It passes from the `Call` to the `Waiting` and the `Entry`, each a pointer to it.
pub(crate) struct CallState {
    resources: Resources,
    pub(crate) entrance: Key,
    /// This may be the anonymous caller.
    pub(crate) origin: Option<Origin>,
    /// Empty if it names none. Its room is kept for the next call.
    pub(crate) tier: String,
    pub(crate) units: u32,
    pub(crate) is_cost: bool,
    pub(crate) inbound: bool,
    pub(crate) prioritized: bool,
    /// Always empty: room for the next call's arguments.
    pub(crate) args: Vec<Arg<'static>>,
    reserved: Reserved,
    /// The step that has refused the call, and its answer.
    refusal: (Position, Refusal),
    /// The limit that would refuse it for longest, if that is another.
    longest_refusal: Option<Box<Charged>>,
    timing: Timing,
    phase: Phase,
    outcome: Outcome,
    /// The call's place in a pool of endpoints.
    attempt: Option<Box<Attempt>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// It is being described, checked or kept waiting. Dropping it hands everything back.
    Arriving,
    /// `since` is precise if the call `is_timed`, and coarse otherwise.
    Running { since: Nanos, is_timed: bool },
    /// It has run for `elapsed`, and is waiting for its caller.
    Paused { elapsed: Nanos, is_timed: bool },
    /// Its response time is fixed.
    Responded { rt: Nanos },
    /// Its outcome is recorded, and it holds only places.
    Completed { rt: Nanos },
}

impl CallState {
    /// A new call of `local`, in the box of one that has ended if there is a `spare`.
    pub(super) fn of(local: Arc<LocalResource>, spare: Option<Box<Self>>) -> Box<Self> {
        if let Some(mut state) = spare {
            state.resources.own.local = local;
            return state;
        }
        Box::new(Self {
            resources: Resources { own: Entered::new(local, Reach::Own), further: Vec::new() },
            entrance: Key::DEFAULT_ENTRANCE,
            origin: None,
            tier: String::new(),
            units: 1,
            is_cost: false,
            longest_refusal: None,
            inbound: false,
            prioritized: false,
            args: Vec::new(),
            reserved: Reserved::default(),
            refusal: Default::default(),
            timing: Timing::Coarse,
            phase: Phase::Arriving,
            outcome: Outcome::Success,
            attempt: None,
        })
    }

    /// Readies the state of a call that has ended for the next.
    #[inline]
    pub(super) fn clear(&mut self) {
        self.reserved.list.clear();
        (self.reserved.is_watched, self.reserved.awaits_start) = (false, false);
        (self.resources.own.unlisted, self.entrance, self.origin, self.units) = (None, Key::DEFAULT_ENTRANCE, None, 1);
        (self.inbound, self.prioritized, self.is_cost) = (false, false, false);
        (self.phase, self.outcome) = (Phase::Arriving, Outcome::Success);
        self.tier.clear();
    }

    /// The call's own resource.
    #[inline]
    pub(crate) fn local(&self) -> &LocalResource {
        &self.resources.own.local
    }

    #[inline]
    pub(crate) fn locals(&self) -> impl Iterator<Item = &LocalResource> {
        self.resources.iter().map(|entered| &*entered.local)
    }

    /// Adds a further resource. One that is given twice is entered once.
    pub(crate) fn also(&mut self, local: Arc<LocalResource>, reach: Reach) {
        if !self.locals().any(|other| Arc::ptr_eq(&other.node, &local.node)) {
            self.resources.further.push(Entered::new(local, reach));
        }
    }

    /// Says which name beyond the cap the call's own resource stands for.
    pub(super) fn name_overflow(&mut self, name: &str) {
        self.resources.own.unlisted = Some(name.into());
        self.also_matched(self.resources.own.local.clone(), Some(name));
    }

    /// Adds a further name that patterns see. One beyond the cap enters the overflow of each pattern that it matches.
    fn also_matched(&mut self, local: Arc<LocalResource>, unlisted: Option<&str>) {
        let (engine, first) = (&local.engine, self.resources.further.len());
        let others = unlisted.map_or_else(Vec::new, |name| engine.registry.overflow_nodes(&engine.index.load(), name));
        others.iter().for_each(|node| self.also(Cache::local_of(engine, node), Reach::Matched));
        self.also(local, Reach::Matched);
        self.resources.further[first..].iter_mut().for_each(|entered| entered.unlisted = unlisted.map(Into::into));
    }

    /// Adds `method:name`, if rules are about it. `name` is the call's own.
    pub(crate) fn also_with_method(&mut self, method: &str, name: &str) {
        if let Some((local, unlisted)) = self.local().with_method(method, name) {
            self.also_matched(local, unlisted.as_deref());
        }
    }

    /// Adds the resource `other`, if rules are about it that are not about `name`, which the call has already.
    pub(crate) fn also_beyond(&mut self, other: &str, name: &str, trust: Trust) {
        let engine = &self.local().engine;
        if engine.index.load().has_rules_beyond(other, name) {
            let local = Cache::local_named(engine, Name::new(other), trust);
            let unlisted = local.node.is_overflow().then_some(other);
            self.also_matched(local, unlisted);
        }
    }

    /// Adds the API groups that `path` is in, and visits each.
    pub(crate) fn also_groups(&mut self, path: &str, visit: impl Fn(&LocalResource)) {
        let index = self.local().engine.index.load();
        for group in index.group_matcher.matching(path) {
            let local = Cache::local_named(&self.local().engine, Name::new(group), Trust::Trusted);
            visit(&local);
            self.also(local, Reach::Named);
        }
    }

    /// The call as its own resource's slots and listeners see it.
    #[inline]
    fn info(&self) -> CallInfo<'_> {
        call_info!(self, &self.local().node.name)
    }

    #[inline]
    fn now(&self) -> Nanos {
        self.timing.read(&self.local().clock)
    }

    /// Whether a rule or a slot counts the call as running until it is dropped.
    #[inline]
    pub(crate) fn holds_place(&self) -> bool {
        self.reserved.list.iter().any(|(_, reservation)| reservation.outlasts_response())
    }

    /// Lists what the call has been charged.
    #[inline]
    pub(crate) fn add_to(&self, bill: &mut Bill) {
        let Bill { paid, charges } = bill;
        if self.inbound {
            paid.push(self.local().engine.id, Key::NO_VALUE, self.units);
        }
        for local in self.locals() {
            paid.push(local.id, Origin::key_of(self.origin.as_ref()), self.units);
        }
        for &(position, reservation) in &self.reserved.list {
            let (key, units) = reservation.covers();
            paid.push(self.resources.step(position).id, key, units);
            if let Reservation::Quota(charge) = reservation {
                charges.push(self.charged(position, charge));
            }
        }
    }
}

/// A call's state. Dropping it ends the call, whatever its phase, and leaves the box for the thread's next call.
///
/// It is empty only while the thread has the call as its context.
pub(crate) struct Pooled(pub(crate) Option<Box<CallState>>);

impl Pooled {
    /// Another call like this one, which has yet to be admitted.
    pub(crate) fn copy_description(&self) -> Self {
        let mut copy = Cache::call(self.resources.own.local.clone());
        copy.resources.further.clone_from(&self.resources.further);
        (copy.resources.own.unlisted, copy.origin, copy.units) =
            (self.resources.own.unlisted.clone(), self.origin.clone(), self.units);
        (copy.inbound, copy.prioritized, copy.is_cost, copy.tier) =
            (self.inbound, self.prioritized, self.is_cost, self.tier.clone());
        copy
    }
}

impl Deref for Pooled {
    type Target = CallState;

    #[inline]
    fn deref(&self) -> &CallState {
        self.0.as_deref().expect("the state is not on loan")
    }
}

impl DerefMut for Pooled {
    #[inline]
    fn deref_mut(&mut self) -> &mut CallState {
        self.0.as_deref_mut().expect("the state is not on loan")
    }
}

impl Drop for Pooled {
    #[inline]
    fn drop(&mut self) {
        if let Some(state) = self.0.take() {
            Cache::end(state);
        }
    }
}
