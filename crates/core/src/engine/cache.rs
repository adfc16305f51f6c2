//! Each thread's cache of resources, by which the usual call takes no lock and writes nothing that is shared.
//!
//! The [`HOT`] resources that a thread has called last are in a plain array. The rest are in a table under a lock, so
//! that the engine can free them when its `Sentinel` is dropped, even if the thread never runs again.

use std::{
    cell::RefCell,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use super::{
    CallState, Engine, LocalResource, Name, Node, Pooled, Trust,
    threads::{ThreadState, increment},
};
use crate::{
    base::{Id, Nanos, Origin},
    stats::{Event, Label, NodeKeys, Stripe},
};

pub(super) const HOT: usize = 64;
/// A thread drops what it has not used for between one and two of these.
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// The most states of ended calls that a thread keeps.
const MAX_SPARES: usize = 256;

thread_local! {
    static CACHE: RefCell<Cache> = const {
        let hot = [const { Hot { cached: None, spare: None } }; HOT];
        RefCell::new(Cache { hot, engines: Vec::new(), spares: Vec::new(), swept: None })
    };
}

pub(crate) struct Cache {
    /// By the hash of the name.
    hot: [Hot; HOT],
    engines: Vec<(Id, Arc<ThreadState>)>,
    #[expect(clippy::vec_box, reason = "a call is a pointer to its state")]
    spares: Vec<Box<CallState>>,
    /// The start of the current sweep interval, if it has started.
    swept: Option<Instant>,
}

struct Hot {
    cached: Option<Box<Cached>>,
    /// The state of the last call. It still points to its resource, so the next call changes no reference count.
    spare: Option<Box<CallState>>,
}

/// What one thread keeps for one resource.
pub(super) struct Cached {
    id: Id,
    pub(super) hash: u64,
    node: Arc<Node>,
    thread: Arc<ThreadState>,
    /// A thread that has only ended the resource's calls has none.
    local: Option<Arc<LocalResource>>,
    stripe: Stripe,
    /// Whether a bucket has turned over since the last sweep.
    used: bool,
}

impl Cached {
    pub(super) fn is_unused_since(&self, time: Nanos) -> bool {
        self.stripe.is_unused_since(time)
    }

    #[inline]
    fn current(&self) -> Option<&Arc<LocalResource>> {
        self.local.as_ref().filter(|local| local.is_current())
    }

    #[inline]
    fn is_named(&self, engine: &Engine, name: Name<'_>) -> bool {
        self.node.engine == engine.id && self.node.name == name.text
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
    fn find_hot(&mut self, local: &LocalResource) -> Option<&mut Cached> {
        self.hot[Self::place(local.hash)].cached.as_deref_mut().filter(|cached| cached.id == local.id)
    }

    /// Finds a resource, and exchanges it with the hot one in its place if it is cold.
    fn find(&mut self, engine: Id, hash: u64, is_it: impl Fn(&Cached) -> bool) -> Option<&mut Cached> {
        let place = &mut self.hot[Self::place(hash)].cached;
        if !place.as_deref().is_some_and(&is_it) {
            let (_, thread) = self.engines.iter().find(|(id, _)| *id == engine)?;
            let mut cold = thread.cold.lock();
            let (found, _) = cold.find_entry(hash, |cached| is_it(cached)).ok()?.remove();
            match place.replace(found) {
                Some(old) if Arc::ptr_eq(&old.thread, thread) => _ = cold.insert_unique(old.hash, old, |old| old.hash),
                old => Self::demote(old),
            }
        }
        place.as_deref_mut()
    }

    fn demote(cached: Option<Box<Cached>>) {
        if let Some(cached) = cached {
            cached.thread.clone().cold.lock().insert_unique(cached.hash, cached, |cached| cached.hash);
        }
    }

    fn find_or_add(&mut self, local: &LocalResource) -> &mut Cached {
        let (engine, place) = (&local.engine, Self::place(local.hash));
        if self.find(engine.id, local.hash, |cached| cached.id == local.id).is_none() {
            let known = self.engines.iter().find(|(id, _)| *id == engine.id).map(|(_, thread)| thread.clone());
            let thread = known.unwrap_or_else(|| self.engines.push_mut((engine.id, engine.threads.join())).1.clone());
            let (id, node, stripe) = (local.id, local.node.clone(), Stripe::default());
            let cached = Cached { id, hash: local.hash, node, thread, local: None, stripe, used: true };
            Self::demote(self.hot[place].cached.replace(Box::new(cached)));
        }
        self.hot[place].cached.as_deref_mut().expect("it was found or added")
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
        self.hot.iter_mut().for_each(|hot| drop((hot.spare.take(), hot.cached.take_if(is_unused))));
        self.engines.retain(|(_, thread)| {
            let unused: Vec<_> = thread.cold.lock().extract_if(is_unused).collect();
            drop(unused);
            !thread.cold.lock().is_empty()
                || self.hot.iter().flat_map(|hot| &hot.cached).any(|cached| Arc::ptr_eq(&cached.thread, thread))
        });
    }

    /// Drops the hot resources of `engine` that this thread has not used since `time`.
    pub(super) fn drop_unused(engine: Id, time: Nanos) {
        Self::with(|cache| {
            for Hot { cached, spare } in &mut cache.hot {
                if cached.take_if(|cached| cached.node.engine == engine && cached.is_unused_since(time)).is_some() {
                    *spare = None;
                }
            }
            cache.spares.retain(|state| state.local().is_current());
            Some(())
        });
    }

    /// Drops this thread's part of an engine that is closing.
    pub(super) fn forget(engine: Id) {
        Self::with(|cache| {
            cache.engines.retain(|(id, _)| *id != engine);
            cache.spares.retain(|state| state.local().engine.id != engine);
            for Hot { cached, spare } in &mut cache.hot {
                cached.take_if(|cached| cached.node.engine == engine);
                spare.take_if(|state| state.local().engine.id == engine);
            }
            Some(())
        });
    }
}

/// Finding a resource, and starting a call of it.
impl Cache {
    #[inline]
    pub(crate) fn call_of(engine: &Arc<Engine>, node: &Arc<Node>) -> Pooled {
        Self::call_hot(node.hash, |cached| cached.id == node.id)
            .unwrap_or_else(|| Self::call(Self::local_of(engine, node)))
    }

    #[inline]
    pub(crate) fn call_named(engine: &Arc<Engine>, name: Name<'_>, trust: Trust) -> Pooled {
        Self::call_hot_named(engine, name).unwrap_or_else(|| Self::call_cold_named(engine, name, trust))
    }

    fn call_cold_named(engine: &Arc<Engine>, name: Name<'_>, trust: Trust) -> Pooled {
        let mut call = Self::call(Self::local_named(engine, name, trust));
        if call.local().node.is_overflow() {
            call.name_overflow(name.text);
        }
        call
    }

    #[inline]
    pub(crate) fn call_hot_named(engine: &Engine, name: Name<'_>) -> Option<Pooled> {
        Self::call_hot(name.hash, |cached| cached.is_named(engine, name))
    }

    /// The fast path, for the resource that the thread has called last of those in its place.
    #[inline]
    fn call_hot(hash: u64, is_it: impl Fn(&Cached) -> bool) -> Option<Pooled> {
        Self::with(move |cache| {
            let Hot { cached, spare } = &mut cache.hot[Self::place(hash)];
            let cached = cached.as_deref().filter(|cached| is_it(cached))?;
            let local = cached.current()?;
            let state = spare.take_if(|state| std::ptr::eq(state.local(), &**local))?;
            increment(&cached.thread.uses.made);
            Some(Pooled(Some(state)))
        })
    }

    pub(super) fn call(local: Arc<LocalResource>) -> Pooled {
        let spare = Self::with(|cache| {
            increment(&cache.find_hot(&local)?.thread.uses.made);
            Some(cache.hot[Self::place(local.hash)].spare.take().or_else(|| cache.spares.pop()))
        });
        if spare.is_none() {
            local.engine.threads.others.made.fetch_add(1, Ordering::Release);
        }
        Pooled(Some(CallState::of(local, spare.flatten())))
    }

    /// The thread's view of `node` under the newest rules.
    pub(crate) fn local_of(engine: &Arc<Engine>, node: &Arc<Node>) -> Arc<LocalResource> {
        Self::with(|cache| cache.find(engine.id, node.hash, |cached| cached.id == node.id)?.current().cloned())
            .unwrap_or_else(|| {
                let local = Arc::new(LocalResource::new(engine, node));
                Self::with(|cache| cache.find_or_add(&local).local.replace(local.clone()));
                local
            })
    }

    pub(super) fn local_named(engine: &Arc<Engine>, name: Name<'_>, trust: Trust) -> Arc<LocalResource> {
        let is_it = |cached: &Cached| cached.is_named(engine, name) && !cached.node.is_removed();
        Self::with(|cache| cache.find(engine.id, name.hash, is_it)?.current().cloned())
            .unwrap_or_else(|| Self::local_of(engine, &engine.resolve(name, trust)))
    }

    /// Ends a call, and keeps its state for the thread's next one.
    pub(super) fn end(state: Box<CallState>) {
        let kept = if state.is_usual() { Self::keep_if(state, CallState::finish_untimed) } else { Err(state) };
        let Err(mut state) = kept else { return };
        // This may call listeners, which are free to make calls, so the cache is not held.
        state.finish();
        if let Err(mut state) = Self::keep_if(state, |_, _| true) {
            state.clear();
            Self::recycle_slowly(state);
        }
    }

    /// Keeps `state` if its resource is hot, there is room, and `try_end` can end its call.
    #[inline]
    fn keep_if(
        state: Box<CallState>,
        try_end: impl FnOnce(&mut CallState, &Stripe) -> bool,
    ) -> Result<(), Box<CallState>> {
        let mut state = Some(state);
        Self::with(|cache| {
            let call = state.as_mut()?;
            let Hot { cached, spare } = &mut cache.hot[Self::place(call.local().hash)];
            let cached = cached.as_ref().filter(|cached| cached.id == call.local().id && call.local().is_current())?;
            if !(spare.is_none() || cache.spares.len() < MAX_SPARES) || !try_end(call, &cached.stripe) {
                return None;
            }
            call.clear();
            increment(&cached.thread.uses.dropped);
            if spare.is_none() {
                *spare = state.take()
            } else {
                cache.spares.extend(state.take())
            }
            Some(())
        });
        state.map_or(Ok(()), Err)
    }

    fn recycle_slowly(state: Box<CallState>) {
        let local = state.local();
        if Self::with(|cache| cache.find_hot(local).map(|cached| increment(&cached.thread.uses.dropped))).is_none() {
            local.engine.threads.others.dropped.fetch_add(1, Ordering::Release);
        }
        if local.is_current() {
            Self::with(|cache| (cache.spares.len() < MAX_SPARES).then(|| cache.spares.push(state)));
        } else {
            // The last `Sentinel` may have been dropped while the call ran.
            local.engine.close_if_unused();
        }
    }
}

/// Counting events on the thread's stripe.
impl Cache {
    /// The fast path, which says whether it could count the event without a lock.
    #[inline]
    pub(super) fn try_count(local: &LocalResource, now: Nanos, keys: &mut NodeKeys, event: impl Fn() -> Event) -> bool {
        Self::with(move |cache| cache.find_hot(local)?.stripe.try_record(now, keys, event()).then_some(())).is_some()
    }

    /// `label` is needed only to make the node of a new entrance.
    pub(super) fn count(
        local: &LocalResource,
        now: Nanos,
        keys: &mut NodeKeys,
        event: Event,
        origin: Option<&Origin>,
        label: &dyn Fn() -> Option<Label>,
    ) {
        let stats = &local.node.stats;
        let on_own_stripe = Self::with(|cache| {
            let cached = cache.find_or_add(local);
            if !cached.stripe.try_record(now, keys, event) {
                cached.used = true;
                cached.stripe.record(stats, now, keys, event, origin, label);
                cache.sweep();
            }
            Some(())
        });
        if on_own_stripe.is_none() {
            let mut stripe = Stripe::default();
            stripe.record(stats, now, keys, event, origin, label);
            stripe.close(stats);
        }
        local.engine.keep_up(now);
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.engines.iter().for_each(|(_, thread)| thread.clear());
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::{base::Clock, engine::Registry, slots::Environment};

    #[test]
    fn a_sweep_drops_the_states_that_a_burst_left() {
        let engine = Arc::new(Engine::new(Environment::new(Clock::real(), 1), Registry::new(1, 1), None));
        drop(Vec::from_iter((0..300).map(|_| Cache::call_named(&engine, Name::new("burst"), Trust::Trusted))));
        CACHE.with_borrow_mut(|cache| {
            cache.sweep();
            assert_eq!(cache.spares.len(), MAX_SPARES);
            cache.swept = cache.swept.and_then(|swept| swept.checked_sub(SWEEP_INTERVAL));
            cache.sweep();
            assert!(cache.spares.is_empty());
        });
    }
}
