//! The extractor of the caller's name.

use std::{convert::Infallible, fmt, ops::Deref};

use axum::{
    body::Body,
    extract::{FromRequestParts, OptionalFromRequestParts},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use tower_sentinel_core::adapter::problem;

/// Extracts the caller's name, as [`SentinelLayer::origin`](crate::SentinelLayer::origin) found it.
///
/// A request with none is rejected with 403. Take an `Option<Origin>` to serve those too.
///
/// ```
/// use tower_sentinel_axum::Origin;
///
/// async fn greet(origin: Option<Origin>) -> String {
///     origin.map_or("Hello, stranger".into(), |origin| format!("Hello, {origin}"))
/// }
/// # let _: axum::routing::MethodRouter = axum::routing::get(greet);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin(pub tower_sentinel_core::Origin);

/// The rejection of [`Origin`]: the Layer found no origin, or has no source for one.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct MissingOrigin;

impl<S: Sync> OptionalFromRequestParts<S> for Origin {
    type Rejection = Infallible;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Option<Self>, Infallible> {
        Ok(head.extensions.get().cloned().map(Self))
    }
}

impl<S: Sync> FromRequestParts<S> for Origin {
    type Rejection = MissingOrigin;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, MissingOrigin> {
        head.extensions.get().cloned().map(Self).ok_or(MissingOrigin)
    }
}

impl Deref for Origin {
    type Target = tower_sentinel_core::Origin;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl IntoResponse for MissingOrigin {
    fn into_response(self) -> Response {
        let body = r#"{"title":"Forbidden","status":403,"detail":"The caller could not be identified."}"#;
        problem(StatusCode::FORBIDDEN, body).map(Body::from)
    }
}

impl fmt::Display for MissingOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the caller could not be identified")
    }
}

impl std::error::Error for MissingOrigin {}
