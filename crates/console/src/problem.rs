//! Errors as `application/problem+json`.

use axum::{
    Json,
    body::to_bytes,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use tokio::task::JoinError;
use tower_sentinel_config::SaveError;
use tower_sentinel_core::rules::RuleError;

const MEDIA_TYPE: &str = "application/problem+json";

#[derive(Clone, Debug)]
pub(crate) struct Problem {
    status: StatusCode,
    cause: Box<Cause>,
}

/// What is wrong, and where in a rule document if it is there. A warning has the same shape.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Cause {
    detail: String,
    #[serde(flatten)]
    place: Option<Place>,
}

#[derive(Clone, Debug, Serialize)]
struct Place {
    /// The cause alone, to show beside the field.
    message: String,
    list: Option<&'static str>,
    index: Option<usize>,
    field: Option<String>,
    line: Option<usize>,
}

impl From<&RuleError> for Cause {
    fn from(error: &RuleError) -> Self {
        let place = Place {
            message: error.message().to_owned(),
            list: error.kind().map(|kind| kind.key()),
            index: error.index(),
            field: error.field().map(str::to_owned),
            line: error.line(),
        };
        Self { detail: error.to_string(), place: Some(place) }
    }
}

impl Problem {
    pub(crate) fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, cause: Box::new(Cause { detail: detail.into(), place: None }) }
    }
}

/// Makes a problem of the plain text with which axum and tower-http refuse a malformed or oversized request.
pub(crate) async fn from_rejection(response: Response) -> Response {
    let status = response.status();
    if !status.is_client_error()
        || response.headers().get(CONTENT_TYPE).is_none_or(|media_type| media_type == MEDIA_TYPE)
    {
        return response;
    }
    let text = to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
    Problem::new(status, String::from_utf8_lossy(&text)).into_response()
}

impl From<RuleError> for Problem {
    fn from(error: RuleError) -> Self {
        Self { status: StatusCode::BAD_REQUEST, cause: Box::new(Cause::from(&error)) }
    }
}

impl From<SaveError> for Problem {
    fn from(error: SaveError) -> Self {
        let status =
            if matches!(error, SaveError::Conflict(_)) { StatusCode::CONFLICT } else { StatusCode::BAD_GATEWAY };
        Self::new(status, error.to_string())
    }
}

impl From<JoinError> for Problem {
    fn from(error: JoinError) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        #[derive(Serialize)]
        struct Body {
            status: u16,
            title: Option<&'static str>,
            #[serde(flatten)]
            cause: Box<Cause>,
        }
        let body = Body { status: self.status.as_u16(), title: self.status.canonical_reason(), cause: self.cause };
        (self.status, [(CONTENT_TYPE, MEDIA_TYPE)], Json(body)).into_response()
    }
}
