//! One thread's counts for one node in one bucket.

use std::sync::atomic::Ordering::Relaxed;

use super::{Counts, Latency, Totals};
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
    errors: Cell,
    cancelled: Cell,
    rt: Cell,
    /// Negative on a thread that ends more calls than it starts.
    in_flight: Cell,
    completed: [Cell; Latency::BUCKETS],
    /// Most nodes never refuse a call.
    refusals: OnceLock<Box<Refusals>>,
}

#[derive(Debug, Default)]
struct Refusals {
    blocked: [Cell; BlockKind::COUNT],
    would_block: [Cell; BlockKind::COUNT],
}

impl LocalCounters {
    #[inline]
    fn refusals(&self) -> &Refusals {
        self.refusals.get_or_init(Box::default)
    }

    #[inline(always)] // Otherwise an admitted call takes about 10% longer.
    pub(super) fn record(&self, event: Event) {
        const MINUS_ONE: u64 = u64::MAX;
        match event {
            Event::Pass(units) => {
                self.passed.add(units.into());
                self.in_flight.add(1);
            }
            Event::Block(kind, units) => self.refusals().blocked[kind as usize].add(units.into()),
            Event::WouldBlock(kind, units) => self.refusals().would_block[kind as usize].add(units.into()),
            Event::Complete { exit: Exit { outcome, rt }, units, released } => {
                if outcome == Outcome::Cancelled {
                    self.cancelled.add(units.into());
                } else {
                    self.completed[Latency::bucket(rt)].add(units.into());
                    self.rt.add(rt.saturating_mul(units.into()));
                }
                if outcome == Outcome::Failure {
                    self.errors.add(units.into());
                }
                if released {
                    self.in_flight.add(MINUS_ONE);
                }
            }
            Event::Release => self.in_flight.add(MINUS_ONE),
        }
    }

    pub(super) fn bucket(&self) -> u64 {
        self.bucket.get()
    }

    pub(super) fn in_flight(&self) -> i64 {
        self.in_flight.get().cast_signed()
    }

    pub(super) fn counts(&self) -> Counts {
        Counts {
            passed: self.passed.get(),
            blocked: self.refusals.get().map_or(0, |refusals| refusals.blocked.iter().map(Cell::get).sum()),
            completed: self.completed.iter().map(Cell::get).sum(),
            errors: self.errors.get(),
            cancelled: self.cancelled.get(),
            rt_nanos: self.rt.get() as f64,
        }
    }

    pub(super) fn add_to(&self, totals: &mut Totals) {
        let add = |sums: &mut [u64], cells: &[Cell]| sums.iter_mut().zip(cells).for_each(|(sum, c)| *sum += c.get());
        add(&mut totals.latency.0, &self.completed);
        if let Some(refusals) = self.refusals.get() {
            let sums = totals.refusals.get_or_insert_default();
            add(&mut sums.blocked, &refusals.blocked);
            add(&mut sums.would_block, &refusals.would_block);
        }
    }

    pub(super) fn restart(&self, bucket: u64) {
        let singles = [&self.bucket, &self.passed, &self.errors, &self.cancelled, &self.rt, &self.in_flight];
        let refusals =
            self.refusals.get().into_iter().flat_map(|refusals| refusals.blocked.iter().chain(&refusals.would_block));
        singles.into_iter().chain(&self.completed).chain(refusals).for_each(Cell::clear);
        self.bucket.add(bucket);
    }
}
