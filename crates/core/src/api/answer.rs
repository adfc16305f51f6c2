//! The default HTTP answers to a call that was refused or timed out.

use std::{sync::LazyLock, time::Duration};

use http::{
    HeaderMap, HeaderName, HeaderValue, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};

use super::{Blocked, Quota};
use crate::{
    base::{BlockKind, Outcome, TimedOut},
    rules::Rule,
};

impl Blocked {
    /// The HTTP status of the default answer: 503 for breakers and system rules, 403 for authority rules, else 429.
    #[inline]
    pub fn status(&self) -> StatusCode {
        self.answer().0
    }

    /// The default HTTP answer: an `application/problem+json` body that reveals nothing of the rule, [marked](Self::mark)
    /// as the answer to this refusal.
    pub fn to_response(&self) -> Response<&'static str> {
        self.clone().into()
    }

    /// Marks `response` as the answer to this refusal, so that no enclosing Layer or function counts it as a failure.
    ///
    /// The refusal becomes an extension of the response. A 429 or 503 that has no `Retry-After` gets one, rounded up,
    /// where time decides.
    pub fn mark<B>(self, response: &mut Response<B>) {
        let asks_to_retry =
            matches!(response.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
        if let Some(delay) = self.retry_after().filter(|_| asks_to_retry) {
            response.headers_mut().entry(RETRY_AFTER).or_insert(number(whole_seconds(delay)));
        }
        response.extensions_mut().insert(self);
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

/// The answer of [`Blocked::to_response`].
impl From<Blocked> for Response<&'static str> {
    #[inline]
    fn from(blocked: Blocked) -> Self {
        let (status, body) = blocked.answer();
        let mut response = problem(status, body);
        blocked.mark(&mut response);
        response
    }
}

/// The answer of [`Blocked::to_response`].
#[cfg(feature = "axum")]
impl axum_core::response::IntoResponse for Blocked {
    fn into_response(self) -> axum_core::response::Response {
        Response::from(self).map(Into::into)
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

/// The outcome of a call that ends in `response`: a failure if it is 5xx, unless it has a [`Blocked`] extension.
///
/// That marks the answer to a nested call's refusal, so this call then counts as cancelled.
#[inline]
pub fn outcome_of_response<B>(response: &Response<B>) -> Outcome {
    match response.status().is_server_error() {
        _ if response.extensions().get::<Blocked>().is_some() => Outcome::Cancelled,
        true => Outcome::Failure,
        false => Outcome::Success,
    }
}

/// Describes `quota` in `RateLimit-Limit`, `RateLimit-Remaining` and `RateLimit-Reset`.
pub fn set_rate_limit_headers(quota: &Quota, headers: &mut HeaderMap) {
    headers.insert(const { HeaderName::from_static("ratelimit-limit") }, number(quota.limit));
    headers.insert(const { HeaderName::from_static("ratelimit-remaining") }, number(quota.remaining));
    headers.insert(const { HeaderName::from_static("ratelimit-reset") }, number(whole_seconds(quota.reset)));
}

/// Describes `quotas` in `RateLimit-Policy`, and the tightest in `RateLimit`, as the IETF's draft has them.
///
/// A policy is named by its rule's `id` if that is plain text, and otherwise as in `100-per-60s`.
pub fn set_ietf_rate_limit_headers(quotas: Vec<Quota>, headers: &mut HeaderMap) {
    let policy = |quota: &Quota| {
        let window = whole_seconds(match quota.rule() {
            Rule::Flow(rule) => rule.interval,
            Rule::ParamFlow(rule) => rule.limit.interval,
            Rule::GatewayFlow(rule) => rule.limit.interval,
            _ => Duration::ZERO,
        });
        let is_plain = |id: &&str| {
            !id.is_empty() && id.bytes().all(|byte| (b' '..=b'~').contains(&byte) && !b"\"\\".contains(&byte))
        };
        (
            quota.rule().id().filter(is_plain).map_or_else(|| format!("{}-per-{window}s", quota.limit), Into::into),
            window,
        )
    };
    let item = |quota: &Quota| {
        let (name, window) = policy(quota);
        format!("\"{name}\";q={};w={window}", quota.limit)
    };
    let policies = Vec::from_iter(quotas.iter().map(item)).join(", ");
    let Some(quota) = Quota::tightest(quotas) else { return };
    let state = format!("\"{}\";r={};t={}", policy(&quota).0, quota.remaining, whole_seconds(quota.reset));
    for (name, value) in [("ratelimit-policy", policies), ("ratelimit", state)] {
        headers.insert(name, value.try_into().expect("it is plain text"));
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
fn whole_seconds(delay: Duration) -> u64 {
    delay.as_secs() + u64::from(delay.subsec_nanos() > 0)
}

/// A number as a header's value. One of up to three digits takes no allocation.
#[inline]
fn number(value: u64) -> HeaderValue {
    static DIGITS: LazyLock<String> = LazyLock::new(|| (0..1000).map(|number| format!("{number:03}")).collect());
    let (end, length) = (3 * (value.min(1000) as usize + 1), value.max(1).ilog10() as usize + 1);
    if value < 1000 { HeaderValue::from_static(&DIGITS[end - length..end]) } else { value.into() }
}
