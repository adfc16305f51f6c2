//! Shows rules to the dashboard, and saves and loads what it writes back.

mod merge;
mod view;

use std::{error::Error, sync::Arc};

use serde_json::Value;
use tokio::sync::Mutex;
use tower_sentinel_config::{RuleSink, adapter::unblocked};
use tower_sentinel_core::{Rules, Sentinel, rules::RuleKind};

use crate::commands::Command;

pub(crate) fn list(sentinel: &Sentinel, kind: RuleKind) -> String {
    let shown = canonical(&sentinel.rules_of(&[kind]), kind).into_iter().map(|rule| view::shown(kind, &rule));
    Value::from_iter(shown).to_string()
}

fn canonical(rules: &Rules, kind: RuleKind) -> Vec<Value> {
    serde_json::from_str(&rules.to_json_kind(kind)).expect("the canonical form is a JSON list")
}

pub(crate) struct Editor {
    /// Held for a whole change.
    sinks: Mutex<Vec<Arc<dyn RuleSink>>>,
}

impl Editor {
    pub(crate) fn new(sinks: Vec<Arc<dyn RuleSink>>) -> Self {
        Self { sinks: Mutex::new(sinks) }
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
        let new = {
            let old = old.clone();
            unblocked(move || {
                let written = command.get("data").unwrap_or_default();
                let edited = merge::merge(kind, canonical(&old, kind), written, command.is_from_dashboard)?;
                replaced(&old, kind, &edited).validated()
            })
            .await?
        };
        let sink = sinks.iter().find(|sink| sink.kinds().contains(&kind));
        if let Some(sink) = sink {
            sink.save(&new, Some(&old)).await?;
        }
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

/// `rules`, with those of `kind` taken from `other`.
fn replaced(rules: &Rules, kind: RuleKind, other: &Rules) -> Rules {
    RuleKind::ALL.iter().flat_map(|&each| if each == kind { other } else { rules }.of_kind(each)).collect()
}
