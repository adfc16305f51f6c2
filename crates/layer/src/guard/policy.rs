//! What a request means to the rules, and what its result does.

use std::fmt;

use http::Response;
use http_body::Body;
use tower::BoxError;
use tower_sentinel_core::{Call, Outcome, Resource, adapter::outcome_of_error};

use crate::{ResponseBody, classify::Classifier, open_call::OpenCall, upload::Upload};

/// Says which call a request is. A [`Resource`] does, and so does a function from the request to a [`Call`].
///
/// It is sealed: give such a function to [`GuardLayer::from_fn`](crate::GuardLayer::from_fn).
pub trait Describe<Request>: sealed::Describe<Request> {
    /// The call that `request` is.
    fn describe<'a>(&self, request: &'a Request) -> Call<'a>;
}

impl<Request> Describe<Request> for Resource {
    #[inline]
    fn describe<'a>(&self, _: &'a Request) -> Call<'a> {
        self.call()
    }
}

impl<Request, F: Fn(&Request) -> Call<'_>> Describe<Request> for F {
    #[inline]
    fn describe<'a>(&self, request: &'a Request) -> Call<'a> {
        self(request)
    }
}

/// Ends a call according to its result. A function from the result to an [`Outcome`] does.
///
/// It is sealed: give such a function to [`GuardLayer::outcome`](crate::GuardLayer::outcome).
pub trait Judge<T, Request = ()>: sealed::Judge<T> {
    /// What the caller gets in place of the response.
    type Response;

    /// Starts watching the request's body.
    #[doc(hidden)]
    fn watch(&self, _request: &mut Request) -> sealed::Watched {
        sealed::Watched(None)
    }

    /// Sets the outcome of `call`, and ends it or hands it to the response.
    #[doc(hidden)]
    fn judge(&self, result: Result<T, BoxError>, call: sealed::Answered<'_>) -> Result<Self::Response, BoxError>;
}

impl<T, Request, F: Fn(&Result<T, BoxError>) -> Outcome> Judge<T, Request> for F {
    type Response = T;

    fn judge(&self, result: Result<T, BoxError>, call: sealed::Answered<'_>) -> Result<T, BoxError> {
        call.0.finish().set_outcome(self(&result));
        result
    }
}

/// Counts every error as a failure, except one that a refusal further in has caused.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ErrorsAsFailures;

impl<T, Request> Judge<T, Request> for ErrorsAsFailures {
    type Response = T;

    #[inline]
    fn judge(&self, result: Result<T, BoxError>, call: sealed::Answered<'_>) -> Result<T, BoxError> {
        let outcome = result.as_ref().map_or_else(|error| outcome_of_error(&**error), |_| Outcome::Success);
        call.0.finish().set_outcome(outcome);
        result
    }
}

/// Judges HTTP and gRPC responses as an outbound [`HttpLayer`](crate::HttpLayer) does. See [`GuardLayer::http`](crate::GuardLayer::http).
#[derive(Clone)]
pub struct HttpFailures(pub(super) Classifier);

impl<B: Body, Request: 'static> Judge<Response<B>, Request> for HttpFailures {
    type Response = Response<ResponseBody<B>>;

    fn watch(&self, request: &mut Request) -> sealed::Watched {
        sealed::Watched(Upload::watch_request(request))
    }

    fn judge(
        &self,
        result: Result<Response<B>, BoxError>,
        call: sealed::Answered<'_>,
    ) -> Result<Self::Response, BoxError> {
        match result {
            Ok(mut response) => {
                let call = OpenCall::new(call.0, &mut response, &self.0);
                Ok(response.map(|body| ResponseBody::new(body, call)))
            }
            Err(error) => Judge::<_>::judge(&ErrorsAsFailures, Err(error), call),
        }
    }
}

impl fmt::Debug for HttpFailures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpFailures").finish_non_exhaustive()
    }
}

/// Keeps other crates from implementing the traits above, so that those can change.
pub(super) mod sealed {
    use super::{BoxError, Call, ErrorsAsFailures, HttpFailures, Outcome, Resource, Response};
    use crate::{running::Running, upload::Upload};

    #[expect(missing_debug_implementations, reason = "other crates cannot name it")]
    pub struct Watched(pub(crate) Option<std::sync::Arc<Upload>>);

    #[expect(missing_debug_implementations, reason = "other crates cannot name it")]
    pub struct Answered<'a>(pub(crate) &'a mut Running);

    pub trait Describe<Request> {}
    impl<Request> Describe<Request> for Resource {}
    impl<Request, F: Fn(&Request) -> Call<'_>> Describe<Request> for F {}

    pub trait Judge<T> {}
    impl<T, F: Fn(&Result<T, BoxError>) -> Outcome> Judge<T> for F {}
    impl<T> Judge<T> for ErrorsAsFailures {}
    impl<B> Judge<Response<B>> for HttpFailures {}
}
