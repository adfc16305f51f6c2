//! The recent counts of one node.

use super::{Counts, NodeStats};
use crate::base::{LeapArray, Nanos, Span};

/// The buckets of the second window in one of an origin's minute window.
const QUARTER: u64 = 30;

#[derive(Debug)]
pub(super) enum Windows {
    /// An entrance keeps each second, for charts.
    Exact { second: LeapArray<Counts, 1>, minute: LeapArray<Counts, 1> },
    /// An origin keeps its last four buckets and quarters of a minute, in a twentieth of the room.
    Coarse { newest: u64, buckets: Ring, quarters: Ring },
}

/// The counts of four periods in a row, each at its number modulo four.
#[derive(Debug, Default)]
pub(super) struct Ring([Packed; 4]);

#[derive(Clone, Copy, Debug, Default)]
struct Packed([u32; 5], f32);

impl Ring {
    /// Adds to the period `number`. `newest` is the latest one so far.
    fn add(&mut self, newest: u64, number: u64, counts: Counts) {
        (newest + 1..=number).take(4).for_each(|passed| self.0[passed as usize % 4] = Packed::default());
        if number + 4 > newest {
            let (Packed(sums, rt), Counts { passed, blocked, completed, errors, cancelled, rt_nanos }) =
                (&mut self.0[number as usize % 4], counts);
            for (sum, count) in sums.iter_mut().zip([passed, blocked, completed, errors, cancelled]) {
                *sum = sum.saturating_add(count.try_into().unwrap_or(u32::MAX));
            }
            *rt += rt_nanos as f32;
        }
    }

    fn periods(&self, newest: u64) -> impl Iterator<Item = (u64, Counts)> {
        (newest.saturating_sub(3)..=newest).map(|number| {
            let Packed(sums, rt) = self.0[number as usize % 4];
            let [passed, blocked, completed, errors, cancelled] = sums.map(u64::from);
            (number, Counts { passed, blocked, completed, errors, cancelled, rt_nanos: rt.into() })
        })
    }
}

/// The bucket of the minute window that holds a bucket of the second window.
pub(super) fn second_of(bucket: u64) -> u64 {
    Span::MINUTE.bucket(Span::SECOND.start(bucket))
}

impl Windows {
    pub(super) fn exact() -> Self {
        Self::Exact { second: LeapArray::default(), minute: LeapArray::default() }
    }

    pub(super) fn coarse() -> Self {
        Self::Coarse { newest: 0, buckets: Ring::default(), quarters: Ring::default() }
    }

    pub(super) fn add(&mut self, bucket: u64, counts: Counts) {
        match self {
            Self::Exact { second, minute } => {
                *second.leap(Span::SECOND, bucket) += counts;
                *minute.leap(Span::MINUTE, second_of(bucket)) += counts;
            }
            Self::Coarse { newest, buckets, quarters } => {
                buckets.add(*newest, bucket, counts);
                quarters.add(*newest / QUARTER, bucket / QUARTER, counts);
                *newest = bucket.max(*newest);
            }
        }
    }

    /// The figures at `now`, with `unfolded` buckets that are not in the windows yet. The total has only those.
    pub(super) fn read(&self, now: Nanos, unfolded: impl Iterator<Item = (u64, Counts)>) -> NodeStats {
        let (current, mut stats) = (Span::SECOND.bucket(now), NodeStats::default());
        let NodeStats { second, last_second, minute, total, .. } = &mut stats;
        let add = |sum: &mut Counts, holds: bool, counts| *sum += if holds { counts } else { Counts::default() };
        let in_second = |bucket| Span::SECOND.window(current).contains(&bucket);
        let is_last = |second| second + 1 == second_of(current);
        let in_minute = |second| Span::MINUTE.window(second_of(current)).contains(&second);
        let in_quarters = |quarter| (quarter..quarter + 4).contains(&(current / QUARTER));
        match self {
            Self::Exact { second: buckets, minute: seconds } => {
                buckets.iter().for_each(|(bucket, counts)| add(second, in_second(bucket), *counts));
                for (number, counts) in seconds.iter() {
                    add(last_second, is_last(number), *counts);
                    add(minute, in_minute(number), *counts);
                }
            }
            Self::Coarse { newest, buckets, quarters } => {
                for (bucket, counts) in buckets.periods(*newest) {
                    add(second, in_second(bucket), counts);
                    add(last_second, is_last(second_of(bucket)), counts);
                }
                quarters
                    .periods(newest / QUARTER)
                    .for_each(|(number, counts)| add(minute, in_quarters(number), counts));
            }
        }
        for (bucket, counts) in unfolded {
            let is_exact = matches!(self, Self::Exact { .. });
            *total += counts;
            add(second, in_second(bucket), counts);
            add(last_second, is_last(second_of(bucket)), counts);
            add(minute, if is_exact { in_minute(second_of(bucket)) } else { in_quarters(bucket / QUARTER) }, counts);
        }
        stats
    }
}
