//! tower-sentinel's metrics, for wherever the application keeps its own.
//!
//! All three read the engine's counters when they are asked, so a call does no extra work for them.
//!
//! | For | Feature | Use |
//! |---|---|---|
//! | Prometheus's text format | | [`render`] |
//! | The `metrics` facade | `metrics` | `Bridge` |
//! | OpenTelemetry | `opentelemetry` | `observe` |

#[cfg(feature = "metrics")]
mod facade;
#[cfg(feature = "opentelemetry")]
mod otel;
mod process;
mod resources;
mod series;
mod text;

#[cfg(feature = "metrics")]
pub use facade::Bridge;
#[cfg(feature = "opentelemetry")]
pub use otel::observe;
pub use text::{CONTENT_TYPE, render};
