//! One rule in force.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, AtomicU8, Ordering},
};

use crate::{
    base::{Counter, OriginList},
    limit::{KeyedLimiter, Limiter},
    rules::{Pattern, Rule},
};

/// One rule in force. It stays the same value for as long as reloads leave the rule unchanged.
pub(crate) struct LoadedRule {
    pub(crate) rule: Rule,
    /// That of its resource, or of a gateway rule's key.
    pub(crate) pattern: Option<Pattern>,
    met: AtomicBool,
    /// 1 once it is known to have had its chance to meet calls, and 2 once it is not to be reported any more.
    pub(crate) reviews: AtomicU8,
    /// For a gateway rule that has met no request: a name that requests do have, and that is like the one it reads.
    pub(crate) likely_name: OnceLock<Box<str>>,
    /// The calls that a shadow rule would have refused.
    pub(crate) would_block: Option<Box<Counter>>,
    pub(crate) state: RuleState,
    description: OnceLock<Box<str>>,
}

/// What a rule keeps for all the chains that it is in.
#[derive(Default)]
pub(crate) enum RuleState {
    #[default]
    None,
    /// A relate rule's limit, which two resources' chains use.
    Related(Limiter),
    /// A pattern's keys, on all its resources, so that they have one cap. A limit that has no keys of its own keeps the
    /// names beyond the cap here.
    Pattern(KeyedLimiter),
    List(Arc<OriginList>),
}

impl LoadedRule {
    pub(crate) fn new(rule: Rule, state: RuleState) -> Self {
        let (met, reviews, likely_name, description) = Default::default();
        let pattern = Pattern::of(&rule);
        Self {
            pattern,
            met,
            reviews,
            likely_name,
            description,
            would_block: rule.is_shadow().then(Box::default),
            state,
            rule,
        }
    }

    /// Its line in a log. An engine always gives the same `shows_callers`.
    pub(crate) fn for_log(&self, shows_callers: bool) -> &str {
        self.description.get_or_init(|| {
            if shows_callers { self.rule.to_string() } else { self.rule.clone().redacted().to_string() }.into()
        })
    }

    /// Whether it has applied to any call.
    pub(crate) fn is_met(&self) -> bool {
        self.met.load(Ordering::Relaxed)
    }

    /// Whether it has met no call, and has not been reported for that yet.
    pub(crate) fn is_under_review(&self) -> bool {
        !self.is_met() && self.reviews.load(Ordering::Relaxed) < 2
    }

    pub(crate) fn meet(&self) {
        self.met.store(true, Ordering::Relaxed);
    }
}
