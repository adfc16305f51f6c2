//! One thread's counts for one node in one bucket.

use std::sync::atomic::Ordering::Relaxed;

use super::{Counts, Latency, Totals};
use crate::base::{AtomicU64, BlockKind, Nanos, OnceLock, Outcome};

/// Something that happened to a call. Each is its own type, so that recording it compiles to its few stores.
pub(crate) trait Event: Copy {
    /// Whether it follows a pass, and so must be counted on the node that the pass was.
    const FOLLOWS_PASS: bool = false;

    fn record(self, tally: &Tally, units: u64);
}

pub(crate) mod event {
    use super::{BlockKind, Event, Latency, Nanos, Outcome, Tally};

    #[derive(Clone, Copy)]
    pub(crate) struct Pass;

    impl Event for Pass {
        #[inline(always)]
        fn record(self, tally: &Tally, units: u64) {
            tally.passed.add(units);
            tally.in_flight.add(1);
        }
    }

    #[derive(Clone, Copy)]
    pub(crate) struct Block(pub(crate) BlockKind);

    impl Event for Block {
        #[inline(always)]
        fn record(self, tally: &Tally, units: u64) {
            tally.refusals().blocked[self.0 as usize].add(units);
        }
    }

    /// A shadow rule would have refused the call.
    #[derive(Clone, Copy)]
    pub(crate) struct WouldBlock(pub(crate) BlockKind);

    impl Event for WouldBlock {
        fn record(self, tally: &Tally, units: u64) {
            tally.refusals().would_block[self.0 as usize].add(units);
        }
    }

    /// The call's outcome is known. It may stay in flight, as a streamed response does.
    #[derive(Clone, Copy)]
    pub(crate) struct Complete {
        pub(crate) outcome: Outcome,
        pub(crate) rt: Nanos,
        pub(crate) released: bool,
    }

    impl Event for Complete {
        const FOLLOWS_PASS: bool = true;

        #[inline(always)]
        fn record(self, tally: &Tally, units: u64) {
            if self.outcome == Outcome::Cancelled {
                tally.cancelled.add(units);
            } else {
                tally.completed[Latency::bucket(self.rt)].add(units);
                tally.rt.add(self.rt.saturating_mul(units));
            }
            if self.outcome == Outcome::Failure {
                tally.errors.add(units);
            }
            if self.released {
                Release.record(tally, units);
            }
        }
    }

    #[derive(Clone, Copy)]
    pub(crate) struct Release;

    impl Event for Release {
        const FOLLOWS_PASS: bool = true;

        #[inline(always)]
        fn record(self, tally: &Tally, _units: u64) {
            tally.in_flight.add((-1_i64).cast_unsigned());
        }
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
pub(crate) struct Tally {
    /// While it is a stripe's home tally: the key of its node, and the end of its bucket. Otherwise zero.
    home: [Cell; 2],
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

impl Tally {
    #[inline(always)]
    fn refusals(&self) -> &Refusals {
        self.refusals.get_or_init(Box::default)
    }

    /// Says which events the tally takes without a look at its stripe.
    pub(super) fn set_home(&self, key: u64, until: Nanos) {
        self.home.iter().zip([key, until]).for_each(|(cell, value)| cell.0.store(value, Relaxed));
    }

    #[inline(always)]
    pub(super) fn is_home(&self, key: u64, now: Nanos) -> bool {
        self.home[0].get() == key && now < self.home[1].get()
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
