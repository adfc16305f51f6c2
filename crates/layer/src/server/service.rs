//! The service that the Layer makes.

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use http::{Request, Response, request::Parts};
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

    #[inline]
    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        self.shared.mark_used();
        let (shared, mut notes) = (&*self.shared, Notes::default());
        let (mut head, body) = request.into_parts();
        let decision = shared.decide(&mut head, &mut notes);
        let extras = Extras::new(shared, &head, notes);
        // The future is large, so it is filled in where it stays.
        let mut future = ResponseFuture { state: State::Over, running: Running::default(), extras };
        if let Decision::Checked(Admission::Admitted(mut entry)) = decision {
            let (deadline, scope) = (Deadline::new(&entry, shared.settings.timeout), Scope::new(&mut entry));
            fill(&mut future.state, State::Running { future: self.inner.call(Request::from_parts(head, body)) });
            drop(scope);
            fill(&mut future.running, Running::until(deadline, entry));
        } else {
            self.not_admitted(&mut future, decision, head, body);
        }
        future
    }
}

impl<S: Clone, F: Framework> HttpService<S, F> {
    #[inline(never)]
    fn not_admitted<B>(&mut self, future: &mut ResponseFuture<S, B, F>, decision: Decision, head: Parts, body: B)
    where
        S: Service<Request<B>>,
    {
        future.state = match decision {
            Decision::Checked(Admission::Blocked(blocked)) => State::refuse(&self.shared, head, blocked),
            Decision::Checked(Admission::Waiting(waiting)) => {
                let (service, shared) = (take_ready(&mut self.inner), Arc::clone(&self.shared));
                State::Queued { queued: Some(Box::new(Queued { waiting, service, head, body, shared })) }
            }
            Decision::Invalid(fault) => {
                State::Answered { response: Some(fault.answer(grpc::content_type(&head.headers).cloned())) }
            }
            Decision::Checked(Admission::Admitted(_)) => unreachable!("the caller starts it"),
            Decision::Pass => State::Unchecked { future: self.inner.call(Request::from_parts(head, body)) },
        }
    }
}

/// Assigns to a place that owns nothing. A plain assignment would test that, and copy `value` once more meanwhile.
#[inline(always)]
fn fill<T>(place: &mut T, value: T) {
    std::mem::forget(std::mem::replace(place, value));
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
