//! Envoy's rate-limit service, version 3, on envoyproxy/ratelimit's configuration.
//!
//! Each limit becomes a flow rule with a fixed window. Its resource names the limit's place in the configuration, and
//! a call's origin holds the values that the limit counts separately.

mod config;
mod folder;
mod grpc;
mod limiter;
pub mod messages;
mod overrides;
mod overspent;
mod yaml;

pub use self::{config::Config, grpc::serve_connection};
pub(crate) use self::{folder::changes, grpc::serve, limiter::Limiter};
