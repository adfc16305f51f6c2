//! Keeping a call open while its response streams.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tower_sentinel_core::{Entry, Outcome};

use crate::classify::{AtEnd, Classified, Classifier};

/// A call whose response has started, and whose body has not ended.
pub(crate) struct OpenCall {
    entry: Entry,
    at_end: Option<AtEnd>,
}

impl OpenCall {
    /// Records what the head of `response` says of the call. Returns what to keep, unless the call is over.
    #[inline]
    pub(crate) fn new<B: Body>(
        mut entry: Entry,
        response: &mut Response<B>,
        classifier: &Classifier,
    ) -> Option<Box<Self>> {
        let length = response.body().size_hint().exact();
        let at_end = match classifier.classify(response, length.is_none_or(|length| length == 0)) {
            // A body of known length is nearly always in memory. That is worth checking only if a slot is at stake.
            Classified::Now(outcome) if length.is_some() && !entry.holds_place() || response.body().is_end_stream() => {
                entry.set_outcome(outcome);
                return None;
            }
            Classified::Now(outcome) => {
                entry.complete(outcome);
                None
            }
            Classified::AtEnd(at_end) if response.body().is_end_stream() => {
                entry.set_outcome(at_end(None));
                return None;
            }
            Classified::AtEnd(at_end) => {
                entry.stop_clock();
                Some(at_end)
            }
        };
        Some(Box::new(Self { entry, at_end }))
    }

    fn end(mut self, trailers: Option<&HeaderMap>) {
        if let Some(at_end) = self.at_end {
            self.entry.set_outcome(at_end(trailers));
        }
    }
}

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

impl<B: Body<Data = Bytes>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        if !this.ready.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(this.ready)))));
        }
        let Some(mut inner) = this.inner.as_pin_mut() else { return Poll::Ready(None) };
        let Some(call) = this.call else { return inner.poll_frame(cx) };
        let frame = ready!(call.entry.in_scope(|| inner.as_mut().poll_frame(cx)));
        // A server need not poll again after the last frame, so each way of ending is seen here.
        match &frame {
            Some(Ok(frame)) if frame.is_data() && !inner.is_end_stream() => {}
            Some(Ok(frame)) => this.call.take().into_iter().for_each(|call| call.end(frame.trailers_ref())),
            None => this.call.take().into_iter().for_each(|call| call.end(None)),
            Some(Err(_)) => this.call.take().into_iter().for_each(|mut call| call.entry.set_outcome(Outcome::Failure)),
        }
        Poll::Ready(frame)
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
