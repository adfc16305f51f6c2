//! Gateway rules: limits keyed by a part of the request, on a route or on a group of paths.

use super::KeyedLimit;

/// A limit on a route or an [`ApiGroup`], for all requests together or for each value of a part of the request.
///
/// ```
/// use std::time::Duration;
/// use tower_sentinel_rules::{GatewayFlowRule, KeySource, KeyedLimit, ParamItem};
///
/// let tiers = KeyedLimit::qps(100).per(Duration::from_secs(60)).item("partner-key", 1000);
/// let api_key = ParamItem::new(KeySource::Header("x-api-key".into())).required();
/// let rule = GatewayFlowRule::api_group("public", tiers).key(api_key);
/// assert!(rule.key.is_some());
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct GatewayFlowRule {
    /// The route's template or the API group's name.
    pub resource: String,
    /// Which of the two `resource` is. Routes and groups share one namespace, so this changes no decision.
    pub mode: ResourceMode,
    /// A label for logs and reports.
    pub id: Option<String>,
    /// Whether the rule only reports what it would refuse.
    pub shadow: bool,
    /// The part of the request that has a limit for each value. Without one, all requests share the limit.
    pub key: Option<ParamItem>,
    /// The limit that each key gets.
    pub limit: KeyedLimit,
}

/// What a gateway rule's `resource` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ResourceMode {
    /// A route.
    Route,
    /// An API group.
    ApiGroup,
}

impl GatewayFlowRule {
    /// Limits the route `template`, such as `/users/{id}`.
    pub fn route(template: impl Into<String>, limit: KeyedLimit) -> Self {
        Self { resource: template.into(), mode: ResourceMode::Route, id: None, shadow: false, key: None, limit }
    }

    /// Limits the API group `name`.
    pub fn api_group(name: impl Into<String>, limit: KeyedLimit) -> Self {
        Self { mode: ResourceMode::ApiGroup, ..Self::route(name, limit) }
    }

    common_builders!();

    /// Gives each value of `key` its own limit.
    #[must_use]
    pub fn key(mut self, key: ParamItem) -> Self {
        self.key = Some(key);
        self
    }
}

/// The part of a request that keys a gateway rule.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ParamItem {
    /// Where the value comes from.
    pub source: KeySource,
    /// Only values that match are limited, each separately.
    pub pattern: Option<ValueMatch>,
    /// Requests without the value share one limit. Otherwise they pass.
    pub required: bool,
}

impl ParamItem {
    /// Keys a rule by `source`.
    pub fn new(source: KeySource) -> Self {
        Self { source, pattern: None, required: false }
    }

    /// Limits only the values that match.
    #[must_use]
    pub fn matching(mut self, pattern: ValueMatch) -> Self {
        self.pattern = Some(pattern);
        self
    }

    /// Makes requests without the value share one limit instead of passing.
    #[must_use]
    pub fn required(mut self) -> Self {
        self.required = true;
        self
    }
}

/// Where in a request a gateway rule finds its key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum KeySource {
    /// The client's address.
    ClientIp,
    /// The host that the request was sent to.
    Host,
    /// The header of this name.
    Header(String),
    /// The query parameter of this name.
    Query(String),
    /// The cookie of this name.
    Cookie(String),
}

/// A case-sensitive test of a gateway key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ValueMatch {
    /// The value is this text.
    Exact(String),
    /// The value starts with this text.
    Prefix(String),
    /// This regular expression covers the whole value.
    Regex(String),
    /// The value contains this text.
    Contains(String),
}

impl ValueMatch {
    pub(super) fn text(&self) -> &str {
        let (Self::Exact(text) | Self::Prefix(text) | Self::Regex(text) | Self::Contains(text)) = self;
        text
    }
}

/// A named set of paths that gateway rules can limit together.
///
/// ```
/// use tower_sentinel_rules::{ApiGroup, GatewayFlowRule, KeyedLimit, PathMatch, Rules};
///
/// let rules = Rules::new()
///     .with(ApiGroup::new("admin", [PathMatch::Ant("/admin/**".into())]))
///     .with(GatewayFlowRule::api_group("admin", KeyedLimit::qps(10)));
/// assert!(rules.validated().is_ok());
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ApiGroup {
    /// The resource that matching requests enter.
    pub name: String,
    /// A request is in the group if any of these matches its path.
    pub paths: Vec<PathMatch>,
}

impl ApiGroup {
    /// A group of the requests that match any of `paths`.
    pub fn new(name: impl Into<String>, paths: impl IntoIterator<Item = PathMatch>) -> Self {
        Self { name: name.into(), paths: paths.into_iter().collect() }
    }
}

/// A test of a request's path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PathMatch {
    /// The path is this text.
    Exact(String),
    /// An Ant pattern: `?` is one character, `*` is any within a segment, and `**` is any number of segments.
    /// `{id}` is any text within a segment, and `{id:[0-9]+}` is text that the regular expression covers.
    Ant(String),
    /// This regular expression covers the whole path.
    Regex(String),
}

impl PathMatch {
    pub(super) fn text(&self) -> &str {
        let (Self::Exact(text) | Self::Ant(text) | Self::Regex(text)) = self;
        text
    }
}
