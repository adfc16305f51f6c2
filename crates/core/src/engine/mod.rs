//! What is behind a [`Sentinel`](crate::Sentinel): its rules, its resources, each thread's cache of them, and the way
//! of a call through its chain.

mod cache;
mod call;
mod index;
mod local;
mod node;
mod registry;
mod resets;
mod review;
mod threads;
mod upkeep;

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
};

use arc_swap::ArcSwap;
use futures::channel::oneshot;
use smol_str::SmolStr;

pub(crate) use self::{
    cache::Cache,
    call::{Args, Bill, CallState, Charged, Decision, Entrance, Input, Pooled, Refused, Wait, settle},
    index::RuleIndex,
    local::LocalResource,
    node::{Name, Node},
    registry::{Registry, Trust},
};
use self::{resets::Resets, threads::Threads, upkeep::Upkeep};
use crate::{
    base::{AtomicU64, Exit, Hook, Id, Mutex, Nanos},
    chain::{CallInfo, Check},
    rules::{RuleError, RuleKind, Rules, Warned},
    slots::{BreakerEvent, CircuitBreaker, Environment, Pool},
};

/// Hears of calls and breakers, for the application's listeners.
pub(crate) trait Observer: Send + Sync {
    fn on_pass(&self, call: &CallInfo<'_>);
    /// The step may be a shadow rule's.
    fn on_refusal(&self, call: &CallInfo<'_>, refused: Refused);
    fn on_exit(&self, call: &CallInfo<'_>, exit: &Exit);
    fn on_breaker(&self, event: &BreakerEvent<'_>);
}

pub(crate) struct Engine {
    pub(crate) id: Id,
    pub(crate) enabled: AtomicBool,
    pub(crate) index: ArcSwap<RuleIndex>,
    /// That of `index`, which is cheaper to read here.
    pub(crate) rules_version: AtomicU64,
    /// Grows whenever threads' caches are outdated. Reading it is all that a reload costs a call.
    epoch: AtomicU64,
    pub(crate) registry: Registry,
    pub(crate) extensions: parking_lot::Mutex<Vec<Arc<dyn std::any::Any + Send + Sync>>>,
    pub(crate) env: Environment,
    observer: Option<Arc<Hook<dyn Observer>>>,
    pub(crate) reload_failures: AtomicU64,
    loading: Mutex<Warned>,
    pub(crate) resets: Resets,
    threads: Threads,
    upkeep: Upkeep,
    /// The pools of endpoints, by the name of their resource. The application owns them.
    pools: parking_lot::Mutex<BTreeMap<SmolStr, Vec<Weak<Pool>>>>,
    /// The `Sentinel` values alive.
    pub(crate) handles: AtomicUsize,
    /// Dropped at shutdown or with the last handle, which wakes those who wait for that.
    pub(crate) dependents: parking_lot::Mutex<Vec<oneshot::Sender<()>>>,
}

impl Engine {
    pub(crate) fn new(mut env: Environment, registry: Registry, observer: Option<Box<dyn Observer>>) -> Self {
        let observer = observer.map(Hook::new);
        if let Some(observer) = observer.clone() {
            env.on_breaker = Arc::new(move |event| _ = observer.with(|observer| observer.on_breaker(event)));
        }
        Self {
            id: registry.id,
            enabled: AtomicBool::new(true),
            index: ArcSwap::default(),
            rules_version: AtomicU64::new(0),
            epoch: AtomicU64::new(0),
            registry,
            extensions: parking_lot::Mutex::default(),
            env,
            observer,
            reload_failures: AtomicU64::new(0),
            loading: Mutex::new(Warned::default()),
            resets: Resets::default(),
            threads: Threads::default(),
            upkeep: Upkeep::default(),
            pools: parking_lot::Mutex::default(),
            handles: AtomicUsize::new(0),
            dependents: parking_lot::Mutex::default(),
        }
    }

    /// Replaces the rules by those that `change` makes of the old ones. It keeps those that are not of `kinds`.
    pub(crate) fn load(&self, kinds: &[RuleKind], change: impl FnOnce(&RuleIndex) -> Rules) -> Result<(), RuleError> {
        let mut loading = self.loading.lock();
        let old = self.index.load_full();
        let mut reviewed = loading.review(change(&old), kinds)?;
        let rules = reviewed.rules.drain();
        if rules.iter().eq(old.rules()) {
            drop(loading);
            reviewed.logged();
            return Ok(());
        }
        let index = Arc::new(RuleIndex::new(&self.env, rules, &old));
        self.index.store(index.clone());
        self.outdate_caches();
        self.rules_version.store(index.version, Ordering::Release);
        // Listeners hear of what follows, and may load rules in turn.
        drop((loading, old));
        reviewed.logged();
        // A call would do this for its own resource. Doing it now frees the state of rules that are gone.
        for node in self.registry.nodes() {
            node.compiled(&self.env, &index);
        }
        self.registry.prune(&self.index.load());
        index.free_retired();
        Ok(())
    }

    /// The node of `name`, which is made if there is room. Otherwise it is one that names beyond the cap share.
    pub(crate) fn resolve(&self, name: Name<'_>, trust: Trust) -> Arc<Node> {
        let now = self.env.clock.coarse_nanos();
        if self.registry.is_full_for(trust) {
            self.keep_up(now);
        }
        let is_kept = |overflow: &Node| {
            overflow
                .last_compiled()
                .is_some_and(|compiled| compiled.chain.steps.iter().any(|step| step.check.keeps(name.text, now)))
        };
        self.registry.resolve(&self.index.load(), name, trust, is_kept)
    }

    fn outdate_caches(&self) {
        self.epoch.fetch_add(1, Ordering::SeqCst);
    }

    pub(crate) fn set_enabled(&self, enabled: bool) {
        let pools = self.pools.lock();
        self.enabled.store(enabled, Ordering::Relaxed);
        pools.values().flatten().filter_map(Weak::upgrade).for_each(|pool| pool.set_enabled(enabled));
        self.outdate_caches();
    }

    pub(crate) fn add_pool(&self, pool: &Arc<Pool>) {
        let mut pools = self.pools.lock();
        pools.values_mut().for_each(|pools| pools.retain(|pool| pool.strong_count() > 0));
        pools.retain(|_, pools| !pools.is_empty());
        pool.set_enabled(self.enabled.load(Ordering::Relaxed));
        pools.entry(pool.resource().into()).or_default().push(Arc::downgrade(pool));
    }

    pub(crate) fn pools_of(&self, resource: &str) -> Vec<Arc<Pool>> {
        self.pools.lock().get(resource).into_iter().flatten().filter_map(Weak::upgrade).collect()
    }

    /// Has the breakers of `node`, or of the `unlisted` name that it stands for, refuse calls for `duration`.
    pub(crate) fn pause(&self, node: &Node, unlisted: Option<&str>, duration: Nanos) {
        if node.make_pausable() {
            self.outdate_caches();
        }
        let (compiled, clock) = (node.compiled(&self.env, &self.index.load()), &self.env.clock);
        let breakers: Vec<_> = compiled.breakers(clock, unlisted).filter(|breaker| !breaker.rule().shadow).collect();
        if !breakers.iter().any(CircuitBreaker::is_forced) {
            breakers.iter().for_each(|breaker| breaker.pause(clock.nanos().saturating_add(duration)));
        }
    }

    /// A `Sentinel` has been dropped.
    pub(crate) fn drop_handle(&self) {
        if self.handles.fetch_sub(1, Ordering::AcqRel) == 1 {
            // Each call that ends from now on looks whether it was the last.
            self.outdate_caches();
            self.stop_dependents();
            self.close_if_unused();
        }
    }

    pub(crate) fn stop_dependents(&self) {
        // A waker may do anything, so the senders are dropped outside the lock.
        let _dependents = std::mem::take(&mut *self.dependents.lock());
    }

    /// Frees what the engine owns, once no handle and no call is left.
    ///
    /// The engine itself is not dropped then, since an idle thread's cache still points to it. That is the price of
    /// calls that change no reference count. What stays is at most [`cache::HOT`] empty resources for each such thread.
    #[cold]
    fn close_if_unused(&self) {
        // A running call can make a new handle, so they are looked at again after the calls.
        let is_held = || self.handles.load(Ordering::Acquire) > 0;
        if is_held() || self.threads.has_calls() || is_held() {
            return;
        }
        self.threads.clear();
        Cache::forget(self.id);
        self.index.store(Arc::default());
        self.registry.close();
        self.env.unlisted.clear();
        self.env.cluster.close();
        self.env.layout.close();
        self.env.sampler.close();
        self.env.memory.close();
        drop(std::mem::take(&mut *self.extensions.lock()));
        self.observer.iter().for_each(|observer| observer.close());
    }
}
