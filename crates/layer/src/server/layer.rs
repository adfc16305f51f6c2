//! The Layer and its settings.

use std::{borrow::Cow, fmt, net::IpAddr, sync::Arc, time::Duration};

use http::{request::Parts, response};
use http_body::Body;
use tower::Layer;
use tower_http::classify::ClassifyResponse;
use tower_sentinel_core::{BlockKind, Blocked, Sentinel};

use super::{
    Framework, HttpService, Plain, Reply,
    admit::Shared,
    answer::{Handlers, handler},
    striped_arc::StripedArc,
};
use crate::{OriginSource, RequestBody, TrustedProxies, classify::Classifier, upload::Uploads};

type Read<T> = Option<Arc<dyn Fn(&Parts) -> T + Send + Sync>>;
type Name = dyn Fn(&Parts) -> Option<Cow<'_, str>> + Send + Sync;
type CountIf = dyn Fn(&response::Parts) -> bool + Send + Sync;

/// Protects an HTTP or gRPC service. A refused request gets a response, so the service's error type is unchanged.
///
/// A gRPC request is the resource `package.Service/Method`. Any other is the resource that
/// [`route_id`](Self::route_id) names, or else [`UNMATCHED`](crate::UNMATCHED).
///
/// ```
/// use std::convert::Infallible;
/// use http::{Request, Response};
/// use tower::{Layer, ServiceExt, service_fn};
/// use tower_sentinel_core::{Rules, Sentinel, rules::FlowRule};
/// use tower_sentinel_layer::HttpLayer;
///
/// let sentinel = Sentinel::new();
/// sentinel.load_rules(Rules::new().with(FlowRule::qps("site", 0)))?;
///
/// let hello = service_fn(async |_: Request<String>| Ok::<_, Infallible>(Response::new("hello".to_owned())));
/// let service = HttpLayer::new(sentinel).route_id(|_| Some("site".into())).layer(hello);
/// # futures::executor::block_on(async {
/// assert_eq!(service.oneshot(Request::default()).await.unwrap().status(), 429);
/// # });
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct HttpLayer<F: Framework = Plain> {
    shared: StripedArc<Shared<F>>,
}

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) sentinel: Sentinel,
    pub(super) origin: OriginSource,
    pub(super) proxies: Option<TrustedProxies>,
    pub(super) peer: Read<Option<IpAddr>>,
    pub(super) route_id: Option<Arc<Name>>,
    pub(super) tier: Option<Arc<Name>>,
    pub(super) count_if: Option<Arc<CountIf>>,
    pub(super) excluded: Vec<String>,
    pub(super) exclude_if: Read<bool>,
    pub(super) cost: Read<u32>,
    pub(super) priority: Read<bool>,
    pub(super) classifier: Classifier,
    pub(super) timeout: Option<Duration>,
    pub(super) rate_limit_headers: bool,
    pub(super) ietf_headers: bool,
    pub(super) uploads: Uploads,
}

impl Settings {
    #[inline]
    pub(super) fn is_outbound(&self) -> bool {
        self.classifier.is_outbound
    }

    /// Whether a response needs what its request was charged.
    #[inline]
    pub(super) fn needs_receipt(&self) -> bool {
        self.rate_limit_headers || self.ietf_headers || self.count_if.is_some()
    }
}

impl HttpLayer {
    /// A Layer under the rules of `sentinel`.
    pub fn new(sentinel: Sentinel) -> Self {
        Self::for_framework(sentinel)
    }

    /// Makes this a client's Layer, so that a tonic client gets a refusal as a `Status`.
    ///
    /// Its calls are outside system rules and API groups, and have the entrance and origin of the code that makes them.
    /// The whole exchange decides their outcome, and must fit in the [`timeout`](Self::timeout).
    pub fn outbound(self) -> Self {
        self.set(|settings| settings.classifier.is_outbound = true)
    }

    /// Pauses a resource for as long as its response asks, but `max_pause` at most. Calls meanwhile are refused.
    ///
    /// A response asks with `Retry-After` on a 429 or 503, or with gRPC's pushback. This is for an
    /// [`outbound`](Self::outbound) Layer or a proxy.
    pub fn obey_retry_after(self, max_pause: Duration) -> Self {
        self.set(|settings| settings.classifier.max_pause = Some(max_pause))
    }

    /// Lets the Layer watch request bodies of the type that `wrap` makes, such as `tonic::body::Body::new`.
    ///
    /// The time that the service waits for such a body is then no part of its response time. axum's `Body` is watched
    /// by default.
    pub fn request_body<B: Body + Default + 'static>(self, wrap: fn(RequestBody<B>) -> B) -> Self {
        self.set(|settings| settings.uploads = Uploads::of(wrap))
    }
}

impl<F: Framework> HttpLayer<F> {
    /// A Layer that reads requests as `F` says.
    pub fn for_framework(sentinel: Sentinel) -> Self {
        let settings = Settings {
            sentinel,
            origin: OriginSource::default(),
            proxies: None,
            peer: None,
            route_id: None,
            tier: None,
            count_if: None,
            ietf_headers: false,
            excluded: Vec::new(),
            exclude_if: None,
            cost: None,
            priority: None,
            classifier: Classifier::INBOUND,
            timeout: None,
            rate_limit_headers: false,
            uploads: Uploads::usual(),
        };
        Self { shared: StripedArc::new(Shared::new(settings, Handlers::default())) }
    }

    /// Sets where the caller's name comes from. What is found becomes an `Origin` extension of the request.
    pub fn origin(self, source: impl Into<OriginSource>) -> Self {
        self.set(|settings| settings.origin = source.into())
    }

    /// Takes the client's address, for origins and gateway rules, from what these proxies forward.
    pub fn trusted_proxies(self, proxies: TrustedProxies) -> Self {
        self.set(|settings| settings.proxies = Some(proxies))
    }

    /// Finds the address at the other end of the connection, where the server has its own way of giving it.
    pub fn peer_address(self, find: impl Fn(&Parts) -> Option<IpAddr> + Send + Sync + 'static) -> Self {
        self.set(|settings| settings.peer = Some(Arc::new(find)))
    }

    /// Names each request's resource; `None` leaves it its usual name. Choose from a fixed set, never a caller's text.
    pub fn route_id(self, name: impl Fn(&Parts) -> Option<Cow<'_, str>> + Send + Sync + 'static) -> Self {
        self.set(|settings| settings.route_id = Some(Arc::new(name)))
    }

    /// Lets a route pass unchecked and uncounted. For a request that has no template, its exact path also serves.
    pub fn exclude(self, route: impl Into<String>) -> Self {
        self.set(|settings| settings.excluded.push(route.into()))
    }

    /// Lets the requests for which `test` holds pass unchecked and uncounted.
    pub fn exclude_if(self, test: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        self.set(|settings| {
            let earlier = settings.exclude_if.take();
            let either = move |head: &Parts| earlier.as_ref().is_some_and(|earlier| earlier(head)) || test(head);
            settings.exclude_if = Some(Arc::new(either));
        })
    }

    /// Names the caller's tier, which picks each flow rule's threshold. With `None`, a rule's `count` holds.
    pub fn tier(self, name: impl Fn(&Parts) -> Option<Cow<'_, str>> + Send + Sync + 'static) -> Self {
        self.set(|settings| settings.tier = Some(Arc::new(name)))
    }

    /// Charges only the requests whose response passes `test`, such as failed logins. The others are settled at zero.
    ///
    /// A request is charged while it runs, and stays so if it gets no response.
    pub fn count_if(self, test: impl Fn(&response::Parts) -> bool + Send + Sync + 'static) -> Self {
        self.set(|settings| settings.count_if = Some(Arc::new(test)))
    }

    /// Sets what a request uses of each rate limit that counts cost. It is at least 1, which is the default.
    ///
    /// Concurrency and system rules see one call, whatever it costs.
    pub fn cost(self, cost: impl Fn(&Parts) -> u32 + Send + Sync + 'static) -> Self {
        self.set(|settings| settings.cost = Some(Arc::new(cost)))
    }

    /// Gives some requests priority: over a QPS limit they may wait for the next bucket, and they are shed last.
    pub fn priority(self, test: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        self.set(|settings| settings.priority = Some(Arc::new(test)))
    }

    /// Replaces the test of which responses are failures. By default they are 5xx, and the gRPC codes `Unknown`,
    /// `DeadlineExceeded`, `Internal`, `Unavailable` and `DataLoss`, and for an outbound call `Cancelled`. An error of
    /// the service always is one.
    pub fn classifier<C>(self, classifier: C) -> Self
    where
        C: ClassifyResponse<ClassifyEos: Send + Sync + 'static> + Clone + Send + Sync + 'static,
    {
        self.set(|settings| settings.classifier.set(classifier))
    }

    /// Answers 504 and counts a failure if the response's head takes longer than this, not counting any queueing.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.set(|settings| settings.timeout = Some(timeout))
    }

    /// Adds `RateLimit-Limit`, `RateLimit-Remaining` and `RateLimit-Reset` to responses, for the rate limit of which
    /// the request has the least left.
    pub fn rate_limit_headers(self) -> Self {
        self.set(|settings| settings.rate_limit_headers = true)
    }

    /// Adds `RateLimit-Policy` and `RateLimit` to responses, as the IETF's current draft has them.
    pub fn ietf_rate_limit_headers(self) -> Self {
        self.set(|settings| settings.ietf_headers = true)
    }

    /// Answers refused requests with `answer`, a plain or async function of the request's head and the refusal.
    pub fn block_handler<R: Reply<F::Answer, M>, M>(
        self,
        answer: impl Fn(Parts, Blocked) -> R + Send + Sync + 'static,
    ) -> Self {
        self.change(|_, handlers| handlers.general = Some(handler(answer)))
    }

    /// Sets the block handler for one kind of rule. It comes before the general one.
    pub fn kind_block_handler<R: Reply<F::Answer, M>, M>(
        self,
        kind: BlockKind,
        answer: impl Fn(Parts, Blocked) -> R + Send + Sync + 'static,
    ) -> Self {
        self.change(|_, handlers| _ = handlers.by_kind.insert(kind, handler(answer)))
    }

    /// Sets the block handler for one route. It comes before all others.
    pub fn route_block_handler<R: Reply<F::Answer, M>, M>(
        self,
        route: impl Into<String>,
        answer: impl Fn(Parts, Blocked) -> R + Send + Sync + 'static,
    ) -> Self {
        self.change(|_, handlers| _ = handlers.by_route.insert(route.into(), handler(answer)))
    }

    fn set(self, change: impl FnOnce(&mut Settings)) -> Self {
        self.change(|settings, _| change(settings))
    }

    fn change(self, change: impl FnOnce(&mut Settings, &mut Handlers<F::Answer>)) -> Self {
        let (mut settings, mut handlers) = (self.shared.settings.clone(), self.shared.handlers.clone());
        change(&mut settings, &mut handlers);
        Self { shared: StripedArc::new(Shared::new(settings, handlers)) }
    }
}

impl<S, F: Framework> Layer<S> for HttpLayer<F> {
    type Service = HttpService<S, F>;

    fn layer(&self, inner: S) -> Self::Service {
        HttpService { inner, shared: self.shared.owner() }
    }
}

impl<F: Framework> Clone for HttpLayer<F> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.owner() }
    }
}

impl<F: Framework> fmt::Debug for HttpLayer<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { origin, excluded, .. } = &self.shared.settings;
        f.debug_struct("HttpLayer").field("origin", origin).field("excluded", excluded).finish_non_exhaustive()
    }
}
