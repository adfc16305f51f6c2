//! Config centres: clusters of servers that hold rules and announce their changes.

#[cfg(feature = "consul")]
pub(crate) mod consul;
#[cfg(feature = "etcd")]
pub(crate) mod etcd;
#[cfg(any(feature = "etcd", feature = "nacos"))]
mod login;
#[cfg(feature = "nacos")]
pub(crate) mod nacos;
mod servers;
mod tls;

use std::time::Duration;

use reqwest::{RequestBuilder, Response};
use tower_sentinel_core::rules::RuleError;

pub use self::tls::Tls;
use crate::http::{self, failed};

/// How long a server has to answer a request.
const TIMEOUT: Duration = Duration::from_secs(5);
/// How long a watch may be silent. The content is then read again, since a dead connection is silent too.
const QUIET: Duration = Duration::from_secs(20);

/// Sends `request`. An answer other than success is an error.
async fn send(request: RequestBuilder) -> Result<Response, RuleError> {
    succeeded(request.send().await.map_err(failed)?).await
}

async fn succeeded(response: Response) -> Result<Response, RuleError> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    Err(refused(status, &String::from_utf8_lossy(&http::body(response).await?)))
}

fn refused(status: impl std::fmt::Display, reason: &str) -> RuleError {
    RuleError::new(format!("the server answered {status}: {:?}", reason.trim().chars().take(300).collect::<String>()))
}

async fn json<T: serde::de::DeserializeOwned>(response: Response) -> Result<T, RuleError> {
    serde_json::from_slice(&http::body(response).await?).map_err(unexpected)
}

fn unexpected(cause: impl std::fmt::Display) -> RuleError {
    RuleError::new(format!("cannot understand the server's answer: {cause}"))
}
