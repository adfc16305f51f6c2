//! Where Redis is, and how to connect to it.

use std::{fmt, sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt, TryFutureExt,
    future::{self, BoxFuture},
};
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, RedisConnectionInfo, RedisResult,
    TlsCertificates, TlsMode,
    aio::PubSub,
    cluster::ClusterClient,
    sentinel::{SentinelClientBuilder, SentinelServerType},
};
use rustls::{
    crypto::CryptoProvider,
    pki_types::{CertificateDer, pem::PemObject},
};
use tower_sentinel_core::cluster::ServiceError;

use crate::{
    Error, Limits, RuleKey,
    address::{Address, Topology, tcp_settings},
    connection::{Connection, within},
};

/// For one server. Finding a master or a Cluster's slots may try several, within [`CONNECT_TIMEOUT`] in all.
const NODE_TIMEOUT: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_millis(2500);

/// A Redis or Valkey deployment. Making one connects to nothing, so a service can start while Redis is down.
///
/// ```
/// use tower_sentinel_redis::Redis;
///
/// let redis = Redis::open("redis+sentinel://:secret@10.0.0.1,10.0.0.2,10.0.0.3/mymaster")?;
/// assert!(!format!("{redis:?}").contains("secret"));
/// # Ok::<(), tower_sentinel_redis::Error>(())
/// ```
#[derive(Clone)]
pub struct Redis {
    address: Address,
    certificates: Option<TlsCertificates>,
    credentials: Option<Arc<Provider>>,
}

type Provider = dyn Fn() -> BoxFuture<'static, Result<(String, String), ServiceError>> + Send + Sync;

impl Redis {
    /// Reads a URL of one of these forms. `rediss` in place of `redis` turns TLS on.
    ///
    /// - `redis://[[user]:password@]host[:port][/database]`, or `unix:///path`
    /// - `redis+cluster://[[user]:password@]host[:port],host[:port]`
    /// - `redis+sentinel://[[user]:password@]host[:port],host[:port]/master[/database]`, with the parameters
    ///   `sentinel_username` and `sentinel_password` if the Sentinels need them
    ///
    /// The `redis` crate can use only the process's default rustls provider. If there is none when TLS is first put to
    /// use, ring's is installed. Opening installs nothing.
    pub fn open(url: &str) -> Result<Self, Error> {
        Ok(Self { address: Address::parse(url)?, certificates: None, credentials: None })
    }

    /// Trusts the certificates in `pem` instead of the system's.
    pub fn root_certificate(self, pem: impl Into<Vec<u8>>) -> Result<Self, Error> {
        let pem = pem.into();
        // The client would take this for an empty list of roots, and then refuse every server.
        CertificateDer::from_pem_slice(&pem).map_err(|error| Error::Tls(format!("root certificate: {error}")))?;
        self.with_certificates(|certificates| certificates.root_cert = Some(pem))
    }

    /// Presents this certificate chain to the servers. Both arguments are PEM.
    pub fn client_certificate(self, chain: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Result<Self, Error> {
        let client = ClientTlsConfig { client_cert: chain.into(), client_key: key.into() };
        self.with_certificates(|certificates| certificates.client_tls = Some(client))
    }

    /// Asks `provider` for a user name and a password before each connection, as is needed for tokens that expire.
    ///
    /// They replace those in the URL. For limits it runs on the tokio runtime of their own thread, and has 2.5 s.
    ///
    /// ```
    /// # async fn fetch_token() -> std::io::Result<String> { Ok(String::new()) }
    /// let redis = tower_sentinel_redis::Redis::open("rediss://cache.example.com")?
    ///     .credentials(|| async { fetch_token().await.map(|token| ("shop".to_string(), token)) });
    /// # Ok::<(), tower_sentinel_redis::Error>(())
    /// ```
    #[must_use]
    pub fn credentials<F, E>(self, provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(String, String), E>> + Send + 'static,
        E: Into<ServiceError> + 'static,
    {
        Self { credentials: Some(Arc::new(move || provider().map_err(Into::into).boxed())), ..self }
    }

    /// The shared limits of the service `namespace`. Its replicas give the same name, and other services another.
    pub fn limits(&self, namespace: impl Into<String>) -> Limits {
        Limits::new(self.clone(), namespace.into())
    }

    /// The rules that are stored at `key`, and whose every change is published in full on `channel`.
    pub fn rules(&self, key: impl Into<String>, channel: impl Into<String>) -> RuleKey {
        crate::rules::Key::source(self.clone(), key.into(), channel.into())
    }

    /// Connects once, for a service that would rather not start than start without Redis.
    pub async fn ping(&self) -> Result<(), Error> {
        let answer = async { within(NODE_TIMEOUT, self.connect().await?.query(&redis::cmd("PING"))).await };
        answer.await.map_err(Error::Unreachable)
    }

    fn with_certificates(mut self, change: impl FnOnce(&mut TlsCertificates)) -> Result<Self, Error> {
        change(self.certificates.get_or_insert(TlsCertificates { client_tls: None, root_cert: None }));
        self.client(&self.address.nodes[0]).map_err(|error| Error::Tls(error.to_string()))?;
        Ok(self)
    }

    /// Without this rustls would install a provider itself, and panic in a build that has two.
    pub(crate) fn prepare_tls(&self) {
        if self.address.is_tls() && CryptoProvider::get_default().is_none() {
            // This fails if another thread was first, whose provider is then the one to use.
            #[allow(deprecated, reason = "ring has no post-quantum key exchange; an application can install another")]
            let _ = rustls::crypto::ring::default_provider().install_default();
        }
    }

    /// The same deployment, with the credentials that are valid now.
    async fn renewed(&self) -> Result<Self, ServiceError> {
        self.prepare_tls();
        let mut this = self.clone();
        if let Some(provider) = &self.credentials {
            let given = tokio::time::timeout(CONNECT_TIMEOUT, provider()).await.unwrap_or_else(|late| Err(late.into()));
            let (username, password) = given.map_err(|cause| format!("the provider of credentials failed: {cause}"))?;
            for node in &mut this.address.nodes {
                let settings = node.redis_settings().clone().set_username(&username).set_password(&password);
                *node = node.clone().set_redis_settings(settings);
            }
        }
        Ok(this)
    }

    /// Connects afresh, and so to whichever server is now the master. Answers have no timeout of their own.
    pub(crate) async fn connect(&self) -> Result<Connection, ServiceError> {
        let this = self.renewed().await?;
        within(CONNECT_TIMEOUT, async {
            if let Topology::Cluster = this.address.topology {
                return Ok(Connection::Cluster(this.cluster()?.get_async_connection().await?));
            }
            let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
            let client = this.first_server(future::ok).await?;
            let connection = client.get_multiplexed_async_connection_with_config(&config).await?;
            Ok(Connection::Single(connection, client.get_connection_info().addr().clone()))
        })
        .await
    }

    /// Subscribes to `channel`. Any node of a Cluster hears every message.
    pub(crate) async fn subscribe(&self, channel: &str) -> Result<PubSub, ServiceError> {
        within(CONNECT_TIMEOUT, self.renewed().await?.first_server(|client| subscribe(client, channel))).await
    }

    /// Behind Sentinel, a future that ends when any of them names a master other than that of `connection`.
    pub(crate) fn master_switch(&self, connection: &Connection) -> Option<impl Future<Output = ()> + use<>> {
        let (Topology::Sentinel { master, username, password }, Connection::Single(_, current)) =
            (&self.address.topology, connection)
        else {
            return None;
        };
        let (ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. }) = current else {
            return None;
        };
        let settings = username.iter().fold(RedisConnectionInfo::default(), RedisConnectionInfo::set_username);
        let settings = password.iter().fold(settings, RedisConnectionInfo::set_password);
        let listen = |client: Client| {
            // A message is the master's name, its old host and port, and its new ones.
            let (start, end) = (format!("{master} "), format!(" {host} {port}"));
            let is_switch = move |text: String| text.starts_with(&start) && !text.ends_with(&end);
            async move {
                loop {
                    if let Ok(mut subscription) =
                        within(CONNECT_TIMEOUT, subscribe(client.clone(), "+switch-master")).await
                        && subscription
                            .on_message()
                            .any(|message| future::ready(message.get_payload().is_ok_and(&is_switch)))
                            .await
                    {
                        return;
                    }
                    tokio::time::sleep(NODE_TIMEOUT).await;
                }
            }
            .boxed()
        };
        let clients =
            self.address.nodes.iter().map(|node| self.client(&node.clone().set_redis_settings(settings.clone())));
        Some(
            future::select_all(clients.map(|client| client.map(listen)).collect::<Result<Vec<_>, _>>().ok()?).map(drop),
        )
    }

    /// Tries `attempt` by way of every listed node at once, so that a silent one delays nothing.
    async fn first_server<T, F>(&self, attempt: impl Fn(Client) -> F + Sync) -> RedisResult<T>
    where
        F: Future<Output = RedisResult<T>> + Send,
    {
        let attempts = self.address.nodes.iter().map(|node| async { attempt(self.server(node).await?).await }.boxed());
        Ok(future::select_ok(attempts).await?.0)
    }

    /// The data server that `node` is, or that it names as the master.
    async fn server(&self, node: &ConnectionInfo) -> RedisResult<Client> {
        let Topology::Sentinel { master, username, password } = &self.address.topology else {
            return self.client(node);
        };
        let settings = node.redis_settings();
        let mut builder = SentinelClientBuilder::new([node.addr().clone()], master, SentinelServerType::Master)?
            .set_client_to_redis_db(settings.db())
            .set_client_to_redis_tcp_settings(tcp_settings());
        if let Some(username) = settings.username() {
            builder = builder.set_client_to_redis_username(username);
        }
        if let Some(password) = settings.password() {
            builder = builder.set_client_to_redis_password(password);
        }
        if let Some(username) = username {
            builder = builder.set_client_to_sentinel_username(username);
        }
        if let Some(password) = password {
            builder = builder.set_client_to_sentinel_password(password);
        }
        if self.address.is_tls() {
            builder = builder.set_client_to_redis_tls_mode(TlsMode::Secure);
        }
        if let Some(certificates) = &self.certificates {
            builder = builder
                .set_client_to_redis_certificates(certificates.clone())
                .set_client_to_sentinel_certificates(certificates.clone());
        }
        builder.build()?.async_get_client().await
    }

    fn client(&self, node: &ConnectionInfo) -> RedisResult<Client> {
        match &self.certificates {
            Some(certificates) => Client::build_with_tls(node.clone(), certificates.clone()),
            None => Client::open(node.clone()),
        }
    }

    fn cluster(&self) -> RedisResult<ClusterClient> {
        // The retries follow a slot that has moved. A longer failure is the caller's, who connects again.
        let builder = ClusterClient::builder(self.address.nodes.clone())
            .connection_timeout(NODE_TIMEOUT)
            .tcp_settings(tcp_settings())
            .retries(3)
            .min_retry_wait(5)
            .max_retry_wait(20);
        match &self.certificates {
            Some(certificates) => builder.certs(certificates.clone()).build(),
            None => builder.build(),
        }
    }
}

async fn subscribe(client: Client, channel: &str) -> RedisResult<PubSub> {
    let mut subscription = client.get_async_pubsub().await?;
    subscription.subscribe(channel).await?;
    Ok(subscription)
}

impl fmt::Debug for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes: Vec<_> = self.address.nodes.iter().map(|node| node.addr().to_string()).collect();
        f.debug_struct("Redis").field("nodes", &nodes).finish_non_exhaustive()
    }
}
