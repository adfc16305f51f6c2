//! The axum Layer and extractors of tower-sentinel.

mod answer;
mod body;
mod framework;
mod layer;
mod origin;
mod usage;

pub use tower_sentinel_layer::{InvalidProxy, OriginSource, TrustedProxies};

pub use crate::{
    answer::IntoAnswer,
    framework::Axum,
    layer::SentinelLayer,
    origin::{MissingOrigin, Origin},
    usage::Usage,
};
