//! The inbound calls that completed in the last second, for the limits on response time and load.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::base::{Counter, Exit, LeapArray, MILLISECOND, Nanos, Outcome, SECOND, Span, Striped};

/// The least response time is taken to be within these.
const MIN_RT_RANGE: (Nanos, Nanos) = (MILLISECOND, 5 * SECOND);

#[derive(Default)]
pub(crate) struct Traffic {
    pub(super) running: Counter,
    done: Striped<Mutex<LeapArray<Done>>>,
    /// Under contention, a reading is shared for a millisecond: the time it is good until, then its two figures.
    cached: [AtomicU64; 3],
}

#[derive(Default)]
struct Done {
    count: u64,
    rt: f64,
    min_rt: Option<Nanos>,
}

pub(super) struct Reading {
    pub(super) mean_rt: f64,
    /// The calls that can usefully run at once: the best throughput times the least latency, as in TCP's BBR.
    capacity: f64,
}

impl Traffic {
    pub(super) fn complete(&self, now: Nanos, exit: &Exit, units: u32) {
        if exit.outcome == Outcome::Cancelled {
            return;
        }
        let mut stripe = self.done.local().try_lock().unwrap_or_else(|| {
            self.done.collided();
            self.done.local().lock()
        });
        let done = stripe.leap(Span::SECOND, Span::SECOND.bucket(now));
        done.count += u64::from(units);
        done.rt += exit.rt as f64 * f64::from(units);
        done.min_rt = Some(done.min_rt.map_or(exit.rt, |least| least.min(exit.rt)));
    }

    pub(super) fn is_over_capacity(&self, now: Nanos) -> bool {
        let running = self.running.get();
        running > 1 && running as f64 > self.read(now).capacity
    }

    pub(super) fn read(&self, now: Nanos) -> Reading {
        let [until, mean_rt, capacity] = &self.cached;
        if now < until.load(Ordering::Acquire) {
            let load = |figure: &AtomicU64| f64::from_bits(figure.load(Ordering::Relaxed));
            return Reading { mean_rt: load(mean_rt), capacity: load(capacity) };
        }
        let reading = self.sum(now);
        if self.done.width() > 1 {
            mean_rt.store(reading.mean_rt.to_bits(), Ordering::Relaxed);
            capacity.store(reading.capacity.to_bits(), Ordering::Relaxed);
            until.store(now + MILLISECOND, Ordering::Release);
        }
        reading
    }

    fn sum(&self, now: Nanos) -> Reading {
        let window = Span::SECOND.window(Span::SECOND.bucket(now));
        let (mut counts, mut rt, mut min_rt) = ([0_u64; 2], 0.0, MIN_RT_RANGE.1);
        for stripe in self.done.iter() {
            for (bucket, done) in stripe.lock().iter().filter(|(bucket, _)| window.contains(bucket)) {
                counts[(bucket % 2) as usize] += done.count;
                rt += done.rt;
                min_rt = min_rt.min(done.min_rt.unwrap_or(min_rt));
            }
        }
        let peak = 2 * counts[0].max(counts[1]).max(1);
        Reading {
            mean_rt: rt / (counts[0] + counts[1]).max(1) as f64,
            capacity: peak as f64 * min_rt.max(MIN_RT_RANGE.0) as f64 / SECOND as f64,
        }
    }
}
