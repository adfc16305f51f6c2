//! The summaries and orders of the console's fleet view.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use redis::{RedisResult, ToRedisArgs};
use tower_sentinel_core::cluster::ServiceError;
use tower_sentinel_fleet::{Published, Requests, Store};

use crate::{
    Redis,
    connection::{Connection, Script, within},
};

/// A console must be able to say that Redis is away before its page takes it for offline.
const TIMEOUT: Duration = Duration::from_millis(1500);

pub(crate) struct FleetKeys {
    redis: Redis,
    /// In the script's order. They share a slot of a Cluster.
    keys: [String; 5],
    script: Script,
    /// One for publishing and one for consoles, so that a large read delays no order.
    connections: [Mutex<Option<Arc<Connection>>>; 2],
}

/// The orders, the watched topics, and the milliseconds since each replica published.
type Reply = (Vec<String>, Vec<String>, HashMap<String, u64>);

impl FleetKeys {
    /// `prefix` starts all the keys of the namespace.
    pub(crate) fn new(redis: Redis, prefix: &str) -> Self {
        let keys =
            ["summaries", "published", "orders", "lapsing", "watched"].map(|key| format!("{prefix}:{{fleet}}:{key}"));
        Self { redis, keys, script: Script::new(include_str!("scripts/fleet.lua")), connections: Default::default() }
    }

    /// After any failure the next use connects afresh, and so finds a new master.
    async fn with<T, F>(&self, is_console: bool, work: impl FnOnce(Arc<Connection>) -> F) -> Result<T, ServiceError>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let slot = &self.connections[usize::from(is_console)];
        let kept = slot.lock().take();
        let connection = match kept {
            Some(connection) => connection,
            None => Arc::new(tokio::time::timeout(TIMEOUT, self.redis.connect()).await??),
        };
        let answer = within(TIMEOUT, work(connection.clone())).await?;
        *slot.lock() = Some(connection);
        Ok(answer)
    }

    async fn run(&self, connection: Arc<Connection>, args: impl ToRedisArgs) -> RedisResult<Reply> {
        connection.run(&self.script, &self.keys.each_ref().map(String::as_str), args).await
    }
}

impl Store for FleetKeys {
    fn publish<'a>(&'a self, replica: &'a str, summary: &'a [u8]) -> BoxFuture<'a, Result<Requests, ServiceError>> {
        Box::pin(async move {
            let (orders, watched, _) = self.with(false, |to| self.run(to, ("publish", replica, summary))).await?;
            Ok(Requests { orders, watched })
        })
    }

    fn read(&self) -> BoxFuture<'_, Result<(Vec<Published>, Requests), ServiceError>> {
        Box::pin(self.with(true, async |connection: Arc<Connection>| {
            // Outside the script, which would copy them all twice.
            let summaries: HashMap<String, Vec<u8>> =
                connection.query(redis::cmd("HGETALL").arg(&self.keys[0])).await?;
            let (orders, watched, ages) = self.run(connection, "read").await?;
            let aged = |(replica, summary)| Some((Duration::from_millis(*ages.get(&replica)?), summary));
            Ok((summaries.into_iter().filter_map(aged).collect(), Requests { orders, watched }))
        }))
    }

    fn order<'a>(&'a self, subject: &'a str, order: &'a str, stands: bool) -> BoxFuture<'a, Result<(), ServiceError>> {
        Box::pin(async move { self.with(true, |to| self.run(to, ("order", subject, order, stands))).await.map(drop) })
    }

    fn watch<'a>(&'a self, topic: &'a str) -> BoxFuture<'a, Result<(), ServiceError>> {
        Box::pin(async move { self.with(true, |to| self.run(to, ("watch", topic))).await.map(drop) })
    }
}
