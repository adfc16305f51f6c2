//! What a thread keeps for its calls: a [`Lane`] and a [`Stripe`] for each resource, and the records of ended calls.

use std::{
    cell::RefCell,
    sync::Arc,
    time::{Duration, Instant},
};

use hashbrown::HashTable;

use super::{Engine, Lane};
use crate::{
    call::{Pooled, Record},
    stats::{Home, Stripe},
};

/// A thread drops what it has not used for between one and two of these.
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

/// The most records that a thread keeps.
const MAX_SPARES: usize = 256;

thread_local! {
    static TABLE: RefCell<Table> = const { RefCell::new(Table { locals: Vec::new(), names: HashTable::new(), spares: Vec::new(), swept: None }) };
}

pub(crate) struct Table {
    /// By node number.
    locals: Vec<Option<Local>>,
    /// The hash of each name that has been called, with its number. It stands only while that lane has the name.
    names: HashTable<(u64, u32)>,
    #[expect(clippy::vec_box, reason = "a call is a pointer to its record")]
    spares: Vec<Box<Record>>,
    /// The start of the current sweep interval, if it has started.
    swept: Option<Instant>,
}

pub(super) struct Local {
    pub(super) lane: Arc<Lane>,
    /// The reference to `lane` that the last call had, so that the next changes no count.
    pub(super) spare: Option<Arc<Lane>>,
    pub(super) stripe: Box<Stripe>,
    /// Whether a bucket has turned over since the last sweep.
    used: bool,
}

impl Drop for Local {
    fn drop(&mut self) {
        self.stripe.close(&self.lane.node.stats);
    }
}

impl Table {
    /// Visits the thread's table, unless the thread is shutting down.
    #[inline(always)]
    fn try_with<R>(visit: impl FnOnce(&mut Self) -> Option<R>) -> Option<R> {
        TABLE.try_with(move |table| visit(&mut *table.try_borrow_mut().ok()?)).ok()?
    }

    /// A new call of the node of this number, if the thread has a lane for it.
    ///
    /// The caller must keep that node alive, since the number of one that is dropped goes to another.
    #[inline(always)]
    pub(crate) fn call(number: u32) -> Option<Pooled> {
        Self::try_with(|table| {
            let local = table.locals.get_mut(number as usize)?.as_mut()?;
            let mut record = table.spares.pop().unwrap_or_else(Record::blank);
            let none = record.lane.replace(local.spare.take().unwrap_or_else(|| local.lane.clone()));
            // A spare record has no lane, and this saves testing that.
            std::mem::forget(none);
            Some(Pooled(Some(record)))
        })
    }

    /// The number of `engine`'s node of `name`, if the thread has a lane for it and has called it by name.
    #[inline(always)]
    pub(super) fn number_of(engine: &Arc<Engine>, hash: u64, name: &str) -> Option<u32> {
        Self::try_with(|table| {
            let has_name = |local: &Local| Arc::ptr_eq(&local.lane.engine, engine) && local.lane.node.name == name;
            let is_it = |entry: &(u64, u32)| entry.0 == hash && table.local(entry.1).is_some_and(has_name);
            table.names.find(hash, is_it).map(|(_, number)| *number)
        })
    }

    pub(super) fn remember_name(hash: u64, number: u32) {
        Self::try_with(|table| {
            table.names.entry(hash, |entry| *entry == (hash, number), |entry| entry.0).or_insert((hash, number));
            Some(())
        });
    }

    /// Keeps the record of a call that has ended for this thread's next one.
    #[inline(always)]
    pub(crate) fn recycle(mut record: Box<Record>) {
        // What is not kept is dropped after the table is let go.
        let (mut lane, mut record) = (record.lane.take(), Some(record));
        Self::try_with(|table| {
            if table.spares.len() < MAX_SPARES {
                table.spares.push(record.take()?);
            }
            let local = table.locals.get_mut(lane.as_ref()?.number as usize)?.as_mut()?;
            if local.spare.is_none() {
                local.spare = lane.take_if(|lane| Arc::ptr_eq(lane, &local.lane));
            }
            Some(())
        });
    }

    #[inline(always)]
    pub(super) fn with_stripe<R>(number: u32, visit: impl FnOnce(&Stripe) -> R) -> Option<R> {
        Self::try_with(move |table| Some(visit(&table.local(number)?.stripe)))
    }

    /// Visits the thread's state for the node of this number, making it with `lane` if need be.
    ///
    /// The state is taken out of the table meanwhile, and dropped outside it, so that `visit` and destructors are free
    /// to use the table. On a thread that is shutting down it is simply made and dropped.
    pub(super) fn with_local<R>(
        number: u32,
        lane: impl FnOnce(Home) -> Lane,
        visit: impl FnOnce(&mut Local) -> R,
    ) -> R {
        let index = number as usize;
        let mut local = Self::try_with(|table| table.locals.get_mut(index)?.take()).unwrap_or_else(|| {
            let stripe = Box::new(Stripe::new());
            Local { lane: Arc::new(lane(stripe.home.clone())), spare: None, stripe, used: true }
        });
        local.used = true;
        let result = visit(&mut local);
        let _dropped = Self::try_with(|table| Some(table.put(index, local)));
        result
    }

    /// Drops this thread's lanes into `engine`. Other threads drop theirs in their next sweeps, or when they end.
    pub(crate) fn close_all(engine: &Arc<Engine>) {
        let _dropped = Self::try_with(|table| Some(table.remove(|local| Arc::ptr_eq(&local.lane.engine, engine))));
    }

    #[inline(always)]
    fn local(&self, number: u32) -> Option<&Local> {
        self.locals.get(number as usize)?.as_ref()
    }

    /// Stores `local`, and sweeps the table if that is due. Returns what is to be dropped.
    fn put(&mut self, index: usize, local: Local) -> Vec<Local> {
        if self.locals.len() <= index {
            self.locals.resize_with(index + 1, || None);
        }
        let mut dropped = Vec::from_iter(self.locals[index].replace(local));
        if self.swept.get_or_insert_with(Instant::now).elapsed() >= SWEEP_INTERVAL {
            self.swept = None;
            // A record keeps the room that its largest call needed.
            self.spares.clear();
            dropped.extend(self.remove(|local| !std::mem::take(&mut local.used)));
        }
        dropped
    }

    fn remove(&mut self, unwanted: impl Fn(&mut Local) -> bool) -> Vec<Local> {
        let removed = self.locals.iter_mut().filter_map(|local| local.take_if(|local| unwanted(local))).collect();
        self.names.retain(|(_, number)| self.locals.get(*number as usize).is_some_and(Option::is_some));
        removed
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::Sentinel;

    #[test]
    fn a_sweep_drops_the_records_that_a_burst_left() {
        let (sentinel, spares) = (Sentinel::new(), || TABLE.with_borrow(|table| table.spares.len()));
        drop(Vec::from_iter((0..100).map(|_| sentinel.call("burst").try_enter())));
        assert_eq!(spares(), 100);
        TABLE.with_borrow_mut(|table| table.swept = table.swept.and_then(|swept| swept.checked_sub(SWEEP_INTERVAL)));
        drop(sentinel.call("later").try_enter());
        assert!(spares() <= 1, "{} are left", spares());
    }
}
