//! What gRPC needs beyond HTTP: it fails with status 200, and names its method in the path.

use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use tower_sentinel_core::Blocked;

pub(crate) const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
pub(crate) const PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");

/// A name longer than this is no method's.
const MAX_METHOD_LENGTH: usize = 256;

/// The content type of a gRPC or gRPC-Web message.
#[inline]
pub(crate) fn content_type(headers: &HeaderMap) -> Option<&HeaderValue> {
    headers.get(CONTENT_TYPE).filter(|value| value.as_bytes().starts_with(b"application/grpc"))
}

/// `package.Service/Method`, if the path has that shape.
pub(crate) fn method(path: &str) -> Option<&str> {
    let name = path.strip_prefix('/').filter(|name| name.len() <= MAX_METHOD_LENGTH)?;
    let is_word =
        |word: &str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_alphanumeric() || b"._".contains(&b));
    name.split_once('/').filter(|(service, method)| is_word(service) && is_word(method)).map(|_| name)
}

/// Whether the service of a [`method`] has a package or starts with a capital, as nearly all do.
pub(crate) fn is_conventional(method: &str) -> bool {
    method.starts_with(char::is_uppercase) || method.split('/').next().is_some_and(|service| service.contains('.'))
}

/// Whether `template` is the one under which tonic mounts a whole service in a router.
#[inline]
pub(crate) fn is_service(template: &str) -> bool {
    let service = template.strip_suffix("/{*rest}").filter(|service| service.rfind('/') == Some(0));
    // The capital keeps out ordinary routes, such as `/v1.0/{*rest}`.
    service.and_then(|service| service.rsplit_once('.')).is_some_and(|(_, name)| name.starts_with(char::is_uppercase))
}

/// The trailers-only response that says what the HTTP `status` of one of our own answers does.
pub(crate) fn answer(status: StatusCode, content_type: HeaderValue) -> Response<&'static str> {
    let (code, message) = match status {
        StatusCode::BAD_REQUEST => ("3", "bad%20request"),
        StatusCode::GATEWAY_TIMEOUT => ("4", "timed%20out"),
        StatusCode::FORBIDDEN => ("7", "forbidden"),
        StatusCode::TOO_MANY_REQUESTS => ("8", "too%20many%20requests"),
        _ => ("14", "service%20unavailable"),
    };
    let mut response = Response::new("");
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, content_type);
    headers.insert(STATUS, HeaderValue::from_static(code));
    headers.insert(MESSAGE, HeaderValue::from_static(message));
    response
}

/// The trailers that end a stream whose time is up.
pub(crate) fn timed_out() -> HeaderMap {
    let mut trailers = answer(StatusCode::GATEWAY_TIMEOUT, HeaderValue::from_static("")).into_parts().0.headers;
    trailers.remove(CONTENT_TYPE);
    trailers
}

pub(crate) fn refusal(blocked: &Blocked, content_type: HeaderValue) -> Response<&'static str> {
    let mut response = answer(blocked.status(), content_type);
    if let Some(delay) = blocked.retry_after() {
        response.headers_mut().insert(PUSHBACK, (delay.as_nanos().div_ceil(1_000_000) as u64).into());
    }
    response
}
