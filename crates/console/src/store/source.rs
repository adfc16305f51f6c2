//! A writable source, and what it should hold.

use std::sync::Arc;

use tower_sentinel_config::{RuleSink, SaveError};
use tower_sentinel_core::{Rules, rules::RuleKind};

/// It should hold the rules in force, unless an edit of them has not been saved.
pub(super) struct Source {
    sink: Arc<dyn RuleSink>,
    unsaved: Option<Unsaved>,
}

struct Unsaved {
    /// The rules from before the first such edit, which the source should still hold.
    stored: Arc<Rules>,
    /// The rules after the last.
    applied: Arc<Rules>,
}

impl Source {
    pub(super) fn new(sink: Arc<dyn RuleSink>) -> Self {
        Self { sink, unsaved: None }
    }

    /// Forgets an unsaved edit that a reload has since replaced.
    pub(super) fn catch_up(&mut self, in_force: &Rules) {
        let kinds = self.sink.kinds();
        self.unsaved
            .take_if(|unsaved| kinds.iter().any(|&kind| unsaved.applied.of_kind(kind) != in_force.of_kind(kind)));
    }

    /// Whether it would differ from the rules in force after a change of the kinds `changed`.
    pub(super) fn is_behind(&self, changed: &[RuleKind]) -> bool {
        self.unsaved.is_some() || self.sink.kinds().iter().any(|kind| changed.contains(kind))
    }

    /// Saves `new` in place of the rules in force, and returns the rules that it replaced.
    pub(super) async fn save(
        &self,
        new: &Rules,
        in_force: &Arc<Rules>,
        overwrite: bool,
    ) -> Result<Arc<Rules>, SaveError> {
        match (self.sink.save(new, (!overwrite).then_some(in_force)).await, &self.unsaved) {
            (Err(SaveError::Conflict(_)), Some(Unsaved { stored, .. })) => {
                self.sink.save(new, Some(stored)).await.map(|()| stored.clone())
            }
            (saved, _) => saved.map(|()| in_force.clone()),
        }
    }

    /// Takes back the save of `new`, unless someone has written since.
    pub(super) async fn restore(&self, replaced: &Rules, new: &Rules) {
        if let Err(error) = self.sink.save(replaced, Some(new)).await {
            tracing::error!(target: "tower_sentinel", %error, "a source may hold a change that the console refused");
        }
    }

    pub(super) fn note_saved(&mut self) {
        self.unsaved = None;
    }

    pub(super) fn note_unsaved(&mut self, old: &Arc<Rules>, new: &Arc<Rules>) {
        let stored = self.unsaved.take().map_or_else(|| old.clone(), |unsaved| unsaved.stored);
        self.unsaved = Some(Unsaved { stored, applied: new.clone() });
    }
}
