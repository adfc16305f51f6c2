//! An open connection to one server or to a Cluster.

use std::time::Duration;

use redis::{
    Cmd, ConnectionAddr, ErrorKind, FromRedisValue, RedisResult, ServerErrorKind, ToRedisArgs,
    aio::MultiplexedConnection,
    cluster_async::ClusterConnection,
    cluster_routing::{MultipleNodeRoutingInfo, RoutingInfo},
};
use tower_sentinel_core::{TimedOut, cluster::ServiceError};

pub(crate) enum Connection {
    Single(MultiplexedConnection, ConnectionAddr),
    Cluster(ClusterConnection),
}

pub(crate) struct Script {
    source: &'static str,
    hash: String,
}

impl Script {
    pub(crate) fn new(source: &'static str) -> Self {
        Self { source, hash: redis::Script::new(source).get_hash().into() }
    }

    /// The command that sends it whole.
    pub(crate) fn eval(&self, keys: &[&str], args: impl ToRedisArgs) -> Cmd {
        redis::cmd("EVAL").arg(self.source).arg(keys.len()).arg(keys).arg(args).take()
    }
}

impl Connection {
    pub(crate) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        match self {
            Self::Single(connection, _) => command.query_async(&mut connection.clone()).await,
            Self::Cluster(connection) => command.query_async(&mut connection.clone()).await,
        }
    }

    /// Runs `script` with no keys on every master, which needs no right to `SCRIPT LOAD`. `run` makes up for a failure.
    pub(crate) async fn load(&self, script: &Script) {
        let (command, masters) =
            (script.eval(&[], ("", "")), RoutingInfo::MultiNode((MultipleNodeRoutingInfo::AllMasters, None)));
        _ = match self {
            Self::Single(..) => self.query(&command).await,
            Self::Cluster(connection) => connection.clone().route_command(command, masters).await,
        };
    }

    pub(crate) async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        keys: &[&str],
        args: impl ToRedisArgs,
    ) -> RedisResult<T> {
        match self.query(&redis::cmd("EVALSHA").arg(&script.hash).arg(keys.len()).arg(keys).arg(&args).take()).await {
            // `redis::Script` would load it on every node of a Cluster, and so fail while any one is down.
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                self.query(&script.eval(keys, args)).await
            }
            answer => answer,
        }
    }
}

pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = RedisResult<T>>) -> Result<T, ServiceError> {
    Ok(tokio::time::timeout(limit, work).await.map_err(|_| TimedOut::new(limit))??)
}
