//! Replaces the rules: checks the version, saves, loads and logs, one change at a time.

use std::{
    collections::{BTreeSet, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    net::SocketAddr,
    sync::Arc,
};

use axum::http::StatusCode;
use serde::Serialize;
use tokio::{sync::Mutex, task::spawn_blocking};
use tower_sentinel_config::RuleSink;
use tower_sentinel_core::{
    Rules, Sentinel,
    rules::{RuleError, RuleKind},
};

use crate::problem::Problem;

pub(crate) struct Store {
    sentinel: Sentinel,
    sinks: Vec<Arc<dyn RuleSink>>,
    /// Held for a whole change. It holds the kinds that were changed without being saved.
    unsaved: Mutex<BTreeSet<RuleKind>>,
}

pub(crate) struct Change {
    pub(crate) rules: Rules,
    /// The tags of `If-Match`, if the request had one.
    pub(crate) if_match: Option<Vec<String>>,
    pub(crate) save: Save,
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
        Arc::new(Self { sentinel, sinks, unsaved: Mutex::default() })
    }

    pub(crate) fn saves(&self, kind: RuleKind) -> bool {
        self.sinks.iter().any(|sink| sink.kinds().contains(&kind))
    }

    /// Makes the change wholly or not at all.
    pub(crate) async fn apply(self: Arc<Self>, change: Change) -> Result<Outcome, Problem> {
        // On a task of its own, so that a client that hangs up cannot leave the rules saved but not loaded.
        tokio::spawn(async move { self.apply_in_turn(change).await }).await?
    }

    async fn apply_in_turn(&self, change: Change) -> Result<Outcome, Problem> {
        let Change { rules, if_match, save, peer } = change;
        let mut unsaved = self.unsaved.lock().await;
        let (old, new) = (self.sentinel.rules(), Arc::new(rules));
        let difference = {
            let (old, new) = (old.clone(), new.clone());
            spawn_blocking(move || check_version(if_match, &old).map(|()| Difference::between(&old, &new))).await??
        };

        let stale: BTreeSet<_> = unsaved.iter().chain(&difference.kinds).copied().collect();
        let is_due = |sink: &&Arc<dyn RuleSink>| match save {
            Save::Changed => sink.kinds().iter().any(|kind| stale.contains(kind)),
            Save::All => true,
            Save::Nothing => false,
        };
        let sinks: Vec<_> = self.sinks.iter().filter(is_due).collect();
        for (done, sink) in sinks.iter().enumerate() {
            if let Err(error) = sink.save(&new).await {
                tracing::error!(target: "tower_sentinel", %error, "the console cannot save the rules, so the old ones stay");
                restore(&sinks[..done], &old).await;
                return Err(Problem::new(StatusCode::BAD_GATEWAY, format!("cannot save the rules: {error}")));
            }
        }
        if let Err(error) = self.load(difference.kinds.clone(), new).await {
            restore(&sinks, &old).await;
            return Err(error.into());
        }
        *unsaved = if save == Save::Nothing { stale } else { BTreeSet::new() };

        let Difference { kinds, before, after } = difference;
        let changed = !kinds.is_empty();
        let saved = !sinks.is_empty() && kinds.iter().all(|&kind| self.saves(kind));
        if changed || saved {
            let peer = peer.map(tracing::field::display);
            tracing::info!(target: "tower_sentinel", %before, %after, saved, peer, "the console changed the rules");
        }
        Ok(Outcome { changed, saved })
    }

    /// Loads only the kinds that changed, so that another source's reload in the meantime is kept.
    async fn load(&self, kinds: Vec<RuleKind>, rules: Arc<Rules>) -> Result<(), RuleError> {
        let sentinel = self.sentinel.clone();
        let load = move || sentinel.load_kinds(&kinds, kinds.iter().flat_map(|&kind| rules.of_kind(kind)).collect());
        spawn_blocking(load).await.map_err(|error| RuleError::new(error.to_string()))?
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

async fn restore(sinks: &[&Arc<dyn RuleSink>], old: &Rules) {
    for sink in sinks {
        if let Err(error) = sink.save(old).await {
            tracing::error!(target: "tower_sentinel", %error, "a source still holds a change that the console refused");
        }
    }
}

/// The kinds that changed, with the rules that went and those that came as JSON lists of one line.
struct Difference {
    kinds: Vec<RuleKind>,
    before: String,
    after: String,
}

impl Difference {
    fn between(old: &Rules, new: &Rules) -> Self {
        let kinds: Vec<_> =
            RuleKind::ALL.iter().copied().filter(|&kind| old.of_kind(kind) != new.of_kind(kind)).collect();
        let lines = |rules: &Rules| -> Vec<String> {
            let rules = kinds.iter().flat_map(|&kind| rules.of_kind(kind));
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
