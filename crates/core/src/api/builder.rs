//! The settings that are fixed when a [`Sentinel`] is made.

use std::{fmt, sync::Arc};

use super::{Listener, Sentinel, sentinel::GLOBAL};
use crate::{
    base::Clock,
    engine::{Engine, Registry},
    host::{MemorySampler, SystemSample, SystemSampler},
    slots::{Environment, Layout, Slot, Stage},
};

/// Makes a [`Sentinel`] with its own clock, slots, listeners or caps.
///
/// ```
/// use tower_sentinel_core::Sentinel;
///
/// Sentinel::builder().max_origins(1000).max_keys(100_000).install_global()?;
/// assert!(Sentinel::builder().install_global().is_err());
/// # Ok::<(), tower_sentinel_core::AlreadyInstalled>(())
/// ```
#[must_use = "a builder does nothing until `build` or `install_global`"]
pub struct Builder {
    clock: Option<Clock>,
    layout: Layout,
    listeners: Vec<Box<dyn Listener>>,
    sampler: SystemSampler,
    memory: MemorySampler,
    max_resources: usize,
    max_origins: usize,
    max_keys: usize,
    logs_callers: bool,
}

/// [`Builder::install_global`] came too late.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the global Sentinel already exists: install it once, before anything uses it")]
#[non_exhaustive]
pub struct AlreadyInstalled;

impl Builder {
    pub(super) fn new() -> Self {
        let (layout, listeners, sampler, memory) = Default::default();
        Self {
            clock: None,
            layout,
            listeners,
            sampler,
            memory,
            max_resources: 10_000,
            max_origins: 256,
            max_keys: 1_000_000,
            logs_callers: false,
        }
    }

    /// Sets the clock, usually to a [`ManualClock`](crate::ManualClock) or to `Clock::tokio()`.
    pub fn clock(mut self, clock: impl Into<Clock>) -> Self {
        self.clock = Some(clock.into());
        self
    }

    /// Adds a slot at `order`, which places it among the [built-in ones](Stage::order). Lower runs first.
    pub fn slot(mut self, order: i32, slot: impl Slot) -> Self {
        self.layout.add(order, slot);
        self
    }

    /// Removes a built-in slot. Its rules still load, and do nothing.
    pub fn remove_slot(mut self, stage: Stage) -> Self {
        self.layout.remove(stage);
        self
    }

    /// Puts `slot` in place of a built-in one.
    pub fn replace_slot(self, stage: Stage, slot: impl Slot) -> Self {
        self.remove_slot(stage).slot(stage.order(), slot)
    }

    /// Adds a listener.
    pub fn listener(mut self, listener: impl Listener) -> Self {
        self.listeners.push(Box::new(listener));
        self
    }

    /// Replaces the source of load and CPU usage. It is called at most once a second, and only for rules that need it.
    pub fn system_sampler(mut self, mut sample: impl FnMut() -> SystemSample + Send + 'static) -> Self {
        self.sampler = SystemSampler::new(move |_| sample());
        self
    }

    /// Replaces the source of the share of memory in use, from 0 to 1, such as with the allocator's own count.
    ///
    /// It is called at most ten times a second, and only for flow rules with `memory`. `None` lowers no threshold.
    pub fn memory_sampler(mut self, sample: impl FnMut() -> Option<f64> + Send + 'static) -> Self {
        self.memory = MemorySampler::new(sample);
        self
    }

    /// Caps the resources that no rule names. The default is 10,000.
    ///
    /// Names beyond the cap are counted together as `__overflow__`, and stay under system and regex rules. A name
    /// that only a rule brought past the cap is dropped by the first load after both the rule and its callers are gone.
    pub fn max_resources(mut self, cap: usize) -> Self {
        self.max_resources = cap;
        self
    }

    /// Caps the origins that have statistics of their own on one resource. The default is 256.
    ///
    /// The others are counted together as `__overflow__`. Limits for each origin hold all the same.
    pub fn max_origins(mut self, cap: usize) -> Self {
        self.max_origins = cap;
        self
    }

    /// Caps the origins or values for which one rule keeps state. The default is a million, which takes about 32 MiB.
    ///
    /// At the cap, the keys that have been refused least, and have used least, are forgotten first.
    pub fn max_keys(mut self, cap: usize) -> Self {
        self.max_keys = cap;
        self
    }

    /// Puts the text of origins, keys and items' values in `tracing` events. By default they have a short
    /// [digest](crate::rules::redact), since such a text may be a secret.
    pub fn log_callers(mut self) -> Self {
        self.logs_callers = true;
        self
    }

    /// Makes the `Sentinel`.
    pub fn build(self) -> Sentinel {
        let env = Environment::new(self.clock.unwrap_or_else(Clock::real), self.max_keys);
        let env = Environment {
            layout: self.layout,
            sampler: Arc::new(self.sampler),
            memory: Arc::new(self.memory),
            logs_callers: self.logs_callers,
            ..env
        };
        let observer = (!self.listeners.is_empty()).then(|| Box::new(self.listeners) as _);
        Sentinel::from_engine(Arc::new(Engine::new(env, Registry::new(self.max_resources, self.max_origins), observer)))
    }

    /// Makes the `Sentinel`, as the one that [`Sentinel::global`] returns.
    pub fn install_global(self) -> Result<Sentinel, AlreadyInstalled> {
        let sentinel = self.build();
        GLOBAL.set(sentinel.clone()).map(|()| sentinel).map_err(|_| AlreadyInstalled)
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("clock", &self.clock).finish_non_exhaustive()
    }
}
