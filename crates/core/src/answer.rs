//! The default HTTP answers to a call that was refused or timed out.

use std::time::Duration;

use http::{
    HeaderValue, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};

use crate::{
    Blocked,
    base::{BlockKind, TimedOut},
};

impl Blocked {
    /// The HTTP status of the default answer: 503 for breakers and system rules, 403 for authority rules, else 429.
    #[inline]
    pub fn status(&self) -> StatusCode {
        self.answer().0
    }

    /// The default HTTP answer: an `application/problem+json` body that reveals nothing of the rule, and
    /// `Retry-After`, rounded up, where time decides.
    #[inline]
    pub fn to_response(&self) -> Response<&'static str> {
        let (status, body) = self.answer();
        let mut response = problem(status, body);
        if let Some(delay) = self.retry_after() {
            response.headers_mut().insert(RETRY_AFTER, number(whole_seconds(delay)));
        }
        response
    }

    #[inline]
    fn answer(&self) -> (StatusCode, &'static str) {
        match self.kind() {
            BlockKind::Flow | BlockKind::ParamFlow | BlockKind::Gateway | BlockKind::Custom => {
                (StatusCode::TOO_MANY_REQUESTS, r#"{"title":"Too Many Requests","status":429}"#)
            }
            BlockKind::Degrade | BlockKind::System => {
                (StatusCode::SERVICE_UNAVAILABLE, r#"{"title":"Service Unavailable","status":503}"#)
            }
            BlockKind::Authority => (StatusCode::FORBIDDEN, r#"{"title":"Forbidden","status":403}"#),
        }
    }
}

/// The answer of [`Blocked::to_response`]. It carries the `Blocked` as an extension, by which an enclosing Layer knows
/// that its route has not failed.
#[cfg(feature = "axum")]
impl axum_core::response::IntoResponse for Blocked {
    fn into_response(self) -> axum_core::response::Response {
        let mut response = self.to_response().map(Into::into);
        response.extensions_mut().insert(self);
        response
    }
}

impl TimedOut {
    /// The default HTTP answer: 504, with an `application/problem+json` body.
    pub fn to_response(&self) -> Response<&'static str> {
        problem(StatusCode::GATEWAY_TIMEOUT, r#"{"title":"Gateway Timeout","status":504}"#)
    }
}

/// The answer of [`TimedOut::to_response`].
#[cfg(feature = "axum")]
impl axum_core::response::IntoResponse for TimedOut {
    fn into_response(self) -> axum_core::response::Response {
        self.to_response().map(Into::into)
    }
}

/// A response whose body is a problem document (RFC 9457).
#[inline]
pub fn problem(status: StatusCode, body: &'static str) -> Response<&'static str> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, const { HeaderValue::from_static("application/problem+json") });
    response
}

/// Rounds up, so that a retry after that long is not early.
#[inline]
pub fn whole_seconds(delay: Duration) -> u64 {
    delay.as_secs() + u64::from(delay.subsec_nanos() > 0)
}

/// A number as a header's value. One digit, the usual wait, takes no allocation.
#[inline]
pub fn number(value: u64) -> HeaderValue {
    match value {
        0..10 => HeaderValue::from_static(&"0123456789"[value as usize..][..1]),
        _ => value.into(),
    }
}
