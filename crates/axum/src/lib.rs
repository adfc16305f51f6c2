//! The axum Layer and extractor of tower-sentinel.

mod answer;
mod body;
mod framework;
mod layer;
mod origin;

pub use tower_sentinel_layer::{InvalidProxy, OriginSource, TrustedProxies};

pub use crate::{
    answer::IntoAnswer,
    framework::Axum,
    layer::SentinelLayer,
    origin::{MissingOrigin, Origin},
};
