//! Watching a request's body, so that a caller who sends it slowly, or breaks it off, opens no breaker.

use std::{
    any::Any,
    fmt, mem,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    task::{Context, Poll},
};

use futures::task::AtomicWaker;
use http::{
    Method, Version,
    header::{CONTENT_LENGTH, TRANSFER_ENCODING},
    request::Parts,
};
use http_body::{Body, Frame, SizeHint};

use crate::grpc;

/// A body this small is sent with its head, in TCP's first flight.
const SMALL: u64 = 16 << 10;

/// What a request's body tells the future of its response. The two may be polled by different tasks.
#[derive(Default)]
pub(crate) struct Upload {
    is_waiting: AtomicBool,
    is_broken: AtomicBool,
    /// Whether the future is parked, and so must be woken to see a change.
    is_parked: AtomicBool,
    /// The address of the data of the waker with which the body was last polled.
    reader: AtomicUsize,
    future: AtomicWaker,
    /// The body is of a type that cannot be wrapped.
    is_unseen: bool,
}

impl Upload {
    /// Wraps `body`, unless it is empty.
    pub(crate) fn watch<B: Body + Default>(body: &mut B, wrap: fn(RequestBody<B>) -> B) -> Option<Arc<Self>> {
        (!body.is_end_stream()).then(|| {
            let upload = Arc::<Self>::default();
            *body = wrap(RequestBody { inner: mem::take(body), upload: upload.clone() });
            upload
        })
    }

    /// Watches the body of a request of any type, if that is axum's, as it is in a proxy.
    pub(crate) fn watch_request(_request: &mut dyn Any) -> Option<Arc<Self>> {
        #[cfg(feature = "axum")]
        return Self::watch(_request.downcast_mut::<http::Request<_>>()?.body_mut(), axum_core::body::Body::new);
        #[cfg(not(feature = "axum"))]
        None
    }

    pub(crate) fn before_poll(&self, cx: &Context<'_>) {
        self.is_parked.store(false, SeqCst);
        // A future that reads the body itself, and still waits for it, will poll it again. One that has moved on must not be excused.
        if self.reader.load(SeqCst) == cx.waker().data().addr() {
            self.is_waiting.store(false, SeqCst);
        }
    }

    /// Whether the service is waiting for the caller. The task is woken when that changes.
    pub(crate) fn is_waiting(&self, cx: &Context<'_>) -> bool {
        self.future.register(cx.waker());
        self.is_parked.store(true, SeqCst);
        self.is_waiting.load(SeqCst)
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.is_broken.load(SeqCst)
    }

    pub(crate) fn is_unseen(&self) -> bool {
        self.is_unseen
    }

    fn set_waiting(&self, is_waiting: bool) {
        if self.is_waiting.swap(is_waiting, SeqCst) != is_waiting && self.is_parked.load(SeqCst) {
            self.future.wake();
        }
    }
}

/// Gives `None` for a body of another type than its own, and no upload for one that is empty.
type Wrap = dyn Fn(&mut dyn Any) -> Option<Option<Arc<Upload>>> + Send + Sync;

/// Wraps request bodies of one type, without changing the type that the service gets.
#[derive(Clone)]
pub(crate) struct Uploads(Option<Arc<Wrap>>);

impl Uploads {
    pub(crate) fn of<B: Body + Default + 'static>(wrap: fn(RequestBody<B>) -> B) -> Self {
        Self(Some(Arc::new(move |body| Some(Upload::watch(body.downcast_mut()?, wrap)))))
    }

    /// Starts watching `body`, if the request has one. `inbound` is the head of a request that a caller has sent.
    #[inline]
    pub(crate) fn watch(&self, inbound: Option<&Parts>, body: &mut dyn Any) -> Option<Arc<Upload>> {
        let unseen =
            || inbound.is_some_and(is_large).then(|| Arc::new(Upload { is_unseen: true, ..Upload::default() }));
        self.0.as_ref().and_then(|wrap| wrap(body)).unwrap_or_else(unseen)
    }

    /// What a Layer watches unless it is told otherwise.
    pub(crate) fn usual() -> Self {
        #[cfg(feature = "axum")]
        return Self::of(axum_core::body::Body::new);
        #[cfg(not(feature = "axum"))]
        Self(None)
    }
}

/// Whether the head announces a body that is large or of unknown length. gRPC never gives a length, so it is left out.
fn is_large(head: &Parts) -> bool {
    match head.headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok()) {
        Some(length) => length > SMALL,
        None if head.version < Version::HTTP_2 => head.headers.contains_key(TRANSFER_ENCODING),
        None => {
            matches!(head.method, Method::POST | Method::PUT | Method::PATCH)
                && grpc::content_type(&head.headers).is_none()
        }
    }
}

/// A request's body that a Layer is watching. See [`HttpLayer::request_body`](crate::HttpLayer::request_body).
pub struct RequestBody<B> {
    inner: B,
    upload: Arc<Upload>,
}

impl<B: Body + Unpin> Body for RequestBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let polled = Pin::new(&mut self.inner).poll_frame(cx);
        if let Poll::Ready(Some(Err(_))) = polled {
            self.upload.is_broken.store(true, SeqCst);
        }
        self.upload.reader.store(cx.waker().data().addr(), SeqCst);
        self.upload.set_waiting(polled.is_pending());
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

impl<B> Drop for RequestBody<B> {
    fn drop(&mut self) {
        self.upload.set_waiting(false);
    }
}

impl<B> fmt::Debug for RequestBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestBody").finish_non_exhaustive()
    }
}
