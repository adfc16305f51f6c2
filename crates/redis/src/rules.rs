//! Rules at a key, with changes announced on a channel.

use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use redis::{Msg, aio::PubSub};
use tokio::time::timeout;
use tower_sentinel_config::{
    Format, Source,
    adapter::{Backend, Content, Over, WritableBackend},
};
use tower_sentinel_core::{
    cluster::ServiceError,
    rules::{RuleError, format::MAX_BYTES},
};

use crate::{
    Redis,
    connection::{Script, within},
};

/// How long a subscription may be silent before it is tested.
const QUIET: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);

/// Rules in Redis, as Sentinel keeps them: the whole text at a key, which is read again at each message of a channel.
///
/// See [`Redis::rules`]. The format is JSON unless another is stated. A save compares the key, sets it and publishes
/// the text, in one step.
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
pub type RuleKey = Source<Key>;

/// The backend of a [`RuleKey`].
#[derive(Clone, Debug)]
pub struct Key {
    redis: Redis,
    key: String,
    channel: String,
}

impl Key {
    pub(crate) fn source(redis: Redis, key: String, channel: String) -> RuleKey {
        let name = format!("Redis key {key:?}");
        Source::from_backend(Self { redis, key, channel }, name, Format::Json)
    }

    async fn content(&self) -> Result<Option<Content>, ServiceError> {
        let connection = self.redis.connect().await?;
        // This reads one byte past the cap, for which parsing refuses it.
        let mut read = redis::cmd("GETRANGE");
        let bytes: Vec<u8> = within(TIMEOUT, connection.query(read.arg(&self.key).arg(0).arg(MAX_BYTES))).await?;
        Ok((!bytes.is_empty()).then(|| Content::new(bytes)))
    }
}

impl Backend for Key {
    const MISSING: &'static str = "the key is missing or empty; store {} for no rules";

    fn contents(&self) -> impl Stream<Item = Result<Option<Content>, RuleError>> + Send + use<> {
        let listener = Listener { key: self.clone(), subscription: None, expects_change: false };
        stream::try_unfold(listener, async |listener| listener.next().await.map_err(unreachable))
    }
}

impl WritableBackend for Key {
    async fn get(&self) -> Result<Option<Content>, RuleError> {
        self.content().await.map_err(unreachable)
    }

    async fn put(&self, text: String, _: Format, over: Over) -> Result<bool, RuleError> {
        let expected: Option<&[u8]> = match &over {
            Over::Anything => None,
            Over::Nothing => Some(b""),
            Over::Only(content) => Some(&content.bytes),
        };
        let connection = self.redis.connect().await.map_err(unreachable)?;
        let (script, keys) = (Script::new(include_str!("scripts/publish.lua")), [&*self.key]);
        within(TIMEOUT, connection.run(&script, &keys, (&self.channel, &text, expected))).await.map_err(unreachable)
    }
}

fn unreachable(cause: ServiceError) -> RuleError {
    RuleError::new(crate::Error::Unreachable(cause).to_string())
}

struct Listener {
    key: Key,
    subscription: Option<PubSub>,
    /// The key did not hold what the last message said, and may yet be set.
    expects_change: bool,
}

impl Listener {
    /// The next content, unless the subscription has been lost.
    async fn next(mut self) -> Result<Option<(Option<Content>, Self)>, ServiceError> {
        let mut message = None;
        match &mut self.subscription {
            Some(subscription) => match next_message(subscription, self.expects_change).await {
                Ok(next) => message = next,
                Err(Closed) => return Ok(None),
            },
            // Subscribing comes first, so that no change falls between it and the read.
            None => self.subscription = Some(self.key.redis.subscribe(&self.key.channel).await?),
        }
        // Channels are shared by all databases, so a message may be about another key of the same name.
        let content = self.key.content().await?;
        let bytes = content.as_ref().map_or(&[][..], |content| &content.bytes);
        self.expects_change = message.is_some_and(|message| message.get_payload_bytes() != bytes);
        Ok(Some((content, self)))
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
