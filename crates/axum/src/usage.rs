//! The extractor that settles a request with its true cost.

use std::convert::Infallible;

use axum::{extract::FromRequestParts, http::request::Parts};

/// Settles the request with its true cost. Keep it, or a clone, to do that from a stream or another task.
///
/// On a route that no Layer checks, it does nothing.
///
/// ```
/// use tower_sentinel_axum::Usage;
///
/// async fn chat(usage: Usage) -> &'static str {
///     usage.settle(1200);
///     "An answer of 1200 tokens"
/// }
/// # let _: axum::routing::MethodRouter = axum::routing::post(chat);
/// ```
#[derive(Clone, Debug)]
pub struct Usage(tower_sentinel_core::adapter::Usage);

impl Usage {
    /// Replaces the request's estimate by `cost`, in each rate limit that counts cost.
    ///
    /// Zero is a refund. What is beyond the estimate counts now and in full, even past the limit. It may be called again.
    pub fn settle(&self, cost: u32) {
        self.0.settle(cost);
    }
}

impl<S: Sync> FromRequestParts<S> for Usage {
    type Rejection = Infallible;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(tower_sentinel_layer::adapter::usage(head)))
    }
}
