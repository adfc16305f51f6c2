//! Overload protection with nothing to tune: the system rule's `adaptive`.
//!
//! An overloaded service has a queue that does not go away, in one of two places. If it is short of CPU, that is the
//! runtime's run queue, which [`scheduler`] times for the whole process. If it is short of anything else, the queue is
//! inside one resource's calls, and that resource's [`limiter`] moves it outside. [`backlog`] judges both queues alike.
//!
//! Only [`guard`] reads a clock or waits. The rest is handed the time.

mod backlog;
mod detector;
mod guard;
mod limit;
mod limiter;
mod probe;
mod scheduler;
mod shadow;
mod window;

pub(crate) use self::{guard::Guard, probe::ProbeWindow, scheduler::Scheduler};

/// The state of one resource under adaptive overload protection, from
/// [`Resource::adaptive_limit`](crate::Resource::adaptive_limit).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AdaptiveLimit {
    /// The most calls that may run at once. There is none while the resource shows no sign of a queue.
    pub limit: Option<u32>,
    /// The calls that hold a slot. A call holds one until its response begins.
    pub running: u32,
    /// The calls that are waiting for a slot.
    pub waiting: usize,
}
