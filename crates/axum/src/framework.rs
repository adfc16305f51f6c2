//! How the Layer reads axum's requests and makes its responses.

use std::net::{IpAddr, SocketAddr};

use axum::{
    BoxError,
    body::{Body, Bytes, HttpBody},
    extract::{
        ConnectInfo, FromRequestParts, MatchedPath, OriginalUri, RawPathParams, connect_info::MockConnectInfo,
        rejection::RawPathParamsRejection,
    },
    http::{Extensions, request::Parts},
    response::IntoResponse,
};
use futures::FutureExt;
use tower_sentinel_layer::{Answer, Framework, Respond, ResponseBody};

use crate::body::read_ahead;

/// Marks the services that [`SentinelLayer`](crate::SentinelLayer) makes.
#[derive(Clone, Copy, Debug)]
pub enum Axum {}

impl Framework for Axum {
    type Answer = Body;

    const ROUTE_ADVICE: &str = "add the Layer with `Router::layer`, after the routes, and not around the router";
    const PEER_ADVICE: &str = "serve the router with `into_make_service_with_connect_info::<SocketAddr>()`";

    #[inline]
    fn template(extensions: &Extensions) -> Option<&str> {
        extensions.get().map(MatchedPath::as_str)
    }

    fn path(head: &Parts) -> &str {
        head.extensions.get().map_or(&head.uri, |OriginalUri(uri)| uri).path()
    }

    fn params(head: &mut Parts, mut visit: impl FnMut(&str)) -> bool {
        let params = RawPathParams::from_request_parts(head, &()).now_or_never();
        if let Some(Ok(params)) = &params {
            params.iter().for_each(|(_, value)| visit(value));
        }
        !matches!(params, Some(Err(RawPathParamsRejection::InvalidUtf8InPathParam(_))))
    }

    #[inline]
    fn peer(head: &Parts) -> Option<IpAddr> {
        let real = head.extensions.get().map(|ConnectInfo(address)| address);
        real.or_else(|| head.extensions.get().map(|MockConnectInfo(address)| address)).map(SocketAddr::ip)
    }
}

impl<B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static> Respond<B> for Axum {
    type Body = Body;

    /// This boxes nothing if `body` is axum's already.
    #[inline]
    fn finished(body: B) -> Body {
        Body::new(body)
    }

    fn streaming(body: ResponseBody<B>) -> Body {
        read_ahead(Body::new(body))
    }

    #[inline]
    fn answer(body: Body) -> Body {
        body
    }
}

/// What a block handler returns: anything that axum can respond with, or a future of that. `M` only tells those apart.
#[diagnostic::on_unimplemented(
    message = "a block handler cannot answer with `{Self}`",
    note = "return something that is `IntoResponse`, or a `Send` future of it"
)]
pub trait IntoAnswer<M> {
    /// The answer.
    fn into_answer(self) -> Answer<Body>;
}

impl<R: IntoResponse> IntoAnswer<()> for R {
    fn into_answer(self) -> Answer<Body> {
        Answer::Now(self.into_response())
    }
}

impl<R: IntoResponse + 'static, F: Future<Output = R> + Send + 'static> IntoAnswer<(R,)> for F {
    fn into_answer(self) -> Answer<Body> {
        Answer::Later(self.map(R::into_response).boxed())
    }
}
