//! Which engine counts a Java client's requests.
//!
//! A client names its namespace, which is its app's name by default. In Redis each namespace has its own counts, which
//! a Rust service of that namespace shares, so each has its own engine here. In memory one engine serves them all.

use std::{
    collections::HashMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tower_sentinel_config::adapter::unblocked;
use tower_sentinel_core::{
    Rules, Sentinel,
    rules::{RuleError, RuleKind},
};
use tower_sentinel_redis::Redis;

use super::{flows::Flows, frame::Answer};
use crate::{Error, console::Consoles};

/// Each has two threads and two connections to Redis.
const MAX_ENGINES: usize = 64;

/// How counts are shared through Redis.
pub(crate) struct Shared {
    pub(crate) redis: Redis,
    /// The main engine's namespace.
    pub(crate) main: String,
    /// Whether a client is counted in the namespace that it names.
    pub(crate) follows_clients: bool,
    pub(crate) serves_envoy: bool,
}

pub(crate) struct Namespaces {
    main: Engine,
    shared: Option<Shared>,
    consoles: Consoles,
    flows: ArcSwap<Flows>,
    /// Held while rules are loaded.
    named: Mutex<HashMap<String, Engine>>,
    /// Requests wait here for a load, and so hold no thread.
    rescaling: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone)]
struct Engine {
    sentinel: Sentinel,
    clients: Arc<AtomicU32>,
}

impl Engine {
    /// The engine stands for its clients among the replicas, and for at least `least` of them.
    fn share(&self, redis: &Redis, namespace: &str, least: u32) -> Result<(), Error> {
        let clients = self.clients.clone();
        Ok(redis.limits(namespace).stands_for(move || clients.load(Relaxed).max(least)).start(&self.sentinel)?)
    }
}

impl Namespaces {
    pub(crate) fn new(sentinel: Sentinel, shared: Option<Shared>, consoles: Consoles) -> Result<Self, Error> {
        let main = Engine { sentinel, clients: Arc::default() };
        consoles.add("", main.sentinel.clone())?;
        if let Some(shared) = &shared {
            main.share(&shared.redis, &shared.main, shared.serves_envoy.into())?;
        }
        Ok(Self {
            main,
            shared,
            consoles,
            flows: ArcSwap::default(),
            named: Mutex::default(),
            rescaling: Arc::default(),
        })
    }

    pub(crate) fn sentinels(&self) -> Vec<Sentinel> {
        self.engines(&self.named.lock()).map(|engine| engine.sentinel.clone()).collect()
    }

    fn engines<'a>(&'a self, named: &'a HashMap<String, Engine>) -> impl Iterator<Item = &'a Engine> {
        named.values().filter(|_| self.shared.is_some()).chain([&self.main])
    }

    pub(crate) fn load(&self, rules: &Rules) -> Result<(), RuleError> {
        let (flows, named) = (Flows::new(rules, &self.flows.load())?, self.named.lock());
        self.engines(&named).try_for_each(|engine| self.load_into(engine, &flows))?;
        self.flows.store(Arc::new(flows));
        Ok(())
    }

    fn load_into(&self, engine: &Engine, flows: &Flows) -> Result<(), RuleError> {
        if self.shared.is_some() { flows.load_shared(&engine.sentinel) } else { flows.load_local(&engine.sentinel, 1) }
    }

    /// Makes a rule suit the number of its clients, unless the load of another request has done so meanwhile.
    async fn rescale(self: Arc<Self>, kind: RuleKind, id: u64, askers: Arc<AtomicU32>) -> Result<(), RuleError> {
        let turn = self.rescaling.clone().lock_owned().await;
        if self.flows.load().get(kind, id).is_none_or(|flow| flow.is_scaled(&askers)) {
            return Ok(());
        }
        unblocked(move || {
            let _held = (turn, self.named.lock());
            self.flows.load().load_local(&self.main.sentinel, askers.load(Relaxed))
        })
        .await
    }

    /// A client that has not pinged.
    pub(super) fn stranger(self: &Arc<Self>) -> Client {
        Client { namespaces: self.clone(), engine: self.main.clone(), namespace: None }
    }

    fn engine(&self, named: &mut HashMap<String, Engine>, namespace: &str) -> Result<Engine, Error> {
        if self.shared.as_ref().is_some_and(|shared| !shared.follows_clients || shared.main == namespace) {
            return Ok(self.main.clone());
        } else if let Some(engine) = named.get(namespace) {
            return Ok(engine.clone());
        } else if named.len() >= MAX_ENGINES {
            named
                .extract_if(|_, engine| engine.clients.load(Relaxed) == 0)
                .for_each(|(name, _)| self.consoles.remove(&name));
        }
        let mut engine = Engine { sentinel: self.main.sentinel.clone(), clients: Arc::default() };
        if let Some(shared) = &self.shared {
            if named.len() >= MAX_ENGINES {
                return Err(Error::Namespaces(MAX_ENGINES));
            }
            engine.sentinel = Sentinel::new();
            engine.share(&shared.redis, namespace, 0)?;
            self.load_into(&engine, &self.flows.load())?;
            self.consoles.add(namespace, engine.sentinel.clone())?;
        }
        named.insert(namespace.into(), engine.clone());
        Ok(engine)
    }
}

impl fmt::Debug for Namespaces {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Namespaces").finish_non_exhaustive()
    }
}

/// A connected Java client.
pub(super) struct Client {
    namespaces: Arc<Namespaces>,
    engine: Engine,
    namespace: Option<String>,
}

impl Client {
    /// The same connection, in `namespace`. This blocks.
    pub(super) fn join(&self, namespace: String) -> Self {
        let (namespaces, named) = (self.namespaces.clone(), &mut *self.namespaces.named.lock());
        let engine = namespaces.engine(named, &namespace).unwrap_or_else(|error| {
            tracing::warn!(target: "tower_sentinel", ?namespace, %error, "a client is counted in the main namespace");
            namespaces.main.clone()
        });
        engine.clients.fetch_add(1, Relaxed);
        Self { namespaces, engine, namespace: Some(namespace) }
    }

    pub(super) fn is_in(&self, namespace: &str) -> bool {
        self.namespace.as_deref() == Some(namespace)
    }

    /// The clients of its namespace that are connected to this server.
    pub(super) fn peers(&self) -> u32 {
        self.engine.clients.load(Relaxed)
    }

    pub(super) async fn request(&self, flow_id: u64, count: u32, values: Option<Vec<String>>) -> Answer {
        let flows = self.namespaces.flows.load_full();
        let kind = if values.is_some() { RuleKind::ParamFlow } else { RuleKind::Flow };
        let Some(flow) = flows.get(kind, flow_id) else { return Answer::NoRule };
        if self.namespaces.shared.is_some() {
            flow.warn_of_second_namespace(&self.engine.clients);
        } else if !flow.is_scaled(&self.engine.clients)
            && self.namespaces.clone().rescale(kind, flow_id, self.engine.clients.clone()).await.is_err()
        {
            return Answer::Failed;
        }
        let values = values.unwrap_or_default();
        let call = || flow.call(&self.engine.sentinel, count, &values);
        match call().enter().await {
            Ok(_) => Answer::Ok(call().quota().map_or(0, |quota| quota.remaining)),
            Err(_) => Answer::Blocked,
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.engine.clients.fetch_sub(self.namespace.is_some().into(), Relaxed);
    }
}
