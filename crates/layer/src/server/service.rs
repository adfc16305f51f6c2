//! The service that the Layer makes.

use std::{
    fmt, mem,
    sync::Arc,
    task::{Context, Poll},
};

use http::{Request, Response};
use http_body::Body;
use tower::Service;
use tower_sentinel_core::Admission;

use super::{
    Framework, Plain, Respond, ResponseFuture,
    admit::{Decision, Shared},
    answer::Answer,
    future::{Queued, State},
};
use crate::grpc;

/// A service behind an [`HttpLayer`](crate::HttpLayer).
pub struct HttpService<S, F: Framework = Plain> {
    inner: S,
    shared: Arc<Shared<F>>,
}

impl<S, F: Framework> HttpService<S, F> {
    pub(super) fn new(inner: S, shared: Arc<Shared<F>>) -> Self {
        Self { inner, shared }
    }
}

impl<S, F, ReqBody, ResBody> Service<Request<ReqBody>> for HttpService<S, F>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>> + Clone,
    F: Respond<ResBody>,
    ResBody: Body,
{
    type Response = Response<F::Body>;
    type Error = S::Error;
    type Future = ResponseFuture<S, ReqBody, F>;

    /// Reserves nothing: the decision is made in `call`, where the request is known.
    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        let (shared, mut lesson) = (&self.shared, None);
        let (mut head, body) = request.into_parts();
        ResponseFuture::new(match shared.decide(&mut head, &mut lesson) {
            Decision::Checked(Admission::Admitted(entry)) => {
                State::start(shared, &mut self.inner, Request::from_parts(head, body), entry, lesson)
            }
            Decision::Checked(Admission::Blocked(blocked)) => State::refuse(shared, head, blocked),
            Decision::Checked(Admission::Waiting(waiting)) => {
                // It is this instance that is ready, so it goes with the request and the clone stays.
                let clone = self.inner.clone();
                let (service, request) = (mem::replace(&mut self.inner, clone), Request::from_parts(head, body));
                State::queue(Queued { waiting, service, request, lesson, shared: shared.clone() })
            }
            Decision::Pass => State::pass(self.inner.call(Request::from_parts(head, body))),
            Decision::Invalid(fault) => Answer::Now(fault.answer(grpc::content_type(&head.headers).cloned())).into(),
        })
    }
}

impl<S: Clone, F: Framework> Clone for HttpService<S, F> {
    #[inline]
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), shared: self.shared.clone() }
    }
}

impl<S: fmt::Debug, F: Framework> fmt::Debug for HttpService<S, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpService").field("inner", &self.inner).finish_non_exhaustive()
    }
}
