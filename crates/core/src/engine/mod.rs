//! What is behind a [`Sentinel`](crate::Sentinel): its rules, its resources, and each thread's way into them.

mod book;
mod lane;
mod node;
mod registry;
mod table;

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering},
};

use arc_swap::ArcSwap;

pub(crate) use book::{Loaded, RuleBook};
pub(crate) use lane::Lane;
pub(crate) use node::Node;
pub(crate) use registry::Registry;
pub(crate) use table::Table;

use crate::{
    Builder, Rules,
    base::{AtomicU64, Clock, Mutex},
    limit::KeyedCap,
    listener::Listeners,
    rules::RuleError,
    slots::{Layout, Sampler, cluster::Link},
    weak::Dependents,
};

pub(crate) struct Engine {
    /// Never reused, unlike the engine's address.
    pub(crate) id: u32,
    pub(crate) clock: Clock,
    pub(crate) enabled: AtomicBool,
    /// That of the newest rule book. A call compares it with its lane's, which is all that a reload costs it.
    pub(crate) generation: AtomicU64,
    pub(crate) book: ArcSwap<RuleBook>,
    pub(crate) registry: Registry,
    pub(crate) layout: Layout,
    pub(crate) listeners: Listeners,
    pub(crate) keyed_cap: Arc<KeyedCap>,
    pub(crate) sampler: Arc<Sampler>,
    pub(crate) cluster: Arc<Link>,
    pub(crate) reload_failures: AtomicU64,
    /// The `Sentinel` values alive. Threads' lanes keep the engine itself alive a little longer.
    pub(crate) handles: AtomicUsize,
    pub(crate) dependents: Dependents,
    loading: Mutex<()>,
}

impl Engine {
    pub(crate) fn new(builder: Builder) -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(1);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            clock: builder.clock.unwrap_or_else(Clock::real),
            enabled: AtomicBool::new(true),
            generation: AtomicU64::new(0),
            book: ArcSwap::default(),
            registry: Registry::new(builder.max_resources, builder.max_origins),
            layout: builder.layout,
            listeners: builder.listeners,
            keyed_cap: Arc::new(KeyedCap { max_keys: builder.max_keys, evictions: 0.into() }),
            sampler: Arc::new(builder.sampler),
            cluster: Arc::default(),
            reload_failures: AtomicU64::new(0),
            handles: AtomicUsize::new(0),
            dependents: Dependents::default(),
            loading: Mutex::new(()),
        }
    }

    /// Replaces the rules by those that `change` makes of the old ones.
    pub(crate) fn load(&self, change: impl FnOnce(&RuleBook) -> Rules) -> Result<(), RuleError> {
        let loading = self.loading.lock();
        let old = self.book.load_full();
        let rules = change(&old).validated()?.into_list();
        if rules.iter().eq(old.rules()) {
            return Ok(());
        }
        let book = Arc::new(RuleBook::new(self, rules, &old)?);
        self.book.store(book.clone());
        self.generation.store(book.generation, Ordering::Release);
        // Listeners hear of what follows, and may load rules in turn.
        drop(loading);
        // A call would do this for its own resource. Doing it now frees the state of rules that are gone.
        for node in self.registry.nodes() {
            node.chain(self, &book);
        }
        self.registry.prune(&self.book.load());
        Ok(())
    }
}
