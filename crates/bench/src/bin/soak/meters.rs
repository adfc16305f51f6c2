//! Measures what was admitted from outside the engine, so that its own statistics are not taken on trust.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tower_sentinel::Clock;

use crate::{Finding, rules};

/// The bucket of a QPS rule. Its window is two of them.
const BUCKET_MILLIS: u128 = 500;

pub(crate) struct Meters {
    pub(crate) route: Rate,
    pub(crate) function: Rate,
    pub(crate) origin: Rate,
    pub(crate) key: Rate,
    pub(crate) handlers: Arc<Gauge>,
    pub(crate) streams: Arc<Gauge>,
    started: Duration,
    clock: Clock,
}

impl Meters {
    pub(crate) fn new(clock: Clock) -> Self {
        let (route, function, origin, key, handlers, streams) = Default::default();
        Self { route, function, origin, key, handlers, streams, started: clock.now(), clock }
    }

    /// Each limit must have been reached as well as kept, or the load has proved nothing about it.
    pub(crate) fn findings(&self) -> Vec<Finding> {
        let peak = |what, seen: u32, limit: u32| Finding {
            holds: (limit - 1..=limit).contains(&seen),
            text: format!("{what}: at most {seen}, limit {limit}"),
        };
        // A value's limit is a token bucket, which starts full.
        let seconds = (self.clock.now() - self.started).as_secs() as u32;
        let (admitted, earned) = (self.key.total(), rules::KEY_QPS * (seconds + 1));
        vec![
            peak("a route's calls in a window", self.route.peak(), rules::ROUTE_QPS),
            peak("a function's calls in a window", self.function.peak(), rules::FUNCTION_QPS),
            peak("one origin's calls in a window, in a flood of new ones", self.origin.peak(), rules::ORIGIN_QPS),
            peak("handlers running at once", self.handlers.peak.load(SeqCst), rules::CONCURRENCY),
            peak("bodies streaming at once", self.streams.peak.load(SeqCst), rules::CONCURRENCY),
            Finding {
                holds: (earned / 2..=earned).contains(&admitted),
                text: format!("one key's calls, in a flood of new ones: {admitted}, limit {earned}"),
            },
        ]
    }
}

/// Admitted calls by bucket.
#[derive(Default)]
pub(crate) struct Rate(Mutex<BTreeMap<u128, u32>>);

impl Rate {
    /// Counts a call that was admitted at some time from `sent` to `answered`, if that leaves its bucket in no doubt.
    pub(crate) fn record(&self, sent: Duration, answered: Duration) {
        let bucket = sent.as_millis() / BUCKET_MILLIS;
        if bucket == answered.as_millis() / BUCKET_MILLIS {
            *self.0.lock().entry(bucket).or_default() += 1;
        }
    }

    fn peak(&self) -> u32 {
        let buckets = self.0.lock();
        buckets.iter().map(|(bucket, calls)| calls + buckets.get(&(bucket + 1)).unwrap_or(&0)).max().unwrap_or(0)
    }

    fn total(&self) -> u32 {
        self.0.lock().values().sum()
    }
}

/// Calls that are running.
#[derive(Default)]
pub(crate) struct Gauge {
    now: AtomicU32,
    peak: AtomicU32,
}

pub(crate) struct Running(Arc<Gauge>);

impl Gauge {
    pub(crate) fn enter(self: &Arc<Self>) -> Running {
        self.peak.fetch_max(self.now.fetch_add(1, SeqCst) + 1, SeqCst);
        Running(self.clone())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.now.fetch_sub(1, SeqCst);
    }
}
