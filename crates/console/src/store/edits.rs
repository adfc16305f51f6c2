//! The edits that are in force and in no source, so that the page can mark them, and say when a reload undoes them.

use tower_sentinel_core::{Rules, rules::Rule};

#[derive(Clone, Default)]
pub(crate) struct UnsavedEdits {
    added: Vec<Rule>,
    removed: Vec<Rule>,
    /// The times that a reload has undone some.
    pub(crate) lost: u64,
    /// The version of the rules that they were last compared with.
    pub(super) version: u64,
}

impl UnsavedEdits {
    /// A changed rule is one that is removed and one that is added.
    pub(crate) fn count(&self) -> usize {
        self.added.len().max(self.removed.len())
    }

    pub(crate) fn has_added(&self, rule: &Rule) -> bool {
        self.added.contains(rule)
    }

    /// Notes a change, after which the rules for which `is_saved` holds are all in a source.
    pub(super) fn note(&mut self, removed: Vec<Rule>, added: Vec<Rule>, is_saved: impl Fn(&Rule) -> bool) {
        let merge = |same: &mut Vec<Rule>, opposite: &mut Vec<Rule>, rules: Vec<Rule>| {
            for rule in rules.into_iter().filter(|rule| !is_saved(rule)).take(MAX_MARKED) {
                match opposite.iter().position(|other| *other == rule) {
                    Some(undone) => drop(opposite.remove(undone)),
                    None => same.push(rule),
                }
            }
            same.retain(|rule| !is_saved(rule));
            same.truncate(MAX_MARKED);
        };
        merge(&mut self.removed, &mut self.added, removed);
        merge(&mut self.added, &mut self.removed, added);
    }

    /// Forgets the edits that are no longer `in_force`.
    pub(super) fn catch_up(&mut self, in_force: impl FnOnce() -> Rules) {
        if self.count() == 0 {
            return;
        }
        let (in_force, before) = (in_force().into_list(), self.added.len() + self.removed.len());
        self.added.retain(|rule| in_force.contains(rule));
        self.removed.retain(|rule| !in_force.contains(rule));
        if self.added.len() + self.removed.len() < before {
            tracing::warn!(target: "tower_sentinel", "a reload has undone an edit that the console had not saved");
            self.lost += 1;
        }
    }
}

/// Each is compared with every rule at a reload. A person makes fewer edits than this.
const MAX_MARKED: usize = 200;
