//! Authority rules: lists of the origins that may or may not call a resource.

/// An allow list or a deny list of origins. Every list of a resource must admit a call.
///
/// ```
/// use tower_sentinel_rules::{AuthorityRule, Rules};
///
/// let rules = Rules::new().with(AuthorityRule::allow("refunds", ["billing"]));
/// assert_eq!(rules.authority[0].origins, ["billing"]);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct AuthorityRule {
    /// The resource's name, or a pattern if `regex` is set.
    pub resource: String,
    /// Whether `resource` is a pattern.
    pub regex: bool,
    /// A label for logs and reports.
    pub id: Option<String>,
    /// Whether the rule only reports what it would refuse.
    pub shadow: bool,
    /// What being listed means.
    pub access: Access,
    /// The listed origins: names, addresses, or networks such as `192.0.2.0/24`.
    pub origins: Vec<String>,
}

/// What being on an authority list means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// Only listed origins pass. A caller with no origin is refused.
    Allow,
    /// Listed origins are refused.
    Deny,
}

impl AuthorityRule {
    /// Admits only `origins`.
    pub fn allow(resource: impl Into<String>, origins: impl IntoIterator<Item: Into<String>>) -> Self {
        let origins = origins.into_iter().map(Into::into).collect();
        Self { resource: resource.into(), regex: false, id: None, shadow: false, access: Access::Allow, origins }
    }

    /// Refuses `origins`.
    pub fn deny(resource: impl Into<String>, origins: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { access: Access::Deny, ..Self::allow(resource, origins) }
    }

    common_builders!(regex);
}
