//! Each thread's own way into a resource.
//!
//! A call must keep its chain alive and write its statistics, and neither may touch a cache line that other threads
//! write. So each thread has a [`Lane`] for each resource that it has used lately.

use std::sync::{Arc, atomic::Ordering};

use super::{Engine, Node, table::Table};
use crate::{
    base::{Clock, Nanos, Origin},
    call::Pooled,
    slots::Steps,
    stats::{Event, Home, Label, RowKeys},
};

/// A resource with its current chain. The reference count is on one thread's cache line.
#[derive(Clone)]
pub(crate) struct Lane {
    pub(crate) engine: Arc<Engine>,
    pub(crate) node: Arc<Node>,
    pub(crate) steps: Steps,
    generation: u64,
    home: Home,
    // Copies of what each call needs first, to save it a pointer's chase.
    pub(crate) clock: Clock,
    pub(crate) has_listeners: bool,
    pub(super) number: u32,
}

impl Lane {
    /// A new call on this thread's lane for `node`, which may predate a reload: see [`is_current`](Self::is_current).
    #[inline(always)]
    pub(crate) fn call(engine: &Arc<Engine>, node: &Arc<Node>) -> Pooled {
        Table::call(node.number).unwrap_or_else(|| Pooled::new(Self::open(engine, node)))
    }

    /// The same for the node of `name`.
    #[inline]
    pub(crate) fn call_by_name(engine: &Arc<Engine>, name: &str) -> Pooled {
        let hash = engine.registry.hash(name);
        Table::number_of(engine, hash, name).and_then(Table::call).unwrap_or_else(|| {
            let node = engine.registry.resolve(engine, name);
            let call = Self::call(engine, &node);
            // A name beyond the cap may yet get a node of its own.
            if !node.is_overflow() {
                Table::remember_name(hash, node.number);
            }
            call
        })
    }

    #[inline(always)]
    pub(crate) fn is_current(&self) -> bool {
        self.generation >= self.engine.generation.load(Ordering::Acquire)
    }

    /// Makes this thread a lane with the newest chain.
    #[cold]
    pub(crate) fn open(engine: &Arc<Engine>, node: &Arc<Node>) -> Arc<Self> {
        let book = engine.book.load_full();
        let chain = node.chain(engine, &book);
        let lane = |home| Self {
            engine: engine.clone(),
            node: node.clone(),
            steps: chain.steps.clone(),
            generation: book.generation,
            home,
            clock: engine.clock.clone(),
            has_listeners: !engine.listeners.is_empty(),
            number: node.number,
        };
        Table::with_local(node.number, lane, |local| {
            if local.lane.generation < book.generation {
                (local.lane, local.spare) = (Arc::new(lane(local.stripe.home.clone())), None);
            }
            local.lane.clone()
        })
    }

    /// Counts an event on this thread's stripe, and says whether it could without a lock.
    #[inline(always)]
    pub(crate) fn try_record(&self, now: Nanos, rows: &mut RowKeys, event: impl Event, units: u32) -> bool {
        self.home.try_record(now, *rows, event, units) || self.try_record_on_stripe(now, rows, event, units)
    }

    #[inline(never)]
    fn try_record_on_stripe(&self, now: Nanos, rows: &mut RowKeys, event: impl Event, units: u32) -> bool {
        Table::with_stripe(self.number, move |stripe| stripe.try_record(now, rows, event, units)) == Some(true)
    }

    /// Counts an event, turning the bucket over and making the nodes as needed.
    #[cold]
    pub(crate) fn record(
        &self,
        now: Nanos,
        rows: &mut RowKeys,
        event: impl Event,
        units: u32,
        entrance: &dyn Fn() -> Option<Label>,
        origin: Option<&Origin>,
    ) {
        Table::with_local(
            self.number,
            |home| Self { home, ..self.clone() },
            |local| {
                local.stripe.prepare(&self.node.stats, now, rows, entrance, origin);
                local.stripe.try_record(now, rows, event, units);
            },
        );
    }
}
