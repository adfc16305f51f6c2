//! Takes a call through its chain. Every check runs on arrival, and if one refuses, all that was reserved goes back.

use std::sync::{Arc, atomic::Ordering};

use super::{
    Call, CallInfo, Details, Entrance, Entry, Waiting,
    entry::{Phase, Whence},
};
use crate::{
    Blocked, Context, Refusal,
    clock::Nanos,
    context::Frame,
    engine::Lane,
    key::Key,
    limit::Ask,
    slots::{Gate, Seat, traits},
    stats::{Event, Label, RowKeys},
};

/// A call's progress through the chains of all its names.
struct Progress {
    ask: Ask,
    gates: Vec<Gate>,
}

impl Call<'_> {
    #[inline(always)]
    pub(super) fn decide<R>(
        self,
        can_wait: bool,
        admitted: impl FnOnce(Entry) -> R,
        blocked: impl FnOnce(Blocked) -> R,
        waiting: impl FnOnce(Waiting) -> R,
    ) -> R {
        let Self { mut lane, units, inbound, prioritized, mut details } = self;
        let now = lane.engine.clock.nanos();
        if !lane.is_current() {
            lane = Lane::open(&lane.engine, &lane.node);
        }
        let frame = details.frame(lane);
        let mut entry = Entry::reserving(frame, now, units, inbound, prioritized);
        let mut progress = Progress { ask: Ask { now, units, wait: 0, can_wait, prioritized }, gates: Vec::new() };
        let whence = Whence::Lazy(details.entrance);

        if entry.lane().engine.enabled.load(Ordering::Relaxed) {
            if let Err((step, refusal)) = entry.reserve(&details, traits::PRIMARY, &mut progress, &whence) {
                return blocked(entry.refuse(now, step, refusal, &whence));
            }
            if !details.also.is_empty()
                && let Err(refused) = entry.reserve_also(&details, &mut progress, &whence)
            {
                return blocked(refused);
            }
            if progress.ask.wait > 0 || !progress.gates.is_empty() {
                let whence = Whence::Known(whence.label(entry.lane()));
                return waiting(Waiting::new(entry, progress.ask.wait, progress.gates, whence));
            }
        }
        entry.start(now, &whence);
        admitted(entry)
    }
}

impl Details<'_> {
    #[inline(always)]
    fn frame(&mut self, lane: Arc<Lane>) -> Frame {
        let (inherited, origin) = match self.origin.take() {
            Some(origin) => (Context::with(|context| context.frame.entrance), origin),
            None => Context::with(|context| (context.frame.entrance, context.frame.origin.clone())),
        };
        let entrance = match self.entrance {
            Entrance::Inherited => inherited,
            Entrance::Own => lane.node.entrance,
            Entrance::Named(name) => Key::entrance(name),
        };
        Frame { lane: Some(lane), entrance, origin }
    }
}

impl Whence<'_> {
    /// How the call's entrance node is shown. It is needed only to make that node.
    pub(super) fn label(&self, lane: &Lane) -> Option<Label> {
        match self {
            Self::Lazy(Entrance::Inherited) => Context::current().label(&lane.engine),
            Self::Lazy(Entrance::Own) => Some(Label::new(&lane.node.name, None)),
            Self::Lazy(Entrance::Named(name)) => Some(Label::new(name, None)),
            Self::Known(label) => label.clone(),
            Self::Beside(primary, whence) => {
                Some(Label { parent: Some(primary.node.name.clone()), ..whence.label(primary)? })
            }
        }
    }
}

impl Entry {
    #[inline(always)]
    fn reserve(
        &mut self,
        details: &Details<'_>,
        primary: u8,
        progress: &mut Progress,
        whence: &Whence<'_>,
    ) -> Result<(), (usize, Refusal)> {
        let Self { frame, holds, rows, .. } = self;
        let lane = frame.lane.as_ref().expect("an entry has a lane");
        let (inbound, Ask { units, prioritized, .. }) = (rows.is_inbound(), progress.ask);
        let (node, entrance, origin) = (&*lane.node, frame.entrance, frame.origin.as_ref());
        let (args, request) = (&*details.args, details.request);
        let call = CallInfo { node, entrance, origin, args, request, units, inbound, prioritized };
        let traits = primary | if inbound { traits::INBOUND } else { 0 };

        let mut seat = Seat { ask: progress.ask, step: 0, holds, gates: &mut progress.gates };
        for (index, step) in lane.chain.steps.iter().enumerate() {
            seat.step = index;
            let wait = seat.ask.wait;
            let result = step.check(&call, traits, &mut seat);
            if step.shadow {
                seat.ask.wait = wait;
                if let Err(refusal) = result {
                    seat.holds.take_step(index, |hold| step.undo(lane, hold, units));
                    report_shadow(&Blocked::new(lane.clone(), index, refusal), &call, seat.ask.now, *rows, whence);
                }
            } else if let Err(refusal) = result {
                return Err((index, refusal));
            }
        }
        progress.ask.wait = seat.ask.wait;
        Ok(())
    }

    #[inline(never)]
    fn reserve_also(
        &mut self,
        details: &Details<'_>,
        progress: &mut Progress,
        whence: &Whence<'_>,
    ) -> Result<(), Blocked> {
        let Ask { now, units, prioritized, .. } = progress.ask;
        let primary = self.lane().clone();
        let beside = Whence::Beside(&primary, whence);
        for resource in details.also {
            let mut lane = resource.lane();
            if !lane.is_current() {
                lane = Lane::open(&lane.engine, &lane.node);
            }
            // A name given twice is entered once.
            if self.members().any(|member| Arc::ptr_eq(&member.lane().node, &lane.node)) {
                continue;
            }
            let frame = Frame { lane: Some(lane), entrance: self.frame.entrance, origin: self.frame.origin.clone() };
            let mut member = Self::reserving(frame, now, units, false, prioritized);
            let first_gate = progress.gates.len();
            let result = member.reserve(details, 0, progress, &beside);
            let also = self.also.get_or_insert_default();
            also.push(member);
            progress.gates[first_gate..].iter_mut().for_each(|gate| gate.member = also.len());
            if let Err((step, refusal)) = result {
                let member = also.len();
                return Err(self.refuse_at(now, member, step, refusal, whence));
            }
        }
        Ok(())
    }

    /// Ends a call that a step of its own resource refused.
    #[inline(always)]
    fn refuse(&mut self, now: Nanos, step: usize, refusal: Refusal, whence: &Whence<'_>) -> Blocked {
        self.hand_back();
        self.record(now, Event::Block(self.lane().chain.steps[step].kind), whence);
        let blocked = Blocked::new(self.frame.lane.take().expect("an entry has a lane"), step, refusal);
        self.report(now, &blocked.lane, &blocked);
        blocked
    }

    /// Ends a call that was refused under any of its names. `member` is zero for its own.
    pub(super) fn refuse_at(
        &mut self,
        now: Nanos,
        member: usize,
        step: usize,
        refusal: Refusal,
        whence: &Whence<'_>,
    ) -> Blocked {
        let Some(member) = member.checked_sub(1) else { return self.refuse(now, step, refusal, whence) };
        self.hand_back();
        let primary = self.lane().clone();
        let refuser = &mut self.also.as_mut().expect("a further name refused")[member];
        let blocked = Blocked::new(refuser.lane().clone(), step, refusal);
        refuser.record(now, Event::Block(blocked.kind()), &Whence::Beside(&primary, whence));
        self.record(now, Event::Block(blocked.kind()), whence);
        self.report(now, &primary, &blocked);
        blocked
    }

    #[inline(always)]
    fn report(&self, now: Nanos, lane: &Lane, blocked: &Blocked) {
        blocked.step().log.record(now, blocked, self.frame.origin.as_ref());
        lane.engine.listeners.notify(|listener| listener.on_block(&self.info(lane), blocked));
    }

    /// Starts a call that every step has admitted, once its wait is over.
    #[inline(always)]
    pub(super) fn start(&mut self, now: Nanos, whence: &Whence<'_>) {
        self.start_one(now, whence);
        if self.also.is_some() {
            self.start_also(now, whence);
        }
        let lane = self.lane();
        lane.engine.listeners.notify(|listener| listener.on_pass(&self.info(lane)));
    }

    #[inline(always)]
    fn start_one(&mut self, now: Nanos, whence: &Whence<'_>) {
        self.record(now, Event::Pass, whence);
        (self.phase, self.since) = (Phase::Running, now);
        self.holds.keep_plain(self.lane().chain.exit_mask);
        if self.holds.has_others() {
            self.start_listed();
        }
    }

    #[inline(never)]
    fn start_listed(&mut self) {
        let lane = self.frame.lane.as_deref().expect("an entry has a lane");
        self.holds.keep_listed(|step| {
            lane.chain.steps[step].start(lane);
            lane.chain.exits(step)
        });
    }

    #[inline(never)]
    fn start_also(&mut self, now: Nanos, whence: &Whence<'_>) {
        let beside = Whence::Beside(self.frame.lane.as_deref().expect("an entry has a lane"), whence);
        self.also.iter_mut().flat_map(|also| also.iter_mut()).for_each(|member| member.start_one(now, &beside));
    }
}

/// Reports that a shadow rule would have refused a call.
#[inline(never)]
pub(super) fn report_shadow(
    blocked: &Blocked,
    call: &CallInfo<'_>,
    now: Nanos,
    mut rows: RowKeys,
    whence: &Whence<'_>,
) {
    let (lane, step, event) = (&blocked.lane, blocked.step(), Event::WouldBlock(blocked.kind()));
    if !lane.try_record(now, &mut rows, event, call.units) {
        lane.record(now, &mut rows, event, call.units, &|| whence.label(lane), call.origin);
    }
    step.rule.iter().for_each(|rule| rule.would_block.add(call.units.into()));
    step.log.record(now, blocked, call.origin);
    lane.engine.listeners.notify(|listener| listener.on_would_block(call, blocked));
}
