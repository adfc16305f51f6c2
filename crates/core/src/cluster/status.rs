//! A reading of cluster mode, for metrics and health checks.

use std::fmt;

/// How rules in cluster mode are being enforced. See [`Sentinel::cluster_status`](crate::Sentinel::cluster_status).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterStatus {
    /// Whether the token service is in use.
    pub state: ClusterState,
    /// The live replicas, this one included, as last known.
    pub replicas: u32,
    /// The batches of requests sent to the token service, heartbeats included.
    pub round_trips: u64,
    /// The checks that were decided on this replica because the token service did not answer.
    pub fallbacks: u64,
    /// The calls that were not put to the token service because too many waited before them.
    pub shed: u64,
    /// The times that the token service has been lost.
    pub outages: u64,
}

/// Whether the token service is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ClusterState {
    /// There is no token service, so this replica enforces each rule by itself.
    Local,
    /// The first connection is being made, and calls wait for it up to the timeout.
    Connecting,
    /// The fleet shares its limits.
    Connected,
    /// The token service is down or slow, so this replica enforces its share.
    FallingBack,
}

impl ClusterState {
    /// Every state.
    pub const ALL: &[Self] = &[Self::Local, Self::Connecting, Self::Connected, Self::FallingBack];

    /// The state's name, for a label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Connecting => "connecting",
            Self::Connected => "connected",
            Self::FallingBack => "falling-back",
        }
    }
}

impl fmt::Display for ClusterState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
