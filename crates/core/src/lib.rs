//! The engine of tower-sentinel: statistics, rules and the slot chain.
//!
//! Applications depend on `tower-sentinel`, which re-exports all of this. Start at [`Sentinel`].

// First, since under loom it replaces a macro.
#[macro_use]
mod base;

#[cfg(all(test, loom))]
mod models;

mod adapter;
#[cfg(feature = "http")]
mod answer;
mod blocked;
mod builder;
mod call;
mod context;
mod engine;
mod limit;
mod listener;
mod resource;
mod sentinel;
mod site;
mod slots;
mod snapshot;
mod stats;
mod tree;
mod weak;

#[doc(inline)]
pub use tower_sentinel_rules as rules;

pub use crate::{
    base::{
        Arg, BlockKind, Clock, Exit, ManualClock, Origin, Outcome, Quota, Refusal, Sleep, TimedOut, Timeout, ToArg,
    },
    blocked::Blocked,
    builder::{AlreadyInstalled, Builder},
    call::{Admission, Call, CallInfo, Entry, Guarded, RunError, Waiting},
    context::{Context, Scoped},
    listener::Listener,
    resource::{Resource, ResourceType},
    rules::Rules,
    sentinel::Sentinel,
    slots::{AdaptiveLimit, BreakerEvent, BreakerState, CircuitBreaker, GatewayRequest, Slot, Stage, SystemSample},
    snapshot::{Health, HotKeys, ResourceSnapshot, RuleStatus},
    stats::{Counts, Latency, NodeStats},
    tree::TreeNode,
};

/// Limits that a fleet shares: how they are doing, and what a token service must provide.
pub mod cluster {
    pub use crate::slots::cluster::{
        Algorithm, AlreadyShared, ClusterOptions, ClusterState, ClusterStatus, ReserveRequest, ServiceError,
        TokenGrant, TokenRequest, TokenService,
    };
}

/// What the Layers, replay and the code that `#[sentinel_resource]` writes need. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::adapter::{
        ArgUse, Enclosure, arg_use, count_rules, enclosure, has_rules_for, holds_slot, is_refusal, just_refused,
        rules_of, set_just_refused, visit_names, visit_rules,
    };
    #[cfg(feature = "http")]
    pub use crate::answer::{number, problem, whole_seconds};
    pub use crate::{call::Scope, site::Site, weak::WeakSentinel};
}
