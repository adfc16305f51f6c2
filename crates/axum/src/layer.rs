//! The Layer for a router.

use std::{borrow::Cow, net::IpAddr, time::Duration};

use axum::http::{request::Parts, response};
use tower::Layer;
use tower_http::classify::ClassifyResponse;
use tower_sentinel_core::{BlockKind, Blocked, Sentinel};
use tower_sentinel_layer::{HttpLayer, HttpService, OriginSource, TrustedProxies};

use crate::{Axum, IntoAnswer};

/// Protects the routes of an axum `Router`. Add it with `Router::layer`, after the routes.
///
/// A request is the resource of its route's template, such as `/users/{id}`, and the path's parameters are its
/// arguments. A rule on `GET:/users/{id}` applies to that method only.
///
/// ```
/// use axum::{Router, http::StatusCode, routing::get};
/// use tower_sentinel_axum::{OriginSource, SentinelLayer};
/// use tower_sentinel_core::{Rules, Sentinel, rules::FlowRule};
///
/// let sentinel = Sentinel::new();
/// sentinel.load_rules(Rules::new().with(FlowRule::qps("/users/{id}", 100)))?;
///
/// let layer = SentinelLayer::new(sentinel)
///     .origin(OriginSource::client_ip())
///     .exclude("/health")
///     .block_handler(|_head, _blocked| (StatusCode::TOO_MANY_REQUESTS, "Slow down"));
/// let app: Router = Router::new()
///     .route("/users/{id}", get("Ada"))
///     .route("/health", get("ok"))
///     .layer(layer);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct SentinelLayer(HttpLayer<Axum>);

impl SentinelLayer {
    /// A Layer under the rules of `sentinel`.
    pub fn new(sentinel: Sentinel) -> Self {
        Self(HttpLayer::for_framework(sentinel))
    }

    /// Sets where the caller's name comes from. Handlers get it from the [`Origin`](crate::Origin) extractor.
    pub fn origin(self, source: impl Into<OriginSource>) -> Self {
        Self(self.0.origin(source))
    }

    /// Believes the client addresses that these proxies forward.
    pub fn trusted_proxies(self, proxies: TrustedProxies) -> Self {
        Self(self.0.trusted_proxies(proxies))
    }

    /// Finds the peer's address, for a server that does not give it as `ConnectInfo<SocketAddr>`.
    pub fn peer_address(self, find: impl Fn(&Parts) -> Option<IpAddr> + Send + Sync + 'static) -> Self {
        Self(self.0.peer_address(find))
    }

    /// Names requests otherwise than by their template. See [`HttpLayer::route_id`].
    pub fn route_id(self, name: impl Fn(&Parts) -> Option<Cow<'_, str>> + Send + Sync + 'static) -> Self {
        Self(self.0.route_id(name))
    }

    /// Leaves the route of this template, such as `/health`, unchecked and uncounted.
    pub fn exclude(self, route: impl Into<String>) -> Self {
        Self(self.0.exclude(route))
    }

    /// Leaves the requests for which `test` holds unchecked and uncounted.
    pub fn exclude_if(self, test: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        Self(self.0.exclude_if(test))
    }

    /// Names the caller's tier. See [`HttpLayer::tier`].
    pub fn tier(self, name: impl Fn(&Parts) -> Option<Cow<'_, str>> + Send + Sync + 'static) -> Self {
        Self(self.0.tier(name))
    }

    /// Charges only the requests whose response passes `test`. See [`HttpLayer::count_if`].
    pub fn count_if(self, test: impl Fn(&response::Parts) -> bool + Send + Sync + 'static) -> Self {
        Self(self.0.count_if(test))
    }

    /// Makes some requests use more quota than others. See [`HttpLayer::cost`].
    pub fn cost(self, cost: impl Fn(&Parts) -> u32 + Send + Sync + 'static) -> Self {
        Self(self.0.cost(cost))
    }

    /// Gives the requests for which `test` holds priority. See [`HttpLayer::priority`].
    pub fn priority(self, test: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        Self(self.0.priority(test))
    }

    /// Decides which responses are failures, in place of 5xx. See [`HttpLayer::classifier`].
    pub fn classifier<C>(self, classifier: C) -> Self
    where
        C: ClassifyResponse<ClassifyEos: Send + Sync + 'static> + Clone + Send + Sync + 'static,
    {
        Self(self.0.classifier(classifier))
    }

    /// Gives up on a handler after this long, answers 504 and counts a failure.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self(self.0.timeout(timeout))
    }

    /// Tells callers how much of their rate limit is left. See [`HttpLayer::rate_limit_headers`].
    pub fn rate_limit_headers(self) -> Self {
        Self(self.0.rate_limit_headers())
    }

    /// The same in the IETF's current form. See [`HttpLayer::ietf_rate_limit_headers`].
    pub fn ietf_rate_limit_headers(self) -> Self {
        Self(self.0.ietf_rate_limit_headers())
    }

    /// Answers refused requests with a plain or async function, which returns anything that axum can respond with.
    pub fn block_handler<R: IntoAnswer<M>, M>(
        self,
        answer: impl Fn(Parts, Blocked) -> R + Send + Sync + 'static,
    ) -> Self {
        Self(self.0.block_handler(move |head, blocked| answer(head, blocked).into_answer()))
    }

    /// Like [`block_handler`](Self::block_handler), for one kind of rule. It comes before that one.
    pub fn kind_block_handler<R: IntoAnswer<M>, M>(
        self,
        kind: BlockKind,
        answer: impl Fn(Parts, Blocked) -> R + Send + Sync + 'static,
    ) -> Self {
        Self(self.0.kind_block_handler(kind, move |head, blocked| answer(head, blocked).into_answer()))
    }

    /// Like [`block_handler`](Self::block_handler), for the route of one template. It comes before all others.
    pub fn route_block_handler<R: IntoAnswer<M>, M>(
        self,
        route: impl Into<String>,
        answer: impl Fn(Parts, Blocked) -> R + Send + Sync + 'static,
    ) -> Self {
        Self(self.0.route_block_handler(route, move |head, blocked| answer(head, blocked).into_answer()))
    }
}

impl<S> Layer<S> for SentinelLayer {
    type Service = HttpService<S, Axum>;

    fn layer(&self, inner: S) -> Self::Service {
        self.0.layer(inner)
    }
}
