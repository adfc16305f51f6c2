//! One thread's counts for one node in one bucket.

use std::sync::atomic::Ordering::Relaxed;

use super::{Counts, Latency, Totals, store::Axis};
use crate::base::{AtomicU64, BlockKind, Exit, OnceLock, Outcome};

/// Something that happened to a call of some size.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    Pass(u32),
    Block(BlockKind, u32),
    /// A shadow rule would have refused the call.
    WouldBlock(BlockKind, u32),
    /// The call's outcome is known. It may stay in flight, as a streamed response does.
    Complete {
        exit: Exit,
        units: u32,
        released: bool,
    },
    Release,
    /// The call was dropped while it waited, and so never passed.
    Abandon(u32),
}

impl Event {
    /// Whether it follows a pass, and so must be counted on the node that the pass was.
    #[inline]
    pub(super) fn follows_pass(self) -> bool {
        matches!(self, Self::Complete { .. } | Self::Release)
    }
}

/// A number with one writer, which therefore needs no locked instruction.
#[derive(Debug, Default)]
struct Cell(AtomicU64);

impl Cell {
    #[inline]
    fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Relaxed);
    }

    #[inline]
    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    fn clear(&self) {
        self.0.store(0, Relaxed);
    }
}

/// Only its thread writes it, and that thread clears it only under the node's lock.
#[derive(Debug, Default)]
pub(crate) struct LocalCounters {
    bucket: Cell,
    passed: Cell,
    blocked: Cell,
    completed: Cell,
    errors: Cell,
    cancelled: Cell,
    /// The bits of a float, since a large batch's time would overflow an integer.
    rt: Cell,
    /// Negative on a thread that ends more calls than it starts.
    in_flight: Cell,
    /// Only for an entrance, as there may be many origins. Calls counted here are not also in `blocked` or `completed`.
    details: Option<Box<Details>>,
}

#[derive(Debug, Default)]
struct Details {
    /// The histogram's later buckets. The first is `completed`, which spares the quickest calls a cache miss.
    slower: [Cell; Latency::BUCKETS - 1],
    /// Most nodes never refuse a call.
    refusals: OnceLock<Box<Refusals>>,
}

#[derive(Debug, Default)]
struct Refusals {
    blocked: [Cell; BlockKind::COUNT],
    would_block: [Cell; BlockKind::COUNT],
}

impl LocalCounters {
    pub(super) fn new(axis: Axis, bucket: u64) -> Self {
        let counters = Self { details: (axis == Axis::Entrance).then(Box::default), ..Self::default() };
        counters.bucket.add(bucket);
        counters
    }

    #[inline]
    fn refusals(&self) -> Option<&Refusals> {
        Some(self.details.as_ref()?.refusals.get_or_init(Box::default))
    }

    #[inline(always)] // Otherwise an admitted call takes about 10% longer.
    pub(super) fn record(&self, event: Event) {
        const MINUS_ONE: u64 = u64::MAX;
        match event {
            Event::Pass(units) => {
                self.passed.add(units.into());
                self.in_flight.add(1);
            }
            Event::Block(kind, units) => {
                self.refusals().map_or(&self.blocked, |refusals| &refusals.blocked[kind as usize]).add(units.into());
            }
            Event::WouldBlock(kind, units) => {
                self.refusals().inspect(|refusals| refusals.would_block[kind as usize].add(units.into()));
            }
            Event::Complete { exit: Exit { outcome, rt }, units, released } => {
                if outcome == Outcome::Cancelled {
                    self.cancelled.add(units.into());
                } else {
                    match (Latency::bucket(rt).checked_sub(1), &self.details) {
                        (Some(bucket), Some(details)) => details.slower[bucket].add(units.into()),
                        _ => self.completed.add(units.into()),
                    }
                    let sum = f64::from_bits(self.rt.get()) + rt.cast_signed() as f64 * f64::from(units);
                    self.rt.0.store(sum.to_bits(), Relaxed);
                }
                if outcome == Outcome::Failure {
                    self.errors.add(units.into());
                }
                if released {
                    self.in_flight.add(MINUS_ONE);
                }
            }
            Event::Release => self.in_flight.add(MINUS_ONE),
            Event::Abandon(units) => self.cancelled.add(units.into()),
        }
    }

    pub(super) fn bucket(&self) -> u64 {
        self.bucket.get()
    }

    pub(super) fn in_flight(&self) -> i64 {
        self.in_flight.get().cast_signed()
    }

    fn histogram(&self) -> &[Cell] {
        self.details.as_ref().map_or(&[], |details| &details.slower)
    }

    fn refused(&self) -> Option<&Refusals> {
        self.details.as_ref()?.refusals.get().map(|refusals| &**refusals)
    }

    pub(super) fn counts(&self) -> Counts {
        let sum = |cells: &[Cell]| cells.iter().map(Cell::get).sum::<u64>();
        Counts {
            passed: self.passed.get(),
            blocked: self.blocked.get() + self.refused().map_or(0, |refusals| sum(&refusals.blocked)),
            completed: self.completed.get() + sum(self.histogram()),
            errors: self.errors.get(),
            cancelled: self.cancelled.get(),
            rt_nanos: f64::from_bits(self.rt.get()),
        }
    }

    pub(super) fn add_to(&self, totals: &mut Totals) {
        let add = |sums: &mut [u64], cells: &[Cell]| sums.iter_mut().zip(cells).for_each(|(sum, c)| *sum += c.get());
        totals.latency.0[0] += self.completed.get();
        add(&mut totals.latency.0[1..], self.histogram());
        if let Some(refusals) = self.refused() {
            let sums = totals.refusals.get_or_insert_default();
            add(&mut sums.blocked, &refusals.blocked);
            add(&mut sums.would_block, &refusals.would_block);
        }
    }

    pub(super) fn restart(&self, bucket: u64) {
        let Self { passed, blocked, completed, errors, cancelled, rt, in_flight, .. } = self;
        let singles = [&self.bucket, passed, blocked, completed, errors, cancelled, rt, in_flight];
        let refusals =
            self.refused().into_iter().flat_map(|refusals| refusals.blocked.iter().chain(&refusals.would_block));
        singles.into_iter().chain(self.histogram()).chain(refusals).for_each(Cell::clear);
        self.bucket.add(bucket);
    }
}
