//! What a change of rules does, for the log.

use std::collections::HashSet;

use tower_sentinel_core::{Rules, rules::RuleKind};

/// The kinds that changed, with the rules that went and those that came as JSON lists of one line.
pub(super) struct Difference {
    pub(super) kinds: Vec<RuleKind>,
    pub(super) before: String,
    pub(super) after: String,
}

impl Difference {
    pub(super) fn between(old: &Rules, new: &Rules, shows_callers: bool) -> Self {
        let kinds: Vec<_> =
            RuleKind::ALL.iter().copied().filter(|&kind| old.of_kind(kind) != new.of_kind(kind)).collect();
        let lines = |rules: &Rules| -> Vec<String> {
            let rules = kinds.iter().flat_map(|&kind| rules.of_kind(kind));
            let rules = rules.map(|rule| if shows_callers { rule } else { rule.redacted() });
            rules.map(|rule| serde_json::json!({ rule.kind().key(): rule }).to_string()).collect()
        };
        let only_in = |these: &[String], others: &[String]| {
            let others: HashSet<_> = others.iter().collect();
            let lines: Vec<_> = these.iter().filter(|line| !others.contains(line)).map(String::as_str).collect();
            format!("[{}]", lines.join(","))
        };
        let (old, new) = (lines(old), lines(new));
        Self { before: only_in(&old, &new), after: only_in(&new, &old), kinds }
    }
}
