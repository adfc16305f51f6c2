//! A whole rule set, and one rule of any kind.

use std::fmt;

use super::{ApiGroup, AuthorityRule, DegradeRule, FlowRule, GatewayFlowRule, ParamFlowRule, SystemRule};

/// Declares everything that has one case for each kind of rule.
macro_rules! kinds {
    ($($(#[$doc:meta])* $variant:ident($rule:ty) in $field:ident as $name:literal,)*) => {
        /// A set of rules, which is validated whole and loaded atomically.
        #[derive(Clone, Debug, Default, PartialEq)]
        #[non_exhaustive]
        pub struct Rules {
            $($(#[$doc])* pub $field: Vec<$rule>,)*
        }

        /// One rule of any kind.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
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

            /// Exchanges the rules of one kind with those of `other`.
            pub(crate) fn swap_kind(&mut self, kind: RuleKind, other: &mut Self) {
                match kind {
                    $(RuleKind::$variant => std::mem::swap(&mut self.$field, &mut other.$field),)*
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
        }
    };
}

kinds! {
    /// Rate and concurrency limits.
    Flow(FlowRule) in flow as "flow",
    /// Circuit breakers.
    Degrade(DegradeRule) in degrade as "degrade",
    /// Allow and deny lists.
    Authority(AuthorityRule) in authority as "authority",
    /// Limits on all inbound calls.
    System(SystemRule) in system as "system",
    /// Limits for each value of an argument.
    ParamFlow(ParamFlowRule) in param_flow as "param-flow",
    /// Limits keyed by a part of the request.
    GatewayFlow(GatewayFlowRule) in gateway_flow as "gw-flow",
    /// Named sets of paths.
    ApiGroup(ApiGroup) in api_groups as "gw-api-group",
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
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} rule on {:?}", self.kind(), self.resource().unwrap_or("inbound calls"))
    }
}

impl fmt::Display for RuleKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
