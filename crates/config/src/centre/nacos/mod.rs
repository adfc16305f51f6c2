//! Rules in a Nacos config.

mod connection;

use futures::{Stream, stream};
use reqwest::Url;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tower_sentinel_core::rules::{RuleError, RuleKind};

use self::connection::{Connection, Message, RETRY};
use super::{
    QUIET, TIMEOUT, Tls, json,
    login::Login,
    send,
    servers::{Servers, endpoint},
};
use crate::{
    Format, Source,
    source::{Backend, Content, Over, WritableBackend},
};

const NOT_FOUND: u16 = 300;
/// The error codes for a token that is missing, old or without the right.
const DENIED: [u16; 2] = [401, 403];
/// A digest that no content has. Nacos creates a missing config whatever digest it is told to compare.
const NO_MD5: &str = "00000000000000000000000000000000";

/// How the data id of each kind ends. Gateway rules come before flow rules, whose ending they share.
const SUFFIXES: [(&str, RuleKind); 7] = [
    ("-gw-flow-rules", RuleKind::GatewayFlow),
    ("-gw-api-group-rules", RuleKind::ApiGroup),
    ("-param-rules", RuleKind::ParamFlow),
    ("-flow-rules", RuleKind::Flow),
    ("-degrade-rules", RuleKind::Degrade),
    ("-authority-rules", RuleKind::Authority),
    ("-system-rules", RuleKind::System),
];

/// A Nacos cluster, version 2.0 or later, whose configs hold rules.
///
/// ```no_run
/// use tower_sentinel_config::Nacos;
/// use tower_sentinel_core::{Sentinel, rules::RuleError};
///
/// async fn watch_rules(sentinel: &Sentinel, password: &str) -> Result<(), RuleError> {
///     let nacos = Nacos::new("nacos:8848")?.login("shop", password);
///     for source in nacos.app("shop") {
///         source.watch(sentinel).await?;
///     }
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Nacos {
    servers: Servers,
    login: Option<Login>,
    namespace: String,
    group: String,
}

impl Nacos {
    /// The servers at `addresses`, which are URLs or `host[:port]` with commas between. One that answers is used.
    ///
    /// Give the main port, usually 8848. Configs travel over the gRPC port, which is 1000 higher.
    pub fn new(addresses: &str) -> Result<Self, RuleError> {
        let servers = Servers::new(addresses, 8848)?;
        Ok(Self { servers, login: None, namespace: String::new(), group: "SENTINEL_GROUP".into() })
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

    /// Sets the namespace, by its id. The default is the public one.
    #[must_use]
    pub fn namespace(self, id: &str) -> Self {
        // Version 2 knows the public namespace only by the empty id, and version 3 takes that too.
        Self { namespace: if id == "public" { "" } else { id }.into(), ..self }
    }

    /// Sets the group. The default is `SENTINEL_GROUP`.
    #[must_use]
    pub fn group(self, group: impl Into<String>) -> Self {
        Self { group: group.into(), ..self }
    }

    /// The rules in the config `data_id`. An id such as `shop-flow-rules` states its kind.
    ///
    /// The format is the config's type if that is JSON or YAML, or else the one that the id's extension names, or JSON.
    pub fn rules(&self, data_id: &str) -> Source<Config> {
        let name = format!("Nacos config {data_id:?} in group {:?}", self.group);
        let config = Config { nacos: self.clone(), data_id: data_id.into() };
        let source = Source::from_backend(config, name, Format::of_path(data_id));
        let stem = data_id.rsplit_once('.').filter(|(_, extension)| extension.parse::<Format>().is_ok());
        let stem = stem.map_or(data_id, |(stem, _)| stem);
        // Many teams spell the id of param flow rules this way.
        let stem = stem.replace("-param-flow-rules", "-param-rules");
        match SUFFIXES.iter().find(|(suffix, _)| stem.ends_with(suffix)) {
            Some(&(_, kind)) => source.kind(kind),
            None => source,
        }
    }

    /// An [optional](Source::optional) source for each kind of rule: `<app>-flow-rules`, `<app>-degrade-rules` and so on.
    pub fn app(&self, app: &str) -> Vec<Source<Config>> {
        SUFFIXES.iter().map(|&(suffix, kind)| self.rules(&format!("{app}{suffix}")).kind(kind).optional()).collect()
    }

    async fn token(&self, server: &Url) -> Result<Option<String>, RuleError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct LoggedIn {
            access_token: String,
        }
        let Some(login) = &self.login else { return Ok(None) };
        let root = if server.path() == "/" { endpoint(server.clone(), "nacos") } else { server.clone() };
        let log_in = |path| {
            let (url, form) =
                (endpoint(root.clone(), path), [("username", &login.user), ("password", &login.password)]);
            async move {
                let response = send(self.servers.client()?.post(url).form(&form).timeout(TIMEOUT)).await?;
                Ok::<_, RuleError>(json::<LoggedIn>(response).await?.access_token)
            }
        };
        let on_any_version = async {
            match log_in("v1/auth/login").await {
                Err(old) => log_in("v3/auth/user/login").await.map_err(|new| RuleError::new(format!("{old}; {new}"))),
                token => token,
            }
        };
        login.token(on_any_version).await.map(Some)
    }

    async fn request(&self, connection: &Connection, class: &str, body: &Value) -> Result<Message, RuleError> {
        let answer = connection.request(class, body, self.token(&connection.server).await?).await?;
        match &self.login {
            Some(login) if DENIED.contains(&answer.error_code) => {
                login.expire();
                connection.request(class, body, self.token(&connection.server).await?).await
            }
            _ => Ok(answer),
        }
    }
}

/// The backend of [`Nacos::rules`].
#[derive(Clone, Debug)]
pub struct Config {
    nacos: Nacos,
    data_id: String,
}

impl Config {
    fn key(&self) -> Value {
        json!({"dataId": self.data_id, "group": self.nacos.group, "tenant": self.nacos.namespace})
    }

    /// A connection to a server that answers, and the content there.
    async fn connect(&self) -> Result<(Connection, Option<Content>), RuleError> {
        let Nacos { servers, namespace, .. } = &self.nacos;
        let connect = |server| async {
            let connection = Connection::open(servers, server, namespace).await?;
            self.read(&connection).await.map(|content| (connection, content))
        };
        servers.any(connect).await
    }

    async fn read(&self, connection: &Connection) -> Result<Option<Content>, RuleError> {
        let answer = self.nacos.request(connection, "ConfigQueryRequest", &self.key()).await?;
        if answer.error_code == NOT_FOUND {
            return Ok(None);
        }
        let Message { content, content_type, md5, last_modified, .. } = answer.succeeded()?;
        let format = content_type.and_then(|name| name.parse().ok());
        let version = format!("{} {last_modified}", md5.unwrap_or_default());
        Ok(Some(Content { format, version, ..Content::new(content.unwrap_or_default()) }))
    }

    /// The content, once it is no longer `seen` or has been quiet. It is `None` if the connection has ended.
    async fn next(&self, connection: &mut Connection, seen: Option<&Content>) -> Option<Option<Content>> {
        let mut context = self.key();
        context["md5"] = seen.map_or("", md5).into();
        let listen = json!({"listen": true, "configListenContexts": [context]});
        let answer =
            self.nacos.request(connection, "ConfigBatchListenRequest", &listen).await.ok()?.succeeded().ok()?;
        if answer.changed_configs.is_some_and(|changed| !changed.is_empty()) {
            sleep(RETRY).await;
        } else if timeout(QUIET, connection.changed()).await == Ok(false) {
            return None;
        }
        self.read(connection).await.ok()
    }
}

fn md5(content: &Content) -> &str {
    content.version.split(' ').next().unwrap_or_default()
}

impl Backend for Config {
    fn contents(&self) -> impl Stream<Item = Result<Option<Content>, RuleError>> + Send + use<> {
        stream::try_unfold(
            (self.clone(), None),
            async |(config, watch): (Self, Option<(Connection, Option<Content>)>)| {
                let (connection, content) = match watch {
                    None => config.connect().await?,
                    Some((mut connection, seen)) => match config.next(&mut connection, seen.as_ref()).await {
                        Some(content) => (connection, content),
                        // The next stream finds a server that answers, or reports that none does.
                        None => return Ok(None),
                    },
                };
                Ok(Some((content.clone(), (config, Some((connection, content))))))
            },
        )
    }
}

impl WritableBackend for Config {
    async fn get(&self) -> Result<Option<Content>, RuleError> {
        Ok(self.connect().await?.1)
    }

    async fn put(&self, text: String, format: Format, over: Over) -> Result<bool, RuleError> {
        let Nacos { servers, namespace, .. } = &self.nacos;
        let connection = Connection::open(servers, servers.current(), namespace).await?;
        let mut publish = self.key();
        publish["content"] = text.as_str().into();
        publish["additionMap"] = json!({"type": match format {
            Format::Json => "json",
            Format::Yaml => "yaml",
            Format::Toml => "text",
        }});
        publish["casMd5"] = match &over {
            Over::Anything => Value::Null,
            Over::Nothing => NO_MD5.into(),
            Over::Only(content) => md5(content).into(),
        };
        let answer = self.nacos.request(&connection, "ConfigPublishRequest", &publish).await?;
        // Nacos has no error code for a failed comparison.
        if answer.message.as_deref().is_some_and(|message| message.contains("md5 may have changed")) {
            return Ok(false);
        }
        answer.succeeded()?;

        // Reads come from a cache that follows a moment later. Until then, the next save would see a conflict.
        let is_stale = |content: Option<Content>| match &over {
            Over::Only(old) => content.as_ref() == Some(old) && *old.bytes != text.as_bytes(),
            Over::Nothing => content.is_none(),
            Over::Anything => content.is_none_or(|content| *content.bytes != text.as_bytes()),
        };
        let readable = async {
            while self.read(&connection).await.is_ok_and(is_stale) {
                sleep(RETRY).await;
            }
        };
        timeout(TIMEOUT, readable).await.ok();
        Ok(true)
    }
}
