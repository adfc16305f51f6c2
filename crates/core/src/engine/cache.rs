//! Each thread's cache of resources, by which the usual call takes no lock and writes nothing that is shared.
//!
//! The [`HOT`] resources that a thread has called last are in a plain array. The rest are in a table under a lock, so
//! that the engine can free them when its `Sentinel` is dropped, even if the thread never runs again.

use std::{
    cell::RefCell,
    ops::Deref,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use super::{
    CallState, Engine, LocalResource, Name, Node, Trust,
    threads::{ThreadState, increment},
};
use crate::{
    base::{Id, Nanos, Origin},
    stats::{Event, Label, NodeKeys, Stripe},
};

pub(super) const HOT: usize = 128;
/// A thread drops what it has not used for between one and two of these.
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// The most states of ended calls that a thread keeps.
const MAX_SPARES: usize = 256;

thread_local! {
    static CACHE: RefCell<Cache> = const {
        RefCell::new(Cache { hot: [const { None }; HOT], engines: Vec::new(), spares: Vec::new(), swept: None })
    };
}

pub(super) struct Cache {
    /// By the hash of the name.
    hot: [Option<Box<Cached>>; HOT],
    engines: Vec<(Id, Arc<ThreadState>)>,
    #[expect(clippy::vec_box, reason = "a call is a pointer to its state")]
    spares: Vec<Box<CallState>>,
    /// The start of the current sweep interval, if it has started.
    swept: Option<Instant>,
}

/// What one thread keeps for one resource.
pub(super) struct Cached {
    id: Id,
    node: Arc<Node>,
    thread: Arc<ThreadState>,
    /// A thread that has only ended the resource's calls has none.
    local: Option<Arc<LocalResource>>,
    /// The reference to `local` that the last call had, so that the next changes no count.
    spare: Option<Arc<LocalResource>>,
    stripe: Stripe,
    /// Whether a bucket has turned over since the last sweep.
    used: bool,
}

impl Cached {
    /// A reference for a new call, unless a reload has come since the last.
    #[inline]
    fn lend(&mut self) -> Option<LocalRef> {
        let local = self.local.as_ref().filter(|local| local.is_current())?;
        increment(&self.thread.uses.made);
        Some(LocalRef(Some(self.spare.take().unwrap_or_else(|| local.clone()))))
    }
}

impl Drop for Cached {
    fn drop(&mut self) {
        self.stripe.close(&self.node.stats);
    }
}

impl Cache {
    /// Visits the thread's cache, unless the thread is ending.
    #[inline]
    fn with<R>(visit: impl FnOnce(&mut Self) -> Option<R>) -> Option<R> {
        CACHE.try_with(move |cache| visit(&mut *cache.try_borrow_mut().ok()?)).ok()?
    }

    #[inline]
    fn place(hash: u64) -> usize {
        // The cold table uses the lowest and the highest bits.
        (hash >> 32) as usize % HOT
    }

    #[inline]
    fn find(&mut self, engine: &Engine, hash: u64, is_it: impl Fn(&Cached) -> bool) -> Option<&mut Cached> {
        if !self.hot[Self::place(hash)].as_deref().is_some_and(&is_it) {
            self.promote(engine.id, hash, &is_it)?;
        }
        self.hot[Self::place(hash)].as_deref_mut()
    }

    #[inline]
    fn find_local(&mut self, local: &LocalResource) -> Option<&mut Cached> {
        self.find(&local.engine, local.hash, |cached| cached.id == local.id)
    }

    /// Exchanges a cold resource with the hot one in its place.
    #[cold]
    fn promote(&mut self, engine: Id, hash: u64, is_it: &dyn Fn(&Cached) -> bool) -> Option<()> {
        let (_, thread) = self.engines.iter().find(|(id, _)| *id == engine)?;
        let mut cold = thread.cold.lock();
        let (found, _) = cold.find_entry(hash, |cached| is_it(cached)).ok()?.remove();
        match self.hot[Self::place(hash)].replace(found) {
            Some(old) if Arc::ptr_eq(&old.thread, thread) => {
                _ = cold.insert_unique(old.node.hash, old, |old| old.node.hash)
            }
            old => Self::demote(old),
        }
        Some(())
    }

    fn demote(cached: Option<Box<Cached>>) {
        if let Some(cached) = cached {
            cached.thread.clone().cold.lock().insert_unique(cached.node.hash, cached, |cached| cached.node.hash);
        }
    }

    fn find_or_add(&mut self, local: &LocalResource) -> &mut Cached {
        let (engine, place) = (&local.engine, Self::place(local.hash));
        if self.find_local(local).is_none() {
            let known = self.engines.iter().find(|(id, _)| *id == engine.id).map(|(_, thread)| thread.clone());
            let thread = known.unwrap_or_else(|| self.engines.push_mut((engine.id, engine.threads.join())).1.clone());
            let (id, node, stripe) = (local.id, local.node.clone(), Stripe::default());
            let cached = Cached { id, node, thread, local: None, spare: None, stripe, used: true };
            Self::demote(self.hot[place].replace(Box::new(cached)));
        }
        self.hot[place].as_deref_mut().expect("it was found or added")
    }

    /// Drops what has not been used since the last sweep, if the next is due.
    fn sweep(&mut self) {
        if self.swept.get_or_insert_with(Instant::now).elapsed() < SWEEP_INTERVAL {
            return;
        }
        self.swept = None;
        // A state keeps the room that its largest call needed.
        self.spares.clear();
        let is_unused = |cached: &mut Box<Cached>| !std::mem::take(&mut cached.used);
        self.hot.iter_mut().for_each(|cached| drop(cached.take_if(is_unused)));
        self.engines.retain(|(_, thread)| {
            let unused: Vec<_> = thread.cold.lock().extract_if(is_unused).collect();
            drop(unused);
            !thread.cold.lock().is_empty()
                || self.hot.iter().flatten().any(|cached| Arc::ptr_eq(&cached.thread, thread))
        });
    }

    /// Drops this thread's part of an engine that is closing.
    pub(super) fn forget(engine: Id) {
        let _dropped = Self::with(|cache| {
            let (_, thread) = cache.engines.swap_remove(cache.engines.iter().position(|(id, _)| *id == engine)?);
            let hot = cache.hot.iter_mut().filter_map(|hot| hot.take_if(|cached| Arc::ptr_eq(&cached.thread, &thread)));
            Some(hot.collect::<Vec<_>>())
        });
    }

    #[inline]
    pub(super) fn take_state() -> Option<Box<CallState>> {
        Self::with(|cache| cache.spares.pop())
    }

    #[inline]
    pub(super) fn keep_state(state: Box<CallState>) {
        Self::with(|cache| (cache.spares.len() < MAX_SPARES).then(|| cache.spares.push(state)));
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.engines.iter().for_each(|(_, thread)| thread.clear());
    }
}

/// A call's reference to a resource. It comes from the thread's cache, and goes back to it when it is dropped.
pub(crate) struct LocalRef(Option<Arc<LocalResource>>);

impl LocalRef {
    #[inline]
    pub(crate) fn of(engine: &Arc<Engine>, node: &Arc<Node>) -> Self {
        Cache::with(|cache| cache.find(engine, node.hash, |cached| cached.id == node.id)?.lend())
            .unwrap_or_else(|| Self::open(engine, node))
    }

    #[inline]
    pub(crate) fn named(engine: &Arc<Engine>, name: Name<'_>, trust: Trust) -> Self {
        Self::cached(engine, name).unwrap_or_else(|| Self::of(engine, &engine.resolve(name, trust)))
    }

    /// The resource `name`, if this thread has called it since the last reload.
    #[inline]
    pub(crate) fn cached(engine: &Engine, name: Name<'_>) -> Option<Self> {
        let is_it = |cached: &Cached| cached.node.engine == engine.id && cached.node.name == name.text;
        Cache::with(|cache| cache.find(engine, name.hash, is_it)?.lend())
    }

    /// Caches the resource with its newest chain.
    #[cold]
    fn open(engine: &Arc<Engine>, node: &Arc<Node>) -> Self {
        let local = Arc::new(LocalResource::new(engine, node));
        Cache::with(|cache| {
            let cached = cache.find_or_add(&local);
            (cached.local, cached.spare) = (Some(local.clone()), None);
            Some(())
        });
        Self::counted(local)
    }

    fn counted(local: Arc<LocalResource>) -> Self {
        if Cache::with(|cache| cache.find_local(&local).map(|cached| increment(&cached.thread.uses.made))).is_none() {
            local.engine.threads.others.made.fetch_add(1, Ordering::Release);
        }
        Self(Some(local))
    }

    /// Counts an event on this thread's stripe. `label` is needed only to make the node of a new entrance.
    #[inline]
    pub(super) fn count(
        &self,
        now: Nanos,
        keys: &mut NodeKeys,
        event: Event,
        origin: Option<&Origin>,
        label: &dyn Fn() -> Option<Label>,
    ) {
        if Cache::with(|cache| cache.find_local(self)?.stripe.try_record(now, keys, event).then_some(())).is_none() {
            self.count_locked(&mut |stripe| stripe.record(&self.node.stats, now, keys, event, origin, label));
        }
    }

    #[cold]
    fn count_locked(&self, record: &mut dyn FnMut(&mut Stripe)) {
        let on_own_stripe = Cache::with(|cache| {
            let cached = cache.find_or_add(self);
            cached.used = true;
            record(&mut cached.stripe);
            cache.sweep();
            Some(())
        });
        if on_own_stripe.is_none() {
            let mut stripe = Stripe::default();
            record(&mut stripe);
            stripe.close(&self.node.stats);
        }
    }
}

impl Deref for LocalRef {
    type Target = LocalResource;

    #[inline]
    fn deref(&self) -> &LocalResource {
        self.0.as_deref().expect("it is only taken on drop")
    }
}

impl Clone for LocalRef {
    fn clone(&self) -> Self {
        Self::counted(self.0.clone().expect("it is only taken on drop"))
    }
}

impl Drop for LocalRef {
    #[inline]
    fn drop(&mut self) {
        let counted = Cache::with(|cache| {
            let cached = cache.find_local(self)?;
            increment(&cached.thread.uses.dropped);
            if cached.spare.is_none() && !self.engine.orphaned.load(Ordering::Relaxed) {
                cached.spare = self.0.take_if(|local| cached.local.as_ref().is_some_and(|own| Arc::ptr_eq(own, local)));
            }
            Some(())
        });
        if let Some(local) = self.0.take() {
            if counted.is_none() {
                local.engine.threads.others.dropped.fetch_add(1, Ordering::Release);
            }
            if local.engine.orphaned.load(Ordering::Relaxed) {
                local.engine.close_if_unused();
            }
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_drops_the_states_that_a_burst_left() {
        (0..300).for_each(|_| Cache::keep_state(Box::default()));
        CACHE.with_borrow_mut(|cache| {
            cache.sweep();
            assert_eq!(cache.spares.len(), MAX_SPARES);
            cache.swept = cache.swept.and_then(|swept| swept.checked_sub(SWEEP_INTERVAL));
            cache.sweep();
            assert!(cache.spares.is_empty());
        });
    }
}
