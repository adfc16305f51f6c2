//! What can go wrong in setting up.

use tower_sentinel_core::cluster::{AlreadyShared, ServiceError};

/// Redis could not be set up or reached. The message never holds a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The URL is not one of the forms that [`Redis::open`](crate::Redis::open) lists.
    #[error("invalid Redis URL: {0}")]
    Url(String),
    /// A certificate or key cannot be used.
    #[error("invalid TLS settings for Redis: {0}")]
    Tls(String),
    /// The namespace cannot be part of a key.
    #[error("the namespace {0:?} must be 1 to 64 ASCII letters, digits, dots, hyphens or underscores")]
    Namespace(String),
    /// Redis did not answer, or refused the connection.
    #[error("cannot reach Redis: {0}")]
    Unreachable(ServiceError),
    /// The `Sentinel` shares its limits already.
    #[error(transparent)]
    AlreadyShared(#[from] AlreadyShared),
    /// The system refused a thread or a runtime.
    #[error("cannot start the thread that talks to Redis: {0}")]
    Thread(std::io::Error),
}
