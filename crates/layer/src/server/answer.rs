//! Answering a request that is not passed on.

use std::{collections::HashMap, fmt, sync::Arc};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Response, StatusCode, request::Parts};
use tower_sentinel_core::{BlockKind, Blocked, adapter::problem};

use crate::grpc;

/// A block handler's answer, whose body is an `A`. Only an adapter for a framework needs to name this.
pub enum Answer<A> {
    /// That of a plain function.
    Now(Response<A>),
    /// That of an async function.
    Later(BoxFuture<'static, Response<A>>),
}

impl<A> fmt::Debug for Answer<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Answer").finish_non_exhaustive()
    }
}

pub(super) type Handler<A> = Arc<dyn Fn(Parts, Blocked) -> Answer<A> + Send + Sync>;

/// What a block handler of [`HttpLayer`](crate::HttpLayer) returns: a `Response` whose body converts to `Bytes`, or a
/// future of one. `M` only tells those apart. The trait is not for implementing elsewhere.
#[diagnostic::on_unimplemented(
    message = "a block handler cannot answer with `{Self}`",
    note = "return an `http::Response` whose body converts to `Bytes`, or a `Send` future of one"
)]
pub trait Reply<A, M> {
    /// Makes it the Layer's answer.
    fn into_reply(self) -> Answer<A>;
}

impl<A> Reply<A, Self> for Answer<A> {
    fn into_reply(self) -> Self {
        self
    }
}

impl<B: Into<Bytes>> Reply<Bytes, ()> for Response<B> {
    fn into_reply(self) -> Answer<Bytes> {
        Answer::Now(self.map(Into::into))
    }
}

impl<B: Into<Bytes>, F: Future<Output = Response<B>> + Send + 'static> Reply<Bytes, (B,)> for F {
    fn into_reply(self) -> Answer<Bytes> {
        Answer::Later(Box::pin(async { self.await.map(Into::into) }))
    }
}

pub(super) fn handler<A, M, R: Reply<A, M>>(
    handler: impl Fn(Parts, Blocked) -> R + Send + Sync + 'static,
) -> Handler<A> {
    Arc::new(move |head, blocked| handler(head, blocked).into_reply())
}

/// The application's block handlers.
pub(super) struct Handlers<A> {
    pub(super) by_route: HashMap<String, Handler<A>>,
    pub(super) by_kind: HashMap<BlockKind, Handler<A>>,
    pub(super) general: Option<Handler<A>>,
}

impl<A: From<&'static str> + 'static> Handlers<A> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.general.is_none() && self.by_kind.is_empty() && self.by_route.is_empty()
    }

    #[inline]
    pub(super) fn answer(&self, route: &str, head: Parts, blocked: Blocked) -> Answer<A> {
        trace(&blocked);
        let by_kind = || self.by_kind.get(&blocked.kind());
        let handler = self.by_route.get(route).or_else(by_kind).or(self.general.as_ref());
        let answer = match (handler, grpc::content_type(&head.headers)) {
            (Some(handler), _) => handler(head, blocked.clone()),
            (None, Some(content_type)) => Answer::Now(grpc::refusal(&blocked, content_type.clone()).map(A::from)),
            (None, None) => return Answer::Now(Response::from(blocked).map(A::from)),
        };
        let mark = |mut response| {
            blocked.mark(&mut response);
            response
        };
        match answer {
            Answer::Now(response) => Answer::Now(mark(response)),
            Answer::Later(future) => Answer::Later(future.map(mark).boxed()),
        }
    }
}

impl<A> Default for Handlers<A> {
    fn default() -> Self {
        Self { by_route: HashMap::new(), by_kind: HashMap::new(), general: None }
    }
}

impl<A> Clone for Handlers<A> {
    fn clone(&self) -> Self {
        Self { by_route: self.by_route.clone(), by_kind: self.by_kind.clone(), general: self.general.clone() }
    }
}

/// Why a request cannot be checked.
#[derive(Clone, Copy)]
pub(super) enum Fault {
    TwoOrigins,
    TooManyKeys,
    UnreadablePath,
}

impl Fault {
    #[cold]
    pub(super) fn answer<A: From<&'static str>>(self, grpc: Option<HeaderValue>) -> Response<A> {
        let body = match self {
            Self::TwoOrigins => {
                r#"{"title":"Bad Request","status":400,"detail":"The header that names the caller has several values."}"#
            }
            Self::TooManyKeys => {
                r#"{"title":"Bad Request","status":400,"detail":"A header, query parameter or cookie is repeated too often."}"#
            }
            Self::UnreadablePath => {
                r#"{"title":"Bad Request","status":400,"detail":"A parameter in the path is not UTF-8."}"#
            }
        };
        in_protocol(problem(StatusCode::BAD_REQUEST, body), grpc)
    }
}

/// One of our own answers, or what says the same in the content type `grpc`.
pub(super) fn in_protocol<A: From<&'static str>>(
    answer: Response<&'static str>,
    grpc: Option<HeaderValue>,
) -> Response<A> {
    let status = answer.status();
    grpc.map_or(answer, |content_type| grpc::answer(status, content_type)).map(A::from)
}

/// Records a refusal on the request's span: in its fields if it declares them, and as an event.
fn trace(blocked: &Blocked) {
    let (span, resource, kind) = (tracing::Span::current(), blocked.resource(), blocked.kind().as_str());
    if !span.is_disabled() {
        span.record("sentinel.blocked", kind).record("sentinel.resource", resource);
        tracing::debug!(target: "tower_sentinel", ?resource, kind, "refused the request");
    }
}
