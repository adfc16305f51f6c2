//! Polls a URL for rules.

use std::{error::Error, fmt, time::Duration};

use futures::{Stream, stream};
use reqwest::{
    Client, Response, StatusCode,
    header::{CONTENT_TYPE, ETAG, HeaderMap, HeaderName, HeaderValue, IF_NONE_MATCH},
};
use tower_sentinel_core::rules::RuleError;

use crate::{
    Format, Source,
    http::{self, failed},
    source::{Backend, Content},
};

/// A URL that answers `GET` with rules. `https` needs the `https` feature.
///
/// ```no_run
/// use tower_sentinel_config::RuleUrl;
/// use tower_sentinel_core::{Sentinel, rules::RuleError};
///
/// async fn watch_rules(sentinel: &Sentinel, token: &str) -> Result<(), RuleError> {
///     RuleUrl::new("http://config.internal/shop.yaml")?.header("x-token", token)?.watch(sentinel).await?;
///     Ok(())
/// }
/// ```
pub type RuleUrl = Source<Url>;

/// The backend of a [`RuleUrl`].
#[derive(Clone)]
pub struct Url {
    url: reqwest::Url,
    headers: HeaderMap,
    interval: Duration,
    timeout: Duration,
}

impl RuleUrl {
    /// The rules at `url`, fetched every 5 seconds, in the format that `Content-Type` or else the extension names.
    pub fn new(url: &str) -> Result<Self, RuleError> {
        let url = http::parse_url(url)?;
        // The name leaves out the credentials and the query, which may hold a token.
        let (name, format) = (url.origin().ascii_serialization() + url.path(), Format::of_path(url.path()));
        let (interval, timeout) = (Duration::from_secs(5), Duration::from_secs(10));
        Ok(Self::from_backend(Url { url, headers: HeaderMap::new(), interval, timeout }, name, format))
    }

    /// Sets the pause between requests.
    #[must_use]
    pub fn every(mut self, interval: Duration) -> Self {
        self.backend.interval = interval;
        self
    }

    /// Sets how long a request may take, body included. The default is 10 seconds.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.backend.timeout = timeout;
        self
    }

    /// Sends a header, such as a token, with each request. Its value is never logged.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, RuleError> {
        let invalid = |error: &dyn Error| RuleError::new(format!("header {name:?}: {error}"));
        let mut value = HeaderValue::try_from(value).map_err(|error| invalid(&error))?;
        value.set_sensitive(true);
        self.backend.headers.append(HeaderName::try_from(name).map_err(|error| invalid(&error))?, value);
        Ok(self)
    }
}

impl Backend for Url {
    const MISSING: &'static str = "the server answered 404 Not Found";

    fn contents(&self) -> impl Stream<Item = Result<Option<Content>, RuleError>> + Send + use<> {
        let client = http::client().timeout(self.timeout).build().map_err(failed);
        stream::unfold((Poller { url: self.clone(), client, cached: None }, false), async |(mut poller, has_polled)| {
            if has_polled {
                tokio::time::sleep(poller.url.interval).await;
            }
            Some((poller.fetch().await, (poller, true)))
        })
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Url").field("interval", &self.interval).finish_non_exhaustive()
    }
}

struct Poller {
    url: Url,
    client: Result<Client, RuleError>,
    /// The last answer, if it had an entity tag.
    cached: Option<(HeaderValue, Content)>,
}

impl Poller {
    async fn fetch(&mut self) -> Result<Option<Content>, RuleError> {
        let (cached, mut headers) = (self.cached.take(), self.url.headers.clone());
        headers.extend(cached.as_ref().map(|(etag, _)| (IF_NONE_MATCH, etag.clone())));
        let response = self.client.clone()?.get(self.url.url.clone()).headers(headers).send().await.map_err(failed)?;
        let (etag, content) = match (response.status(), cached) {
            (StatusCode::OK, _) => {
                let (etag, format) = (response.headers().get(ETAG).cloned(), declared_format(&response));
                (etag, Content { format, ..Content::new(http::body(response).await?) })
            }
            (StatusCode::NOT_MODIFIED, Some((etag, content))) => (Some(etag), content),
            (StatusCode::NOT_FOUND, _) => return Ok(None),
            (status, _) => return Err(RuleError::new(format!("the server answered {status}"))),
        };
        self.cached = etag.map(|etag| (etag, content.clone()));
        Ok(Some(content))
    }
}

/// The format in a media type such as `application/x-yaml; charset=utf-8`.
fn declared_format(response: &Response) -> Option<Format> {
    let media_type = response.headers().get(CONTENT_TYPE)?.to_str().ok()?.split(';').next()?;
    media_type.trim().rsplit(['/', '+', '-']).next()?.parse().ok()
}
