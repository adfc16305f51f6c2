//! The service that the Layer makes.

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use http::{Request, Response};
use http_body::Body;
use tower::Service;
use tower_sentinel_core::{__private::Scope, Admission};

use super::{
    Framework, Plain, Respond, ResponseFuture,
    admit::{Decision, Notes, Shared},
    future::{Extras, Queued, State},
    handle::Handle,
};
use crate::{
    grpc,
    running::{Deadline, Running, take_ready},
};

/// A service behind an [`HttpLayer`](crate::HttpLayer).
pub struct HttpService<S, F: Framework = Plain> {
    inner: S,
    shared: Handle<Shared<F>>,
}

impl<S, F: Framework> HttpService<S, F> {
    pub(super) fn new(inner: S, shared: Arc<Shared<F>>) -> Self {
        Self { inner, shared: Handle::new(shared) }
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

    // Inlined, it would build its large future aside and then copy it.
    #[inline(never)]
    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        self.shared.mark_used();
        let (shared, mut notes) = (&*self.shared, Notes::default());
        let (mut head, body) = request.into_parts();
        let decision = shared.decide(&mut head, &mut notes);
        let extras = Extras::new(shared, &head, notes);
        match decision {
            Decision::Checked(Admission::Admitted(mut entry)) => {
                let deadline = Deadline::new(&entry, shared.settings.timeout);
                let future = {
                    let _scope = Scope::new(&mut entry);
                    self.inner.call(Request::from_parts(head, body))
                };
                ResponseFuture::started(future, Running::until(deadline, entry), extras)
            }
            Decision::Checked(Admission::Blocked(blocked)) => {
                ResponseFuture::new(State::refuse(shared, head, blocked), extras)
            }
            Decision::Checked(Admission::Waiting(waiting)) => {
                let service = take_ready(&mut self.inner);
                let queued = Some(Box::new(Queued { waiting, service, head, body, shared: shared.clone() }));
                ResponseFuture::new(State::Queued { queued }, extras)
            }
            Decision::Pass => {
                ResponseFuture::new(State::Unchecked { future: self.inner.call(Request::from_parts(head, body)) }, None)
            }
            Decision::Invalid(fault) => {
                let response = Some(fault.answer(grpc::content_type(&head.headers).cloned()));
                ResponseFuture::new(State::Answered { response }, None)
            }
        }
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
