//! What the clients send, and what the handlers do. Times are in milliseconds.

use fastrand::Rng;
use tower_sentinel_core::rules::{Rule, SystemRule};

use super::backend::Backend;

/// One step of a handler.
#[derive(Clone, Copy, Debug)]
pub(super) enum Work {
    /// Keeps the worker thread.
    Compute(f64),
    /// Awaits a dependency that has capacity to spare.
    Await(f64),
    /// Awaits a connection from the pool, and keeps it this long.
    Query(f64),
    /// Awaits the [`Backend`], which takes this long if it is not crowded.
    Backend(f64),
    /// Enters the resource `query` for the remaining steps.
    Guarded,
}

/// The steps of a call that arrives at the given time.
type Handler = Box<dyn Fn(f64, &mut Rng) -> Vec<Work>>;

/// Poisson arrivals at one route.
pub(super) struct Traffic {
    pub(super) route: String,
    /// Calls a second, each until the given time.
    pub(super) rates: Vec<(f64, f64)>,
    /// The number of calls that arrive together.
    pub(super) burst: u32,
    pub(super) prioritized: bool,
    pub(super) origin: fn(&mut Rng) -> Option<String>,
    pub(super) handler: Handler,
}

impl Traffic {
    pub(super) fn new(rate: f64, handler: impl Fn(f64, &mut Rng) -> Vec<Work> + 'static) -> Self {
        let rates = vec![(rate, f64::INFINITY)];
        Self {
            route: "route".into(),
            rates,
            burst: 1,
            prioritized: false,
            origin: |_| None,
            handler: Box::new(handler),
        }
    }

    pub(super) fn fixed(rate: f64, work: &'static [Work]) -> Self {
        Self::new(rate, |_, _| work.to_vec())
    }

    /// Begins with `rate` calls a second, until the time `until`.
    pub(super) fn after(mut self, rate: f64, until: f64) -> Self {
        self.rates.insert(0, (rate, until));
        self
    }

    pub(super) fn in_bursts(self, burst: u32) -> Self {
        Self { burst, ..self }
    }

    pub(super) fn on(self, route: impl Into<String>) -> Self {
        Self { route: route.into(), ..self }
    }

    pub(super) fn from(self, origin: fn(&mut Rng) -> Option<String>) -> Self {
        Self { origin, ..self }
    }

    pub(super) fn prioritized(self) -> Self {
        Self { prioritized: true, ..self }
    }

    /// The time from one arrival to the next.
    pub(super) fn gap(&self, now: f64, rng: &mut Rng) -> f64 {
        let (rate, _) = self.rates.iter().find(|(_, until)| now < *until).expect("the last rate has no end");
        exponential(1000.0 * f64::from(self.burst) / rate, rng)
    }
}

pub(super) fn exponential(mean: f64, rng: &mut Rng) -> f64 {
    -(1.0 - rng.f64()).ln() * mean
}

pub(super) struct Scenario {
    pub(super) traffic: Vec<Traffic>,
    pub(super) length: f64,
    pub(super) workers: usize,
    pub(super) connections: usize,
    pub(super) backend: Backend,
    /// An answer that comes later than this is of no use to the client.
    pub(super) deadline: f64,
    /// Whether the server hears of it when a client gives up.
    pub(super) hangs_up: bool,
    /// The most calls that the clients have open at once. The rest wait on their side.
    pub(super) streams: usize,
    /// When the rule is loaded.
    pub(super) protected_from: f64,
    pub(super) rules: Vec<Rule>,
}

impl Scenario {
    pub(super) fn of(traffic: impl IntoIterator<Item = Traffic>) -> Self {
        Self {
            traffic: traffic.into_iter().collect(),
            length: 8000.0,
            workers: 1,
            connections: 10,
            backend: Backend::new(1.0, 1.0),
            deadline: 1000.0,
            hangs_up: true,
            streams: usize::MAX,
            protected_from: 0.0,
            rules: vec![SystemRule::adaptive().into()],
        }
    }

    pub(super) fn lasting(self, length: f64) -> Self {
        Self { length, ..self }
    }
}

impl Default for Scenario {
    fn default() -> Self {
        Self::of([])
    }
}

impl From<Traffic> for Scenario {
    fn from(traffic: Traffic) -> Self {
        Self::of([traffic])
    }
}
