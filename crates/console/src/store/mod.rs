//! Replaces the rules: checks the version, saves, loads and logs, one change at a time.

mod advice;
mod difference;
mod edits;
mod source;

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    net::SocketAddr,
    sync::Arc,
};

use axum::http::StatusCode;
use serde::Serialize;
use tokio::{sync::Mutex, task::spawn_blocking};
use tower_sentinel_config::{RuleSink, adapter::unblocked};
use tower_sentinel_core::{
    Rules, Sentinel,
    rules::{RuleError, RuleKind},
};

pub(crate) use self::edits::UnsavedEdits;
use self::{difference::Difference, source::Source};
use crate::problem::Problem;

pub(crate) struct Store {
    sentinel: Sentinel,
    sinks: Vec<Arc<dyn RuleSink>>,
    edits: parking_lot::Mutex<UnsavedEdits>,
    /// Held for a whole change.
    sources: Mutex<Vec<Source>>,
}

pub(crate) struct Change {
    pub(crate) rules: Rules,
    /// The tags of `If-Match`, if the request had one.
    pub(crate) if_match: Option<Vec<String>>,
    pub(crate) save: Save,
    /// Whether to save even over content that this process has not loaded.
    pub(crate) overwrite: bool,
    pub(crate) peer: Option<SocketAddr>,
}

/// The sources that a change is written to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Save {
    /// Those whose rules have changed. The others are left alone, since saving a file drops its comments.
    Changed,
    /// Every one, which refills a source that has lost its rules.
    All,
    /// None, which still works while a source is down.
    Nothing,
}

#[derive(Serialize)]
pub(crate) struct Outcome {
    /// Whether the rules in force are now different.
    changed: bool,
    /// Whether a source was written, and no changed kind was left out.
    saved: bool,
}

/// Made from the content, so that it means the same after a restart and on another replica.
pub(crate) fn etag(document: &str) -> String {
    let mut hasher = DefaultHasher::new();
    document.hash(&mut hasher);
    format!("\"{:016x}\"", hasher.finish())
}

impl Store {
    pub(crate) fn new(sentinel: Sentinel, sinks: Vec<Arc<dyn RuleSink>>) -> Arc<Self> {
        let sources = Mutex::new(sinks.iter().cloned().map(Source::new).collect());
        Arc::new(Self { sentinel, sinks, edits: parking_lot::Mutex::default(), sources })
    }

    pub(crate) fn saves(&self, kind: RuleKind) -> bool {
        self.sinks.iter().any(|sink| sink.kinds().contains(&kind))
    }

    pub(crate) fn unsaved_edits(&self) -> UnsavedEdits {
        // During a change, the rules are ahead of the edits.
        let _between_changes = self.sources.try_lock().inspect(|_| self.catch_up());
        self.edits.lock().clone()
    }

    fn catch_up(&self) {
        let (mut edits, version) = (self.edits.lock(), self.sentinel.rules_version());
        if std::mem::replace(&mut edits.version, version) != version {
            edits.catch_up(|| self.sentinel.rules());
        }
    }

    /// Makes the change wholly or not at all.
    pub(crate) async fn apply(self: Arc<Self>, change: Change) -> Result<Outcome, Problem> {
        // On a task of its own, so that a client that hangs up cannot leave the rules saved but not loaded.
        tokio::spawn(async move { self.apply_in_turn(change).await }).await?
    }

    async fn apply_in_turn(&self, change: Change) -> Result<Outcome, Problem> {
        let Change { rules, if_match, save, overwrite, peer } = change;
        let mut sources = self.sources.lock().await;
        self.catch_up();
        let (old, new, logs_callers) = (Arc::new(self.sentinel.rules()), Arc::new(rules), self.sentinel.logs_callers());
        let difference = {
            let (old, new) = (old.clone(), new.clone());
            spawn_blocking(move || {
                check_version(if_match, &old).map(|()| Difference::between(&old, &new, logs_callers))
            })
            .await??
        };

        sources.iter_mut().for_each(|source| source.catch_up(&old));
        let is_due = |source: &&mut Source| save == Save::All || source.is_behind(&difference.kinds);
        let due: Vec<_> = sources.iter_mut().filter(is_due).collect();
        let mut written = Vec::new();
        let committed = async {
            for source in due.iter().filter(|_| save != Save::Nothing) {
                let replaced = source.save(&new, &old, overwrite).await.inspect_err(|error| {
                    tracing::error!(target: "tower_sentinel", %error, "the console cannot save the rules, so the old ones stay");
                })?;
                written.push(replaced);
            }
            let was_written = |kind: &RuleKind| save != Save::Nothing && self.saves(*kind);
            let kinds = difference.kinds.iter().map(|kind| (*kind, was_written(kind))).collect();
            Ok::<_, Problem>(self.load(kinds, old.clone(), new.clone()).await?)
        };
        if let Err(problem) = committed.await {
            for (source, replaced) in due.iter().zip(&written) {
                source.restore(replaced, &new).await;
            }
            return Err(problem);
        }
        for source in due {
            if save == Save::Nothing { source.note_unsaved(&old, &new) } else { source.note_saved() }
        }

        let Difference { kinds, removed, added, before, after } = difference;
        // A save of any kind also writes the source's earlier unsaved edits.
        self.edits.lock().note(removed, added, |rule| save != Save::Nothing && self.saves(rule.kind()));
        let changed = !kinds.is_empty();
        let saved = !written.is_empty() && kinds.iter().all(|&kind| self.saves(kind));
        if changed || saved {
            let peer = peer.map(tracing::field::display);
            tracing::info!(target: "tower_sentinel", %before, %after, saved, overwrite, peer, "the console changed the rules");
        }
        Ok(Outcome { changed, saved })
    }

    /// Loads only the kinds that changed, so that another source's reload in the meantime is kept.
    ///
    /// Each comes with whether it was saved. If such a kind has been reloaded since `old`, it is left to its source,
    /// which may already have brought a later save.
    async fn load(&self, kinds: Vec<(RuleKind, bool)>, old: Arc<Rules>, new: Arc<Rules>) -> Result<(), RuleError> {
        let sentinel = self.sentinel.clone();
        let merge = move |in_force: Rules| {
            let is_due = |kind, saved: bool| !saved || in_force.of_kind(kind) == old.of_kind(kind);
            let takes_new = |kind| kinds.iter().any(|&(changed, saved)| changed == kind && is_due(kind, saved));
            RuleKind::ALL
                .iter()
                .flat_map(|&kind| if takes_new(kind) { &new } else { &in_force }.of_kind(kind))
                .collect()
        };
        unblocked(move || sentinel.update_rules(merge)).await
    }
}

fn check_version(if_match: Option<Vec<String>>, rules: &Rules) -> Result<(), Problem> {
    let Some(tags) = if_match else { return Ok(()) };
    let current = etag(&rules.to_json());
    // A proxy that compresses answers marks their tags as weak.
    if tags.iter().any(|tag| tag == "*" || tag.trim_start_matches("W/") == current) {
        return Ok(());
    }
    Err(Problem::new(StatusCode::PRECONDITION_FAILED, "the rules have changed since they were read"))
}
