//! Functions that return an HTTP response.

use axum_core::response::{IntoResponse, Response};
use http::StatusCode;

use super::{
    answer::{HoldsBlock, HoldsTimeout},
    by_type::Telling,
};
use crate::{Blocked, Outcome, TimedOut, adapter::outcome_of_response};

#[inline]
pub fn respond(value: impl IntoResponse) -> Response {
    value.into_response()
}

#[inline]
pub async fn responding(future: impl Future<Output: IntoResponse>) -> Response {
    future.await.into_response()
}

#[inline]
pub async fn responding_ok<T: IntoResponse, E>(future: impl Future<Output = Result<T, E>>) -> Result<Response, E> {
    future.await.map(respond)
}

/// Marks a block handler's answer, unless it has made a success of the call, so that no enclosing call counts a failure.
pub fn respond_to(blocked: Blocked, answer: impl IntoResponse) -> Response {
    let mut response = answer.into_response();
    if !response.status().is_success() {
        blocked.mark(&mut response);
    }
    response
}

#[diagnostic::do_not_recommend]
impl HoldsBlock for Response {
    fn hold(blocked: Blocked) -> Self {
        blocked.into_response()
    }
}

#[diagnostic::do_not_recommend]
impl HoldsTimeout for Response {
    fn hold(timed_out: TimedOut) -> Self {
        timed_out.into_response()
    }
}

impl Telling for StatusCode {
    #[inline]
    fn tell(&self) -> Outcome {
        if self.is_server_error() { Outcome::Failure } else { Outcome::Success }
    }
}

macro_rules! status_first {
    ($(($($rest:ident),*))*) => {$(
        impl<$($rest),*> Telling for (StatusCode, $($rest),*) {
            #[inline]
            fn tell(&self) -> Outcome {
                self.0.tell()
            }
        }
    )*};
}

status_first!((A)(A, B)(A, B, C));

impl<B> Telling for http::Response<B> {
    #[inline]
    fn tell(&self) -> Outcome {
        outcome_of_response(self)
    }
}
