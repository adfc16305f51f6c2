//! An admitted call, and its end.

use std::{fmt, sync::Arc};

use smallvec::SmallVec;

use super::{CallInfo, Entrance, Exit, Guarded, Outcome};
use crate::{
    BlockKind, Clock, Context, Origin,
    clock::Nanos,
    context::Frame,
    engine::Lane,
    slots::Holds,
    stats::{Event, Label, RowKeys},
};

/// An admitted call. Dropping it ends the call, on any thread and in any order.
///
/// The call is a success unless it was marked with [`fail`](Self::fail), or the thread is panicking.
///
/// ```
/// # let sentinel = tower_sentinel_core::Sentinel::new();
/// # fn charge() -> Result<(), ()> { Err(()) }
/// let payments = sentinel.resource("payments");
/// let mut entry = payments.try_enter()?;
/// if charge().is_err() {
///     entry.fail();
/// }
/// drop(entry);
/// assert_eq!(payments.stats().total.errors, 1);
/// # Ok::<(), tower_sentinel_core::Blocked>(())
/// ```
#[must_use = "the call ends when its entry is dropped"]
pub struct Entry {
    pub(super) frame: Frame,
    pub(super) holds: Holds,
    pub(super) rows: RowKeys,
    /// By phase: the time of arrival, the time at which the call started, or its response time.
    pub(super) since: Nanos,
    /// The entries of the call's further names.
    pub(super) also: Option<Box<SmallVec<[Entry; 2]>>>,
    units: u32,
    pub(super) phase: Phase,
    outcome: Outcome,
    prioritized: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    /// It is being checked or is waiting. Dropping it hands everything back.
    Reserving,
    Running,
    /// Its response time is fixed.
    Responded,
    /// Its outcome is recorded, and it holds only concurrency.
    Completed,
    /// It holds nothing.
    Over,
}

/// Where a call came from, for labelling its entrance node.
pub(super) enum Whence<'a> {
    Lazy(Entrance<'a>),
    Known(Option<Label>),
    /// A further name of the call on this lane.
    Beside(&'a Lane, &'a Whence<'a>),
}

impl Entry {
    /// Marks the call as failed.
    #[inline]
    pub fn fail(&mut self) {
        self.set_outcome(Outcome::Failure);
    }

    /// Sets the outcome that the call has if it ends now.
    #[inline]
    pub fn set_outcome(&mut self, outcome: Outcome) {
        if self.phase < Phase::Completed {
            self.outcome = outcome;
        }
    }

    /// Fixes the response time, for a call whose outcome comes later, as a gRPC status does in trailers.
    pub fn stop_clock(&mut self) {
        if self.phase == Phase::Running {
            let now = self.clock().nanos();
            self.members_mut(|member| member.respond(now));
        }
    }

    /// Records the outcome now, and keeps the call's concurrency slots until the entry is dropped.
    ///
    /// This is for a response that streams: breakers hear of it at once, and it counts as running until it ends.
    pub fn complete(&mut self, outcome: Outcome) {
        if self.phase < Phase::Completed {
            self.outcome = outcome;
            let now = self.clock().nanos();
            self.members_mut(|member| member.end(now, outcome, false));
            self.announce_exit();
        }
    }

    /// Runs `code` in the call's context, so that calls made there are nested in this one and have its origin.
    ///
    /// If `code` panics, the call is marked as failed.
    #[inline]
    pub fn in_scope<R>(&mut self, code: impl FnOnce() -> R) -> R {
        let outcome = self.outcome;
        self.set_outcome(Outcome::Failure);
        let result = self.frame.in_scope(code);
        self.outcome = outcome;
        result
    }

    /// Runs `future` in the call's context, and ends the call with the outcome that `classify` gives its output.
    ///
    /// If the future is dropped first, the call is cancelled.
    #[inline]
    pub fn guard<F: Future, C: FnOnce(&F::Output) -> Outcome>(mut self, future: F, classify: C) -> Guarded<F, C> {
        self.set_outcome(Outcome::Cancelled);
        Guarded::new(future, self, classify)
    }

    /// Whether a rule or a slot counts this call as running until the entry is dropped, as a concurrency limit does.
    #[inline]
    pub fn holds_slot(&self) -> bool {
        let holds_slot = |member: &Self| {
            let mut found = member.holds.has_others();
            member.holds.for_each(0, |step, _| found |= member.lane().chain.steps[step].kind != BlockKind::Degrade);
            found
        };
        self.members().any(holds_slot)
    }

    /// The call's context, to hand to a spawned task.
    pub fn context(&self) -> Context {
        Context::of(self.frame.clone())
    }

    /// The resource's name.
    pub fn resource(&self) -> &str {
        &self.lane().node.name
    }

    /// The caller, if it is known.
    pub fn origin(&self) -> Option<&Origin> {
        self.frame.origin.as_ref()?.named()
    }

    /// The clock of the call's `Sentinel`.
    #[inline]
    pub fn clock(&self) -> &Clock {
        &self.lane().engine.clock
    }

    #[inline(always)]
    pub(super) fn reserving(frame: Frame, now: Nanos, units: u32, inbound: bool, prioritized: bool) -> Self {
        let rows = RowKeys::new(frame.entrance, inbound, frame.origin.as_ref());
        let (holds, phase, outcome) = (Holds::default(), Phase::Reserving, Outcome::Success);
        Self { frame, holds, rows, since: now, also: None, units, phase, outcome, prioritized }
    }

    #[inline(always)]
    pub(super) fn lane(&self) -> &Arc<Lane> {
        self.frame.lane.as_ref().expect("an entry has a lane")
    }

    pub(super) fn info<'a>(&'a self, lane: &'a Lane) -> CallInfo<'a> {
        CallInfo {
            node: &lane.node,
            entrance: self.frame.entrance,
            origin: self.frame.origin.as_ref(),
            args: &[],
            request: None,
            units: self.units,
            inbound: self.rows.is_inbound(),
            prioritized: self.prioritized,
        }
    }

    /// This entry, then those of the call's further names.
    pub(super) fn members(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.also.iter().flat_map(|also| also.iter()))
    }

    fn members_mut(&mut self, mut visit: impl FnMut(&mut Self)) {
        self.also.iter_mut().flat_map(|also| also.iter_mut()).rev().for_each(&mut visit);
        visit(self);
    }

    #[inline(always)]
    pub(super) fn record(&mut self, now: Nanos, event: Event, whence: &Whence<'_>) {
        let lane = self.frame.lane.as_deref().expect("an entry has a lane");
        if !lane.try_record(now, &mut self.rows, event, self.units) {
            lane.record(now, &mut self.rows, event, self.units, &|| whence.label(lane), self.frame.origin.as_ref());
        }
    }

    /// Returns all that was reserved for a call that will not run.
    #[inline(always)]
    pub(super) fn hand_back(&mut self) {
        if self.also.is_some() || !self.holds.is_empty() {
            self.hand_back_holds();
        }
        self.phase = Phase::Over;
    }

    #[inline(never)]
    fn hand_back_holds(&mut self) {
        self.members_mut(|member| {
            let lane = member.frame.lane.as_deref().expect("an entry has a lane");
            member.holds.for_each(member.since, |step, hold| lane.chain.steps[step].undo(lane, hold, member.units));
            member.holds.clear(|held| held.undo());
            member.phase = Phase::Over;
        });
    }

    #[inline(always)]
    fn respond(&mut self, now: Nanos) {
        if self.phase == Phase::Running {
            (self.phase, self.since) = (Phase::Responded, now.saturating_sub(self.since));
            if self.holds.has_others() {
                self.holds.boxed().for_each(|held| held.respond(now, self.since));
            }
        }
    }

    /// Records the outcome, if that is still to do, and frees the call's slots if `release` is set.
    #[inline(always)]
    fn end(&mut self, now: Nanos, outcome: Outcome, release: bool) {
        self.respond(now);
        let (completes, exit) = (self.phase == Phase::Responded, Exit { outcome, rt: self.since });
        let event =
            if completes { Event::Complete { outcome, rt: exit.rt, released: release } } else { Event::Release };
        self.record(now, event, &Whence::Known(None));
        self.phase = if release { Phase::Over } else { Phase::Completed };
        if !self.holds.is_empty() {
            self.end_holds(now, &exit, completes, release);
        }
    }

    #[inline(never)]
    fn end_holds(&mut self, now: Nanos, exit: &Exit, completes: bool, release: bool) {
        let mut holds = std::mem::take(&mut self.holds);
        let lane = self.lane();
        holds.for_each(now, |step, hold| {
            let step = &lane.chain.steps[step];
            if completes {
                step.complete(lane, hold, now, exit, self.units);
            }
            if release {
                step.release(lane, hold, self.units);
            }
        });
        if release {
            holds.clear(|held| held.exit(&self.info(lane), exit));
        } else {
            self.holds = holds;
        }
    }

    #[inline(always)]
    fn announce_exit(&self) {
        let (lane, exit) = (self.lane(), Exit { outcome: self.outcome, rt: self.since });
        lane.engine.listeners.notify(|listener| listener.on_exit(&self.info(lane), &exit));
    }

    #[inline(never)]
    fn end_also(&mut self, now: Nanos) {
        let outcome = self.outcome;
        self.also.iter_mut().flat_map(|also| also.iter_mut()).rev().for_each(|member| member.end(now, outcome, true));
    }

    fn exit(&mut self) {
        match self.phase {
            Phase::Reserving => self.hand_back(),
            Phase::Running | Phase::Responded | Phase::Completed => {
                let (now, completes) = (self.clock().nanos(), self.phase != Phase::Completed);
                if completes && self.outcome == Outcome::Success && std::thread::panicking() {
                    self.outcome = Outcome::Failure;
                }
                if self.also.is_some() {
                    self.end_also(now);
                }
                self.end(now, self.outcome, true);
                if completes {
                    self.announce_exit();
                }
            }
            Phase::Over => {}
        }
        if let Some(lane) = self.frame.lane.take() {
            lane.give_back();
        }
    }
}

impl Drop for Entry {
    #[inline]
    fn drop(&mut self) {
        if self.frame.lane.is_some() {
            self.exit();
        }
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry")
            .field("resource", &self.resource())
            .field("origin", &self.origin())
            .finish_non_exhaustive()
    }
}
