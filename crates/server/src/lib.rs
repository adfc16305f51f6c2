//! The server behind `sentinel serve`: Envoy's rate-limit service, and the token server of Java Sentinel.
//!
//! Both are adapters on the engine. The counts are in memory, or in Redis, where any number of servers share them.
//!
//! ```no_run
//! use tower_sentinel_server::{Options, Server};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let server = Server::start(Options { envoy_config: Some("config".into()), ..Options::default() }).await?;
//! tokio::signal::ctrl_c().await?;
//! server.shutdown().await;
//! # Ok(()) }
//! ```

mod console;
pub mod envoy;
mod owner;
mod port;
mod server;
mod tokens;

pub use server::{Error, Options, Server};
