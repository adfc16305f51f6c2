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
    Sentinel,
    base::{DEFAULT_ENTRANCE, Key, Origin},
    call::Record,
    engine::Engine,
    stats::Label,
};

thread_local! {
    static CURRENT: RefCell<Context> = const { RefCell::new(Context(None)) };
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
pub struct Context(pub(crate) Option<Box<Record>>);

/// What a context knows before it has an entry.
pub(crate) struct Root {
    engine: Arc<Engine>,
    entrance: SmolStr,
}

impl Context {
    pub(crate) fn new(engine: Arc<Engine>, entrance: &str) -> Self {
        let mut record = Record::blank();
        record.entrance = Key::entrance(entrance);
        record.root = Some(Arc::new(Root { engine, entrance: entrance.into() }));
        Self(Some(record))
    }

    /// The context of the running code. Outside any, it has the default entrance and no origin.
    pub fn current() -> Self {
        Self::with(Self::clone)
    }

    /// Sets the origin that calls inherit.
    #[must_use]
    pub fn with_origin(mut self, origin: impl Into<Origin>) -> Self {
        self.0.get_or_insert_with(Record::blank).origin = Some(origin.into()).filter(|origin| origin.named().is_some());
        self
    }

    /// The origin that calls inherit.
    pub fn origin(&self) -> Option<&Origin> {
        self.0.as_ref()?.origin.as_ref()?.named()
    }

    /// The `Sentinel` that made the context.
    pub fn sentinel(&self) -> Option<Sentinel> {
        self.engine().cloned().map(Sentinel::from_engine)
    }

    /// Runs `code` in this context.
    pub fn in_scope<R>(&mut self, code: impl FnOnce() -> R) -> R {
        struct Loan<'a>(&'a mut Option<Box<Record>>);

        impl Drop for Loan<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                Context::swap(self.0);
            }
        }

        Self::swap(&mut self.0);
        let _loan = Loan(&mut self.0);
        code()
    }

    /// Runs `future` in this context, on whichever threads poll it.
    pub fn scope<F: Future>(self, future: F) -> Scoped<F> {
        Scoped { future: Some(future), context: self }
    }

    #[inline]
    pub(crate) fn with<R>(read: impl Fn(&Self) -> R) -> R {
        CURRENT.try_with(|current| read(&current.borrow())).unwrap_or_else(|_| read(&Self(None)))
    }

    /// Reads the thread's context, if it has one.
    #[inline(always)]
    pub(crate) fn with_record(read: impl FnOnce(&Record)) {
        let _ = CURRENT.try_with(|current| current.borrow().0.as_deref().map(read));
    }

    #[inline]
    pub(crate) fn engine(&self) -> Option<&Arc<Engine>> {
        let record = self.0.as_ref()?;
        record.lane.as_ref().map(|lane| &lane.engine).or(record.root.as_ref().map(|root| &root.engine))
    }

    /// How a call that inherits this context's entrance is shown in the tree of `engine`.
    pub(crate) fn label(&self, engine: &Arc<Engine>) -> Option<Label> {
        match self.0.as_deref() {
            Some(Record { lane: Some(lane), entrance, .. }) => {
                let parent = Arc::ptr_eq(&lane.engine, engine).then(|| lane.node.name.clone());
                Some(Label { name: lane.node.stats.entrance_name(*entrance)?, parent })
            }
            Some(Record { root: Some(root), .. }) => Some(Label::new(&root.entrance, None)),
            _ => Some(Label::new(DEFAULT_ENTRANCE, None)),
        }
    }

    /// Exchanges `record` with the thread's context. A loan is moved there and back, so no reference count changes.
    #[inline(always)]
    pub(crate) fn swap(record: &mut Option<Box<Record>>) {
        // A thread that is shutting down has no context to set.
        let _ = CURRENT.try_with(|current| mem::swap(&mut current.borrow_mut().0, record));
    }
}

impl Clone for Context {
    fn clone(&self) -> Self {
        Self(self.0.as_deref().map(Record::to_context))
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let resource = self.0.as_ref().and_then(|record| record.lane.as_ref()).map(|lane| lane.node.name.as_str());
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
