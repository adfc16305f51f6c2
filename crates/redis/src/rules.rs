//! Rules at a key, with changes announced on a channel.

use std::{sync::Arc, time::Duration};

use futures::{Stream, StreamExt, future::BoxFuture, stream};
use redis::aio::PubSub;
use tokio::time::{sleep, timeout};
use tower_sentinel_config::{Following, Format, RuleSink, follow};
use tower_sentinel_core::{
    Sentinel,
    cluster::ServiceError,
    rules::{RuleError, RuleKind, Rules, format::MAX_BYTES},
};

use crate::{
    Redis,
    connection::{Script, within},
};

/// How long a subscription may be silent before it is tested.
const QUIET: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);
const RECONNECT: Duration = Duration::from_millis(500);

/// Rules in Redis, as Sentinel keeps them: the whole text at a key, and again in each message of a channel.
///
/// See [`Redis::rules`]. It owns every kind of rule, unless it is told otherwise.
#[derive(Clone, Debug)]
pub struct RuleKey {
    redis: Redis,
    key: String,
    channel: String,
    format: Format,
    kinds: Vec<RuleKind>,
}

impl RuleKey {
    pub(crate) fn new(redis: Redis, key: String, channel: String) -> Self {
        Self { redis, key, channel, format: Format::Json, kinds: RuleKind::ALL.to_vec() }
    }

    /// States the one kind that the key holds and owns. It may then be Sentinel's bare list.
    #[must_use]
    pub fn kind(self, kind: RuleKind) -> Self {
        self.kinds([kind])
    }

    /// Owns only these kinds, and leaves the others to other sources.
    #[must_use]
    pub fn kinds(self, kinds: impl IntoIterator<Item = RuleKind>) -> Self {
        Self { kinds: kinds.into_iter().collect(), ..self }
    }

    /// Sets the format. The default is JSON.
    #[must_use]
    pub fn format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    /// The key as a source: its rules now, then each change. After a lost connection the key is read again.
    ///
    /// A key that is missing or empty is an error, and never an empty rule set.
    pub fn changes(&self) -> impl Stream<Item = Result<Rules, RuleError>> + Send + use<> {
        let listener = Listener { source: Arc::new(self.clone()), subscription: None, last: None };
        stream::unfold(listener, |mut listener| async move { Some((listener.next().await, listener)) })
    }

    /// Loads the rules into `sentinel`, and then follows their [changes](Self::changes). See [`follow`].
    pub async fn follow(&self, sentinel: &Sentinel) -> Result<Following, RuleError> {
        follow(sentinel, &self.kinds, self.changes()).await
    }

    /// Allows edits to be saved. A save sets the key and publishes the text, in one step.
    pub fn writable(&self) -> WritableKey {
        WritableKey(self.clone())
    }

    fn sole_kind(&self) -> Option<RuleKind> {
        if let [kind] = self.kinds[..] { Some(kind) } else { None }
    }

    fn named(&self, error: RuleError) -> RuleError {
        error.in_file(format_args!("Redis key {:?}", self.key))
    }

    fn unreachable(&self, cause: ServiceError) -> RuleError {
        self.named(RuleError::new(crate::Error::Unreachable(cause).to_string()))
    }

    fn parse(&self, content: &[u8]) -> Result<Rules, RuleError> {
        if content.is_empty() {
            return Err(self.named(RuleError::new("the key is missing or empty; store {} for no rules")));
        }
        let mut reading = self.format.read(content, self.sole_kind()).map_err(|error| self.named(error))?;
        reading.warnings = reading.warnings.into_iter().map(|warning| self.named(warning)).collect();
        Ok(reading.logged())
    }
}

struct Listener {
    source: Arc<RuleKey>,
    subscription: Option<PubSub>,
    last: Option<Result<Vec<u8>, RuleError>>,
}

impl Listener {
    async fn next(&mut self) -> Result<Rules, RuleError> {
        let content = loop {
            let content = self.receive().await.map_err(|cause| self.source.unreachable(cause));
            if self.last.as_ref() != Some(&content) {
                break self.last.insert(content).clone()?;
            }
        };
        let source = self.source.clone();
        let parsed = tokio::task::spawn_blocking(move || source.parse(&content)).await;
        parsed.map_err(|error| RuleError::new(error.to_string()))?
    }

    async fn receive(&mut self) -> Result<Vec<u8>, ServiceError> {
        if let Some(subscription) = &mut self.subscription
            && let Some(message) = next_message(subscription).await
        {
            return Ok(message);
        }
        self.subscription = None;
        if self.last.is_some() {
            sleep(RECONNECT).await;
        }
        // Subscribing comes first, so that no change falls between the two.
        let RuleKey { redis, key, channel, .. } = &*self.source;
        let subscription = redis.subscribe(channel).await?;
        // This reads one byte past the cap, for which parsing refuses it.
        let read = redis::cmd("GETRANGE").arg(key).arg(0).arg(MAX_BYTES).take();
        let content = within(TIMEOUT, redis.connect().await?.query(&read)).await?;
        self.subscription = Some(subscription);
        Ok(content)
    }
}

/// `None` once the connection is closed, or has gone silent.
async fn next_message(subscription: &mut PubSub) -> Option<Vec<u8>> {
    loop {
        let message = timeout(QUIET, subscription.on_message().next()).await;
        match message {
            Ok(message) => return Some(message?.get_payload_bytes().into()),
            Err(_) => within(TIMEOUT, subscription.ping::<redis::Value>()).await.map(drop).ok()?,
        }
    }
}

/// A [`RuleKey`] that may be overwritten. See [`RuleKey::writable`].
#[derive(Clone, Debug)]
pub struct WritableKey(RuleKey);

impl RuleSink for WritableKey {
    fn kinds(&self) -> &[RuleKind] {
        &self.0.kinds
    }

    fn save<'a>(&'a self, rules: &'a Rules) -> BoxFuture<'a, Result<(), RuleError>> {
        let source = &self.0;
        Box::pin(async move {
            let owned = source.kinds.iter().flat_map(|&kind| rules.of_kind(kind)).collect();
            let text = source.format.write(owned, source.sole_kind()).map_err(|error| source.named(error))?;
            let script = Script::new(include_str!("scripts/publish.lua"));
            let published = async {
                let connection = source.redis.connect().await?;
                within(TIMEOUT, connection.run(&script, &source.key, (&source.channel, &text))).await
            };
            published.await.map_err(|cause| source.unreachable(cause))
        })
    }
}
