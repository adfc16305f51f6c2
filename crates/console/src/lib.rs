//! Prometheus metrics, an admin API and a web console for tower-sentinel.
//!
//! A [`Console`] serves all three, on a port of its own or inside the application's router. [`Metrics`] is the
//! read-only part alone. Both run on tokio, and read the engine's own counters when asked, so calls pay nothing for them.

mod api;
mod console;
mod error;
mod guard;
mod metrics;
mod page;
mod problem;
mod reader;
mod server;
mod store;

pub use console::Console;
pub use error::ConsoleError;
pub use metrics::Metrics;
pub use server::Serving;
