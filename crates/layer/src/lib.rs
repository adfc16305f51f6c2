//! The tower Layers of tower-sentinel, for HTTP, gRPC and any other service.
//!
//! [`HttpLayer`] answers a refused request with a response. For an axum `Router`, use `SentinelLayer`, which is the
//! same Layer with route names.

mod body;
mod classify;
mod gateway;
mod grpc;
mod origin;
mod proxies;
mod server;

pub use crate::{
    body::ResponseBody,
    gateway::ApiGroups,
    origin::OriginSource,
    proxies::{InvalidProxy, TrustedProxies},
    server::{Answer, Framework, HttpLayer, HttpService, Plain, Reply, Respond, ResponseFuture, UNMATCHED},
};

/// What `sentinel replay` needs to read a logged request as the Layer would. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::{gateway::key_in, server::by_value};
}
