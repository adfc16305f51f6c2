//! The axum Layer and extractor of tower-sentinel.

mod body;
mod framework;
mod layer;
mod origin;

pub use tower_sentinel_layer::{OriginSource, TrustedProxies};

pub use crate::{
    framework::{Axum, IntoAnswer},
    layer::SentinelLayer,
    origin::{MissingOrigin, Origin},
};
