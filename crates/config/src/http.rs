//! What the sources that speak HTTP share.

use std::error::Error;

use reqwest::{Client, ClientBuilder, Response, Url, redirect};
use tower_sentinel_core::rules::{RuleError, format::check_size};

pub(crate) fn parse_url(url: &str) -> Result<Url, RuleError> {
    let url = Url::parse(url).map_err(|error| RuleError::new(format!("invalid URL for rules: {error}")))?;
    match url.scheme() {
        "http" => Ok(url),
        "https" if cfg!(feature = "https") => Ok(url),
        "https" => Err(RuleError::new("an https URL needs tower-sentinel's `config-https` feature")),
        _ => Err(RuleError::new("a URL for rules starts with http:// or https://")),
    }
}

pub(crate) fn client() -> ClientBuilder {
    // A redirect would carry the credentials to another host.
    Client::builder().redirect(redirect::Policy::none())
}

/// The whole body, which is refused as soon as it passes the limit on rules.
pub(crate) async fn body(mut response: Response) -> Result<Vec<u8>, RuleError> {
    check_size(response.content_length().unwrap_or(0))?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        check_size((body.len() + chunk.len()) as u64)?;
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Leaves out the URL, which may hold a token.
pub(crate) fn failed(error: reqwest::Error) -> RuleError {
    with_causes(&error.without_url())
}

pub(crate) fn with_causes(error: &(dyn Error + 'static)) -> RuleError {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    RuleError::new(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
}
