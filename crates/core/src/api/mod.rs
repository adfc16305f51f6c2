//! What applications and adapters use.

pub mod adapter;
#[cfg(feature = "http")]
mod answer;
mod blocked;
mod builder;
mod call;
mod context;
mod entry;
mod guarded;
mod listener;
pub mod outlier;
mod quota;
mod receipt;
mod resource;
mod run;
mod sentinel;
mod site;
mod snapshot;
mod tree;
mod waiting;
mod weak;

pub use self::{
    blocked::Blocked,
    builder::{AlreadyInstalled, Builder},
    call::Call,
    context::{Context, Scoped},
    entry::Entry,
    guarded::Guarded,
    listener::Listener,
    quota::{Quota, QuotaError},
    resource::{Resource, ResourceType},
    run::{AsError, RunError},
    sentinel::Sentinel,
    site::Site,
    snapshot::{Health, HotKeys, ResourceSnapshot, RuleStatus},
    tree::TreeNode,
    waiting::{Admission, Waiting},
};
