//! An open connection to one server or to a Cluster.

use std::time::Duration;

use redis::{
    Cmd, ErrorKind, FromRedisValue, RedisResult, ServerErrorKind, ToRedisArgs, aio::MultiplexedConnection,
    cluster_async::ClusterConnection,
};
use tower_sentinel_core::{TimedOut, cluster::ServiceError};

pub(crate) enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

/// A Lua script of one key, which a Cluster can therefore always run.
pub(crate) struct Script {
    source: &'static str,
    hash: String,
}

impl Script {
    pub(crate) fn new(source: &'static str) -> Self {
        Self { source, hash: redis::Script::new(source).get_hash().into() }
    }
}

impl Connection {
    pub(crate) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        match self {
            Self::Single(connection) => command.query_async(&mut connection.clone()).await,
            Self::Cluster(connection) => command.query_async(&mut connection.clone()).await,
        }
    }

    pub(crate) async fn run<T>(&self, script: &Script, key: &str, args: impl ToRedisArgs) -> RedisResult<T>
    where
        T: FromRedisValue,
    {
        let command = |verb, script: &str| redis::cmd(verb).arg(script).arg(1).arg(key).arg(&args).take();
        match self.query(&command("EVALSHA", &script.hash)).await {
            // `redis::Script` would load it on every node of a Cluster, and so fail while any one is down.
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                self.query(&command("EVAL", script.source)).await
            }
            answer => answer,
        }
    }
}

pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = RedisResult<T>>) -> Result<T, ServiceError> {
    Ok(tokio::time::timeout(limit, work).await.map_err(|_| TimedOut::new(limit))??)
}
