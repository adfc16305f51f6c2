//! The token service: the names of its keys, and the scripts that decide.

use std::{sync::Arc, time::Duration};

use ring::digest::{SHA256, digest};
use tower_sentinel_core::cluster::{Algorithm, ServiceError, TokenGrant, TokenRequest, TokenService};

use crate::{
    Redis,
    connection::{Connection, Script},
};

/// Changes with the names or the contents of the keys, so that releases that disagree on them share none.
const FORMAT_VERSION: u32 = 1;

pub(crate) struct Tokens {
    redis: Redis,
    prefix: String,
    replica: String,
    acquire: Script,
    heartbeat: Script,
}

impl Tokens {
    pub(crate) fn new(redis: Redis, namespace: &str) -> Self {
        Self {
            redis,
            prefix: format!("sentinel:v{FORMAT_VERSION}:{namespace}"),
            replica: uuid::Uuid::new_v4().to_string(),
            acquire: Script::new(include_str!("scripts/acquire.lua")),
            heartbeat: Script::new(include_str!("scripts/heartbeat.lua")),
        }
    }
}

/// A caller's text then never reaches Redis, where it could name another key or carry a Cluster hash tag.
fn hashed(text: &str) -> String {
    data_encoding::HEXLOWER.encode(&digest(&SHA256, text.as_bytes()).as_ref()[..16])
}

impl TokenService for Tokens {
    type Connection = Connection;

    fn counter(&self, rule: &str, value: Option<&str>) -> Arc<str> {
        let value = value.map(|value| format!(":{}", hashed(value))).unwrap_or_default();
        format!("{}:limit:{}{value}", self.prefix, hashed(rule)).into()
    }

    async fn connect(&self) -> Result<Connection, ServiceError> {
        self.redis.connect().await
    }

    async fn heartbeat(&self, connection: &Connection, lifetime: Duration) -> Result<u32, ServiceError> {
        let key = format!("{}:replicas", self.prefix);
        Ok(connection.run(&self.heartbeat, &key, (&self.replica, lifetime.as_millis() as u64)).await?)
    }

    async fn acquire(&self, connection: &Connection, request: &TokenRequest) -> Result<TokenGrant, ServiceError> {
        let &TokenRequest { limit, interval, replicas, least, need, spare, lease, on_credit, starved, .. } = request;
        let (buckets, burst) = match request.algorithm {
            Algorithm::Window { buckets } => (buckets, 0),
            Algorithm::TokenBucket { burst } => (0, burst),
            other => return Err(format!("this release of the Redis service does not know {other:?}").into()),
        };
        let rule = (limit, interval.as_millis() as u64, buckets, burst, replicas);
        let reserve = request.reserve.map_or_else(Default::default, |reserve| {
            let holder = format!("{}:{}", self.replica, reserve.holder);
            (holder, reserve.used, reserve.kept, reserve.wanted, reserve.lifetime.as_micros() as u64)
        });
        let demand = (least, need, spare, lease.as_micros() as u64, on_credit, u8::from(starved));
        let [granted, period, reserved, left, contended, valid_for, retry_after, recheck_after]: [u64; 8] =
            connection.run(&self.acquire, &request.counter, (rule, demand, reserve, &request.refunds)).await?;
        let mut grant = TokenGrant::default();
        (grant.granted, grant.period, grant.reserved, grant.left) = (granted, period, reserved, left);
        [grant.valid_for, grant.retry_after, grant.recheck_after] =
            [valid_for, retry_after, recheck_after].map(Duration::from_micros);
        grant.contended = contended == 1;
        Ok(grant)
    }
}
