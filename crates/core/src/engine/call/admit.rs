//! Takes a call through its chains. Every check runs on arrival, and if one refuses, all that was reserved goes back.

use super::{CallState, Input, Phase, Refused, Wait, input::Labeller, resources::Entered};
use crate::{
    base::{Key, Nanos},
    chain::{CallInfo, Charge, Check, CheckContext, Paid, Position, Reach, Reservation, Step, Stopwatch, Timing},
    engine::{Cache, Observer},
    limit::Ask,
    slots::AnyCheck,
    stats::{Event, NodeKeys},
};

pub(crate) enum Decision {
    Admitted,
    Refused,
    Waiting(Box<Wait>),
}

impl CallState {
    /// Most resources have no rule, or one limit on their rate. This thread's lease of that, or a remembered refusal,
    /// then decides nearly every call with no walk of the chain. Without this, such a call takes about a third longer.
    #[inline]
    pub(crate) fn admit_by_lease(&mut self, input: &Input<'_>) -> Option<Decision> {
        let Entered { local, reach, keys, .. } = &mut self.resources.own;
        let is_simple = local.sole_limit.is_some() || local.chain.steps.is_empty();
        if !(is_simple && self.resources.further.is_empty() && local.is_current()) {
            return None;
        }
        self.timing = local.chain.needs.timing;
        let ask = Ask { prioritized: self.prioritized, ..Ask::new(self.timing.read(&local.clock), self.units) };
        let charge = Charge::new(Key::NO_VALUE, &ask);
        let answer = if let Some(limit) = &local.sole_limit { Some(limit.try_take(&ask)?) } else { None };
        (*reach, *keys) = (Reach::own(self.inbound), NodeKeys::new(self.entrance, self.inbound, self.origin.as_ref()));
        match answer {
            None => {}
            Some(Ok(())) => self.reserved.push(Position::default(), Reservation::Quota(charge)),
            Some(Err(denial)) => {
                (self.refusal, self.reserved.refused) = ((Position::default(), denial.at(ask.now)), Some(charge));
                return Some(self.refuse(ask.now, input));
            }
        }
        Some(self.start(ask.now, input))
    }

    /// Runs the chains, for a call that [`admit_by_lease`](Self::admit_by_lease) has not decided.
    pub(crate) fn admit(&mut self, input: &Input<'_>, can_wait: bool) -> Decision {
        let Self { entrance, units, is_cost, inbound, prioritized, .. } = *self;
        let Entered { local, reach, keys, .. } = &mut self.resources.own;
        if !(input.receipt.is_none() && self.resources.further.is_empty() && local.is_current() && local.is_enabled) {
            self.arrive(input.receipt.map(|bill| &bill.paid));
            return self.admit_from(0, self.now(), can_wait, input);
        }
        // Most such calls have one resource, whose steps all answer at once.
        let (origin, args) = (self.origin.as_ref(), input.args.as_slice());
        (*reach, *keys, self.timing) =
            (Reach::own(inbound), NodeKeys::new(entrance, inbound, origin), local.chain.needs.timing);
        let now = self.timing.read(&local.clock);
        let call = CallInfo { args, ..call_info!(self, &local.node.name) };
        let ask = Ask { can_wait, prioritized, is_cost, ..Ask::new(now, units) };
        let mut cx = CheckContext::new(ask, &mut self.reserved, None);
        for step in &*local.chain.steps {
            match if step.reach <= *reach { step.try_run(&call, &mut cx) } else { Some(Ok(())) } {
                Some(Ok(())) => cx.position.step += 1,
                Some(Err(refusal)) => {
                    self.refusal = (cx.position, refusal);
                    if local.chain.needs.rates > 1 {
                        self.hand_back();
                        self.extend_refusal(input);
                    }
                    return self.refuse(now, input);
                }
                None => {
                    let next = cx.position.step;
                    return self.admit_from(next, now, can_wait, input);
                }
            }
        }
        self.start(now, input)
    }

    /// Runs the call's own steps from the position `next` on, and then those of its further resources.
    fn admit_from(&mut self, next: u32, now: Nanos, can_wait: bool, input: &Input<'_>) -> Decision {
        if !self.local().is_enabled {
            return self.start(now, input);
        }
        let Self { ref resources, units, is_cost, prioritized, .. } = *self;
        let (origin, args) = (self.origin.as_ref(), input.args.as_slice());
        let mut call = CallInfo { args, request: input.request, ..call_info!(self, &resources.own.local.node.name) };
        let (ask, mut next) =
            (Ask { can_wait, prioritized, is_cost, ..Ask::new(now, units) }, Position { resource: 0, step: next });
        let mut pending = Vec::new();
        let mut cx = CheckContext::new(ask, &mut self.reserved, Some(&mut pending));
        while let Some((position, local, step)) = resources.next_step(&mut next, origin) {
            (call.resource, call.unlisted) = (&local.node.name, resources.get(position.resource).unlisted.as_deref());
            (cx.position, cx.earlier) = (position, input.receipt.map(|bill| (&bill.paid, step.id)));
            if step.shadow {
                resources.run_shadow(&call, &mut cx, input);
            } else if let Err(refusal) = step.run(&call, &mut cx) {
                self.refusal = (position, refusal);
                if local.chain.needs.rates > 1 || !resources.further.is_empty() || input.receipt.is_some() {
                    self.hand_back();
                    self.extend_refusal(input);
                }
                return self.refuse(now, input);
            }
        }
        let wait = cx.ask.wait;
        if wait > 0 || !pending.is_empty() {
            return Decision::Waiting(Wait::new(self.local(), now, wait, pending, input));
        }
        self.start(now, input)
    }

    /// Moves the call to the newest chains, and settles which rules and statistics are about it.
    pub(crate) fn arrive(&mut self, receipt: Option<&Paid>) {
        let is_counted = self.inbound && receipt.is_some_and(|receipt| receipt.has(self.local().engine.id));
        self.inbound &= !is_counted;
        self.resources.own.reach = Reach::own(self.inbound);
        self.timing = self.resources.own.arrive(self.entrance, self.origin.as_ref(), receipt);
        for entered in &mut self.resources.further {
            self.timing = self.timing.max(entered.arrive(self.entrance, self.origin.as_ref(), receipt));
        }
    }

    /// Visits the steps that the call would go through, once it has arrived. Nothing is reserved.
    pub(crate) fn visit_steps(
        &self,
        input: &Input<'_>,
        mut visit: impl FnMut(Position, &Step<AnyCheck>, &CallInfo<'_>),
    ) {
        let (call, mut next) =
            (CallInfo { args: input.args.as_slice(), request: input.request, ..self.info() }, Position::default());
        while let Some((position, local, step)) = self.resources.next_step(&mut next, call.origin) {
            let unlisted = self.resources.get(position.resource).unlisted.as_deref();
            visit(position, step, &CallInfo { resource: &local.node.name, unlisted, ..call });
        }
    }

    /// Starts a call that every step has admitted, once its wait is over.
    #[inline]
    pub(super) fn start(&mut self, now: Nanos, label: &dyn Labeller) -> Decision {
        let units = self.units;
        self.count(now, move || Event::Pass(units), label);
        let local = self.local();
        let is_timed = self.timing == Timing::Response || local.sampler.picks(now);
        let since = if is_timed && self.timing == Timing::Coarse { local.clock.nanos() } else { now };
        self.phase = Phase::Running { since, is_timed };
        if self.reserved.awaits_start {
            self.tell_of_start(since);
        }
        self.notify(|observer| observer.on_pass(&self.info()));
        Decision::Admitted
    }

    fn tell_of_start(&mut self, since: Nanos) {
        for (position, reservation) in
            self.reserved.list.iter_mut().filter(|(_, reservation)| reservation.awaits_start())
        {
            let check = &self.resources.step(*position).check;
            check.start(*reservation);
            check.time(reservation, Stopwatch::Running { since });
        }
    }

    /// Ends a call that a step has refused.
    #[inline]
    pub(super) fn refuse(&mut self, now: Nanos, label: &dyn Labeller) -> Decision {
        self.hand_back();
        let (resources, (position, refusal)) = (&self.resources, &self.refusal);
        let (step, local) = (resources.step(*position), &resources.get(position.resource).local);
        let event = || Event::Block(step.kind, self.units);
        resources.count_refusal(0, now, event, self.entrance, self.origin.as_ref(), label);
        if position.resource > 0 {
            resources.count_refusal(position.resource, now, event, self.entrance, self.origin.as_ref(), label);
        }
        step.log(now, refusal, local.engine.env.logs_callers, || CallInfo {
            resource: &local.node.name,
            ..self.info()
        });
        let refused = || Refused::new(local, position.step, *refusal);
        local.notify(|observer| observer.on_refusal(&self.info(), refused()));
        Decision::Refused
    }

    /// Counts an event on each of the call's resources.
    #[inline]
    pub(super) fn count(&mut self, now: Nanos, event: impl Fn() -> Event + Copy, label: &dyn Labeller) {
        if !(self.resources.further.is_empty()
            && Cache::try_count(&self.resources.own.local, now, &mut self.resources.own.keys, event))
        {
            self.count_on_each(now, event(), label);
        }
    }

    #[cold]
    pub(super) fn count_on_each(&mut self, now: Nanos, event: Event, label: &dyn Labeller) {
        for index in 0..=self.resources.further.len() as u32 {
            let resources = &self.resources;
            let Entered { ref local, mut keys, .. } = *resources.get(index);
            Cache::count(local, now, &mut keys, event, self.origin.as_ref(), &|| resources.label(index, label));
            self.resources.get_mut(index).keys = keys;
        }
    }

    /// Tells listeners of the call, unless a Layer further out has counted it under the same name.
    #[inline]
    pub(super) fn notify(&self, tell: impl FnOnce(&dyn Observer)) {
        if self.resources.own.keys.has_entrance() {
            self.local().notify(tell);
        }
    }
}
