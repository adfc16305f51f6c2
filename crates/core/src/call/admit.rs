//! Takes a call through its chain. Every check runs on arrival, and if one refuses, all that was reserved goes back.

use std::sync::{Arc, atomic::Ordering};

use super::{
    Admission, CallInfo, Details, Entry, Waiting,
    record::{Phase, Pooled, Record, lane_of},
    refuse::{check_shadow, refuse, refuse_at},
};
use crate::{
    Context,
    base::{Key, Nanos},
    engine::Lane,
    limit::Ask,
    slots::{Gate, Holds, Seat, traits},
    stats::{Event, Label, RowKeys, event},
};

/// Where a call came from, for labelling its entrance node if it is the first to need it.
pub(super) enum Whence<'a> {
    /// The call is arriving, with these details.
    Arriving(&'a Details<'a>),
    /// The call has waited, and its label was worked out on arrival.
    Known(&'a Option<Label>),
    /// A further name of the call on this lane.
    Beside(&'a Lane, &'a Whence<'a>),
    /// The call has started, so its node exists.
    Gone,
}

impl Whence<'_> {
    fn label(&self, lane: &Lane, own_entrance: bool) -> Option<Label> {
        match self {
            Self::Arriving(Details { entrance: Some(name), .. }) => Some(Label::new(name, None)),
            Self::Arriving(_) if own_entrance => Some(Label::new(&lane.node.name, None)),
            Self::Arriving(_) => Context::current().label(&lane.engine),
            Self::Known(label) => (*label).clone(),
            Self::Beside(primary, whence) => {
                Some(Label { parent: Some(primary.node.name.clone()), ..whence.label(primary, own_entrance)? })
            }
            Self::Gone => None,
        }
    }
}

/// What a call must wait for, from the chains of all its names.
struct Pending {
    can_wait: bool,
    wait: Nanos,
    gates: Vec<Gate>,
}

/// Every way of entering comes here.
pub(super) fn decide(mut call: Pooled, details: &Details<'_>, can_wait: bool) -> Admission {
    let record = &mut *call;
    let now = record.lane().clock.nanos();
    record.inherit(details.entrance);
    record.arrive(now);
    let whence = Whence::Arriving(details);

    // Most calls get through their whole chain at a glance. The rest go on from the first step that needs more.
    let lane = lane_of(&record.lane);
    if lane.engine.enabled.load(Ordering::Relaxed) {
        let ask = Ask { now, units: record.units, wait: 0, can_wait, prioritized: record.prioritized };
        let traits = traits::PRIMARY | if record.inbound { traits::INBOUND } else { 0 };
        for (index, step) in lane.steps.iter().enumerate() {
            if index >= Holds::PLAIN_STEPS || !step.allows_glance(traits) {
                return decide_from(index, call, details, can_wait);
            }
            record.refusal = match step.glance(&ask) {
                Some(Ok(())) => {
                    record.holds.push_plain(index);
                    continue;
                }
                Some(Err(refusal)) => refusal,
                None => match step.glance_by_key(ask, details.args, record.origin.as_ref()) {
                    Some(Ok(hold)) => {
                        record.holds.push_listed(index, hold);
                        continue;
                    }
                    Some(Err(refusal)) => refusal,
                    None => return decide_from(index, call, details, can_wait),
                },
            };
            record.step = index;
            return Admission::Blocked(refuse(call, now, &whence));
        }
        if !details.also.is_empty() {
            return decide_from(lane.steps.len(), call, details, can_wait);
        }
    }
    record.start(now, &whence);
    Admission::Admitted(Entry(call))
}

/// Takes the call through its chain from `first_step` on, and through those of its further names.
#[inline(never)]
fn decide_from(first_step: usize, mut call: Pooled, details: &Details<'_>, can_wait: bool) -> Admission {
    let (record, whence) = (&mut *call, Whence::Arriving(details));
    let (now, mut pending) = (record.since, Pending { can_wait, wait: 0, gates: Vec::new() });
    if !record.reserve(first_step, details, traits::PRIMARY, &mut pending, &whence) {
        return Admission::Blocked(refuse(call, now, &whence));
    }
    if !details.also.is_empty() && !record.reserve_also(details, &mut pending, &whence) {
        let member = record.also.len();
        return Admission::Blocked(refuse_at(call, now, member, &whence));
    }
    if pending.wait > 0 || !pending.gates.is_empty() {
        let label = whence.label(record.lane(), record.own_entrance);
        return Admission::Waiting(Waiting::new(call, pending.wait, pending.gates, label));
    }
    record.start(now, &whence);
    Admission::Admitted(Entry(call))
}

impl Record {
    /// Takes the entrance and origin from the context, unless the call has its own.
    #[inline(always)]
    pub(super) fn inherit(&mut self, entrance: Option<&str>) {
        self.entrance = Key::DEFAULT_ENTRANCE;
        Context::with_record(|outer| {
            self.entrance = outer.entrance;
            if !self.own_origin && outer.origin.is_some() {
                self.origin.clone_from(&outer.origin);
            }
        });
        match entrance {
            Some(name) => self.entrance = Key::entrance(name),
            None if self.own_entrance => self.entrance = self.lane().node.entrance,
            None => {}
        }
    }

    /// Moves the call to the newest chain, and starts its checks.
    #[inline(always)]
    fn arrive(&mut self, now: Nanos) {
        let lane = self.lane();
        if !lane.is_current() {
            self.lane = Some(Lane::open(&lane.engine, &lane.node));
        }
        self.rows = RowKeys::new(self.entrance, self.inbound, self.origin.as_ref());
        (self.phase, self.since) = (Phase::Reserving, now);
    }

    /// Runs the chain, and says whether the call passed it. If not, the refusal is in the record.
    ///
    /// `primary` is [`traits::PRIMARY`] for the call's own name, and zero for a further one.
    #[inline(always)]
    fn reserve(
        &mut self,
        first_step: usize,
        details: &Details<'_>,
        primary: u8,
        pending: &mut Pending,
        whence: &Whence<'_>,
    ) -> bool {
        let Self { since: now, entrance, units, inbound, prioritized, .. } = *self;
        let (lane, origin) = (lane_of(&self.lane), self.origin.as_ref());
        let Details { args, request, .. } = *details;
        let call = CallInfo { node: &lane.node, entrance, origin, args, request, units, inbound, prioritized };
        let traits = primary | if inbound { traits::INBOUND } else { 0 };

        let ask = Ask { now, units, wait: pending.wait, can_wait: pending.can_wait, prioritized };
        let mut seat =
            Seat { ask, step: 0, holds: &mut self.holds, gates: &mut pending.gates, refusal: &mut self.refusal };
        for (index, step) in lane.steps.for_origin(first_step, origin) {
            seat.step = index;
            if step.shadow {
                check_shadow(lane, &call, traits, &mut seat, whence);
            } else if !step.check(&call, traits, &mut seat) {
                self.step = index;
                return false;
            }
        }
        pending.wait = seat.ask.wait;
        true
    }

    /// Runs the chains of the call's further names. If one refuses, it is the last in `also`.
    #[inline(never)]
    fn reserve_also(&mut self, details: &Details<'_>, pending: &mut Pending, whence: &Whence<'_>) -> bool {
        for resource in details.also {
            let mut member = resource.record();
            // A name given twice is entered once.
            let is_same = |other: &Self| Arc::ptr_eq(&other.lane().node, &member.lane().node);
            if is_same(self) || self.also.iter().any(|other| is_same(other)) {
                continue;
            }
            (member.entrance, member.origin) = (self.entrance, self.origin.clone());
            (member.units, member.prioritized, member.own_entrance) = (self.units, self.prioritized, self.own_entrance);
            member.arrive(self.since);
            let first_gate = pending.gates.len();
            let passed = member.reserve(0, details, 0, pending, &Whence::Beside(self.lane(), whence));
            self.also.push(member);
            pending.gates[first_gate..].iter_mut().for_each(|gate| gate.member = self.also.len());
            if !passed {
                return false;
            }
        }
        true
    }

    /// Starts a call that every step has admitted, once its wait is over.
    #[inline(always)]
    pub(super) fn start(&mut self, now: Nanos, whence: &Whence<'_>) {
        self.start_one(now, whence);
        self.is_plain = self.holds.is_empty();
        if !self.also.is_empty() || self.lane().has_listeners {
            self.is_plain = false;
            self.start_rest(now, whence);
        }
    }

    #[inline(never)]
    fn start_rest(&mut self, now: Nanos, whence: &Whence<'_>) {
        let beside = Whence::Beside(lane_of(&self.lane), whence);
        self.also.iter_mut().for_each(|member| member.start_one(now, &beside));
        self.lane().engine.listeners.notify(|listener| listener.on_pass(&self.info()));
    }

    #[inline(always)]
    fn start_one(&mut self, now: Nanos, whence: &Whence<'_>) {
        self.count(now, event::Pass, whence);
        (self.phase, self.since) = (Phase::Running, now);
        let lane = lane_of(&self.lane);
        self.holds.keep(lane.steps.exit_mask, move |step, hold| lane.steps[step].start(lane, hold));
    }

    /// Counts an event in the statistics.
    #[inline(always)]
    pub(super) fn count(&mut self, now: Nanos, event: impl Event, whence: &Whence<'_>) {
        if !lane_of(&self.lane).try_record(now, &mut self.rows, event, self.units) {
            self.count_slowly(now, event, whence);
        }
    }

    #[cold]
    fn count_slowly(&mut self, now: Nanos, event: impl Event, whence: &Whence<'_>) {
        let lane = lane_of(&self.lane);
        lane.record(
            now,
            &mut self.rows,
            event,
            self.units,
            &|| whence.label(lane, self.own_entrance),
            self.origin.as_ref(),
        );
    }
}
