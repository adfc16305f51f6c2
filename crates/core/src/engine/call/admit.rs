//! Takes a call through its chains. Every check runs on arrival, and if one refuses, all that was reserved goes back.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering},
};

use super::{CallState, Entered, Phase, Wait};
use crate::{
    base::{Arg, Nanos, Origin, Refusal},
    chain::{CallInfo, Check, CheckContext, GatewayRequest, Pending, Position, Reach, Receipt, Step, Timing},
    engine::{LocalRef, LocalResource, Observer},
    limit::Ask,
    slots::AnyCheck,
    stats::{Event, Label, NodeKeys},
};

/// What a call borrows from its caller while it is checked.
pub(crate) struct Input<'a> {
    pub(crate) args: &'a [Arg<'a>],
    pub(crate) request: Option<&'a dyn GatewayRequest>,
    pub(crate) receipt: Option<&'a Receipt>,
    /// How the entrance is shown under the call's own resource. It is needed only to make that node.
    pub(crate) label: Labeller<'a>,
}

pub(super) type Labeller<'a> = &'a dyn Fn(&LocalResource) -> Option<Label>;

pub(crate) enum Decision {
    Admitted,
    Refused(Refused),
    Waiting(Box<Wait>),
}

/// Which step of which resource has refused a call, and what it said.
#[derive(Clone)]
pub(crate) struct Refused {
    pub(crate) local: LocalRef,
    step: usize,
    pub(crate) refusal: Refusal,
}

impl Refused {
    #[inline]
    pub(crate) fn step(&self) -> &Step<AnyCheck> {
        &self.local.chain.steps[self.step]
    }
}

impl CallState {
    /// Every way of entering comes here.
    pub(crate) fn admit(&mut self, input: &Input<'_>, can_wait: bool) -> Decision {
        self.arrive(input.receipt);
        let (now, mut pending) = (self.now(), Vec::new());
        match self.reserve(now, input, can_wait, &mut pending) {
            Err((position, refusal)) => Decision::Refused(self.refuse(now, position, refusal, input.label)),
            Ok(wait) if wait > 0 || !pending.is_empty() => {
                Decision::Waiting(Wait::new(self.local(), now, wait, pending, input.label))
            }
            Ok(_) => {
                self.start(now, input.label);
                Decision::Admitted
            }
        }
    }

    /// Moves the call to the newest chains, and settles which rules and statistics are about it.
    #[inline]
    fn arrive(&mut self, receipt: Option<&Receipt>) {
        let origin = self.origin_key();
        self.inbound &= receipt.is_none_or(|receipt| !receipt.has(self.local().engine.id));
        self.resources[0].reach = if self.inbound { Reach::Inbound } else { Reach::Own };
        self.timing = Timing::Coarse;
        for Entered { local, reach, keys } in &mut self.resources {
            if !local.is_current() {
                *local = LocalRef::of(&local.engine, &local.node);
            }
            self.timing = self.timing.max(local.chain.needs.timing);
            *keys = NodeKeys::new(self.entrance, *reach == Reach::Inbound, self.origin.as_ref());
            if let Some(receipt) = receipt.filter(|receipt| receipt.has(local.id)) {
                *keys = if receipt.find(local.id, origin).is_some() { NodeKeys::NONE } else { keys.origin_only() };
            }
        }
    }

    /// Runs every step that is about the call. Returns the wait that they give it, or the first refusal.
    #[inline]
    fn reserve(
        &mut self,
        now: Nanos,
        input: &Input<'_>,
        can_wait: bool,
        pending: &mut Vec<Pending>,
    ) -> Result<Nanos, (Position, Refusal)> {
        let Self { ref resources, entrance, ref origin, units, inbound, prioritized, ref mut reservations, .. } = *self;
        if !resources[0].local.engine.enabled.load(Ordering::Relaxed) {
            return Ok(0);
        }
        let (origin, args, request) = (origin.as_ref(), input.args, input.request);
        let ask = Ask { now, units, wait: 0, can_wait, prioritized };
        let mut cx = CheckContext { ask, position: Position::default(), earlier: None, reservations, pending };
        each_step(resources, origin, |position, local, step| {
            let call =
                CallInfo { resource: &local.node.name, entrance, origin, args, request, units, inbound, prioritized };
            (cx.position, cx.earlier) = (position, input.receipt.map(|receipt| (receipt, step.id)));
            if step.shadow {
                run_shadow(resources, &call, &mut cx, input.label);
                return Ok(());
            }
            step.run(&call, &mut cx).map_err(|refusal| (position, refusal))
        })?;
        Ok(cx.ask.wait)
    }

    /// Visits the steps that the call would go through. Nothing is reserved.
    pub(crate) fn preview(
        &mut self,
        args: &[Arg<'_>],
        request: Option<&dyn GatewayRequest>,
        mut visit: impl FnMut(usize, &Step<AnyCheck>, &CallInfo<'_>),
    ) {
        self.arrive(None);
        let Ok(()) = each_step::<Infallible>(&self.resources, self.origin.as_ref(), |position, local, step| {
            visit(position.resource, step, &CallInfo { resource: &local.node.name, args, request, ..self.info() });
            Ok(())
        });
    }

    /// Starts a call that every step has admitted, once its wait is over.
    #[inline]
    pub(super) fn start(&mut self, now: Nanos, label: Labeller<'_>) {
        self.count(now, Event::Pass(self.units), label);
        let local = self.local();
        let is_timed = self.timing == Timing::Response || local.sampler.picks(now);
        let since = if is_timed && self.timing == Timing::Coarse { local.clock.nanos() } else { now };
        self.phase = Phase::Running { since, is_timed };
        self.each_held(|step, reservation| step.check.start(reservation));
        self.notify(|observer| observer.on_pass(&self.info()));
    }

    /// Ends a call that the step at `position` has refused.
    #[inline]
    pub(super) fn refuse(&mut self, now: Nanos, position: Position, refusal: Refusal, label: Labeller<'_>) -> Refused {
        self.hand_back();
        let (step, call) = (self.step(position), self.info());
        let event = Event::Block(step.kind, self.units);
        count_refusal(&self.resources, 0, now, event, &call, label);
        if position.resource > 0 {
            count_refusal(&self.resources, position.resource, now, event, &call, label);
        }
        let local = &self.resources[position.resource].local;
        step.log(now, &CallInfo { resource: &local.node.name, ..call }, &refusal);
        let refused = |local| Refused { local, step: position.step, refusal };
        local.engine.notify(|observer| observer.on_refusal(&call, refused(local.clone())));
        refused(self.resources.swap_remove(position.resource).local)
    }

    /// Counts an event on each of the call's resources.
    #[inline]
    pub(super) fn count(&mut self, now: Nanos, event: Event, label: Labeller<'_>) {
        for index in 0..self.resources.len() {
            let Entered { local, keys, .. } = &self.resources[index];
            let mut keys = *keys;
            local.count(now, &mut keys, event, self.origin.as_ref(), &|| label_at(&self.resources, index, label));
            self.resources[index].keys = keys;
        }
    }

    /// Tells listeners of the call, unless a Layer further out has counted it under the same name.
    #[inline]
    pub(super) fn notify(&self, tell: impl FnOnce(&dyn Observer)) {
        if self.resources[0].keys.has_entrance() {
            self.local().engine.notify(tell);
        }
    }
}

/// Visits the steps that a call from `origin` meets, in order, until one fails.
#[inline]
fn each_step<'a, E>(
    resources: &'a [Entered],
    origin: Option<&Origin>,
    mut visit: impl FnMut(Position, &'a LocalResource, &'a Step<AnyCheck>) -> Result<(), E>,
) -> Result<(), E> {
    for (resource, Entered { local, reach, .. }) in resources.iter().enumerate() {
        let mut from = 0;
        while let Some((index, step)) = local.chain.next(from, origin) {
            from = index + 1;
            if step.reach <= *reach && !(*reach == Reach::Matched && is_matched_by(&resources[..resource], step)) {
                visit(Position { resource, step: index }, local, step)?;
            }
        }
    }
    Ok(())
}

/// Whether the step is of a pattern that has already met the call under one of these names.
#[cold]
fn is_matched_by(resources: &[Entered], step: &Step<AnyCheck>) -> bool {
    let matched = resources.iter().filter(|entered| entered.reach >= Reach::Matched);
    let mut rules = matched.flat_map(|entered| &*entered.local.chain.steps).flat_map(Step::rules);
    step.rule.as_ref().is_some_and(|rule| rules.any(|other| Arc::ptr_eq(other, rule)))
}

/// Runs a step that may neither refuse nor delay the call.
#[cold]
fn run_shadow(resources: &[Entered], call: &CallInfo<'_>, cx: &mut CheckContext<'_>, label: Labeller<'_>) {
    let (position, wait) = (cx.position, cx.ask.wait);
    let step = &resources[position.resource].local.chain.steps[position.step];
    if let Err(refusal) = step.run(call, cx) {
        while let Some((_, reservation)) = cx.reservations.pop_if(|(of, _)| *of == position) {
            step.check.undo(reservation);
        }
        report_shadow(resources, position, refusal, cx.ask.now, call, label);
    }
    cx.ask.wait = wait;
}

/// Reports that the shadow rule at `position` would have refused a call.
pub(super) fn report_shadow(
    resources: &[Entered],
    position: Position,
    refusal: Refusal,
    now: Nanos,
    call: &CallInfo<'_>,
    label: Labeller<'_>,
) {
    let local = &resources[position.resource].local;
    let (step, call) = (&local.chain.steps[position.step], &CallInfo { resource: &local.node.name, ..*call });
    count_refusal(resources, position.resource, now, Event::WouldBlock(step.kind, call.units), call, label);
    step.rule.iter().flat_map(|rule| &rule.would_block).for_each(|calls| calls.add(call.units.into()));
    step.log(now, call, &refusal);
    let refused = || Refused { local: local.clone(), step: position.step, refusal };
    local.engine.notify(|observer| observer.on_refusal(call, refused()));
}

/// A refusal counts in full, even where a Layer further out has counted the call as passed.
#[inline]
fn count_refusal(
    resources: &[Entered],
    index: usize,
    now: Nanos,
    event: Event,
    call: &CallInfo<'_>,
    label: Labeller<'_>,
) {
    let Entered { local, reach, .. } = &resources[index];
    let mut keys = NodeKeys::new(call.entrance, *reach == Reach::Inbound, call.origin);
    local.count(now, &mut keys, event, call.origin, &|| label_at(resources, index, label));
}

/// A further resource is shown under the call's own.
fn label_at(resources: &[Entered], index: usize, label: Labeller<'_>) -> Option<Label> {
    let own = &resources[0].local;
    label(own).map(|label| if index == 0 { label } else { Label { parent: Some(own.node.name.clone()), ..label } })
}
