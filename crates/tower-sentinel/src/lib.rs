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

#[cfg(feature = "console")]
#[doc(inline)]
pub use tower_sentinel_console as console;

/// Guards a function as a resource.
#[cfg(feature = "macros")]
pub use tower_sentinel_macros::sentinel_resource;

#[cfg(feature = "macros")]
#[doc(hidden)]
#[path = "macro_support/mod.rs"]
pub mod __private;

#[cfg(feature = "redis")]
#[doc(inline)]
pub use tower_sentinel_redis as redis;
