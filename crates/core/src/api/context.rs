//! The entrance, origin and current entry of the work in hand.
//!
//! A future owns its context and lends it to the thread for each poll, as `tracing` does with a span.

use std::{
    cell::RefCell,
    fmt,
    mem::{self, ManuallyDrop},
    pin::Pin,
    sync::Arc,
    task::{self, Poll},
    thread,
};

use pin_project_lite::pin_project;
use smol_str::SmolStr;

use super::Sentinel;
use crate::{
    base::{DEFAULT_ENTRANCE, Key, Nanos, Origin, Outcome},
    engine::{CallState, Engine, LocalResource, Node, Pooled},
    stats::Label,
};

thread_local! {
    /// It holds only what is on loan, so it needs no destructor, and works until the very end of the thread.
    static CURRENT: RefCell<ManuallyDrop<Current>> =
        const { RefCell::new(ManuallyDrop::new(Current { entry: None, context: None })) };
}

const NEVER_DESTROYED: &str = "it has no destructor";

/// What the running code has been lent. If there are both, the entry is the inner one.
struct Current {
    entry: Option<Box<CallState>>,
    context: Option<Box<Inherited>>,
}

/// The entrance and origin that calls inherit, and the entry that they are nested in.
///
/// The Layers, the macro and [`run`](crate::Resource::run) set it for the work that they guard. A spawned task starts
/// with none, so hand it over:
///
/// ```
/// # async fn example() {
/// # async fn send_receipt() {}
/// use tower_sentinel_core::Context;
///
/// tokio::spawn(Context::current().scope(send_receipt()));
/// # }
/// ```
#[derive(Clone)]
pub struct Context(Option<Box<Inherited>>);

#[derive(Clone)]
struct Inherited {
    sentinel: Option<Sentinel>,
    entrance: Key,
    parent: Parent,
    origin: Option<Origin>,
    tier: SmolStr,
}

/// What calls are shown under in the call tree.
#[derive(Clone)]
enum Parent {
    Entrance(SmolStr),
    Resource(Arc<Node>),
}

impl Context {
    pub(super) fn new(sentinel: Option<Sentinel>, entrance: &str) -> Self {
        let (entrance, parent) = (Key::entrance(entrance), Parent::Entrance(entrance.into()));
        Self(Some(Box::new(Inherited { sentinel, entrance, parent, origin: None, tier: SmolStr::default() })))
    }

    pub(super) fn of(entry: &CallState) -> Self {
        let LocalResource { engine, node, .. } = entry.local();
        let (sentinel, parent) = (Some(Sentinel::from_engine(engine.clone())), Parent::Resource(node.clone()));
        Self(Some(Box::new(Inherited {
            sentinel,
            entrance: entry.entrance,
            parent,
            origin: entry.origin.clone(),
            tier: entry.tier.as_str().into(),
        })))
    }

    /// The context of the running code. Outside any, it has the default entrance and no origin.
    pub fn current() -> Self {
        Current::with(|current| current.entry.as_deref().map_or_else(|| Self(current.context.clone()), Self::of))
    }

    /// Sets the origin that calls inherit, with no tier.
    #[must_use]
    pub fn with_origin(self, origin: impl Into<Origin>) -> Self {
        let mut this = if self.0.is_some() { self } else { Self::new(None, DEFAULT_ENTRANCE) };
        let origin = Some(origin.into()).filter(|origin| origin.named().is_some());
        this.0
            .iter_mut()
            .for_each(|inherited| (inherited.origin, inherited.tier) = (origin.clone(), SmolStr::default()));
        this
    }

    /// The origin that calls inherit.
    pub fn origin(&self) -> Option<&Origin> {
        self.0.as_ref()?.origin.as_ref()?.named()
    }

    /// The `Sentinel` that made the context.
    pub fn sentinel(&self) -> Option<Sentinel> {
        self.0.as_ref()?.sentinel.clone()
    }

    /// Runs `code` in this context.
    pub fn in_scope<R>(&mut self, code: impl FnOnce() -> R) -> R {
        struct Swapped<'a> {
            entry: Option<Box<CallState>>,
            context: &'a mut Option<Box<Inherited>>,
        }

        impl Swapped<'_> {
            fn swap(&mut self) {
                Current::with_mut(|current| {
                    mem::swap(&mut current.entry, &mut self.entry);
                    mem::swap(&mut current.context, self.context);
                });
            }
        }

        impl Drop for Swapped<'_> {
            fn drop(&mut self) {
                self.swap();
            }
        }

        let mut swapped = Swapped { entry: None, context: &mut self.0 };
        swapped.swap();
        code()
    }

    /// Runs `future` in this context, on whichever threads poll it.
    pub fn scope<F: Future>(self, future: F) -> Scoped<F> {
        Scoped { future: Some(future), context: self }
    }

    /// Whether the running code has a context.
    #[inline]
    pub(super) fn is_set() -> bool {
        Current::with(|current| current.entry.is_some() || current.context.is_some())
    }

    /// Gives `call` the entrance of the running code, and its origin unless the call `has_own_origin`.
    pub(super) fn pass_on(call: &mut CallState, has_own_origin: bool) {
        Current::with(|current| {
            let of_entry = current.entry.as_deref().map(|entry| (entry.entrance, &entry.origin, &*entry.tier));
            let of_context =
                || current.context.as_deref().map(|context| (context.entrance, &context.origin, &*context.tier));
            if let Some((entrance, origin, tier)) = of_entry.or_else(of_context) {
                call.entrance = entrance;
                if !has_own_origin {
                    call.origin.clone_from(origin);
                    if !tier.is_empty() && call.tier.is_empty() {
                        call.tier.push_str(tier);
                    }
                }
            }
        });
    }

    /// Gives `read` the engine of the running code's context, if it has one.
    #[inline]
    pub(super) fn with_engine<R>(read: impl FnOnce(&Arc<Engine>) -> R) -> Option<R> {
        Current::with(|current| match &current.entry {
            Some(entry) => Some(read(&entry.local().engine)),
            None => Some(read(&current.context.as_ref()?.sentinel.as_ref()?.engine)),
        })
    }

    /// How a call that inherits the running code's entrance is shown in the tree of `engine`.
    pub(super) fn label(engine: &Engine) -> Option<Label> {
        let under = |node: &Node, entrance| {
            Some(Label::new(&node.stats.entrance_name(entrance)?, (node.engine == engine.id).then_some(&node.name)))
        };
        Current::with(|current| match (&current.entry, current.context.as_deref()) {
            (Some(entry), _) => under(&entry.local().node, entry.entrance),
            (None, Some(Inherited { parent: Parent::Resource(node), entrance, .. })) => under(node, *entrance),
            (None, Some(Inherited { parent: Parent::Entrance(name), .. })) => Some(Label::new(name, None)),
            (None, None) => Some(Label::new(DEFAULT_ENTRANCE, None)),
        })
    }
}

impl Context {
    /// A call made by the current entry must wait at an adaptive limit. Otherwise the entry's own limit would see that
    /// queue too, and shed calls that do not need what is scarce, such as cache hits.
    pub(super) fn hand_over() {
        let mut entry = None;
        Current::with_mut(|current| entry = current.entry.take());
        entry.iter_mut().for_each(|entry| entry.free_permits());
        Current::with_mut(|current| current.entry = entry);
    }
}

impl Current {
    #[inline]
    fn with<R>(read: impl FnOnce(&Self) -> R) -> R {
        CURRENT.try_with(|current| read(&current.borrow())).expect(NEVER_DESTROYED)
    }

    #[inline]
    fn with_mut(change: impl FnOnce(&mut Self)) {
        CURRENT.try_with(|current| change(&mut current.borrow_mut())).expect(NEVER_DESTROYED);
    }
}

/// Makes an entry the thread's context until this is dropped. Its state is moved there and back, so nothing is copied.
pub(super) struct Loan<'a> {
    entry: &'a mut Pooled,
    was_panicking: bool,
    /// When the loan began, if a check wants to know for how long the call keeps its thread.
    since: Option<Nanos>,
}

impl<'a> Loan<'a> {
    #[inline]
    pub(super) fn new(entry: &'a mut Pooled) -> Self {
        let since = entry.begin_poll();
        Current::with_mut(|current| mem::swap(&mut current.entry, &mut entry.0));
        Self { entry, was_panicking: thread::panicking(), since }
    }
}

impl Drop for Loan<'_> {
    #[inline]
    fn drop(&mut self) {
        Current::with_mut(|current| mem::swap(&mut current.entry, &mut self.entry.0));
        if let Some(since) = self.since {
            self.entry.end_poll(since);
        }
        if thread::panicking() && !self.was_panicking {
            self.entry.set_outcome(Outcome::Failure);
        }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parent = self.0.as_ref().map(|inherited| &inherited.parent);
        let resource = if let Some(Parent::Resource(node)) = parent { Some(node.name.as_str()) } else { None };
        f.debug_struct("Context").field("resource", &resource).field("origin", &self.origin()).finish_non_exhaustive()
    }
}

pin_project! {
    /// The future of [`Context::scope`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct Scoped<F> {
        #[pin]
        future: Option<F>,
        context: Context,
    }

    impl<F> PinnedDrop for Scoped<F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            this.context.in_scope(|| this.future.set(None));
        }
    }
}

impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let future = this.future.as_pin_mut().expect("the future is only taken on drop");
        this.context.in_scope(|| future.poll(cx))
    }
}
