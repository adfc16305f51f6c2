//! The service that the Layer makes.

use std::{
    fmt,
    task::{Context, Poll},
};

use http::{Request, Response};
use http_body::Body;
use tower::{Layer, Service};
use tower_sentinel_core::{Admission, Sentinel};

use super::{
    Framework, HttpLayer, Plain, Respond, ResponseFuture,
    admit::{Decision, Notes, Shared},
    future::{Extras, Queued, State},
    striped_arc::StripedArc,
};
use crate::{
    grpc,
    running::{Running, take_ready},
};

/// A service behind an [`HttpLayer`].
pub struct HttpService<S, F: Framework = Plain> {
    pub(super) inner: S,
    pub(super) shared: StripedArc<Shared<F>>,
}

impl<S> HttpService<S> {
    /// Puts `inner` under the rules of `sentinel`, with the default settings of [`HttpLayer`].
    pub fn new(inner: S, sentinel: Sentinel) -> Self {
        HttpLayer::new(sentinel).layer(inner)
    }
}

impl<S, F: Framework> HttpService<S, F> {
    inner_service_accessors!();
}

impl<S, F, ReqBody, ResBody> Service<Request<ReqBody>> for HttpService<S, F>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>> + Clone,
    F: Respond<ResBody>,
    S::Error: 'static,
    ReqBody: 'static,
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
        let (shared, mut notes) = (&self.shared, Notes::default());
        let (mut head, body) = request.into_parts();
        let decision = shared.decide(&mut head, &mut notes);
        let (is_inner, extras) = (notes.is_inner, Extras::new(shared, &head, notes));
        let state = match decision {
            Decision::Checked(Admission::Admitted(entry)) => {
                shared.note_admission(&mut head, Some(&entry), is_inner);
                return ResponseFuture::start(shared, &mut self.inner, head, body, entry, extras);
            }
            Decision::Checked(Admission::Blocked(blocked)) => State::refuse(shared, head, blocked),
            Decision::Checked(Admission::Waiting(waiting)) => {
                let (service, shared) = (take_ready(&mut self.inner), shared.clone());
                State::Queued { queued: Some(Box::new(Queued { waiting, service, head, body, shared, is_inner })) }
            }
            Decision::Invalid(fault) => {
                State::Answered { response: Some(fault.answer(grpc::content_type(&head.headers).cloned())) }
            }
            Decision::Pass => {
                shared.note_admission(&mut head, None, is_inner);
                State::Unchecked { future: self.inner.call(Request::from_parts(head, body)) }
            }
        };
        ResponseFuture { state, running: Running::default(), extras }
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
