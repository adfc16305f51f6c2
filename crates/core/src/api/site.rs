//! A place in the code that always calls the same resource, as an annotated function does.

use std::sync::{Arc, Once, OnceLock, atomic::Ordering};

use super::{Call, Context, ResourceType, Sentinel, sentinel::ANY_RULES};
use crate::engine::{Cache, Engine, Name, Pooled, Trust};

/// Keeps a resource's name ready for each call, and no `Sentinel` alive. Keep it in a `static`.
#[derive(Debug)]
pub struct Site {
    name: OnceLock<Name<'static>>,
    find_name: fn() -> &'static str,
    resource_type: Option<ResourceType>,
}

impl Site {
    /// A site of the resource that `find_name` gives, which must always be the same.
    pub const fn new(find_name: fn() -> &'static str) -> Self {
        Self { name: OnceLock::new(), find_name, resource_type: None }
    }

    /// Sets the type that snapshots show.
    pub const fn with_type(mut self, resource_type: ResourceType) -> Self {
        self.resource_type = Some(resource_type);
        self
    }

    /// A call on the `Sentinel` of the enclosing context, or else the global one.
    #[inline]
    pub fn call<'a>(&self) -> Call<'a> {
        // Finding a resource may run listeners, which must be free to use the context.
        let cached =
            Context::with_engine(|engine| Cache::call_hot_named(engine, self.name()).ok_or_else(|| engine.clone()));
        self.typed(match cached {
            Some(found) => found.unwrap_or_else(|engine| self.find(&engine)),
            None => {
                let global = Sentinel::global_ref();
                if global.rules_version() == 0 && ANY_RULES.load(Ordering::Relaxed) {
                    warn_of_empty_global(self.name().text);
                }
                self.find(&global.engine)
            }
        })
    }

    /// A call on `sentinel`.
    #[inline]
    pub fn call_on<'a>(&self, sentinel: &Sentinel) -> Call<'a> {
        self.typed(self.find(&sentinel.engine))
    }

    #[inline]
    fn name(&self) -> Name<'static> {
        *self.name.get_or_init(|| Name::new((self.find_name)()))
    }

    #[inline]
    fn find(&self, engine: &Arc<Engine>) -> Pooled {
        Cache::call_named(engine, self.name(), Trust::Trusted)
    }

    #[inline]
    fn typed<'a>(&self, state: Pooled) -> Call<'a> {
        self.resource_type.iter().for_each(|resource_type| resource_type.set_on(&state.local().node));
        Call::new(state)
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
