//! Reading how long an upstream has asked to be left alone.

use std::time::{Duration, SystemTime};

use http::{
    HeaderMap, HeaderName, StatusCode,
    header::{DATE, RETRY_AFTER},
};

use crate::grpc;

/// The pause that a response's head asks for. `now` is the time since the Unix epoch.
pub(crate) fn in_head(status: StatusCode, headers: &HeaderMap, now: Duration) -> Option<Duration> {
    if !matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
        return in_grpc_status(headers);
    }
    let date = |name| httpdate::parse_http_date(text(headers, name)?).ok();
    // A date is read against the server's own clock, if it gives that.
    let until_date = || date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or(SystemTime::UNIX_EPOCH + now)).ok();
    number(headers, RETRY_AFTER, Duration::from_secs(1)).or_else(until_date)
}

/// The pushback that comes with a gRPC error. A negative one asks for no retry of that call, and is no pause.
pub(crate) fn in_grpc_status(headers: &HeaderMap) -> Option<Duration> {
    text(headers, grpc::STATUS).filter(|status| *status != "0")?;
    number(headers, grpc::PUSHBACK, Duration::from_millis(1))
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok().map(str::trim)
}

/// Some servers send fractions. A number that is too large to hold is as long as any cap.
fn number(headers: &HeaderMap, name: HeaderName, unit: Duration) -> Option<Duration> {
    let digits = text(headers, name).filter(|text| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.'))?;
    Some(Duration::try_from_secs_f64(digits.parse::<f64>().ok()? * unit.as_secs_f64()).unwrap_or(Duration::MAX))
}
