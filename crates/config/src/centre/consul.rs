//! Rules at a key in Consul, watched with blocking queries.

use std::time::Duration;

use futures::{Stream, stream};
use reqwest::{Method, RequestBuilder, StatusCode, Url, header::HeaderValue};
use tower_sentinel_core::rules::RuleError;

use super::{
    QUIET, TIMEOUT, Tls, json, send,
    servers::{Servers, endpoint},
    succeeded, unexpected,
};
use crate::{
    Format, Source,
    http::{self, failed},
    source::{Backend, Content, Over, WritableBackend},
};

/// The least time between queries. While the key is missing, a change of any other key may end one.
const PAUSE: Duration = Duration::from_millis(100);

/// A Consul agent, whose key-value store holds rules.
///
/// ```no_run
/// use tower_sentinel_config::Consul;
/// use tower_sentinel_core::{Sentinel, rules::RuleError};
///
/// async fn watch_rules(sentinel: &Sentinel, token: &str) -> Result<(), RuleError> {
///     Consul::new("http://127.0.0.1:8500")?.token(token)?.rules("shop/rules.yaml").watch(sentinel).await?;
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Consul {
    servers: Servers,
    token: Option<HeaderValue>,
}

impl Consul {
    /// The agent at `address`, which is a URL or `host[:port]`. Of several with commas between, one that answers is used.
    pub fn new(address: &str) -> Result<Self, RuleError> {
        Ok(Self { servers: Servers::new(address, 8500)?, token: None })
    }

    /// Sends an ACL token with each request. It is never logged.
    pub fn token(self, token: &str) -> Result<Self, RuleError> {
        let token = HeaderValue::try_from(token.trim());
        let mut token = token.map_err(|error| RuleError::new(format!("Consul's token: {error}")))?;
        token.set_sensitive(true);
        Ok(Self { token: Some(token), ..self })
    }

    /// Uses TLS, with these certificates.
    #[must_use]
    pub fn tls(self, tls: Tls) -> Self {
        Self { servers: self.servers.with_tls(tls), ..self }
    }

    /// The rules at `key`, in the format that its extension names, or else JSON.
    pub fn rules(&self, key: &str) -> Source<Key> {
        let backend = Key { consul: self.clone(), key: key.trim_start_matches('/').into() };
        Source::from_backend(backend, format!("Consul key {key:?}"), Format::of_path(key))
    }
}

/// The backend of [`Consul::rules`].
#[derive(Clone, Debug)]
pub struct Key {
    consul: Consul,
    key: String,
}

impl Key {
    fn request(&self, method: Method, server: Url) -> Result<RequestBuilder, RuleError> {
        let request = self.consul.servers.client()?.request(method, endpoint(server, &format!("v1/kv/{}", self.key)));
        Ok(self
            .consul
            .token
            .iter()
            .fold(request.timeout(TIMEOUT), |request, token| request.header("x-consul-token", token)))
    }

    /// The content and its index. The answer waits until the index is past `seen`, or the key has been quiet.
    async fn read(&self, server: Url, seen: Option<u64>) -> Result<(Option<Content>, u64), RuleError> {
        let mut request = self.request(Method::GET, server)?.query(&[("raw", "")]);
        if let Some(index) = seen {
            let wait = format!("{}s", QUIET.as_secs());
            request = request.query(&[("index", index.to_string()), ("wait", wait)]).timeout(QUIET + TIMEOUT);
        }
        let response = request.send().await.map_err(failed)?;
        let index = response.headers().get("x-consul-index").and_then(|index| index.to_str().ok()?.parse().ok());
        if let (StatusCode::NOT_FOUND, Some(index)) = (response.status(), index) {
            return Ok((None, index));
        }
        let bytes = http::body(succeeded(response).await?).await?;
        let index = index.ok_or_else(|| unexpected("it has no X-Consul-Index"))?;
        Ok((Some(Content { version: index.to_string(), ..Content::new(bytes) }), index))
    }
}

impl Backend for Key {
    fn contents(&self) -> impl Stream<Item = Result<Option<Content>, RuleError>> + Send + use<> {
        stream::try_unfold((self.clone(), None), async |(key, seen)| {
            let servers = &key.consul.servers;
            let (content, index) = if seen.is_some() {
                tokio::time::sleep(PAUSE).await;
                // The next stream finds a server that answers, or reports that none does.
                let Ok(answer) = key.read(servers.current(), seen).await else { return Ok(None) };
                answer
            } else {
                servers.any(|server| key.read(server, None)).await?
            };
            // An index of zero would never block.
            Ok(Some((content, (key, Some(index.max(1))))))
        })
    }
}

impl WritableBackend for Key {
    async fn get(&self) -> Result<Option<Content>, RuleError> {
        Ok(self.consul.servers.any(|server| self.read(server, None)).await?.0)
    }

    async fn put(&self, text: String, _: Format, over: Over) -> Result<bool, RuleError> {
        let request = self.request(Method::PUT, self.consul.servers.current())?.body(text);
        let request = match over {
            Over::Anything => request,
            Over::Nothing => request.query(&[("cas", 0)]),
            Over::Only(content) => request.query(&[("cas", content.version)]),
        };
        json(send(request).await?).await
    }
}
