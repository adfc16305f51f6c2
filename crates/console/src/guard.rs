//! Who may use the console, and what a browser may do with it.

use std::{net::IpAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{DefaultBodyLimit, Request},
    http::{
        HeaderName, HeaderValue, StatusCode,
        header::{self, AUTHORIZATION, HOST, WWW_AUTHENTICATE},
        uri::Authority,
    },
    middleware::map_response,
    response::{IntoResponse, Response},
};
use subtle::ConstantTimeEq;
use tower_http::{
    csrf::CsrfLayer, limit::RequestBodyLimitLayer, sensitive_headers::SetSensitiveRequestHeadersLayer,
    set_header::SetResponseHeaderLayer, timeout::RequestBodyDeadlineLayer,
    validate_request::ValidateRequestHeaderLayer,
};

use crate::{
    ConsoleError,
    problem::{self, Problem},
};

pub(crate) const MIN_TOKEN_LENGTH: usize = 16;
const MAX_BODY_BYTES: usize = 8 << 20;
const BODY_DEADLINE: Duration = Duration::from_secs(30);

/// By the realm, the page tells the console's 401 from one of the application's.
const CHALLENGE: &str = r#"Bearer realm="tower-sentinel""#;

/// With trusted types required, the browser refuses to parse any string as markup, whatever the script does.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

const RESPONSE_HEADERS: [(HeaderName, &str); 5] = [
    (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

/// It has no `Debug`, so that it cannot be logged.
#[derive(Clone)]
pub(crate) struct Token(String);

impl Token {
    /// A token read from a file usually ends in a newline, which no header can carry.
    pub(crate) fn new(token: String) -> Self {
        Self(token.trim().to_owned())
    }

    fn is_sound(&self) -> bool {
        self.0.len() >= MIN_TOKEN_LENGTH && self.0.bytes().all(|byte| byte.is_ascii_graphic())
    }

    fn is_in(&self, request: &Request) -> bool {
        let credentials = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        credentials.is_some_and(|(scheme, given)| {
            scheme.eq_ignore_ascii_case("bearer") && given.trim().as_bytes().ct_eq(self.0.as_bytes()).into()
        })
    }
}

pub(crate) struct Guard {
    token: Option<Token>,
    hosts: Vec<String>,
    /// Whether the host may be any IP address, as when Prometheus scrapes a pod. Only a name can be rebound.
    any_address: bool,
}

impl Guard {
    pub(crate) fn new(token: Option<Token>, hosts: Vec<String>, authenticated: bool) -> Result<Self, ConsoleError> {
        if token.as_ref().is_some_and(|token| !token.is_sound()) {
            return Err(ConsoleError::BadToken);
        }
        if let Some(bad) = hosts.iter().find(|name| !is_host(name)) {
            return Err(ConsoleError::BadHost(bad.clone()));
        }
        Ok(Self { token, hosts, any_address: authenticated })
    }

    /// Guards both routers. The `page` holds no data and needs no token, so that it can ask for one.
    pub(crate) fn protect(self, page: Router, data: Router) -> Router {
        let guard = Arc::new(self);
        let require = |check: fn(&Self, &Request) -> Result<(), Problem>| {
            let guard = guard.clone();
            ValidateRequestHeaderLayer::custom(move |request: &mut Request| check(&guard, request).map_err(refusal))
        };
        let data = data
            .route_layer(DefaultBodyLimit::disable())
            .route_layer(RequestBodyLimitLayer::new(MAX_BODY_BYTES))
            .route_layer(RequestBodyDeadlineLayer::new(BODY_DEADLINE))
            .route_layer(map_response(problem::from_rejection))
            .route_layer(require(Self::check_token))
            .route_layer(require(|_, request| check_site(request)))
            .route_layer(CsrfLayer::new().with_rejection_response(|_| cross_site().into_response()));
        let all = page.merge(data).route_layer(require(Self::check_host));
        let all = all.route_layer(SetSensitiveRequestHeadersLayer::new([AUTHORIZATION]));
        RESPONSE_HEADERS.into_iter().fold(all, |all, (name, value)| {
            all.route_layer(SetResponseHeaderLayer::overriding(name, HeaderValue::from_static(value)))
        })
    }

    fn check_token(&self, request: &Request) -> Result<(), Problem> {
        if self.token.as_ref().is_none_or(|token| token.is_in(request)) {
            return Ok(());
        }
        Err(Problem::new(StatusCode::UNAUTHORIZED, "send the console's token as `Authorization: Bearer <token>`"))
    }

    fn check_host(&self, request: &Request) -> Result<(), Problem> {
        let headers = request.headers().get_all(HOST).iter().map(|value| Authority::try_from(value.as_bytes()).ok());
        let mut named = headers.chain(request.uri().authority().cloned().map(Some));
        if named.all(|authority| authority.is_some_and(|authority| self.answers_to(authority.host()))) {
            return Ok(());
        }
        Err(Problem::new(StatusCode::FORBIDDEN, "the console does not answer to this host; see `Console::allow_host`"))
    }

    fn answers_to(&self, host: &str) -> bool {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        address.is_ok_and(|address| self.any_address || address.to_canonical().is_loopback())
            || host.eq_ignore_ascii_case("localhost")
            || self.hosts.iter().any(|allowed| host.eq_ignore_ascii_case(allowed))
    }
}

/// `*` is legal in a URI, but whoever writes it here means a wildcard.
fn is_host(name: &str) -> bool {
    !name.contains('*') && name.parse().is_ok_and(|parsed: Authority| parsed.host() == name)
}

/// `CsrfLayer` passes every GET. Another site cannot read the answer, but it could keep the process busy making them.
fn check_site(request: &Request) -> Result<(), Problem> {
    if request.headers().get("sec-fetch-site").is_none_or(|site| site == "same-origin" || site == "none") {
        return Ok(());
    }
    Err(cross_site())
}

fn cross_site() -> Problem {
    Problem::new(StatusCode::FORBIDDEN, "the console does not answer requests from other sites")
}

fn refusal(problem: Problem) -> Response {
    let mut response = problem.into_response();
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static(CHALLENGE));
    }
    response
}
