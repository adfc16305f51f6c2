//! `#[sentinel_resource]`, with a module for each option.

// What the macro writes must not trouble a strict crate.
#![deny(warnings)]

mod block_handler;
mod call;
mod context;
mod fallback;
mod is_failure;
mod name;
mod panics;
mod responses;
mod signatures;
mod timeout;
mod waiting;

use std::error::Error;

use tower_sentinel::{Blocked, Counts, ManualClock, Rules, Sentinel, TimedOut, rules::FlowRule};

/// A `Sentinel` on a manual clock, which annotated functions find through their context.
struct World {
    sentinel: Sentinel,
    clock: ManualClock,
}

impl World {
    fn new(rules: Rules) -> Self {
        let clock = ManualClock::new();
        let sentinel = Sentinel::builder().clock(clock.clone()).build();
        sentinel.load_rules(rules).unwrap();
        Self { sentinel, clock }
    }

    fn open() -> Self {
        Self::new(Rules::new())
    }

    /// One where the resource `r` admits `count` calls.
    fn allowing(count: u32) -> Self {
        Self::new(Rules::new().with(FlowRule::qps("r", count)))
    }

    fn sync<R>(&self, code: impl FnOnce() -> R) -> R {
        self.sentinel.context("test").in_scope(code)
    }

    /// The bound makes each test also prove that its future is `Send`.
    fn run<F: Future + Send>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        self.sentinel.context("test").scope(future)
    }

    /// All that has happened to the resource `r`.
    fn total(&self) -> Counts {
        self.sentinel.resource("r").stats().total
    }

    fn in_flight(&self) -> u64 {
        self.sentinel.resource("r").stats().in_flight
    }
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("busy")]
    Busy(#[from] Blocked),
    #[error("slow")]
    Slow(#[from] TimedOut),
    #[error("down")]
    Down,
    #[error("missing")]
    Missing,
}

type BoxError = Box<dyn Error + Send + Sync>;

/// An argument that cannot be cloned.
#[derive(Debug, PartialEq)]
struct Ticket(u32);
