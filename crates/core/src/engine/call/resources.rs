//! The resources that one call enters: its own, and any further ones, such as its API groups.

use std::{iter, sync::Arc};

use super::{Refused, input::Labeller};
use crate::{
    base::{Key, Nanos, Origin, Refusal},
    chain::{CallInfo, Check, CheckContext, Paid, Position, Reach, Step, Timing},
    engine::{Cache, LocalResource, Name, Trust},
    slots::AnyCheck,
    stats::{Event, Label, NodeKeys},
};

/// One resource that a call enters.
#[derive(Clone)]
pub(super) struct Entered {
    pub(super) local: Arc<LocalResource>,
    /// The real name, if `local` is an overflow.
    pub(super) unlisted: Option<Box<str>>,
    pub(super) reach: Reach,
    /// The nodes that count the call.
    pub(super) keys: NodeKeys,
}

impl Entered {
    pub(super) fn new(local: Arc<LocalResource>, reach: Reach) -> Self {
        Self { local, unlisted: None, reach, keys: NodeKeys::NONE }
    }

    /// Takes the newest chain, and chooses the nodes. Returns the timing that the chain needs.
    #[inline]
    pub(super) fn arrive(&mut self, entrance: Key, origin: Option<&Origin>, receipt: Option<&Paid>) -> Timing {
        if !self.local.is_current() {
            let (engine, node) = (&self.local.engine, &self.local.node);
            // A `Call` may be kept for so long that its resource makes way.
            self.local = if node.is_removed() && !node.is_overflow() {
                Cache::local_named(engine, Name::new(&node.name), Trust::Trusted)
            } else {
                Cache::local_of(engine, node)
            };
        }
        self.keys = NodeKeys::new(entrance, self.reach == Reach::Inbound, origin);
        if let Some(receipt) = receipt.filter(|receipt| receipt.has(self.local.id)) {
            let is_same_origin = receipt.find(self.local.id, Origin::key_of(origin)).is_some();
            self.keys = if is_same_origin { NodeKeys::NONE } else { self.keys.origin_only() };
        }
        self.local.chain.needs.timing
    }
}

/// They are numbered from the call's own, which is zero.
pub(super) struct Resources {
    pub(super) own: Entered,
    pub(super) further: Vec<Entered>,
}

impl Resources {
    #[inline]
    pub(super) fn iter(&self) -> impl Iterator<Item = &Entered> {
        iter::once(&self.own).chain(&self.further)
    }

    #[inline]
    pub(super) fn get(&self, resource: u32) -> &Entered {
        resource.checked_sub(1).map_or(&self.own, |index| &self.further[index as usize])
    }

    #[inline]
    pub(super) fn get_mut(&mut self, resource: u32) -> &mut Entered {
        resource.checked_sub(1).map_or(&mut self.own, |index| &mut self.further[index as usize])
    }

    #[inline]
    pub(super) fn step(&self, position: Position) -> &Step<AnyCheck> {
        &self.get(position.resource).local.chain.steps[position.step as usize]
    }

    /// The first step from `next` on that a call from `origin` meets. It moves `next` past that.
    #[inline]
    pub(super) fn next_step(
        &self,
        next: &mut Position,
        origin: Option<&Origin>,
    ) -> Option<(Position, &LocalResource, &Step<AnyCheck>)> {
        while next.resource as usize <= self.further.len() {
            let (resource, Entered { local, reach, .. }) = (next.resource, self.get(next.resource));
            while let Some((index, step)) = local.chain.next(next.step as usize, origin) {
                next.step = index as u32 + 1;
                if step.reach <= *reach && (resource == 0 || !self.has_met(resource, step)) {
                    return Some((Position { resource, step: index as u32 }, local, step));
                }
            }
            *next = Position { resource: resource + 1, step: 0 };
        }
        None
    }

    /// Whether the step is of a pattern that has met the call under a name before `resource`.
    #[cold]
    fn has_met(&self, resource: u32, step: &Step<AnyCheck>) -> bool {
        let matched = self.iter().take(resource as usize).filter(|entered| entered.reach >= Reach::Matched);
        let mut rules = matched.flat_map(|entered| &*entered.local.chain.steps).flat_map(Step::rules);
        step.reach == Reach::Matched
            && step.rule.as_ref().is_some_and(|rule| rules.any(|other| Arc::ptr_eq(other, rule)))
    }

    /// Runs a step that may neither refuse nor delay the call.
    #[cold]
    pub(super) fn run_shadow(&self, call: &CallInfo<'_>, cx: &mut CheckContext<'_>, label: &dyn Labeller) {
        let (position, wait, step) = (cx.position, cx.ask.wait, self.step(cx.position));
        if let Err(refusal) = step.run(call, cx) {
            while let Some(&(_, reservation)) = cx.reserved.list.last().filter(|(of, _)| *of == position) {
                cx.reserved.list.pop();
                step.check.undo(reservation, &mut cx.reserved.holds);
            }
            self.report_shadow(position, refusal, cx.ask.now, call, label);
        }
        cx.ask.wait = wait;
    }

    /// Reports that the shadow rule at `position` would have refused a call.
    pub(super) fn report_shadow(
        &self,
        position: Position,
        refusal: Refusal,
        now: Nanos,
        call: &CallInfo<'_>,
        label: &dyn Labeller,
    ) {
        let (local, step) = (&self.get(position.resource).local, self.step(position));
        let (call, event) =
            (CallInfo { resource: &local.node.name, ..*call }, Event::WouldBlock(step.kind, call.units));
        self.count_refusal(position.resource, now, || event, call.entrance, call.origin, label);
        step.rule.iter().flat_map(|rule| &rule.would_block).for_each(|calls| calls.add(call.units.into()));
        step.log(now, &refusal, local.engine.env.logs_callers, || call);
        local.notify(|observer| observer.on_refusal(&call, Refused::new(local, position.step, refusal)));
    }

    /// A refusal counts in full, even where a Layer further out has counted the call as passed.
    #[inline(always)] // Otherwise a refusal takes about 7% longer.
    pub(super) fn count_refusal(
        &self,
        resource: u32,
        now: Nanos,
        event: impl Fn() -> Event + Copy,
        entrance: Key,
        origin: Option<&Origin>,
        label: &dyn Labeller,
    ) {
        let Entered { local, reach, .. } = self.get(resource);
        let mut keys = NodeKeys::new(entrance, *reach == Reach::Inbound, origin);
        if !Cache::try_count(local, now, &mut keys, event) {
            Cache::count(local, now, &mut keys, event(), origin, &|| self.label(resource, label));
        }
    }

    /// A further resource is shown under the call's own.
    pub(super) fn label(&self, resource: u32, label: &dyn Labeller) -> Option<Label> {
        let (label, own) = (label.label(&self.own.local)?, &self.own.local.node.name);
        Some(if resource == 0 { label } else { Label::new(&label.name, Some(own)) })
    }
}
