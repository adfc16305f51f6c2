//! The tower Layers of tower-sentinel, for HTTP, gRPC and any other service.
//!
//! [`HttpLayer`] answers a refused request with a response. For an axum `Router`, use `SentinelLayer`, which is the
//! same Layer with route names. [`GuardLayer`] wraps any other service or client, and reports a refusal as an error.

/// The methods by which tower's services give access to the one that they wrap.
macro_rules! inner_service_accessors {
    () => {
        /// The inner service.
        pub fn get_ref(&self) -> &S {
            &self.inner
        }

        /// The inner service, to change.
        pub fn get_mut(&mut self) -> &mut S {
            &mut self.inner
        }

        /// Takes the inner service out.
        pub fn into_inner(self) -> S {
            self.inner
        }
    };
}

#[cfg(feature = "reqwest")]
mod base_urls;
mod body;
mod classify;
mod deadline;
mod grpc;
mod guard;
mod keys;
mod open_call;
mod origin;
mod pause;
mod proxies;
#[cfg(feature = "reqwest")]
mod reqwest;
mod running;
mod server;
mod upload;

pub use tower_sentinel_core::rules::ApiGroups;

#[cfg(feature = "reqwest")]
pub use crate::{
    base_urls::{BaseUrls, InvalidBaseUrl},
    reqwest::ReqwestGuard,
};
pub use crate::{
    body::{BodyError, ResponseBody},
    guard::{Describe, ErrorsAsFailures, Guard, GuardFuture, GuardLayer, HttpFailures, Judge},
    origin::OriginSource,
    proxies::{InvalidProxy, TrustedProxies},
    server::{HttpLayer, HttpService, Plain, Reply, ResponseFuture, UNMATCHED},
    upload::RequestBody,
};

/// For fitting [`HttpLayer`] to another web framework, as `SentinelLayer` fits it to axum.
///
/// Implement [`Framework`](adapter::Framework) and [`Respond`](adapter::Respond), and start from
/// [`HttpLayer::for_framework`]. `key_in` reads a request as the Layer does.
pub mod adapter {
    pub use crate::{
        keys::key_in,
        server::usage::usage,
        server::{Answer, Framework, Respond},
    };
}
