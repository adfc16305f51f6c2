//! Rules as typed values. [`Rules`] holds a whole set, built here or read from Sentinel's JSON.

/// The builder methods that every rule has.
macro_rules! common_builders {
    () => {
        /// Labels the rule in logs and reports.
        #[must_use]
        pub fn id(mut self, id: impl Into<String>) -> Self {
            self.id = Some(id.into());
            self
        }

        /// Refuses nothing, and reports what the rule would have refused.
        #[must_use]
        pub fn shadow(mut self) -> Self {
            self.shadow = true;
            self
        }
    };
    (regex) => {
        common_builders!();

        /// Reads `resource` as a pattern over whole names. Each matching resource is limited separately.
        #[must_use]
        pub fn regex(mut self) -> Self {
            self.regex = true;
            self
        }
    };
}

mod api_groups;
mod authority;
mod cluster;
mod degrade;
mod describe;
mod distinct;
mod error;
mod flow;
pub mod format;
mod gateway;
mod lint;
mod param_flow;
mod pattern;
mod reconcile;
mod redact;
mod set;
mod system;
mod validate;
mod warnings;

pub use api_groups::ApiGroups;
pub use authority::{Access, AuthorityRule};
pub use cluster::{ClusterConfig, ThresholdType};
pub use degrade::{DegradeRule, Trip};
pub use error::RuleError;
pub use flow::{Counts, FlowRule, Grade, LimitApp, MemoryLimit, Period, Strategy};
pub use gateway::{ApiGroup, GatewayFlowRule, KeySource, ParamItem, PathMatch, ResourceMode, ValueMatch};
pub use param_flow::{KeyedLimit, ParamFlowRule};
pub use pattern::{Pattern, PatternSet};
pub use reconcile::predecessors;
pub use redact::redact;
pub use set::{Rule, RuleKind, Rules};
pub use system::SystemRule;
pub use warnings::Warned;

/// Wraps `pattern` so that it must cover the whole text, as Java's `matches` does. [`Pattern`] needs no wrapping.
pub fn anchored(pattern: &str) -> String {
    format!("^(?:{pattern})$")
}
