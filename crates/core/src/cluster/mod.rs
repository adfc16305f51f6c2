//! Limits that a fleet shares: how they are doing, and what a token service must provide.

// Each rule is a `limit`, with a remote `counter` for each of its values. A counter serves calls from a lease, whose
// arithmetic is in `lease`. When that runs low, the counter joins the queue of the `link`, and the `driver` carries
// its request to the `service`. While the service is away, calls meet the replica's `share`.
// Calls that cannot wait for the service have a `reserve` to draw on between leases, and then `credit`.

mod config;
mod counter;
mod counters;
mod credit;
mod demand;
mod driver;
mod lease;
mod limit;
mod link;
mod reserve;
mod service;
mod share;
mod status;
mod thresholds;

pub use driver::{AlreadyShared, ClusterOptions};
pub(crate) use limit::{ClusterLimit, ClusterLimits};
pub(crate) use link::Link;
pub use service::{Algorithm, ReserveRequest, ServiceError, TokenGrant, TokenRequest, TokenService};
pub use status::{ClusterState, ClusterStatus};
