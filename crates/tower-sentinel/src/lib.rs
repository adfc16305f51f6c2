//! Sentinel's rate limits, circuit breakers, hot-key limits and overload protection for tower and axum.

pub use tower_sentinel_core::*;
#[doc(inline)]
pub use tower_sentinel_layer as layer;

#[cfg(feature = "axum")]
#[doc(inline)]
pub use tower_sentinel_axum as axum;

#[cfg(feature = "config")]
#[doc(inline)]
pub use tower_sentinel_config as config;
