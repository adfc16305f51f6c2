//! Sentinel's rate limits, circuit breakers, hot-key limits and overload protection for tower and axum.

pub use tower_sentinel_core::*;

#[cfg(feature = "config")]
#[doc(inline)]
pub use tower_sentinel_config as config;
