//! A place in the code that always calls the same resource, as an annotated function does.

use std::sync::{
    Arc, Once,
    atomic::{AtomicU64, Ordering},
};

use crate::{
    Call, Context, ResourceType, Sentinel,
    call::Pooled,
    engine::{Engine, Lane, Table},
    sentinel::ANY_RULES,
};

/// Finds a resource without a look-up by name, and without keeping any `Sentinel` alive. Keep it in a `static`.
#[derive(Debug)]
pub struct Site {
    /// The id of the engine that was used last, then the number of its node.
    last: AtomicU64,
    name: fn() -> &'static str,
    resource_type: Option<ResourceType>,
}

impl Site {
    /// A site of the resource that `name` gives, which must always be the same.
    pub const fn new(name: fn() -> &'static str) -> Self {
        Self { last: AtomicU64::new(0), name, resource_type: None }
    }

    /// Sets the type that snapshots show.
    pub const fn with_type(mut self, resource_type: ResourceType) -> Self {
        self.resource_type = Some(resource_type);
        self
    }

    /// A call on the `Sentinel` of the enclosing context, or else the global one.
    #[inline]
    pub fn call<'a>(&self) -> Call<'a> {
        let cached =
            Context::with(|context| context.engine().map(|engine| self.cached(engine).ok_or_else(|| engine.clone())));
        Call::new(match cached {
            Some(Ok(record)) => record,
            Some(Err(engine)) => self.resolve(&engine),
            None => {
                let global = Sentinel::global_ref();
                if global.rules_version() == 0 && ANY_RULES.load(Ordering::Relaxed) {
                    warn_of_empty_global((self.name)());
                }
                self.cached(&global.engine).unwrap_or_else(|| self.resolve(&global.engine))
            }
        })
    }

    /// A call on `sentinel`.
    #[inline]
    pub fn call_on<'a>(&self, sentinel: &Sentinel) -> Call<'a> {
        Call::new(self.cached(&sentinel.engine).unwrap_or_else(|| self.resolve(&sentinel.engine)))
    }

    #[inline(always)]
    fn cached(&self, engine: &Engine) -> Option<Pooled> {
        let last = self.last.load(Ordering::Relaxed);
        if last >> 32 == u64::from(engine.id) { Table::call(last as u32) } else { None }
    }

    #[cold]
    fn resolve(&self, engine: &Arc<Engine>) -> Pooled {
        let node = &engine.registry.resolve(engine, (self.name)());
        // A name beyond the cap may yet get a node of its own.
        if !node.is_overflow() {
            engine.registry.keep(node);
            self.last.store(u64::from(engine.id) << 32 | u64::from(node.number), Ordering::Relaxed);
            if let Some(resource_type) = self.resource_type {
                node.resource_type.store(resource_type as u8, Ordering::Relaxed);
            }
        }
        Lane::call(engine, node)
    }
}

#[cold]
fn warn_of_empty_global(resource: &str) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        tracing::warn!(
            target: "tower_sentinel",
            ?resource,
            "an annotated function ran outside any context, so it used the global Sentinel, which has no rules; load \
             them into `Sentinel::global()`, pass `sentinel = ..`, or hand the context over with `Context::scope`"
        );
    });
}
