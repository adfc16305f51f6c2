//! Fleet-wide limits and rule distribution for tower-sentinel, on Redis or Valkey.
//!
//! ```no_run
//! use tower_sentinel_core::Sentinel;
//! use tower_sentinel_redis::Redis;
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let sentinel = Sentinel::new();
//! let redis = Redis::open("redis://localhost")?;
//! // Rules in cluster mode now hold across every replica of "shop".
//! redis.limits("shop").start(&sentinel)?;
//! // The rules themselves can come from a key and a channel.
//! redis.rules("shop:rules", "shop:rules:changed").watch(&sentinel).await?;
//! # Ok(()) }
//! ```

mod address;
mod client;
mod connection;
mod error;
mod fleet;
mod limits;
mod rules;
mod tokens;

pub use client::Redis;
pub use error::Error;
pub use limits::Limits;
pub use rules::RuleKey;
