//! Ending a refused call, and telling the statistics, the log and listeners of it or of a shadow rule's verdict.

use std::sync::Arc;

use super::{
    CallInfo,
    admit::Whence,
    record::{Pooled, Record},
};
use crate::{
    Blocked,
    adapter::set_just_refused,
    base::Nanos,
    engine::Lane,
    slots::Seat,
    stats::{RowKeys, event},
};

/// Ends a call that a step of its own resource refused.
#[inline(always)]
pub(super) fn refuse(mut call: Pooled, now: Nanos, whence: &Whence<'_>) -> Blocked {
    let record = &mut *call;
    record.hand_back();
    record.count(now, event::Block(record.lane().steps[record.step].kind), whence);
    let blocked = Blocked(call);
    report(now, &blocked.0, &blocked);
    blocked
}

/// Ends a call that was refused under any of its names. `member` is zero for its own.
#[inline(never)]
pub(super) fn refuse_at(mut call: Pooled, now: Nanos, member: usize, whence: &Whence<'_>) -> Blocked {
    let Some(member) = member.checked_sub(1) else { return refuse(call, now, whence) };
    call.hand_back();
    let mut blocked = Blocked(call.also.swap_remove(member));
    let event = event::Block(blocked.kind());
    call.count(now, event, whence);
    blocked.0.count(now, event, &Whence::Beside(call.lane(), whence));
    report(now, &call, &blocked);
    blocked
}

#[inline(always)]
fn report(now: Nanos, call: &Record, blocked: &Blocked) {
    set_just_refused(true);
    blocked.step().log.record(now, blocked, call.origin.as_ref());
    if call.lane().has_listeners {
        call.lane().engine.listeners.notify(|listener| listener.on_block(&call.info(), blocked));
    }
}

/// Runs a step that may neither refuse nor delay the call.
#[inline(never)]
pub(super) fn check_shadow(
    lane: &Arc<Lane>,
    call: &CallInfo<'_>,
    traits: u8,
    seat: &mut Seat<'_>,
    whence: &Whence<'_>,
) {
    let (step, wait) = (&lane.steps[seat.step], seat.ask.wait);
    let passed = step.check(call, traits, seat);
    seat.ask.wait = wait;
    if !passed {
        seat.holds.take_step(seat.step, |hold| step.undo(lane, hold, call.units));
        report_shadow(Blocked::new(lane, seat.step, *seat.refusal), call, seat.ask.now, whence);
    }
}

/// Reports that a shadow rule would have refused a call.
pub(super) fn report_shadow(mut blocked: Blocked, call: &CallInfo<'_>, now: Nanos, whence: &Whence<'_>) {
    let (event, record) = (event::WouldBlock(blocked.kind()), &mut *blocked.0);
    (record.origin, record.units) = (call.origin.cloned(), call.units);
    record.rows = RowKeys::new(call.entrance, call.inbound, call.origin);
    record.count(now, event, whence);
    blocked.step().rule.iter().flat_map(|rule| &rule.would_block).for_each(|calls| calls.add(call.units.into()));
    blocked.step().log.record(now, &blocked, call.origin);
    blocked.0.lane().engine.listeners.notify(|listener| listener.on_would_block(call, &blocked));
}
