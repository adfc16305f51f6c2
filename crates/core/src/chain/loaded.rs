//! One rule in force.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::{base::Counter, limit::Limiter, rules::Rule};

/// One rule in force. It stays the same value for as long as reloads leave the rule unchanged.
pub(crate) struct LoadedRule {
    pub(crate) rule: Rule,
    met: AtomicBool,
    /// The calls that a shadow rule would have refused.
    pub(crate) would_block: Option<Box<Counter>>,
    /// A relate rule's state, which two resources' chains use.
    pub(crate) related: Option<Limiter>,
}

impl LoadedRule {
    pub(crate) fn new(rule: Rule, related: Option<Limiter>) -> Self {
        Self { met: AtomicBool::new(false), would_block: rule.is_shadow().then(Box::default), related, rule }
    }

    /// Whether it has applied to any call.
    pub(crate) fn is_met(&self) -> bool {
        self.met.load(Ordering::Relaxed)
    }

    pub(crate) fn meet(&self) {
        self.met.store(true, Ordering::Relaxed);
    }
}
