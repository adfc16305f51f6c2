//! The token service: the names of its keys, and the scripts that decide.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::future;
use redis::{ErrorKind, RedisResult, ServerErrorKind};
use ring::digest::{SHA256, digest};
use tokio::task::JoinSet;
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
    stands_for: StandsFor,
    acquire: Script,
    heartbeat: Script,
}

/// Gives the number of replicas that this process counts as.
#[derive(Clone)]
pub(crate) struct StandsFor(pub(crate) Arc<dyn Fn() -> u32 + Send + Sync>);

impl fmt::Debug for StandsFor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0().fmt(f)
    }
}

pub(crate) struct Session {
    connection: Connection,
    is_loaded: AtomicBool,
    /// Whether a script may have only one key, as in a Cluster or behind a proxy for one.
    is_sharded: AtomicBool,
    /// Its task ends when Sentinel names another master.
    failover: parking_lot::Mutex<JoinSet<()>>,
}

impl Session {
    /// An old master takes writes for some seconds more, and then loses them.
    fn check_master(&self) -> Result<(), ServiceError> {
        self.failover.lock().try_join_next().map_or(Ok(()), |_| Err("Sentinel has named another master".into()))
    }
}

/// The start of all the keys of a service.
pub(crate) fn prefix(namespace: &str) -> String {
    format!("sentinel:v{FORMAT_VERSION}:{namespace}")
}

impl Tokens {
    pub(crate) fn new(redis: Redis, namespace: &str, stands_for: StandsFor) -> Self {
        Self {
            stands_for,
            redis,
            prefix: prefix(namespace),
            replica: uuid::Uuid::new_v4().to_string(),
            acquire: Script::new(include_str!("scripts/acquire.lua")),
            heartbeat: Script::new(include_str!("scripts/heartbeat.lua")),
        }
    }
}

impl Tokens {
    async fn run(&self, connection: &Connection, requests: &[TokenRequest]) -> RedisResult<Vec<u64>> {
        let keys = Vec::from_iter(requests.iter().map(|request| &*request.counter));
        let mut doubles = Vec::new();
        requests.iter().try_for_each(|request| encode(request, &mut doubles))?;
        connection.run(&self.acquire, &keys, (&self.replica, doubles)).await
    }
}

fn encode(request: &TokenRequest, out: &mut Vec<u8>) -> RedisResult<()> {
    let TokenRequest { limit, interval, heard, refunds, reports, least, need, spare, .. } = request;
    let algorithm = match request.algorithm {
        Algorithm::Window { buckets } => [0, buckets.into(), 0],
        Algorithm::Month => [3, 1, 0],
        Algorithm::TokenBucket { burst } => [1, burst, 0],
        Algorithm::Concurrency { holder, held } => [2, holder, held],
        other => {
            return Err((ErrorKind::Client, "this release does not know the algorithm", format!("{other:?}")).into());
        }
    };
    let lengths = [heard.counts.len(), refunds.len(), reports.len()].map(|length| length as u64);
    let flags = [heard.refunded, request.report_id, request.reset.into()];
    let numbers =
        algorithm.into_iter().chain([*limit, interval.as_millis() as u64, *least, *need, *spare]).chain(flags);
    let numbers = numbers.chain(lengths).chain(heard.counts.iter().chain(refunds).copied().flat_map(<[u64; 2]>::from));
    let reports = reports.iter().flat_map(|(age, units)| [age.as_micros() as f64, *units as f64]);
    numbers.map(|number| number as f64).chain(reports).for_each(|number| out.extend(number.to_le_bytes()));
    Ok(())
}

fn decode(mut reply: &[u64]) -> Vec<TokenGrant> {
    let mut grants = Vec::new();
    while let [granted, period, valid_for, refunded, length, rest @ ..] = reply
        && let Some((counts, rest)) = rest.split_at_checked(2 * *length as usize)
    {
        let grant = grants.push_mut(TokenGrant::default());
        grant.refunded = *refunded;
        (grant.granted, grant.period, grant.valid_for) = (*granted, *period, Duration::from_micros(*valid_for));
        (grant.counts, reply) = (counts.chunks(2).map(|pair| (pair[0], pair[1])).collect(), rest);
    }
    grants
}

impl TokenService for Tokens {
    type Connection = Session;

    /// A caller's text never reaches Redis, where it could name another key or carry a Cluster hash tag.
    fn counter(&self, rule: &str, value: Option<&str>) -> Arc<str> {
        let mut key = String::with_capacity(self.prefix.len() + 72);
        key.extend([&self.prefix, ":limit"]);
        for text in [rule].into_iter().chain(value) {
            key.push(':');
            data_encoding::HEXLOWER.encode_append(&digest(&SHA256, text.as_bytes()).as_ref()[..16], &mut key);
        }
        key.into()
    }

    async fn connect(&self) -> Result<Session, ServiceError> {
        let (connection, mut failover) = (self.redis.connect().await?, JoinSet::new());
        if let Some(switch) = self.redis.master_switch(&connection) {
            failover.spawn(switch);
        }
        let is_sharded = matches!(connection, Connection::Cluster(_)).into();
        Ok(Session { connection, is_loaded: false.into(), is_sharded, failover: failover.into() })
    }

    async fn heartbeat(&self, session: &Session, lifetime: Duration) -> Result<u32, ServiceError> {
        session.check_master()?;
        let (key, args) =
            (format!("{}:replicas", self.prefix), (&self.replica, lifetime.as_millis() as u64, self.stands_for()));
        // Loading goes with the first heartbeat, which saves a new replica's calls a round trip.
        let load = async {
            if !session.is_loaded.swap(true, Relaxed) {
                session.connection.load(&self.acquire).await;
            }
        };
        Ok(future::join(load, session.connection.query(&self.heartbeat.eval(&[&key], args))).await.1?)
    }

    fn stands_for(&self) -> u32 {
        self.stands_for.0()
    }

    async fn acquire(&self, session: &Session, requests: &[TokenRequest]) -> Result<Vec<TokenGrant>, ServiceError> {
        session.check_master()?;
        if !session.is_sharded.load(Relaxed) {
            match self.run(&session.connection, requests).await {
                Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::CrossSlot) => {
                    session.is_sharded.store(true, Relaxed)
                }
                reply => return Ok(decode(&reply?)),
            }
        }
        let pipelined: Vec<_> = requests.chunks(1).map(|request| self.run(&session.connection, request)).collect();
        Ok(decode(&future::try_join_all(pipelined).await?.concat()))
    }
}
