//! Shows rules to the dashboard, and saves and loads what it writes back.

mod edit;
mod view;

use std::{collections::HashMap, error::Error, sync::Arc, time::Duration};

use serde_json::Value;
use tokio::sync::Mutex;
use tower_sentinel_config::{RuleSink, adapter::unblocked};
use tower_sentinel_core::{
    Rules, Sentinel,
    rules::{Rule, RuleKind},
};

use self::edit::Edit;
use crate::commands::Command;

/// A dashboard that restarts forgets the rules that it has read. Between two heartbeats, nothing shows that.
const REMEMBERED_FOR: Duration = Duration::from_secs(15 * 60);

pub(crate) struct Editor {
    /// Held for a whole change.
    sinks: Mutex<Vec<Arc<dyn RuleSink>>>,
    /// The rules of each kind as they were last read or written here, and until when that counts.
    seen: parking_lot::Mutex<HashMap<RuleKind, (Vec<Rule>, Duration)>>,
}

impl Editor {
    pub(crate) fn new(sinks: Vec<Arc<dyn RuleSink>>) -> Self {
        Self { sinks: Mutex::new(sinks), seen: parking_lot::Mutex::default() }
    }

    pub(crate) fn list(&self, sentinel: &Sentinel, kind: RuleKind) -> String {
        let rules = sentinel.rules_of(&[kind]);
        self.note_seen(sentinel, kind, &rules);
        Value::from_iter(canonical(&rules, kind).iter().map(|rule| view::shown(kind, rule))).to_string()
    }

    fn note_seen(&self, sentinel: &Sentinel, kind: RuleKind, rules: &Rules) {
        self.seen.lock().insert(kind, (rules.of_kind(kind), sentinel.clock().now() + REMEMBERED_FOR));
    }

    /// For when the dashboard cannot be reached, since it may be restarting.
    pub(crate) fn forget_seen(&self) {
        self.seen.lock().clear();
    }

    /// Makes the change wholly or not at all, and says whether it was saved.
    pub(crate) async fn replace(
        &self,
        sentinel: Sentinel,
        kind: RuleKind,
        command: Command,
    ) -> Result<bool, Box<dyn Error + Send + Sync>> {
        let sinks = self.sinks.lock().await;
        let old = Arc::new(sentinel.rules());
        let is_current = |(seen, until): &(_, _)| *seen == old.of_kind(kind) && sentinel.clock().now() < *until;
        let (has_seen_the_rules, in_force) = (self.seen.lock().get(&kind).is_some_and(is_current), old.clone());
        let new = unblocked(move || {
            let edit = Edit::find(kind, canonical(&in_force, kind), command.get("data").unwrap_or_default())?;
            if command.is_from_dashboard {
                edit.check_is_one_edit(has_seen_the_rules)?;
            }
            replaced(&in_force, kind, &edit.apply(!command.is_from_dashboard)?).validated()
        });
        let (new, sink) = (new.await?, sinks.iter().find(|sink| sink.kinds().contains(&kind)));
        if let Some(sink) = sink {
            sink.save(&new, Some(&old)).await?;
        }
        self.note_seen(&sentinel, kind, &new);
        let is_saved = sink.is_some();
        // If the source has reloaded since `old`, it may already have brought a later save.
        let update = move |in_force: Rules| {
            let has_reloaded = is_saved && in_force.of_kind(kind) != old.of_kind(kind);
            if has_reloaded { in_force } else { replaced(&in_force, kind, &new) }
        };
        unblocked(move || sentinel.update_rules(update)).await?;
        Ok(is_saved)
    }
}

fn canonical(rules: &Rules, kind: RuleKind) -> Vec<Value> {
    serde_json::from_str(&rules.to_json_kind(kind)).expect("the canonical form is a JSON list")
}

/// `rules`, with those of `kind` taken from `other`.
fn replaced(rules: &Rules, kind: RuleKind, other: &Rules) -> Rules {
    RuleKind::ALL.iter().flat_map(|&each| if each == kind { other } else { rules }.of_kind(each)).collect()
}
