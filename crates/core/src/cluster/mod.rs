//! Limits that a fleet shares: how they are doing, and what a token service must provide.

// Each rule is a `limit`, with a remote `counter` for each of its values. A call uses the counter's `lease`, or waits
// while the `driver` takes the counter from the queue of the `link` and asks the `service`. A call that cannot wait, or
// that finds the service away, uses this replica's `share` of what the last `reading` left.

mod counter;
mod counters;
mod driver;
mod exchange;
mod lease;
mod limit;
mod link;
mod reading;
mod service;
mod share;
mod status;
mod thresholds;

pub use driver::{AlreadyShared, ClusterOptions};
pub(crate) use limit::ClusterLimit;
pub(crate) use link::Link;
pub use service::{Algorithm, ServiceError, TokenGrant, TokenRequest, TokenService};
pub use status::{ClusterState, ClusterStatus};
