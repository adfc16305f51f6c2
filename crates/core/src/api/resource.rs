//! The handle of one resource.

use std::{
    fmt,
    sync::{Arc, atomic::Ordering},
};

use smol_str::SmolStr;

use super::{AsError, Blocked, Call, Entry, RunError, Sentinel};
use crate::{
    adaptive::{AdaptiveLimit, Guard},
    engine::{Cache, LocalResource, Name, Node, Trust},
    slots::{AdaptiveCheck, CircuitBreaker, Compiled, EndpointStatus},
};

/// A handle to something that rules protect. Get it once from [`Sentinel::resource`] and keep it: it follows reloads.
///
/// ```
/// # #[derive(Debug)] struct Reply;
/// # async fn fetch() -> std::io::Result<Reply> { Ok(Reply) }
/// # futures::executor::block_on(async {
/// let sentinel = tower_sentinel_core::Sentinel::new();
/// let orders = sentinel.resource("orders");
///
/// let entry = orders.try_enter()?; // the call ends when this is dropped
/// let reply = orders.run(fetch()).await?;
/// assert_eq!(orders.stats().total.passed, 2);
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Resource {
    pub(crate) sentinel: Sentinel,
    pub(crate) node: Arc<Node>,
    /// The name, if it is beyond the cap. It is looked up for each call, since a reload may give it a node.
    unlisted: Option<SmolStr>,
    _keeps_node: Arc<()>,
}

/// What sort of thing a resource is. It is shown in snapshots, and changes no decision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ResourceType {
    /// Any code.
    #[default]
    Common,
    /// An HTTP route.
    Web,
    /// A gRPC method, or another remote call.
    Rpc,
    /// A gateway's route or API group.
    Gateway,
    /// A database query.
    Database,
}

impl ResourceType {
    const ALL: [Self; 5] = [Self::Common, Self::Web, Self::Rpc, Self::Gateway, Self::Database];

    /// The type's name, in lower case.
    pub fn as_str(self) -> &'static str {
        ["common", "web", "rpc", "gateway", "database"][self as usize]
    }

    /// Every call of an adapter's comes here, so it writes only when the type changes.
    #[inline]
    pub(super) fn set_on(self, node: &Node) {
        if node.resource_type.load(Ordering::Relaxed) != self as u8 {
            node.resource_type.store(self as u8, Ordering::Relaxed);
        }
    }
}

impl Resource {
    pub(crate) fn new(sentinel: &Sentinel, node: Arc<Node>, name: &str) -> Self {
        Self {
            sentinel: sentinel.clone(),
            unlisted: (node.name != name).then(|| name.into()),
            _keeps_node: node.handles.clone(),
            node,
        }
    }

    /// The resource's name.
    pub fn name(&self) -> &str {
        self.unlisted.as_ref().unwrap_or(&self.node.name)
    }

    /// Sets the type that snapshots show.
    #[must_use]
    pub fn with_type(self, resource_type: ResourceType) -> Self {
        resource_type.set_on(&self.node);
        self
    }

    /// The type that snapshots show.
    pub fn resource_type(&self) -> ResourceType {
        ResourceType::ALL[usize::from(self.node.resource_type.load(Ordering::Relaxed))]
    }

    /// Starts describing a call.
    #[inline]
    pub fn call<'a>(&self) -> Call<'a> {
        Call::new(match &self.unlisted {
            None => Cache::call_of(&self.sentinel.engine, &self.node),
            Some(name) => Cache::call_named(&self.sentinel.engine, Name::new(name), Trust::Trusted),
        })
    }

    /// Enters if that takes no wait. See [`Call::try_enter`].
    #[inline]
    pub fn try_enter(&self) -> Result<Entry, Blocked> {
        self.call().try_enter()
    }

    /// Enters, after any wait. See [`Call::enter`].
    pub fn enter(&self) -> impl Future<Output = Result<Entry, Blocked>> + Send + use<> {
        self.call().enter()
    }

    /// Enters, blocking the thread for any wait. See [`Call::enter_blocking`].
    pub fn enter_blocking(&self) -> Result<Entry, Blocked> {
        self.call().enter_blocking()
    }

    /// Guards a future, and sees its error or cancellation. See [`Call::run`].
    pub fn run<T, E: AsError<M>, F, M>(
        &self,
        future: F,
    ) -> impl Future<Output = Result<T, RunError<E>>> + use<T, E, F, M>
    where
        F: Future<Output = Result<T, E>>,
    {
        self.call().run(future)
    }

    /// The resource's circuit breakers under the current rules, in the order in which they run.
    pub fn breakers(&self) -> Vec<CircuitBreaker> {
        self.compiled().breakers(self.sentinel.clock(), self.unlisted.as_deref()).collect()
    }

    /// The resource's [endpoints](crate::outlier), sorted by name. One that is in several pools comes once for each.
    pub fn endpoints(&self) -> Vec<EndpointStatus> {
        let pools = self.sentinel.engine.pools_of(self.name());
        let mut endpoints: Vec<_> = pools.iter().flat_map(|pool| pool.statuses()).collect();
        endpoints.sort_by(|a, b| a.name.cmp(&b.name));
        endpoints
    }

    /// The resource's state under adaptive overload protection, or `None` if no rule turns that on.
    ///
    /// ```
    /// use tower_sentinel_core::{Rules, Sentinel, rules::SystemRule};
    ///
    /// let sentinel = Sentinel::new();
    /// let orders = sentinel.resource("orders");
    /// assert_eq!(orders.adaptive_limit(), None);
    ///
    /// sentinel.load_rules(Rules::new().with(SystemRule::adaptive()))?;
    /// let entry = orders.call().inbound().try_enter()?;
    /// let state = orders.adaptive_limit().unwrap();
    /// assert_eq!((state.limit, state.running), (None, 1));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn adaptive_limit(&self) -> Option<AdaptiveLimit> {
        AdaptiveCheck::among(&self.compiled().chain.steps).find_map(|check| check.guard.as_ref().map(Guard::read))
    }

    pub(super) fn local(&self) -> Arc<LocalResource> {
        Cache::local_of(&self.sentinel.engine, &self.current_node())
    }

    pub(super) fn current_node(&self) -> Arc<Node> {
        let resolve = |name: &SmolStr| self.sentinel.engine.resolve(Name::new(name), Trust::Trusted);
        self.unlisted.as_ref().map_or_else(|| self.node.clone(), resolve)
    }

    pub(super) fn compiled(&self) -> Arc<Compiled> {
        let engine = &self.sentinel.engine;
        self.current_node().compiled(&engine.env, &engine.index.load())
    }
}

impl fmt::Debug for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Resource").field(&self.name()).finish()
    }
}
