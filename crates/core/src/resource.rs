//! The handle of one resource.

use std::{
    fmt,
    sync::{Arc, atomic::Ordering},
};

use smol_str::SmolStr;

use crate::{
    Blocked, Call, CircuitBreaker, Entry, RunError, Sentinel,
    call::Pooled,
    engine::{Lane, Node, Table},
    slots::Chain,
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
    /// The node's number, or one that no node has if the name is unlisted.
    number: u32,
    /// The name, if it is beyond the cap. It is looked up for each call, since a reload may give it a node.
    unlisted: Option<SmolStr>,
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
}

impl Resource {
    pub(crate) fn new(sentinel: &Sentinel, node: Arc<Node>, name: &str) -> Self {
        let (number, unlisted) = if node.name == name { (node.number, None) } else { (u32::MAX, Some(name.into())) };
        Self { sentinel: sentinel.clone(), node, number, unlisted }
    }

    /// The resource's name.
    pub fn name(&self) -> &str {
        self.unlisted.as_ref().unwrap_or(&self.node.name)
    }

    /// Sets the type that snapshots show.
    #[must_use]
    pub fn with_type(self, resource_type: ResourceType) -> Self {
        self.node.resource_type.store(resource_type as u8, Ordering::Relaxed);
        self
    }

    /// The type that snapshots show.
    pub fn resource_type(&self) -> ResourceType {
        ResourceType::ALL[usize::from(self.node.resource_type.load(Ordering::Relaxed))]
    }

    /// Starts describing a call.
    #[inline(always)]
    pub fn call<'a>(&self) -> Call<'a> {
        Call::new(self.record())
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
    pub fn run<T, E, F>(&self, future: F) -> impl Future<Output = Result<T, RunError<E>>> + use<T, E, F>
    where
        F: Future<Output = Result<T, E>>,
    {
        self.call().run(future)
    }

    /// The resource's circuit breakers under the current rules, in the order in which they run.
    pub fn breakers(&self) -> Vec<CircuitBreaker> {
        let node = self.current_node();
        self.chain().circuit_breakers(&self.sentinel.engine, &node)
    }

    #[inline(always)]
    pub(crate) fn record(&self) -> Pooled {
        Table::call(self.number).unwrap_or_else(|| self.record_slowly())
    }

    #[cold]
    fn record_slowly(&self) -> Pooled {
        match &self.unlisted {
            None => Lane::call(&self.sentinel.engine, &self.node),
            Some(name) => self.sentinel.record(name),
        }
    }

    pub(crate) fn current_node(&self) -> Arc<Node> {
        let engine = &self.sentinel.engine;
        self.unlisted.as_ref().map_or_else(|| self.node.clone(), |name| engine.registry.resolve(engine, name))
    }

    pub(crate) fn chain(&self) -> Arc<Chain> {
        self.current_node().chain(&self.sentinel.engine, &self.sentinel.engine.book.load())
    }
}

impl fmt::Debug for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Resource").field(&self.name()).finish()
    }
}
