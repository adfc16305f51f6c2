//! The tower Layers of tower-sentinel, for HTTP, gRPC and any other service.
//!
//! [`HttpLayer`] answers a refused request with a response. For an axum `Router`, use `SentinelLayer`, which is the
//! same Layer with route names. [`GuardLayer`] wraps any other service or client, and reports a refusal as an error.

mod body;
mod classify;
mod gateway;
mod grpc;
mod guard;
mod origin;
mod proxies;
#[cfg(feature = "reqwest")]
mod reqwest;
mod running;
mod server;

pub use tower_sentinel_core::rules::ApiGroups;

#[cfg(feature = "reqwest")]
pub use crate::reqwest::ReqwestGuard;
pub use crate::{
    body::ResponseBody,
    guard::{Describe, ErrorsAsFailures, Guard, GuardFuture, GuardLayer, HttpFailures, Judge},
    origin::OriginSource,
    proxies::{InvalidProxy, TrustedProxies},
    server::{HttpLayer, HttpService, Plain, Reply, ResponseFuture, UNMATCHED},
};

/// What the axum crate builds on, and what replay needs to read a request as the Layer would. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::{
        gateway::key_in,
        server::{Answer, Framework, Respond, by_value},
    };
}
