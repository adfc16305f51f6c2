//! The pause that an upstream has asked for.
//!
//! It belongs to the resource, so it outlasts any change of rules. Its breakers enforce it, so that an operator's force
//! ends it. A resource that has none is given one for the purpose.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use crate::{
    base::Nanos,
    chain::{LoadedRule, RuleState},
    rules::{DegradeRule, Rule},
};

const RULE_ID: &str = "__pause__";

#[derive(Clone, Debug, Default)]
pub(crate) struct Pause(Arc<AtomicU64>);

impl Pause {
    #[inline]
    pub(super) fn until(&self) -> Nanos {
        self.0.load(Relaxed)
    }

    pub(super) fn extend(&self, until: Nanos) {
        self.0.fetch_max(until, Relaxed);
    }

    pub(super) fn end(&self) {
        self.0.store(0, Relaxed);
    }

    /// The rule of the breaker that is only for pauses. No failure opens that.
    pub(in crate::slots) fn rule() -> Arc<LoadedRule> {
        let rule = DegradeRule::error_count(DegradeRule::DEFAULT_RESOURCE, f64::MAX, Duration::from_secs(1));
        Arc::new(LoadedRule::new(rule.id(RULE_ID).into(), RuleState::None))
    }

    pub(crate) fn is_its_rule(rule: &Rule) -> bool {
        matches!(rule, Rule::Degrade(rule) if rule.id.as_deref() == Some(RULE_ID))
    }
}
