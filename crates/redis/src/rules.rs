//! Rules at a key, with changes announced on a channel.

use std::{sync::Arc, time::Duration};

use futures::{Stream, StreamExt, future::BoxFuture, stream};
use redis::{Msg, aio::PubSub};
use tokio::time::{sleep, timeout};
use tower_sentinel_config::{
    Format, Inspection, RuleSink, SaveError, Watching,
    adapter::{Codec, unblocked},
    watch,
};
use tower_sentinel_core::{
    Sentinel,
    cluster::ServiceError,
    rules::{
        RuleError, RuleKind, Rules,
        format::{MAX_BYTES, Reading},
    },
};

use crate::{
    Redis,
    connection::{Connection, Script, within},
};

/// How long a subscription may be silent before it is tested.
const QUIET: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);
const RECONNECT: Duration = Duration::from_millis(500);

/// Rules in Redis, as Sentinel keeps them: the whole text at a key, which is read again at each message of a channel.
///
/// See [`Redis::rules`]. It owns every kind of rule, unless it is told otherwise.
///
/// ```no_run
/// use tower_sentinel_core::{Sentinel, rules::{RuleError, RuleKind}};
/// use tower_sentinel_redis::Redis;
///
/// async fn watch_rules(sentinel: &Sentinel, redis: &Redis) -> Result<(), RuleError> {
///     redis.rules("shop-flow-rules", "shop-flow-channel").kind(RuleKind::Flow).watch(sentinel).await?;
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug)]
pub struct RuleKey {
    redis: Redis,
    key: String,
    channel: String,
    codec: Codec,
}

impl RuleKey {
    pub(crate) fn new(redis: Redis, key: String, channel: String) -> Self {
        Self { codec: Codec::new(format!("Redis key {key:?}"), Format::Json), redis, key, channel }
    }

    /// States the one kind that the key holds and owns. It may then be Sentinel's bare list.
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

    /// Sets the format. The default is JSON.
    #[must_use]
    pub fn format(mut self, format: Format) -> Self {
        self.codec.format = format;
        self
    }

    /// The key as a source: its rules now, then each change. After a lost connection the key is read again.
    ///
    /// A key that is missing or empty is an error, and never an empty rule set.
    pub fn changes(&self) -> impl Stream<Item = Result<Rules, RuleError>> + Send + use<> {
        let listener =
            Listener { source: Arc::new(self.clone()), subscription: None, expects_change: false, last: None };
        stream::unfold(listener, |mut listener| async move { Some((listener.next().await, listener)) })
    }

    /// Loads the rules now, and again after each change. See [`watch`] for failures, and for when it ends.
    pub async fn watch(&self, sentinel: &Sentinel) -> Result<Watching, RuleError> {
        watch(sentinel, &self.codec.kinds, self.changes()).await
    }

    /// Allows edits to be saved. A save compares the key, sets it and publishes the text, in one step.
    pub fn writable(&self) -> WritableKey {
        WritableKey(self.clone())
    }

    /// The key's content, which is empty if it is missing.
    async fn content(&self, connection: &Connection) -> Result<Vec<u8>, ServiceError> {
        // This reads one byte past the cap, for which parsing refuses it.
        within(TIMEOUT, connection.query(redis::cmd("GETRANGE").arg(&self.key).arg(0).arg(MAX_BYTES))).await
    }

    fn unreachable(&self, cause: ServiceError) -> RuleError {
        self.codec.named(RuleError::new(crate::Error::Unreachable(cause).to_string()))
    }

    fn parse(&self, content: &[u8]) -> Result<Rules, RuleError> {
        if content.is_empty() {
            return Err(self.codec.named(RuleError::new("the key is missing or empty; store {} for no rules")));
        }
        self.codec.read(content).map(Reading::logged)
    }
}

struct Listener {
    source: Arc<RuleKey>,
    subscription: Option<PubSub>,
    /// The key did not hold what the last message said, and may yet be set.
    expects_change: bool,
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
        unblocked(move || source.parse(&content)).await
    }

    async fn receive(&mut self) -> Result<Vec<u8>, ServiceError> {
        let mut message = None;
        if let Some(subscription) = &mut self.subscription {
            match next_message(subscription, std::mem::take(&mut self.expects_change)).await {
                Ok(next) => message = next,
                Err(Closed) => self.subscription = None,
            }
        }
        let RuleKey { redis, channel, .. } = &*self.source;
        if self.subscription.is_none() && self.last.is_some() {
            sleep(RECONNECT).await;
        }
        // Subscribing comes first, so that no change falls between the two.
        let subscription = match self.subscription.take() {
            Some(subscription) => subscription,
            None => redis.subscribe(channel).await?,
        };
        // Channels are shared by all databases, so a message may be about another key of the same name.
        let content = self.source.content(&redis.connect().await?).await?;
        self.expects_change = message.is_some_and(|message| message.get_payload_bytes() != content);
        self.subscription = Some(subscription);
        Ok(content)
    }
}

/// The connection is closed, or has gone silent.
struct Closed;

/// If it `is_brief`, it gives up after a quiet second.
async fn next_message(subscription: &mut PubSub, is_brief: bool) -> Result<Option<Msg>, Closed> {
    loop {
        let message = timeout(QUIET, subscription.on_message().next()).await;
        match message {
            Ok(message) => return message.map(Some).ok_or(Closed),
            Err(_) if is_brief => return Ok(None),
            Err(_) => _ = within(TIMEOUT, subscription.ping::<redis::Value>()).await.map_err(|_| Closed)?,
        }
    }
}

/// A [`RuleKey`] that edits may be saved to. See [`RuleKey::writable`].
#[derive(Clone, Debug)]
pub struct WritableKey(RuleKey);

impl RuleSink for WritableKey {
    fn kinds(&self) -> &[RuleKind] {
        &self.0.codec.kinds
    }

    fn save<'a>(&'a self, rules: &'a Rules, expected: Option<&'a Rules>) -> BoxFuture<'a, Result<(), SaveError>> {
        Box::pin(self.publish(rules.clone(), expected.cloned()))
    }

    fn inspect(&self) -> BoxFuture<'_, Result<Inspection, RuleError>> {
        Box::pin(async {
            let content = async { self.0.content(&self.0.redis.connect().await?).await };
            let (content, codec) = (content.await.map_err(|cause| self.0.unreachable(cause))?, self.0.codec.clone());
            unblocked(move || codec.inspect(Some(&content[..]).filter(|content| !content.is_empty()))).await
        })
    }
}

impl WritableKey {
    async fn publish(&self, rules: Rules, expected: Option<Rules>) -> Result<(), SaveError> {
        let (source, codec) = (&self.0, self.0.codec.clone());
        let unreachable = |cause| source.unreachable(cause);
        let connection = source.redis.connect().await.map_err(unreachable)?;
        let stored = match expected {
            Some(_) => Some(source.content(&connection).await.map_err(unreachable)?),
            None => None,
        };
        let prepare = move || {
            if let Some((content, expected)) = stored.as_ref().filter(|content| !content.is_empty()).zip(expected) {
                codec.check(content, &expected)?;
            }
            Ok::<_, SaveError>((codec.write(&rules)?, stored))
        };
        let (text, stored) = unblocked(prepare).await?;
        let script = Script::new(include_str!("scripts/publish.lua"));
        let keys = [&*source.key];
        let publish = connection.run(&script, &keys, (&source.channel, &text, &stored));
        let published: bool = within(TIMEOUT, publish).await.map_err(unreachable)?;
        if published { Ok(()) } else { Err(source.codec.conflict()) }
    }
}
