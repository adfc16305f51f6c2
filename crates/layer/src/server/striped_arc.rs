//! An `Arc` that threads clone without writing one reference count.
//!
//! axum clones a service twice for each request. With a plain `Arc`, the Layer costs about twice as much on two threads.

use std::{
    array,
    ops::Deref,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicUsize, Ordering},
    },
};

const STRIPES: usize = 16;

thread_local! {
    static STRIPE: usize = {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        NEXT.fetch_add(1, Ordering::Relaxed) % STRIPES
    };
}

/// A clone counts on its thread's stripe while an [owner](Self::owner) is left, and after that on its original's.
pub(super) struct StripedArc<T> {
    stripe: Arc<Stripe<T>>,
    /// Only an owner has these.
    all: Option<Arc<[Arc<Stripe<T>>; STRIPES]>>,
}

// Aligned, so that its reference count has a cache line to itself.
#[repr(align(64))]
struct Stripe<T>(Arc<Whole<T>>);

struct Whole<T> {
    value: T,
    stripes: OnceLock<[Weak<Stripe<T>>; STRIPES]>,
}

impl<T> StripedArc<T> {
    /// The first owner.
    pub(super) fn new(value: T) -> Self {
        let whole = Arc::new(Whole { value, stripes: OnceLock::new() });
        let all = array::from_fn(|_| Arc::new(Stripe(whole.clone())));
        whole.stripes.get_or_init(|| all.each_ref().map(Arc::downgrade));
        Self { stripe: all[0].clone(), all: Some(Arc::new(all)) }
    }

    /// A clone that keeps all the stripes, if this one does. It is for what lasts, since owners share one count.
    pub(super) fn owner(&self) -> Self {
        Self { stripe: self.stripe.clone(), all: self.all.clone() }
    }
}

impl<T> Clone for StripedArc<T> {
    #[inline]
    fn clone(&self) -> Self {
        let own = self.stripe.0.stripes.get().and_then(|stripes| stripes[STRIPE.with(|index| *index)].upgrade());
        Self { stripe: own.unwrap_or_else(|| self.stripe.clone()), all: None }
    }
}

impl<T> Deref for StripedArc<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.stripe.0.value
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn the_value_lasts_exactly_as_long_as_any_clone() {
        let value = Arc::new(7);
        let owner = StripedArc::new(value.clone());
        let on_another_thread = |arc: &StripedArc<Arc<i32>>| thread::scope(|scope| scope.spawn(|| arc.clone()).join());
        let first = on_another_thread(&owner.owner()).unwrap();
        drop(owner);
        let second = on_another_thread(&first).unwrap();
        drop(first);
        assert_eq!((**second, Arc::strong_count(&value)), (7, 2));
        drop(second);
        assert_eq!(Arc::strong_count(&value), 1);
    }
}
