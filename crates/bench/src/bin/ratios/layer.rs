//! What a Layer adds to a request through an axum `Router`, beside tower_governor and sentinel-tower.

use std::{net::SocketAddr, time::Duration};

use axum::{
    BoxError, Router,
    body::Body,
    error_handling::HandleErrorLayer,
    extract::{ConnectInfo, MatchedPath, Request},
    http::{HeaderValue, StatusCode, Uri},
    routing::{Route, get},
};
use futures::FutureExt;
use sentinel_tower::ServiceRole;
use tower::{Service, ServiceBuilder, layer::util::Identity};
use tower_governor::{GovernorLayer, governor::GovernorConfigBuilder, key_extractor::GlobalKeyExtractor};
use tower_sentinel::{
    axum::{OriginSource, SentinelLayer},
    rules::{
        ApiGroup, FlowRule, GatewayFlowRule, KeySource, KeyedLimit, ParamFlowRule, ParamItem, PathMatch, Rule,
        SystemRule,
    },
};

use crate::{
    calls::{keys, pick, sentinel},
    peers::PLENTY,
    scale,
    table::row,
    timing::{Work, compare},
};

pub(crate) const ROUTE: &str = "/users/{id}";
const HOUR: Duration = Duration::from_secs(3600);

pub(crate) fn bare() -> Router {
    Router::new().route(ROUTE, get(|| async { "hello" }))
}

/// What axum itself spends on any layer.
pub(crate) fn idle_layer() -> Router {
    bare().layer(Identity::new())
}

pub(crate) fn ours(rules: impl IntoIterator<Item: Into<Rule>>) -> Router {
    bare().layer(SentinelLayer::new(sentinel(rules)))
}

/// Requests from 1000 addresses, each with an API key, which must all get `status` after the first.
fn requests(router: Router, status: StatusCode) -> Work {
    requests_for(&["/users/7"], router, status)
}

fn requests_for(paths: &'static [&'static str], router: Router, status: StatusCode) -> Work {
    let router = router.with_state(());
    let send = move |router: &mut Router, api_keys: &[HeaderValue], index: usize| {
        let mut request = Request::new(Body::empty());
        *request.uri_mut() = Uri::from_static(pick::<&str>(paths, index));
        request.headers_mut().insert("x-api-key", pick(api_keys, index).clone());
        let [.., high, low] = (index % 1000).to_be_bytes();
        request.extensions_mut().insert(ConnectInfo(SocketAddr::from(([198, 51, high, low], 4000))));
        let mut response = std::pin::pin!(router.call(request));
        loop {
            if let Some(Ok(response)) = response.as_mut().now_or_never() {
                return response.status();
            }
        }
    };
    let api_keys = || keys(1000).iter().map(|key| key.parse().expect("it is a header value")).collect::<Vec<_>>();
    assert_eq!(send(&mut router.clone(), &api_keys(), 0), StatusCode::OK);
    let state = move || (router.clone(), api_keys());
    Work::with_state(state, move |(router, api_keys), index| assert_eq!(send(router, api_keys, index), status))
}

fn admitted(router: Router) -> Work {
    requests(router, StatusCode::OK)
}

pub(crate) fn governor_for_all(period: Duration, burst: u32) -> Router {
    let config =
        GovernorConfigBuilder::default().period(period).burst_size(burst).key_extractor(GlobalKeyExtractor).finish();
    bare().layer(GovernorLayer::new(config.expect("neither figure is zero")))
}

fn governor_by_address() -> Router {
    let config = GovernorConfigBuilder::default().per_nanosecond(1).burst_size(PLENTY).finish();
    bare().layer(GovernorLayer::new(config.expect("neither figure is zero")))
}

fn sentinel_tower() -> Router {
    let name = |request: &Request| request.extensions().get().map_or("", MatchedPath::as_str).to_owned();
    let layer = sentinel_tower::SentinelLayer::<Route, Request, ()>::new(ServiceRole::Server).with_extractor(name);
    let refuse = HandleErrorLayer::new(|_: BoxError| async { StatusCode::TOO_MANY_REQUESTS });
    bare().layer(ServiceBuilder::new().layer(refuse).layer(layer))
}

pub(crate) fn admit() {
    let by_address =
        SentinelLayer::new(sentinel([FlowRule::qps(ROUTE, PLENTY).per_origin()])).origin(OriginSource::client_ip());
    let works = [
        bare(),
        ours([FlowRule::qps(ROUTE, PLENTY)]),
        governor_for_all(Duration::from_nanos(1), PLENTY),
        sentinel_tower(),
        bare().layer(by_address),
        governor_by_address(),
    ]
    .map(admitted);
    for threads in [1, 2] {
        let times = compare(threads, works.each_ref());
        let [_, ours, governor, port, ours_keyed, governor_keyed] = times.map(|time| time - times[0]);
        row("Layer, one limit", threads, "ns", ours, ("tower_governor", governor));
        row("Layer, one limit", threads, "ns", ours, ("sentinel-tower", port));
        row("Layer, per address", threads, "ns", ours_keyed, ("tower_governor", governor_keyed));
    }
}

pub(crate) fn refusal() {
    let refusing = [ours([FlowRule::qps(ROUTE, 1).per(HOUR)]), governor_for_all(HOUR, 1)];
    let [ours, governor] = refusing.map(|router| requests(router, StatusCode::TOO_MANY_REQUESTS));
    let [bare, ours, governor] = compare(1, [&admitted(bare()), &ours, &governor]);
    row("Layer, refusing", 1, "ns", ours - bare, ("tower_governor", governor - bare));
}

/// Whole requests, for the table of scale.
pub(crate) fn features() {
    let limit = || KeyedLimit::qps(PLENTY.into());
    let limited = || SentinelLayer::new(sentinel([FlowRule::qps(ROUTE, PLENTY)]));
    let by_key = ParamItem::new(KeySource::Header("x-api-key".into()));
    let group = |number: u32| {
        let path = match number % 3 {
            _ if number == 0 => PathMatch::Ant("/users/**".into()),
            0 => PathMatch::Exact(format!("/v{number}/status")),
            1 => PathMatch::Ant(format!("/v{number}/*/items/**")),
            _ => PathMatch::Regex(format!("/v{number}/[a-z]+/\\d+")),
        };
        let name = format!("group-{number}");
        [Rule::from(ApiGroup::new(&name, [path])), GatewayFlowRule::api_group(name, limit()).into()]
    };
    for (name, router) in [
        ("Request, no Layer", bare()),
        ("Request, a layer that does nothing", idle_layer()),
        ("Request, QPS rule", ours([FlowRule::qps(ROUTE, PLENTY)])),
        ("Request, rule on the method", ours([FlowRule::qps(format!("GET:{ROUTE}"), PLENTY)])),
        ("Request, rule on a path parameter", ours([ParamFlowRule::new(ROUTE, 0, limit())])),
        ("Request, gateway rule by header", ours([GatewayFlowRule::route(ROUTE, limit()).key(by_key)])),
        ("Request, 1 API group", ours(group(0))),
        ("Request, 1000 API groups", ours((0..1000).flat_map(group))),
        ("Request, adaptive", ours([SystemRule::adaptive()])),
        ("Request, with a timeout", bare().layer(limited().timeout(HOUR))),
        ("Request, with `RateLimit` headers", bare().layer(limited().rate_limit_headers())),
    ] {
        scale::line(name, &admitted(router));
    }

    let [plain, described] = [limited(), limited().rate_limit_headers()].map(|layer| admitted(bare().layer(layer)));
    scale::difference("What the `RateLimit` headers add", &described, &plain);

    let routes = keys(5000).iter().map(|name| format!("/{name}/{{id}}")).collect::<Vec<_>>();
    let paths = routes.iter().map(|route| &*route.replace("{id}", "7").leak()).collect::<Vec<_>>().leak();
    let many = routes.iter().fold(Router::new(), |router, route| router.route(route, get(|| async { "hello" })));
    let layer = SentinelLayer::new(sentinel(routes.iter().map(|route| FlowRule::qps(route, PLENTY))));
    for (name, router) in [("no Layer", many.clone()), ("a QPS rule on each", many.layer(layer))] {
        scale::line(&format!("Request, 5000 routes, {name}"), &requests_for(paths, router, StatusCode::OK));
    }
}
