//! Rule files and live rule sources for tower-sentinel.
//!
//! A [`Source`] is a place that holds rules. It can be watched, so that each edit reaches the service, and most can be
//! saved to.
//!
//! | Place | Start from | Feature of tower-sentinel |
//! |---|---|---|
//! | A file | [`RuleFile`] | `config` |
//! | A URL | `RuleUrl` | `config-http`, `config-https` |
//! | etcd, Consul, Nacos | `Etcd`, `Consul`, `Nacos` | `etcd`, `consul`, `nacos` |
//! | Anything else | [`watch`], with a stream of rules, and [`RuleSink`] | `config` |
//!
//! Sources run on tokio, and keep tokio's time.

#[cfg(any(feature = "consul", feature = "etcd", feature = "nacos"))]
mod centre;
mod file;
mod format;
#[cfg(feature = "http")]
mod http;
mod sink;
mod source;
#[cfg(feature = "http")]
mod url;
mod watch;

#[cfg(any(feature = "consul", feature = "etcd", feature = "nacos"))]
pub use centre::Tls;
#[cfg(feature = "consul")]
pub use centre::consul::Consul;
#[cfg(feature = "etcd")]
pub use centre::etcd::Etcd;
#[cfg(feature = "nacos")]
pub use centre::nacos::Nacos;
pub use file::RuleFile;
pub use format::Format;
pub use sink::{Inspection, RuleSink, SaveError};
pub use source::{Source, Writable};
#[cfg(feature = "http")]
pub use url::RuleUrl;
pub use watch::{Watching, failures, watch};

/// For adding a kind of [`Source`]. The Redis source is built on this.
pub mod adapter {
    pub use crate::source::{Backend, Content, Over, WritableBackend, unblocked};
}
