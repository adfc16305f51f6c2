//! The body that keeps a call open while its response streams.

use std::{
    error::Error,
    fmt, io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tower::BoxError;

use crate::{grpc, open_call::OpenCall};

pin_project! {
    /// The body of a response that has been through a Layer. A stream keeps its call's concurrency slots until it ends,
    /// fails or is dropped.
    pub struct ResponseBody<B> {
        #[pin]
        inner: Option<B>,
        // The answer of the Layer itself, where there is no inner body.
        ready: Bytes,
        call: Option<Box<OpenCall>>,
    }
}

impl<B> ResponseBody<B> {
    #[inline]
    pub(crate) fn new(inner: B, call: Option<Box<OpenCall>>) -> Self {
        Self { inner: Some(inner), ready: Bytes::new(), call }
    }

    pub(crate) fn answer(ready: Bytes) -> Self {
        Self { inner: None, ready, call: None }
    }
}

impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::answer(Bytes::new())
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let mut this = self.project();
        if !this.ready.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(this.ready)))));
        }
        let Some(mut inner) = this.inner.as_mut().as_pin_mut() else { return Poll::Ready(None) };
        let Some(call) = this.call else { return inner.poll_frame(cx).map_err(BodyError::new) };
        let Poll::Ready(frame) = call.entry.in_scope(|| inner.as_mut().poll_frame(cx)) else {
            let (timed_out, is_grpc) = (ready!(call.poll_deadline(cx)), call.is_grpc);
            call.entry.in_scope(|| this.inner.set(None));
            this.call.take().into_iter().for_each(|mut call| call.entry.fail());
            // Clients know a timeout by the kind of an `io::Error`, which hides what it wraps but not that one's source.
            let error = || BodyError::new(io::Error::new(io::ErrorKind::TimedOut, BodyError::new(timed_out)));
            return Poll::Ready(Some(if is_grpc { Ok(Frame::trailers(grpc::timed_out())) } else { Err(error()) }));
        };
        // A server need not poll again after the last frame, so each way of ending is seen here.
        match &frame {
            Some(Ok(frame)) if frame.is_data() && !inner.is_end_stream() => call.note_progress(),
            Some(Ok(frame)) => this.call.take().into_iter().for_each(|call| call.end(frame.trailers_ref())),
            None => this.call.take().into_iter().for_each(|call| call.end(None)),
            Some(Err(_)) => this.call.take().into_iter().for_each(|mut call| call.entry.fail()),
        }
        Poll::Ready(frame).map_err(BodyError::new)
    }

    fn is_end_stream(&self) -> bool {
        self.ready.is_empty() && self.inner.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        match &self.inner {
            Some(inner) => inner.size_hint(),
            None => SizeHint::with_exact(self.ready.len() as u64),
        }
    }
}

impl<B> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody")
            .field("entry", &self.call.as_ref().map(|call| &call.entry))
            .finish_non_exhaustive()
    }
}

/// The error of a [`ResponseBody`]. Its source is the inner body's error, or else an `io::Error` of the kind `TimedOut`
/// whose own source is a [`TimedOut`](tower_sentinel_core::TimedOut).
#[derive(Debug)]
pub struct BodyError(BoxError);

impl BodyError {
    fn new(error: impl Into<BoxError>) -> Self {
        Self(error.into())
    }

    /// Takes its source out.
    pub fn into_inner(self) -> BoxError {
        self.0
    }
}

impl fmt::Display for BodyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Error for BodyError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.0)
    }
}
