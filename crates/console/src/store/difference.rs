//! What a change of rules does, for the log.

use std::collections::HashSet;

use tower_sentinel_core::{
    Rules,
    rules::{Rule, RuleKind},
};

/// The kinds that changed, with the rules that went and those that came, also as JSON lists of one line.
pub(super) struct Difference {
    pub(super) kinds: Vec<RuleKind>,
    pub(super) removed: Vec<Rule>,
    pub(super) added: Vec<Rule>,
    pub(super) before: String,
    pub(super) after: String,
}

impl Difference {
    pub(super) fn between(old: &Rules, new: &Rules, shows_callers: bool) -> Self {
        let kinds = changed_kinds(old, new);
        let only_in = |these: &Rules, others: &Rules| -> Vec<Rule> {
            let of_kinds = |rules: &Rules| kinds.iter().flat_map(|&kind| rules.of_kind(kind)).collect::<Vec<_>>();
            let others: HashSet<_> = of_kinds(others).iter().map(line).collect();
            of_kinds(these).into_iter().filter(|rule| !others.contains(&line(rule))).collect()
        };
        let list = |rules: &[Rule]| {
            let shown =
                rules.iter().map(|rule| if shows_callers { line(rule) } else { line(&rule.clone().redacted()) });
            format!("[{}]", shown.collect::<Vec<_>>().join(","))
        };
        let (removed, added) = (only_in(old, new), only_in(new, old));
        Self { before: list(&removed), after: list(&added), removed, added, kinds }
    }
}

pub(super) fn changed_kinds(old: &Rules, new: &Rules) -> Vec<RuleKind> {
    RuleKind::ALL.iter().copied().filter(|&kind| old.of_kind(kind) != new.of_kind(kind)).collect()
}

fn line(rule: &Rule) -> String {
    serde_json::json!({ rule.kind().key(): rule }).to_string()
}
