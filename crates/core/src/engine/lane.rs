//! Each thread's own way into a resource.
//!
//! A call must keep its chain alive and write its statistics, and neither may touch a cache line that other threads
//! write. So each thread has a table with a [`Lane`] and a [`Stripe`] for each resource that it has used lately.

use std::{
    cell::RefCell,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use super::{Engine, Node};
use crate::{
    Clock, Origin,
    call::{Pooled, Record},
    clock::Nanos,
    slots::Step,
    stats::{Event, Home, Label, RowKeys, Stripe},
};

/// A thread drops what it has not used for between one and two of these.
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

/// The most records that a thread keeps for one resource, from one sweep to the next.
const MAX_SPARES: u32 = 256;

thread_local! {
    static TABLE: RefCell<Table> = const { RefCell::new(Table::new()) };
}

/// A resource with its current chain. The reference count is on one thread's cache line.
#[derive(Clone)]
pub(crate) struct Lane {
    pub(crate) engine: Arc<Engine>,
    pub(crate) node: Arc<Node>,
    pub(crate) steps: Arc<[Step]>,
    pub(crate) exit_mask: u64,
    generation: u64,
    home: Home,
    // Copies of what each call needs first, to save it a pointer's chase.
    pub(crate) clock: Clock,
    pub(crate) has_listeners: bool,
    number: u32,
}

struct Table {
    /// By node number.
    locals: Vec<Option<Box<Local>>>,
    swept: Option<Instant>,
}

struct Local {
    lane: Arc<Lane>,
    /// The records of calls that have ended, still on `lane`, so that the next need no allocation or reference count.
    spare: Option<Box<Record>>,
    spares: u32,
    stripe: Stripe,
    /// Whether a bucket has turned over since the last sweep.
    used: bool,
}

impl Local {
    #[inline(always)]
    fn call(&mut self) -> Pooled {
        let Some(mut record) = self.spare.take() else { return Pooled::new(self.lane.clone()) };
        (self.spare, self.spares) = (record.next.take(), self.spares - 1);
        Pooled(Some(record))
    }

    fn drop_spares(&mut self) {
        (self.spare, self.spares) = (None, 0);
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.stripe.close(&self.lane.node.stats);
    }
}

impl Table {
    const fn new() -> Self {
        Self { locals: Vec::new(), swept: None }
    }

    /// Runs a fast path, which gives up if the thread has nothing for the node or is shutting down.
    #[inline(always)]
    fn try_local<R>(number: u32, visit: impl FnOnce(&mut Local) -> Option<R>) -> Option<R> {
        let visit =
            move |table: &RefCell<Self>| visit(table.try_borrow_mut().ok()?.locals.get_mut(number as usize)?.as_mut()?);
        TABLE.try_with(visit).ok()?
    }

    /// Visits the thread's state for the node of this number, making it with `lane` if need be.
    ///
    /// The state is taken out of the table meanwhile, and dropped outside it, so that `visit` and destructors are free
    /// to use the table. On a thread that is shutting down it is simply made and dropped.
    fn with_local<R>(number: u32, lane: impl FnOnce(Home) -> Lane, visit: impl FnOnce(&mut Local) -> R) -> R {
        let index = number as usize;
        let taken = TABLE.try_with(|table| table.borrow_mut().locals.get_mut(index)?.take()).ok().flatten();
        let mut local = taken.unwrap_or_else(|| {
            let stripe = Stripe::new();
            Box::new(Local { lane: Arc::new(lane(stripe.home.clone())), spare: None, spares: 0, stripe, used: true })
        });
        local.used = true;
        let result = visit(&mut local);
        let _dropped = TABLE.try_with(|table| table.borrow_mut().put(index, local));
        result
    }

    /// Returns what is to be dropped.
    fn put(&mut self, index: usize, local: Box<Local>) -> Vec<Option<Box<Local>>> {
        if self.locals.len() <= index {
            self.locals.resize_with(index + 1, || None);
        }
        let mut dropped = Vec::new();
        dropped.extend(self.locals[index].replace(local).map(Some));
        if self.swept.get_or_insert_with(Instant::now).elapsed() >= SWEEP_INTERVAL {
            self.swept = None;
            dropped.extend(self.remove(|local| {
                local.drop_spares();
                !std::mem::take(&mut local.used)
            }));
        }
        dropped
    }

    fn remove(&mut self, unwanted: impl Fn(&mut Local) -> bool) -> Vec<Option<Box<Local>>> {
        self.locals.iter_mut().map(|local| local.take_if(|local| unwanted(local))).filter(Option::is_some).collect()
    }
}

impl Lane {
    /// A new call on this thread's lane for `node`, which may predate a reload: see [`is_current`](Self::is_current).
    #[inline(always)]
    pub(crate) fn call(engine: &Arc<Engine>, node: &Arc<Node>) -> Pooled {
        Table::try_local(node.number, |local| Some(local.call()))
            .unwrap_or_else(|| Pooled::new(Self::open(engine, node)))
    }

    /// The same for the node of this number, if the thread has a lane for it and it is `engine`'s.
    #[inline(always)]
    pub(crate) fn call_by_number(engine: &Engine, number: u32) -> Option<Pooled> {
        Table::try_local(number, |local| std::ptr::eq(&*local.lane.engine, engine).then(|| local.call()))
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
            exit_mask: chain.exit_mask,
            generation: book.generation,
            home,
            clock: engine.clock.clone(),
            has_listeners: !engine.listeners.is_empty(),
            number: node.number,
        };
        Table::with_local(node.number, lane, |local| {
            local.drop_spares();
            local.lane = Arc::new(lane(local.stripe.home.clone()));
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
        Table::try_local(self.number, move |local| local.stripe.try_record(now, rows, event, units).then_some(()))
            .is_some()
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

    /// Keeps the record of a call that has ended for this thread's next one.
    #[inline(always)]
    pub(crate) fn recycle(record: Box<Record>) {
        let (number, mut record) = (record.lane().number, Some(record));
        // What is not kept is dropped after the table is let go.
        let _other_lane = Table::try_local(number, |local| {
            let mut record = record.take_if(|_| local.spares < MAX_SPARES)?;
            let other_lane =
                if Arc::ptr_eq(record.lane(), &local.lane) { None } else { record.lane.replace(local.lane.clone()) };
            // The link is empty, so nothing is forgotten; this only saves testing that.
            std::mem::forget(std::mem::replace(&mut record.next, local.spare.take()));
            (local.spare, local.spares) = (Some(record), local.spares + 1);
            other_lane
        });
    }

    /// Drops this thread's lanes into `engine`. Other threads drop theirs in their next sweeps, or when they end.
    pub(crate) fn close_all(engine: &Arc<Engine>) {
        let remove = |table: &mut Table| table.remove(|local| Arc::ptr_eq(&local.lane.engine, engine));
        let _dropped = TABLE.try_with(|table| table.try_borrow_mut().map(|mut table| remove(&mut table)));
    }
}
