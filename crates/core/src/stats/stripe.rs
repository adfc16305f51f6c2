//! One thread's side of a resource's statistics.

use std::sync::Arc;

use hashbrown::HashTable;

use super::{
    Event, Label, Stats,
    store::{Axis, Joined, RowSet},
    tally::Tally,
};
use crate::base::{Key, Nanos, Origin, Span};

/// The nodes that a call counts on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RowKeys {
    /// The entrance's key, with the lowest bit set for an inbound call.
    entrance: u64,
    /// Zero without an origin.
    origin: u64,
}

impl RowKeys {
    #[inline]
    pub(crate) fn new(entrance: Key, inbound: bool, origin: Option<&Origin>) -> Self {
        Self { entrance: entrance.get() & !1 | u64::from(inbound), origin: origin.map_or(0, |origin| origin.key.get()) }
    }
}

/// The tally of a stripe's first entrance, which is the only one for most resources. Calls reach it directly.
#[derive(Clone, Debug)]
pub(crate) struct Home {
    tally: Arc<Tally>,
    thread: usize,
}

/// A number that no other running thread has.
#[inline(always)]
fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

impl Home {
    /// Records an event if it is on the stripe's thread and for this tally alone, and says whether it did.
    #[inline(always)]
    pub(crate) fn try_record(&self, now: Nanos, keys: RowKeys, event: impl Event, units: u32) -> bool {
        let home = keys.origin == 0 && self.thread == this_thread() && self.tally.is_home(keys.entrance, now);
        if home {
            event.record(&self.tally, units.into());
        }
        home
    }
}

#[derive(Debug)]
pub(crate) struct Stripe {
    pub(crate) home: Home,
    bucket: u64,
    bucket_end: Nanos,
    entrances: Rows,
    origins: Option<Box<Rows>>,
}

#[derive(Debug, Default)]
struct Rows {
    /// The tally that `first` always uses, if it is the stripe's home.
    home: Option<Arc<Tally>>,
    /// The row that most calls use: the first to open, or the overflow.
    first: Option<Row>,
    rest: HashTable<Row>,
    /// The keys that have a node, once there is room for no more. A flood of others then takes no lock.
    listed: Option<Arc<RowSet>>,
}

#[derive(Debug)]
struct Row {
    key: u64,
    tally: Arc<Tally>,
}

impl Rows {
    #[inline(always)]
    fn get(&self, key: u64) -> Option<&Tally> {
        match &self.first {
            Some(row) if row.key == key => Some(&row.tally),
            _ => self.rest.find(key, |row| row.key == key).map(|row| &*row.tally),
        }
    }

    /// Makes sure of a row for `key`, or else for the overflow, and returns the key of that row.
    fn open(&mut self, stats: &Stats, axis: Axis, key: u64, bucket: u64, label: &dyn Fn() -> Option<Label>) -> u64 {
        if self.get(key).is_some() {
            return key;
        }
        let tally = self.home.clone().filter(|_| self.first.is_none()).unwrap_or_default();
        tally.restart(bucket);
        match stats.join(axis, key, &tally, label) {
            Joined::Row => {
                let row = Row { key, tally };
                let goes_first = self.first.is_none() || axis == Axis::Origin && key == axis.overflow(key);
                if let Some(row) = if goes_first { self.first.replace(row) } else { Some(row) } {
                    self.rest.insert_unique(row.key, row, |row| row.key);
                }
            }
            Joined::Full(listed) => {
                self.listed = listed.or(self.listed.take());
                return self.open(stats, axis, axis.overflow(key), bucket, label);
            }
        }
        key
    }

    /// `key`, or that of the overflow row if it is already known to have no node.
    #[inline(always)]
    fn listed_key(&self, axis: Axis, key: u64) -> u64 {
        match &self.listed {
            Some(listed) if listed.find(key, |listed| *listed == key).is_none() => axis.overflow(key),
            _ => key,
        }
    }

    /// Folds every row. Without a `next` bucket, or if it has been quiet, a row is closed.
    fn fold(&mut self, stats: &Stats, axis: Axis, next: Option<u64>) {
        if self.first.is_some() || !self.rest.is_empty() {
            let mut nodes = stats.lock();
            self.first.take_if(|row| !nodes.fold(axis, row.key, &row.tally, next));
            self.rest.retain(|row| nodes.fold(axis, row.key, &row.tally, next));
        }
        if self.rest.is_empty() {
            self.rest = HashTable::new();
        }
        self.listed = None;
    }
}

impl Stripe {
    /// A stripe for this thread.
    pub(crate) fn new() -> Self {
        let home = Home { tally: Arc::default(), thread: this_thread() };
        let entrances = Rows { home: Some(home.tally.clone()), ..Rows::default() };
        Self { home, bucket: 0, bucket_end: 0, entrances, origins: None }
    }

    /// Records an event if that needs no lock, and says whether it did.
    #[inline(always)]
    pub(crate) fn try_record<E: Event>(&self, now: Nanos, keys: &mut RowKeys, event: E, units: u32) -> bool {
        let Some(entrance) = self.entrances.get(keys.entrance).filter(|_| now < self.bucket_end) else { return false };
        if keys.origin != 0 {
            let Some(origins) = &self.origins else { return false };
            if !E::FOLLOWS_PASS {
                keys.origin = origins.listed_key(Axis::Origin, keys.origin);
            }
            let Some(origin) = origins.get(keys.origin) else { return false };
            event.record(origin, units.into());
        }
        event.record(entrance, units.into());
        true
    }

    /// Turns the bucket over and opens rows as needed, after which [`try_record`](Self::try_record) succeeds.
    pub(crate) fn prepare(
        &mut self,
        stats: &Stats,
        now: Nanos,
        keys: &mut RowKeys,
        entrance: &dyn Fn() -> Option<Label>,
        origin: Option<&Origin>,
    ) {
        if now >= self.bucket_end {
            self.bucket = Span::SECOND.bucket(now);
            self.bucket_end = Span::SECOND.start(self.bucket + 1);
            self.fold(stats, Some(self.bucket));
        }
        keys.entrance = self.entrances.open(stats, Axis::Entrance, keys.entrance, self.bucket, entrance);
        self.home.tally.set_home(self.entrances.first.as_ref().map_or(0, |row| row.key), self.bucket_end);
        if let Some(origin) = origin {
            let label = || Some(Label::new(origin.label(), None));
            keys.origin =
                self.origins.get_or_insert_default().open(stats, Axis::Origin, keys.origin, self.bucket, &label);
        }
    }

    /// Folds what is left, before the stripe is dropped.
    pub(crate) fn close(&mut self, stats: &Stats) {
        self.home.tally.set_home(0, 0);
        self.fold(stats, None);
    }

    fn fold(&mut self, stats: &Stats, next: Option<u64>) {
        self.entrances.fold(stats, Axis::Entrance, next);
        self.origins.iter_mut().for_each(|origins| origins.fold(stats, Axis::Origin, next));
    }
}
