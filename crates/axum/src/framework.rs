//! How the Layer reads axum's requests and makes its responses.

use std::net::{IpAddr, SocketAddr};

use axum::{
    BoxError,
    body::{Body, Bytes, HttpBody},
    extract::{
        ConnectInfo, FromRequestParts, MatchedPath, NestedPath, OriginalUri, RawPathParams,
        connect_info::MockConnectInfo, rejection::RawPathParamsRejection,
    },
    http::{Extensions, request::Parts},
};
use futures::FutureExt;
use tower_sentinel_layer::{
    ResponseBody,
    adapter::{Framework, Respond},
};

use crate::body::read_ahead;

/// Marks the services that [`SentinelLayer`](crate::SentinelLayer) makes.
#[derive(Clone, Copy, Debug)]
pub enum Axum {}

impl Framework for Axum {
    type Answer = Body;

    const IS_ROUTER: bool = true;
    const ROUTE_ADVICE: &str = "add the Layer with `Router::layer`, after the routes, and not around the router";
    const PEER_ADVICE: &str = "serve the router with `into_make_service_with_connect_info::<SocketAddr>()`";

    #[inline]
    fn template(extensions: &Extensions) -> Option<&str> {
        extensions.get().map(MatchedPath::as_str)
    }

    fn path(head: &Parts) -> Option<&str> {
        let (whole, path) = (head.extensions.get().map_or(&head.uri, |OriginalUri(uri)| uri).path(), head.uri.path());
        let below_prefix = || {
            let segments = Self::prefix(&head.extensions).matches('/').count();
            whole.match_indices('/').nth(segments).map_or("/", |(start, _)| &whole[start..])
        };
        (whole == path || below_prefix() == path).then_some(whole)
    }

    fn prefix(extensions: &Extensions) -> &str {
        extensions.get().map_or("", NestedPath::as_str).trim_end_matches('/')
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
