//! The parts of the server that make rules for one engine. Each knows its own by how their resource starts.

use tower_sentinel_core::{Rules, Sentinel, rules::RuleError};

pub(crate) const ENVOY: &str = "envoy:";
pub(crate) const OVERRIDE: &str = "envoy-override:";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Owner {
    EnvoyConfig,
    Overrides,
    RuleFile,
}

impl Owner {
    pub(crate) fn of(resource: &str) -> Self {
        if resource.starts_with(ENVOY) {
            Self::EnvoyConfig
        } else if resource.starts_with(OVERRIDE) {
            Self::Overrides
        } else {
            Self::RuleFile
        }
    }

    /// Replaces its own rules, and keeps the others.
    pub(crate) fn load(self, sentinel: &Sentinel, rules: Rules) -> Result<(), RuleError> {
        sentinel.update_rules(|old| {
            let others = old.into_list().into_iter().filter(|rule| rule.resource().map(Self::of) != Some(self));
            others.chain(rules.into_list()).collect()
        })
    }
}
