//! Everything about one call, in one reused box.
//!
//! A `Call`, an `Entry` and a `Blocked` are each a pointer to it, so they move in a register and keep futures small.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use super::CallInfo;
use crate::{
    base::{Arg, Key, Nanos, Origin, Outcome, Refusal},
    context::Root,
    engine::{Lane, Table},
    slots::Holds,
    stats::RowKeys,
};

pub(crate) struct Record {
    /// A spare record has none. Nor has a context with no entry yet, which has a `root` instead.
    pub(crate) lane: Option<Arc<Lane>>,
    pub(crate) root: Option<Arc<Root>>,
    pub(crate) entrance: Key,
    /// This may be the anonymous caller.
    pub(crate) origin: Option<Origin>,
    pub(super) holds: Holds,
    pub(super) rows: RowKeys,
    /// By phase: the time of arrival, the time at which the call started, or its response time.
    pub(super) since: Nanos,
    /// The records of the call's further names.
    pub(super) also: Vec<Pooled>,
    /// Always empty: room for the next call's arguments.
    pub(super) args: Vec<Arg<'static>>,
    /// The step that refused the call, and its answer.
    pub(crate) step: usize,
    pub(crate) refusal: Refusal,
    pub(super) units: u32,
    pub(super) phase: Phase,
    /// Whether the call, once started, holds nothing, and only the statistics need to hear of its end.
    pub(super) is_plain: bool,
    pub(super) outcome: Outcome,
    /// Whether `origin` stands, even if it is `None`, in place of the context's.
    pub(super) own_origin: bool,
    /// Whether the resource itself is the entrance, unless one is named.
    pub(super) own_entrance: bool,
    pub(super) inbound: bool,
    pub(super) prioritized: bool,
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

impl Record {
    #[cold]
    pub(crate) fn blank() -> Box<Self> {
        Box::new(Self {
            lane: None,
            root: None,
            entrance: Key::DEFAULT_ENTRANCE,
            origin: None,
            holds: Holds::default(),
            rows: RowKeys::new(Key::DEFAULT_ENTRANCE, false, None),
            since: 0,
            also: Vec::new(),
            args: Vec::new(),
            step: 0,
            refusal: Refusal::default(),
            units: 1,
            phase: Phase::Over,
            is_plain: false,
            outcome: Outcome::Success,
            own_origin: false,
            own_entrance: false,
            inbound: false,
            prioritized: false,
        })
    }

    /// A copy of what nested calls inherit.
    pub(crate) fn to_context(&self) -> Box<Self> {
        let mut copy = Self::blank();
        (copy.lane, copy.root) = (self.lane.clone(), self.root.clone());
        (copy.entrance, copy.origin) = (self.entrance, self.origin.clone());
        copy
    }

    #[inline(always)]
    pub(crate) fn lane(&self) -> &Arc<Lane> {
        lane_of(&self.lane)
    }

    pub(super) fn info(&self) -> CallInfo<'_> {
        CallInfo {
            node: &self.lane().node,
            entrance: self.entrance,
            origin: self.origin.as_ref(),
            args: &[],
            request: None,
            units: self.units,
            inbound: self.inbound,
            prioritized: self.prioritized,
        }
    }

    /// This record, then those of the call's further names.
    pub(super) fn members(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.also.iter().map(|member| &**member))
    }

    /// Visits the same, last first.
    pub(super) fn members_mut(&mut self, mut visit: impl FnMut(&mut Self)) {
        self.also.iter_mut().rev().for_each(|member| visit(member));
        visit(self);
    }
}

/// [`Record::lane`], for when other fields are borrowed.
#[inline(always)]
pub(super) fn lane_of(lane: &Option<Arc<Lane>>) -> &Arc<Lane> {
    lane.as_ref().expect("a call has a lane")
}

/// A call's record. Dropping it ends the call, whatever its phase, and leaves the box for the thread's next call.
///
/// It is empty only while the thread has the record as its context.
pub(crate) struct Pooled(pub(crate) Option<Box<Record>>);

impl Pooled {
    #[cold]
    pub(crate) fn new(lane: Arc<Lane>) -> Self {
        let mut record = Record::blank();
        record.lane = Some(lane);
        Self(Some(record))
    }
}

impl Deref for Pooled {
    type Target = Record;

    #[inline(always)]
    fn deref(&self) -> &Record {
        self.0.as_deref().expect("the record is not on loan")
    }
}

impl DerefMut for Pooled {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Record {
        self.0.as_deref_mut().expect("the record is not on loan")
    }
}

impl Drop for Pooled {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(record) = self.0.take() {
            recycle(record);
        }
    }
}

fn recycle(mut record: Box<Record>) {
    record.finish();
    if record.origin.is_some() {
        record.origin = None;
    }
    (record.units, record.outcome) = (1, Outcome::Success);
    (record.own_origin, record.own_entrance, record.inbound, record.prioritized) = (false, false, false, false);
    Table::recycle(record);
}
