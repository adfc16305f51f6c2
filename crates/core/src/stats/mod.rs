//! The statistic slot: what each node of the tree has passed, blocked and completed.
//!
//! A thread writes only its own [`Stripe`] of local counters, with plain stores. When its bucket ends it folds them into
//! the resource's [`Stats`], under a lock. A reader takes that lock and adds what is not folded yet, so it misses nothing.
//!
//! Only the nodes for a resource and entrance, and for a resource and origin, are stored. The others are their sums.

mod counters;
mod counts;
mod node;
mod sampling;
mod store;
mod stripe;
mod windows;

pub(crate) use counters::Event;
pub use counts::{Counts, Latency, NodeStats};
pub(crate) use node::Label;
pub(crate) use sampling::RtSampler;
pub(crate) use store::{IDLE, Stats, Totals};
pub(crate) use stripe::{NodeKeys, Stripe};
