//! What differs from one web framework to the next.

use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use http::request::Parts;

use crate::ResponseBody;

/// How [`HttpLayer`](crate::HttpLayer) reads a framework's requests. Only an adapter for a framework needs this.
pub trait Framework: 'static {
    /// The body of a block handler's answer.
    type Answer: From<&'static str> + Send + 'static;

    /// Whether it has routes. If so, a request with none is [unmatched](crate::UNMATCHED), even if it looks like gRPC.
    const IS_ROUTER: bool;
    /// What to tell a user whose requests have no route.
    const ROUTE_ADVICE: &str;
    /// What to tell a user whose requests have no peer address.
    const PEER_ADVICE: &str;

    /// The template of the route that matched.
    fn template(_extensions: &http::Extensions) -> Option<&str> {
        None
    }

    /// The whole path, with any prefix that a router has taken off. `None` if the URI was changed after routing began.
    fn path(head: &Parts) -> Option<&str> {
        Some(head.uri.path())
    }

    /// The template of the prefix that a router has taken off.
    fn prefix(_extensions: &http::Extensions) -> &str {
        ""
    }

    /// Visits the route's decoded parameters, in order. False if they cannot be decoded.
    fn params(_head: &mut Parts, _visit: impl FnMut(&str)) -> bool {
        true
    }

    /// The address at the other end of the connection.
    fn peer(head: &Parts) -> Option<IpAddr> {
        head.extensions.get::<SocketAddr>().map(SocketAddr::ip)
    }
}

/// How a [`Framework`] makes one body type of a service's body `B` and the Layer's answers.
pub trait Respond<B>: Framework {
    /// That type.
    type Body;

    /// A body whose call is over.
    fn finished(body: B) -> Self::Body;
    /// A body whose call lasts as long as it does.
    fn streaming(body: ResponseBody<B>) -> Self::Body;
    /// The Layer's own answer.
    fn answer(body: Self::Answer) -> Self::Body;
}

/// Marks the services that [`HttpLayer`](crate::HttpLayer) makes, which know no framework: they serve hyper, tonic, or any
/// service of `http` requests.
#[derive(Clone, Copy, Debug)]
pub enum Plain {}

impl Framework for Plain {
    type Answer = Bytes;

    const IS_ROUTER: bool = false;
    const ROUTE_ADVICE: &str = "name them with `HttpLayer::route_id`, or use `SentinelLayer` on an axum Router";
    const PEER_ADVICE: &str = "supply it with `HttpLayer::peer_address`, or as a `SocketAddr` request extension";
}

impl<B> Respond<B> for Plain {
    type Body = ResponseBody<B>;

    fn finished(body: B) -> Self::Body {
        ResponseBody::new(body, None)
    }

    fn streaming(body: ResponseBody<B>) -> Self::Body {
        body
    }

    fn answer(body: Bytes) -> Self::Body {
        ResponseBody::answer(body)
    }
}
