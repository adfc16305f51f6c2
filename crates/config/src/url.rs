//! Polls a URL for rules.

use std::{error::Error, fmt, sync::Arc, time::Duration};

use futures::{Stream, stream};
use reqwest::{
    Client, Response, StatusCode, Url,
    header::{CONTENT_TYPE, ETAG, HeaderMap, HeaderName, HeaderValue, IF_NONE_MATCH},
};
use tower_sentinel_core::{
    Sentinel,
    rules::{RuleError, RuleKind, Rules, format::check_size},
};

use crate::{
    Format, Watching,
    codec::{Codec, unblocked},
    watch,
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
#[derive(Clone)]
pub struct RuleUrl {
    url: Url,
    headers: HeaderMap,
    codec: Codec,
    /// Whether the format was stated, and so overrides `Content-Type`.
    format_is_stated: bool,
    interval: Duration,
    timeout: Duration,
}

impl RuleUrl {
    /// The rules at `url`, fetched every 5 seconds. It owns every kind of rule.
    pub fn new(url: &str) -> Result<Self, RuleError> {
        let url = Url::parse(url).map_err(|error| RuleError::new(format!("invalid URL for rules: {error}")))?;
        match url.scheme() {
            "http" => {}
            "https" if cfg!(feature = "https") => {}
            "https" => return Err(RuleError::new("an https URL needs tower-sentinel's `config-https` feature")),
            _ => return Err(RuleError::new("a URL for rules starts with http:// or https://")),
        }
        let (interval, timeout) = (Duration::from_secs(5), Duration::from_secs(10));
        // The name leaves out the credentials and the query, which may hold a token.
        let codec = Codec::new(url.origin().ascii_serialization() + url.path(), Format::of_path(url.path()));
        Ok(Self { url, headers: HeaderMap::new(), codec, format_is_stated: false, interval, timeout })
    }

    /// States the one kind that the URL holds and owns. The body may then be Sentinel's bare list, or a single rule.
    #[must_use]
    pub fn kind(self, kind: RuleKind) -> Self {
        self.kinds([kind])
    }

    /// Owns only these kinds, and leaves the others to other sources.
    #[must_use]
    pub fn kinds(mut self, kinds: impl IntoIterator<Item = RuleKind>) -> Self {
        self.codec.kinds = kinds.into_iter().collect();
        self
    }

    /// Overrides the format, which is otherwise the one that `Content-Type` names, or else the URL's extension.
    #[must_use]
    pub fn format(mut self, format: Format) -> Self {
        (self.codec.format, self.format_is_stated) = (format, true);
        self
    }

    /// Sets the pause between requests.
    #[must_use]
    pub fn every(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }

    /// Sets how long a request may take, body included. The default is 10 seconds.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sends a header, such as a token, with each request. Its value is never logged.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, RuleError> {
        let invalid = |error: &dyn Error| RuleError::new(format!("header {name:?}: {error}"));
        let mut value = HeaderValue::try_from(value).map_err(|error| invalid(&error))?;
        value.set_sensitive(true);
        self.headers.append(HeaderName::try_from(name).map_err(|error| invalid(&error))?, value);
        Ok(self)
    }

    /// Loads the rules now, and again after each change. See [`watch`] for failures, and for when it ends.
    pub async fn watch(&self, sentinel: &Sentinel) -> Result<Watching, RuleError> {
        watch(sentinel, &self.codec.kinds, self.changes()).await
    }

    /// The URL as a source: its rules now, and again each time that the answer changes.
    pub fn changes(&self) -> impl Stream<Item = Result<Rules, RuleError>> + Send + use<> {
        // A redirect would carry the headers to another host.
        let client = Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(self.timeout).build();
        let poller = Poller { source: self.clone(), client: client.map_err(failed), last: None };
        stream::unfold(poller, |mut poller| async move { Some((poller.next().await, poller)) })
    }
}

impl fmt::Debug for RuleUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RuleUrl").field("codec", &self.codec).finish_non_exhaustive()
    }
}

struct Poller {
    source: RuleUrl,
    client: Result<Client, RuleError>,
    last: Option<Result<Answer, RuleError>>,
}

#[derive(Clone)]
struct Answer {
    body: Arc<Vec<u8>>,
    format: Format,
    etag: Option<HeaderValue>,
}

impl Poller {
    async fn next(&mut self) -> Result<Rules, RuleError> {
        let content = |answer: &Result<Answer, RuleError>| answer.clone().map(|answer| (answer.body, answer.format));
        loop {
            if self.last.is_some() {
                tokio::time::sleep(self.source.interval).await;
            }
            let answer = self.fetch().await.map_err(|error| self.source.codec.named(error));
            let now = content(&answer);
            if self.last.replace(answer).is_none_or(|last| content(&last) != now) {
                let ((body, format), mut codec) = (now?, self.source.codec.clone());
                codec.format = format;
                return unblocked(move || codec.read(&body).map(|reading| reading.rules)).await;
            }
        }
    }

    async fn fetch(&self) -> Result<Answer, RuleError> {
        let RuleUrl { url, headers, codec, format_is_stated, .. } = &self.source;
        let last = self.last.as_ref().and_then(|last| last.as_ref().ok());
        let mut headers = headers.clone();
        headers.extend(last.and_then(|last| Some((IF_NONE_MATCH, last.etag.clone()?))));
        let mut response = self.client.clone()?.get(url.clone()).headers(headers).send().await.map_err(failed)?;
        match (response.status(), last) {
            (StatusCode::OK, _) => {}
            (StatusCode::NOT_MODIFIED, Some(last)) => return Ok(last.clone()),
            (status, _) => return Err(RuleError::new(format!("the server answered {status}"))),
        }
        check_size(response.content_length().unwrap_or(0))?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            check_size((body.len() + chunk.len()) as u64)?;
            body.extend_from_slice(&chunk);
        }
        let format = declared_format(&response).filter(|_| !format_is_stated).unwrap_or(codec.format);
        Ok(Answer { body: Arc::new(body), format, etag: response.headers().get(ETAG).cloned() })
    }
}

/// The format in a media type such as `application/x-yaml; charset=utf-8`.
fn declared_format(response: &Response) -> Option<Format> {
    let media_type = response.headers().get(CONTENT_TYPE)?.to_str().ok()?.split(';').next()?;
    media_type.trim().rsplit(['/', '+', '-']).next()?.parse().ok()
}

fn failed(error: reqwest::Error) -> RuleError {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    RuleError::new(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
}
