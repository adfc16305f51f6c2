//! One thread's counts for one node in one bucket.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Counts, Latency, Totals};
use crate::{BlockKind, Outcome, clock::Nanos};

/// Something that happened to a call.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    Pass,
    Block(BlockKind),
    /// A shadow rule would have refused it.
    WouldBlock(BlockKind),
    /// Its outcome is known. It may stay in flight, as a streamed response does.
    Complete {
        outcome: Outcome,
        rt: Nanos,
        released: bool,
    },
    Release,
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
pub(super) struct Tally {
    bucket: Cell,
    passed: Cell,
    errors: Cell,
    cancelled: Cell,
    rt: Cell,
    /// Negative on a thread that ends more calls than it starts.
    in_flight: Cell,
    completed: [Cell; Latency::BUCKETS],
    blocked: [Cell; BlockKind::COUNT],
    would_block: [Cell; BlockKind::COUNT],
}

impl Tally {
    pub(super) fn new(bucket: u64) -> Self {
        let tally = Self::default();
        tally.bucket.add(bucket);
        tally
    }

    #[inline(always)]
    pub(super) fn record(&self, event: Event, units: u64) {
        const MINUS_ONE: u64 = u64::MAX;
        match event {
            Event::Pass => {
                self.passed.add(units);
                self.in_flight.add(1);
            }
            Event::Block(kind) => self.blocked[kind as usize].add(units),
            Event::WouldBlock(kind) => self.would_block[kind as usize].add(units),
            Event::Complete { outcome, rt, released } => {
                if outcome == Outcome::Cancelled {
                    self.cancelled.add(units);
                } else {
                    self.completed[Latency::bucket(rt)].add(units);
                    self.rt.add(rt.saturating_mul(units));
                }
                if outcome == Outcome::Failure {
                    self.errors.add(units);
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
            blocked: self.blocked.iter().map(Cell::get).sum(),
            completed: self.completed.iter().map(Cell::get).sum(),
            errors: self.errors.get(),
            cancelled: self.cancelled.get(),
            rt_nanos: self.rt.get() as f64,
        }
    }

    pub(super) fn add_to(&self, totals: &mut Totals) {
        let add = |sums: &mut [u64], cells: &[Cell]| sums.iter_mut().zip(cells).for_each(|(sum, c)| *sum += c.get());
        add(&mut totals.latency.0, &self.completed);
        add(&mut totals.blocked, &self.blocked);
        add(&mut totals.would_block, &self.would_block);
    }

    pub(super) fn restart(&self, bucket: u64) {
        let singles = [&self.bucket, &self.passed, &self.errors, &self.cancelled, &self.rt, &self.in_flight];
        singles.into_iter().chain(&self.completed).chain(&self.blocked).chain(&self.would_block).for_each(Cell::clear);
        self.bucket.add(bucket);
    }
}
