//! The statistic slot: what each node of the tree has passed, blocked and completed.
//!
//! A thread writes only its own [`Stripe`], with plain stores. When its bucket ends it folds the stripe into the
//! resource's [`Stats`], under a lock. A reader takes that lock and adds what is not folded yet, so it misses nothing.
//!
//! Only the nodes for a resource and entrance, and for a resource and origin, are stored. The others are their sums.

mod counts;
mod node;
mod store;
mod stripe;
mod tally;

pub use counts::{Counts, Latency, NodeStats};
pub(crate) use node::Label;
pub(crate) use store::{Stats, Totals};
pub(crate) use stripe::{Home, RowKeys, Stripe};
pub(crate) use tally::{Event, event};
