//! Starts sharing a `Sentinel`'s limits.

use std::{sync::Arc, thread, time::Duration};

use tower_sentinel_core::{Sentinel, cluster::ClusterOptions};

use crate::{
    Error, Redis,
    fleet::FleetKeys,
    tokens::{StandsFor, Tokens, prefix},
};

/// The settings of a service's shared limits. See [`Redis::limits`].
#[derive(Clone, Debug)]
#[must_use = "limits are not shared until `start`"]
pub struct Limits {
    redis: Redis,
    namespace: String,
    options: ClusterOptions,
    has_view: bool,
    stands_for: StandsFor,
}

impl Limits {
    pub(crate) fn new(redis: Redis, namespace: String) -> Self {
        Self {
            redis,
            namespace,
            options: ClusterOptions::default(),
            has_view: true,
            stands_for: StandsFor(Arc::new(|| 1)),
        }
    }

    /// Fixes the longest that a call waits for Redis. By default that follows the round trip, up to 900 ms.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { options: self.options.timeout(timeout), ..self }
    }

    /// Sets the size of the fleet that a replica assumes if it starts while Redis is down. The default is 1.
    pub fn expected_replicas(self, replicas: u32) -> Self {
        Self { options: self.options.expected_replicas(replicas), ..self }
    }

    /// Counts this process as `replicas()` of the fleet, as a proxy that decides for so many clients is.
    ///
    /// That number multiplies a threshold for each replica, and gives the process those replicas' shares.
    pub fn stands_for(self, replicas: impl Fn() -> u32 + Send + Sync + 'static) -> Self {
        Self { stands_for: StandsFor(Arc::new(replicas)), ..self }
    }

    /// Keeps this replica out of the consoles' fleet view. It then publishes no summary, and obeys no order to the
    /// fleet.
    pub fn without_fleet_view(self) -> Self {
        Self { has_view: false, ..self }
    }

    /// Makes the rules of `sentinel` that are in cluster mode hold across the fleet, now and after any reload.
    ///
    /// This returns at once and needs no runtime. It starts a thread, so that a busy application cannot delay its
    /// own leases and heartbeats, and another for the fleet view. They end at `Sentinel::shutdown`, or soon after its
    /// last clone is dropped.
    pub fn start(self, sentinel: &Sentinel) -> Result<(), Error> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if !(1..=64).contains(&self.namespace.len()) || !self.namespace.bytes().all(is_plain) {
            return Err(Error::Namespace(self.namespace));
        }
        // Here, so that the thread does not race an application that installs its own provider later.
        self.redis.prepare_tls();
        let keys = FleetKeys::new(self.redis.clone(), &prefix(&self.namespace));
        spawn(
            "sentinel-redis",
            sentinel.run_token_service(Tokens::new(self.redis, &self.namespace, self.stands_for), self.options)?,
        )?;
        if self.has_view { spawn("sentinel-fleet", tower_sentinel_fleet::join(sentinel, keys)) } else { Ok(()) }
    }
}

fn spawn(name: &str, task: impl Future<Output = ()> + Send + 'static) -> Result<(), Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::Thread)?;
    thread::Builder::new().name(name.into()).spawn(move || runtime.block_on(task)).map(drop).map_err(Error::Thread)
}
