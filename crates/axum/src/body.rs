//! Telling a body that is in memory from a stream of known length.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker},
};

use axum::body::{Body, Bytes, HttpBody};
use http_body::{Frame, SizeHint};

type Polled = Option<Result<Frame<Bytes>, axum::Error>>;

/// Reads the first frame of a body of known length. If that is all of it, the call ends here, and not when it is sent.
pub(crate) fn read_ahead(mut rest: Body) -> Body {
    let Some(length) = rest.size_hint().exact() else { return rest };
    // A body that is not ready is polled again by the server, with a real waker.
    match Pin::new(&mut rest).poll_frame(&mut Context::from_waker(Waker::noop())) {
        Poll::Pending => rest,
        Poll::Ready(Some(Ok(frame))) if frame.is_data() && rest.is_end_stream() => {
            frame.into_data().unwrap_or_default().into()
        }
        Poll::Ready(first) => Body::new(Begun { first: Some(first), length, rest }),
    }
}

struct Begun {
    first: Option<Polled>,
    length: u64,
    rest: Body,
}

impl HttpBody for Begun {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled> {
        self.first.take().map_or_else(|| Pin::new(&mut self.rest).poll_frame(cx), Poll::Ready)
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_none() && self.rest.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.first.is_some() { SizeHint::with_exact(self.length) } else { self.rest.size_hint() }
    }
}
