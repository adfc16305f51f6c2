//! Limits that a fleet shares: how they are doing, and what a token service must provide.

// Each rule is a `limit`, with an `account` for each of its counters. An account serves calls from a lease, whose
// arithmetic is in `ledger`. When that runs low, the account joins the queue of the `link`, and the `driver` carries
// its request to the `service`. While the service is away, calls meet the replica's `share`.
// Calls that cannot wait for the service have a `reserve` to draw on between leases, and then `credit`.

mod account;
mod accounts;
mod credit;
mod demand;
mod driver;
mod ledger;
mod limit;
mod link;
mod reserve;
mod service;
mod share;
mod status;
mod terms;
mod thresholds;

pub use driver::{AlreadyShared, ClusterOptions};
pub(crate) use limit::{ClusterLimit, ClusterLimits};
pub(crate) use link::Link;
pub use service::{Algorithm, ReserveRequest, ServiceError, TokenGrant, TokenRequest, TokenService};
pub use status::{ClusterState, ClusterStatus};
