//! A whole rule set, and one rule of any kind.

use std::{fmt, str::FromStr};

use super::{
    ApiGroup, AuthorityRule, ClusterConfig, DegradeRule, FlowRule, GatewayFlowRule, ParamFlowRule, RuleError,
    SystemRule, error::Quoted, format::fields::same_name, warnings::Findings,
};

/// Declares everything that has one case for each kind of rule.
macro_rules! kinds {
    ($($(#[$doc:meta])* $variant:ident($rule:ty) in $field:ident as $name:literal under $key:literal,)*) => {
        /// A set of rules, which is validated whole and loaded atomically.
        ///
        /// ```
        /// use tower_sentinel_rules::{FlowRule, RuleKind, Rules, SystemRule};
        ///
        /// let mut rules = Rules::new().with(SystemRule::adaptive());
        /// rules.extend(["orders", "search"].map(|resource| FlowRule::qps(resource, 100)));
        /// assert_eq!((rules.len(), rules.count(RuleKind::Flow)), (3, 2));
        /// ```
        #[derive(Clone, Debug, Default, PartialEq)]
        #[non_exhaustive]
        pub struct Rules {
            $($(#[$doc])* pub $field: Vec<$rule>,)*
            pub(crate) findings: Findings,
        }

        /// One rule of any kind.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Rule {
            $($(#[$doc])* $variant($rule),)*
        }

        /// A kind of rule, spelled as Spring Cloud Alibaba spells it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum RuleKind {
            $($(#[$doc])* $variant,)*
        }

        $(impl From<$rule> for Rule {
            fn from(rule: $rule) -> Self {
                Self::$variant(rule)
            }
        })*

        impl Rules {
            /// Adds a rule after the others of its kind.
            pub fn push(&mut self, rule: impl Into<Rule>) {
                match rule.into() {
                    $(Rule::$variant(rule) => self.$field.push(rule),)*
                }
            }

            /// The number of rules of all kinds.
            pub fn len(&self) -> usize {
                0 $(+ self.$field.len())*
            }

            /// A copy of each rule, kind by kind.
            pub fn iter(&self) -> impl Iterator<Item = Rule> + '_ {
                std::iter::empty()$(.chain(self.$field.iter().cloned().map(Rule::$variant)))*
            }

            /// The rules, kind by kind.
            pub fn into_list(mut self) -> Vec<Rule> {
                self.drain()
            }

            /// Takes the rules out, kind by kind. Their patterns stay compiled for as long as the emptied set is kept.
            pub fn drain(&mut self) -> Vec<Rule> {
                std::iter::empty()$(.chain(std::mem::take(&mut self.$field).into_iter().map(Rule::$variant)))*.collect()
            }

            /// The number of rules of one kind.
            pub fn count(&self, kind: RuleKind) -> usize {
                match kind {
                    $(RuleKind::$variant => self.$field.len(),)*
                }
            }

            /// A copy of each rule of one kind.
            pub fn of_kind(&self, kind: RuleKind) -> Vec<Rule> {
                match kind {
                    $(RuleKind::$variant => self.$field.iter().cloned().map(Rule::$variant).collect(),)*
                }
            }
        }

        impl Rule {
            /// The rule's kind.
            pub fn kind(&self) -> RuleKind {
                match self {
                    $(Self::$variant(_) => RuleKind::$variant,)*
                }
            }
        }

        impl RuleKind {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The kind's name, such as `param-flow`.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The kind's key in a rule document, such as `paramFlow`.
            pub fn key(self) -> &'static str {
                match self {
                    $(Self::$variant => $key,)*
                }
            }
        }
    };
}

kinds! {
    /// Rate and concurrency limits.
    Flow(FlowRule) in flow as "flow" under "flow",
    /// Circuit breakers.
    Degrade(DegradeRule) in degrade as "degrade" under "degrade",
    /// Allow and deny lists.
    Authority(AuthorityRule) in authority as "authority" under "authority",
    /// Limits on all inbound calls.
    System(SystemRule) in system as "system" under "system",
    /// Limits for each value of an argument.
    ParamFlow(ParamFlowRule) in param_flow as "param-flow" under "paramFlow",
    /// Limits keyed by a part of the request.
    GatewayFlow(GatewayFlowRule) in gateway_flow as "gw-flow" under "gatewayFlow",
    /// Named sets of paths.
    ApiGroup(ApiGroup) in api_groups as "gw-api-group" under "apiGroups",
}

impl Rules {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a rule after the others of its kind.
    #[must_use]
    pub fn with(mut self, rule: impl Into<Rule>) -> Self {
        self.push(rule);
        self
    }

    /// Whether the set has no rule.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<R: Into<Rule>> Extend<R> for Rules {
    fn extend<I: IntoIterator<Item = R>>(&mut self, rules: I) {
        rules.into_iter().for_each(|rule| self.push(rule));
    }
}

impl<R: Into<Rule>> FromIterator<R> for Rules {
    fn from_iter<I: IntoIterator<Item = R>>(rules: I) -> Self {
        rules.into_iter().fold(Self::new(), Self::with)
    }
}

impl Rule {
    /// The name or pattern of the resource that the rule is on. A system rule has none.
    pub fn resource(&self) -> Option<&str> {
        match self {
            Self::Flow(FlowRule { resource, .. })
            | Self::Degrade(DegradeRule { resource, .. })
            | Self::Authority(AuthorityRule { resource, .. })
            | Self::ParamFlow(ParamFlowRule { resource, .. })
            | Self::GatewayFlow(GatewayFlowRule { resource, .. })
            | Self::ApiGroup(ApiGroup { name: resource, .. }) => Some(resource),
            Self::System(_) => None,
        }
    }

    /// The rule's label.
    pub fn id(&self) -> Option<&str> {
        match self {
            Self::Flow(FlowRule { id, .. })
            | Self::Degrade(DegradeRule { id, .. })
            | Self::Authority(AuthorityRule { id, .. })
            | Self::System(SystemRule { id, .. })
            | Self::ParamFlow(ParamFlowRule { id, .. })
            | Self::GatewayFlow(GatewayFlowRule { id, .. }) => id.as_deref(),
            Self::ApiGroup(_) => None,
        }
    }

    /// Whether [`resource`](Self::resource) is a pattern.
    pub fn is_regex(&self) -> bool {
        matches!(
            self,
            Self::Flow(FlowRule { regex: true, .. })
                | Self::Degrade(DegradeRule { regex: true, .. })
                | Self::Authority(AuthorityRule { regex: true, .. })
                | Self::ParamFlow(ParamFlowRule { regex: true, .. })
        )
    }

    /// Whether the rule only reports what it would refuse.
    pub fn is_shadow(&self) -> bool {
        matches!(
            self,
            Self::Flow(FlowRule { shadow: true, .. })
                | Self::Degrade(DegradeRule { shadow: true, .. })
                | Self::Authority(AuthorityRule { shadow: true, .. })
                | Self::System(SystemRule { shadow: true, .. })
                | Self::ParamFlow(ParamFlowRule { shadow: true, .. })
                | Self::GatewayFlow(GatewayFlowRule { shadow: true, .. })
        )
    }

    /// How a fleet shares the rule's limit, if it is in cluster mode.
    pub fn cluster(&self) -> Option<&ClusterConfig> {
        match self {
            Self::Flow(rule) => rule.cluster.as_ref(),
            Self::ParamFlow(rule) => rule.limit.cluster.as_ref(),
            Self::GatewayFlow(rule) => rule.limit.cluster.as_ref(),
            _ => None,
        }
    }
}

/// Reads a kind's name or its key in a document, in any case.
impl FromStr for RuleKind {
    type Err = RuleError;

    fn from_str(name: &str) -> Result<Self, RuleError> {
        let kinds = || Self::ALL.iter().copied();
        kinds().find(|kind| same_name(name, kind.as_str()) || same_name(name, kind.key())).ok_or_else(|| {
            let known = kinds().map(Self::as_str).collect::<Vec<_>>().join(", ");
            RuleError::new(format!("{} is not a kind of rule; the kinds are {known}", Quoted(name)))
        })
    }
}

impl fmt::Display for RuleKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
