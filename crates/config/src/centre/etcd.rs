//! Rules at a key in etcd, through the JSON gateway of its version 3 API.

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use futures::{Stream, stream};
use reqwest::{RequestBuilder, Response, Url, header::AUTHORIZATION};
use serde::Deserialize;
use serde_json::{Value, json};
use tower_sentinel_core::rules::RuleError;

use super::{
    QUIET, TIMEOUT, Tls, json,
    login::Login,
    send,
    servers::{Servers, endpoint},
    succeeded, unexpected,
};
use crate::{
    Format, Source,
    http::failed,
    source::{Backend, Content, Over, WritableBackend},
};

/// An etcd cluster, version 3.4 or later, that holds rules.
///
/// ```no_run
/// use tower_sentinel_config::Etcd;
/// use tower_sentinel_core::{Sentinel, rules::RuleError};
///
/// async fn watch_rules(sentinel: &Sentinel, password: &str) -> Result<(), RuleError> {
///     let etcd = Etcd::new("https://etcd-0:2379,https://etcd-1:2379")?.login("shop", password);
///     etcd.rules("/shop/rules.yaml").watch(sentinel).await?;
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Etcd {
    servers: Servers,
    login: Option<Login>,
}

impl Etcd {
    /// The members at `addresses`, which are URLs or `host[:port]` with commas between. One that answers is used.
    pub fn new(addresses: &str) -> Result<Self, RuleError> {
        Ok(Self { servers: Servers::new(addresses, 2379)?, login: None })
    }

    /// Logs in as `user`, and again whenever the token has expired.
    #[must_use]
    pub fn login(self, user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { login: Some(Login::new(user.into(), password.into())), ..self }
    }

    /// Uses TLS, with these certificates.
    #[must_use]
    pub fn tls(self, tls: Tls) -> Self {
        Self { servers: self.servers.with_tls(tls), ..self }
    }

    /// The rules at `key`, in the format that its extension names, or else JSON.
    pub fn rules(&self, key: &str) -> Source<Key> {
        let backend = Key { etcd: self.clone(), key: BASE64.encode(key) };
        Source::from_backend(backend, format!("etcd key {key:?}"), Format::of_path(key))
    }

    fn post(&self, server: &Url, path: &str, body: &Value) -> Result<RequestBuilder, RuleError> {
        let request = self.servers.client()?.post(endpoint(server.clone(), path)).json(body).timeout(TIMEOUT);
        // A member that has lost its leader then ends a watch, which would otherwise just hear nothing.
        Ok(request.header("grpc-metadata-hasleader", "true"))
    }

    async fn authorized(&self, server: &Url, path: &str, body: &Value) -> Result<RequestBuilder, RuleError> {
        #[derive(Deserialize)]
        struct Authenticated {
            token: String,
        }
        let request = self.post(server, path, body)?;
        let Some(login) = &self.login else { return Ok(request) };
        let log_in = async {
            let credentials = json!({"name": login.user, "password": login.password});
            let response = send(self.post(server, "v3/auth/authenticate", &credentials)?).await?;
            Ok(json::<Authenticated>(response).await?.token)
        };
        Ok(request.header(AUTHORIZATION, login.token(log_in).await?))
    }

    async fn call(&self, server: Url, path: &str, body: &Value) -> Result<Response, RuleError> {
        let mut response = self.authorized(&server, path, body).await?.send().await.map_err(failed)?;
        // An old token gets 401 or 400, by its type.
        if let Some(login) = self.login.as_ref().filter(|_| response.status().is_client_error()) {
            login.expire();
            response = self.authorized(&server, path, body).await?.send().await.map_err(failed)?;
        }
        succeeded(response).await
    }
}

/// The backend of [`Etcd::rules`].
#[derive(Clone, Debug)]
pub struct Key {
    etcd: Etcd,
    /// In base64, as the gateway takes it.
    key: String,
}

#[derive(Deserialize)]
struct Range {
    header: Header,
    #[serde(default)]
    kvs: Vec<Pair>,
}

#[derive(Deserialize)]
struct Header {
    revision: String,
}

#[derive(Deserialize)]
struct Pair {
    #[serde(default)]
    value: String,
    mod_revision: String,
}

impl Key {
    /// The content, and the revision of the whole store.
    async fn read(&self) -> Result<(Option<Content>, u64), RuleError> {
        let body = json!({"key": self.key});
        let read = |server| async { json::<Range>(self.etcd.call(server, "v3/kv/range", &body).await?).await };
        let Range { header, mut kvs } = self.etcd.servers.any(read).await?;
        let content = kvs.pop().map(|Pair { value, mod_revision }| {
            BASE64.decode(value).map(|bytes| Content { version: mod_revision, ..Content::new(bytes) })
        });
        Ok((content.transpose().map_err(unexpected)?, header.revision.parse().map_err(unexpected)?))
    }

    /// Waits until the key changes after `revision`, or has been quiet.
    async fn changed(&self, revision: u64) -> Result<(), RuleError> {
        let watch = json!({"create_request": {"key": self.key, "start_revision": (revision + 1).to_string()}});
        let request = self.etcd.authorized(&self.etcd.servers.current(), "v3/watch", &watch).await?;
        let mut response = send(request.timeout(QUIET)).await?;
        // Each message is a line. The first confirms the watch, and any other is a reason to read the key.
        let mut is_created = false;
        loop {
            let chunk = match response.chunk().await {
                Err(error) if error.is_timeout() => return Ok(()),
                chunk => chunk.map_err(failed)?.ok_or_else(|| unexpected("the watch has ended"))?,
            };
            for &byte in &chunk {
                if is_created {
                    return Ok(());
                }
                is_created = byte == b'\n';
            }
        }
    }
}

impl Backend for Key {
    fn contents(&self) -> impl Stream<Item = Result<Option<Content>, RuleError>> + Send + use<> {
        stream::try_unfold((self.clone(), None), async |(key, seen)| {
            if let Some(revision) = seen
                && key.changed(revision).await.is_err()
            {
                // The next stream finds a member that answers, or reports that none does.
                return Ok(None);
            }
            let (content, revision) = key.read().await?;
            Ok(Some((content, (key, Some(revision)))))
        })
    }
}

impl WritableBackend for Key {
    async fn get(&self) -> Result<Option<Content>, RuleError> {
        Ok(self.read().await?.0)
    }

    async fn put(&self, text: String, _: Format, over: Over) -> Result<bool, RuleError> {
        #[derive(Deserialize)]
        struct Outcome {
            #[serde(default)]
            succeeded: bool,
        }
        let is_at = |revision: &str| json!([{"key": self.key, "target": "MOD", "mod_revision": revision}]);
        let compare = match over {
            Over::Anything => json!([]),
            Over::Nothing => is_at("0"),
            Over::Only(content) => is_at(&content.version),
        };
        let put = json!({"request_put": {"key": self.key, "value": BASE64.encode(text)}});
        let transaction = json!({"compare": compare, "success": [put]});
        let response = self.etcd.call(self.etcd.servers.current(), "v3/kv/txn", &transaction).await?;
        Ok(json::<Outcome>(response).await?.succeeded)
    }
}
