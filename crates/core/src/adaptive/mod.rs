//! Overload protection with nothing to tune: `adaptive`, on a system rule or a flow rule.
//!
//! An overloaded service has a queue that does not go away, in one of two places. If it is short of CPU, that is the
//! runtime's run queue, which [`scheduler`] times for the whole process. If it is short of anything else, the queue is
//! inside one resource's calls, and that resource's [`limiter`] moves it outside. [`queue_delay`] says when calls are
//! shed from either, and [`fairness`] whose.
//!
//! The limiter's [`limit`] is in [`slow_start`] until the [`detector`] finds a queue in a [`cohort`] of calls,
//! and then in [`avoidance`].

mod avoidance;
mod cohort;
mod detector;
mod fairness;
mod guard;
mod limit;
mod limiter;
mod neighbours;
mod queue_delay;
mod scheduler;
mod shadow;
mod slow_start;
mod unseen;

pub(crate) use self::{guard::Guard, neighbours::Neighbours, scheduler::Scheduler};

/// The state of one resource under adaptive overload protection, from
/// [`Resource::adaptive_limit`](crate::Resource::adaptive_limit).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AdaptiveLimit {
    /// The most calls that may run at once. There is none in slow start, while the resource shows no sign of a queue.
    pub limit: Option<u32>,
    /// The calls that hold a slot. A call holds one until its response begins.
    pub running: u32,
    /// The calls that are waiting for a slot.
    pub waiting: usize,
}
