//! The entrance, origin and current entry of the work in hand.
//!
//! A future owns its context and lends it to the thread for each poll, as `tracing` does with a span.

use std::{
    cell::RefCell,
    fmt, mem,
    pin::Pin,
    sync::Arc,
    task::{self, Poll},
};

use pin_project_lite::pin_project;
use smol_str::SmolStr;

use crate::{
    Origin, Sentinel,
    engine::{Engine, Lane},
    key::Key,
    stats::Label,
};

thread_local! {
    static CURRENT: RefCell<Context> = const { RefCell::new(Context::NONE) };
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
pub struct Context {
    pub(crate) frame: Frame,
    root: Option<Arc<Root>>,
}

/// The part of a context that an entry owns.
#[derive(Clone)]
pub(crate) struct Frame {
    pub(crate) lane: Option<Arc<Lane>>,
    pub(crate) entrance: Key,
    pub(crate) origin: Option<Origin>,
}

/// What a context knows before it has an entry.
struct Root {
    engine: Arc<Engine>,
    entrance: SmolStr,
}

impl Context {
    const NONE: Self = Self { frame: Frame { lane: None, entrance: Key::DEFAULT_ENTRANCE, origin: None }, root: None };

    pub(crate) fn new(engine: Arc<Engine>, entrance: &str) -> Self {
        Self {
            frame: Frame { entrance: Key::entrance(entrance), ..Self::NONE.frame },
            root: Some(Arc::new(Root { engine, entrance: entrance.into() })),
        }
    }

    pub(crate) fn of(frame: Frame) -> Self {
        Self { frame, root: None }
    }

    /// The context of the running code. Outside any, it has the default entrance and no origin.
    pub fn current() -> Self {
        Self::with(Self::clone)
    }

    /// Sets the origin that calls inherit.
    #[must_use]
    pub fn with_origin(mut self, origin: impl Into<Origin>) -> Self {
        self.frame.origin = Some(origin.into()).filter(|origin| origin.named().is_some());
        self
    }

    /// The origin that calls inherit.
    pub fn origin(&self) -> Option<&Origin> {
        self.frame.origin.as_ref()?.named()
    }

    /// The `Sentinel` that made the context.
    pub fn sentinel(&self) -> Option<Sentinel> {
        self.engine().cloned().map(Sentinel::from_engine)
    }

    /// Runs `code` in this context.
    pub fn in_scope<R>(&mut self, code: impl FnOnce() -> R) -> R {
        lend(self, |current| current, code)
    }

    /// Runs `future` in this context, on whichever threads poll it.
    pub fn scope<F: Future>(self, future: F) -> Scoped<F> {
        Scoped { future: Some(future), context: self }
    }

    #[inline]
    pub(crate) fn with<R>(read: impl Fn(&Self) -> R) -> R {
        CURRENT.try_with(|current| read(&current.borrow())).unwrap_or_else(|_| read(&Self::NONE))
    }

    #[inline]
    pub(crate) fn engine(&self) -> Option<&Arc<Engine>> {
        self.frame.lane.as_ref().map(|lane| &lane.engine).or(self.root.as_ref().map(|root| &root.engine))
    }

    /// How a call that inherits this context's entrance is shown in the tree of `engine`.
    pub(crate) fn label(&self, engine: &Arc<Engine>) -> Option<Label> {
        match (&self.frame.lane, &self.root) {
            (Some(lane), _) => {
                let parent = Arc::ptr_eq(&lane.engine, engine).then(|| lane.node.name.clone());
                Some(Label { name: lane.node.stats.entrance_name(self.frame.entrance)?, parent })
            }
            (None, Some(root)) => Some(Label::new(&root.entrance, None)),
            (None, None) => Some(Label::new(crate::stats::DEFAULT_ENTRANCE, None)),
        }
    }
}

impl Frame {
    /// Runs `code` with this frame as the thread's own. It is moved there and back, so no reference count changes.
    #[inline]
    pub(crate) fn in_scope<R>(&mut self, code: impl FnOnce() -> R) -> R {
        lend(self, |current| &mut current.frame, code)
    }
}

#[inline]
fn lend<T, P: Fn(&mut Context) -> &mut T, R>(value: &mut T, place: P, code: impl FnOnce() -> R) -> R {
    struct Lent<'a, T, P: Fn(&mut Context) -> &mut T>(&'a mut T, P);

    impl<T, P: Fn(&mut Context) -> &mut T> Lent<'_, T, P> {
        #[inline]
        fn swap(&mut self) {
            // A thread that is shutting down has no context to set.
            let _ = CURRENT.try_with(|current| mem::swap(self.1(&mut current.borrow_mut()), self.0));
        }
    }

    impl<T, P: Fn(&mut Context) -> &mut T> Drop for Lent<'_, T, P> {
        #[inline]
        fn drop(&mut self) {
            self.swap();
        }
    }

    let mut lent = Lent(value, place);
    lent.swap();
    code()
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let resource = self.frame.lane.as_ref().map(|lane| lane.node.name.as_str());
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
