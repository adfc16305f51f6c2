//! The engine of tower-sentinel: statistics, rules and the slot chain.
//!
//! Applications depend on `tower-sentinel`, which re-exports all of this. Start at [`Sentinel`].

// Each module uses only those of the groups above it. `tests/layers.rs` holds them to that.
#[macro_use]
mod base;

mod limit;
mod stats;

mod chain;

mod adaptive;
pub mod cluster;
mod host;

mod slots;

mod engine;

mod api;

#[cfg(all(test, loom))]
mod models;

#[doc(inline)]
pub use tower_sentinel_rules as rules;

/// For the code that `#[sentinel_resource]` writes. It may change in any release.
#[doc(hidden)]
pub use crate::api::Site as __Site;
pub use crate::{
    adaptive::AdaptiveLimit,
    api::{
        Admission, AlreadyInstalled, AsError, Blocked, Builder, Call, Context, Entry, Guarded, Health, HotKeys,
        Listener, Quota, QuotaError, Resource, ResourceSnapshot, ResourceType, RuleStatus, RunError, Scoped, Sentinel,
        TreeNode, Waiting, adapter, outlier,
    },
    base::{Arg, BlockKind, Clock, Exit, ManualClock, Origin, Outcome, Refusal, Sleep, TimedOut, Timeout, ToArg},
    chain::{CallInfo, GatewayRequest},
    host::SystemSample,
    rules::Rules,
    slots::{BreakerEvent, BreakerState, CircuitBreaker, Slot, Stage},
    stats::{Counts, Latency, NodeStats},
};
