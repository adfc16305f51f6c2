//! Keeps a `Sentinel` in step with a source.

use std::{
    pin::pin,
    sync::{Arc, Weak},
};

use futures::{Stream, StreamExt, TryStreamExt, future};
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tower_sentinel_core::{
    Sentinel,
    adapter::WeakSentinel,
    rules::{RuleError, RuleKind, Rules},
};

use crate::source::unblocked;

/// Loads the first rules of `source`, and then each change on a background task.
///
/// Each item replaces all the rules of `kinds`, and may hold no others. [`RuleKind::ALL`] owns every kind.
///
/// A failed first load is returned. A later failure keeps the rules in force, and is logged and counted in the
/// `Sentinel`'s health, once for as long as it repeats.
///
/// The task drops `source` and ends when it is [stopped](Watching::stop), or when the `Sentinel` is shut down or
/// its last clone dropped. Layers and `Resource`s hold clones, and the task does not.
///
/// ```
/// use futures::{StreamExt, stream};
/// use tower_sentinel_config::watch;
/// use tower_sentinel_core::{Rules, Sentinel, rules::RuleKind};
///
/// # tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
/// let sentinel = Sentinel::new();
/// let texts = stream::iter([r#"[{"resource": "orders", "count": 100}]"#]);
/// watch(&sentinel, &[RuleKind::Flow], texts.map(|text| Rules::from_json_kind(RuleKind::Flow, text))).await?;
/// assert_eq!(sentinel.rules().len(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(()) })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub async fn watch(
    sentinel: &Sentinel,
    kinds: &[RuleKind],
    source: impl Stream<Item = Result<Rules, RuleError>> + Send + 'static,
) -> Result<Watching, RuleError> {
    follow(sentinel, kinds, source.map_ok(Some)).await
}

/// As [`watch`], where `None` leaves the rules as they are.
pub(crate) async fn follow(
    sentinel: &Sentinel,
    kinds: &[RuleKind],
    source: impl Stream<Item = Result<Option<Rules>, RuleError>> + Send + 'static,
) -> Result<Watching, RuleError> {
    let mut source = Box::pin(source);
    let first =
        source.next().await.ok_or_else(|| RuleError::new("the rule source ended before it gave any rules"))??;
    let has_rules = |kind: &&RuleKind| sentinel.rule_count(&[**kind]) > 0;
    let had_rules: Vec<_> = kinds.iter().filter(has_rules).collect();
    load(sentinel, kinds, first).await?;
    if let Some(kind) = had_rules.into_iter().find(|kind| !has_rules(kind)) {
        tracing::warn!(
            target: "tower_sentinel",
            %kind,
            "a new rule source removed every rule of this kind; give each source its own kinds"
        );
    }
    let (weak, dropped) = WeakSentinel::new(sentinel);
    let (failure, watched) = (Arc::<Failure>::default(), sentinel.extension::<Watched>());
    watched.0.lock().retain(|failure| failure.strong_count() > 0);
    watched.0.lock().push(Arc::downgrade(&failure));
    let reloads = reload(weak, kinds.to_vec(), source, failure);
    let task = tokio::spawn(async { _ = future::select(pin!(dropped), pin!(reloads)).await });
    Ok(Watching(task.abort_handle()))
}

/// Why each source that is being [watched](watch) for `sentinel` has last failed to reload, unless it has since
/// succeeded.
pub fn failures(sentinel: &Sentinel) -> Vec<RuleError> {
    sentinel.extension::<Watched>().0.lock().iter().filter_map(|failure| failure.upgrade()?.lock().clone()).collect()
}

type Failure = Mutex<Option<RuleError>>;

#[derive(Default)]
struct Watched(Mutex<Vec<Weak<Failure>>>);

async fn reload(
    sentinel: WeakSentinel,
    kinds: Vec<RuleKind>,
    mut source: impl Stream<Item = Result<Option<Rules>, RuleError>> + Unpin,
    last_failure: Arc<Failure>,
) {
    while let Some(item) = source.next().await {
        let Some(sentinel) = sentinel.upgrade() else { return };
        let failure = async { load(&sentinel, &kinds, item?).await }.await.err();
        match &failure {
            None => {
                tracing::info!(target: "tower_sentinel", rules = sentinel.rule_count(RuleKind::ALL), "reloaded the rules");
            }
            Some(error) if failure != *last_failure.lock() => {
                tracing::error!(target: "tower_sentinel", %error, "cannot reload the rules, so the old ones stay");
                sentinel.report_reload_failure();
            }
            Some(_) => {}
        }
        *last_failure.lock() = failure;
    }
    tracing::warn!(target: "tower_sentinel", "a rule source ended; its last rules stay");
}

async fn load(sentinel: &Sentinel, kinds: &[RuleKind], rules: Option<Rules>) -> Result<(), RuleError> {
    let Some(rules) = rules else { return Ok(()) };
    let (sentinel, kinds) = (sentinel.clone(), kinds.to_vec());
    unblocked(move || sentinel.load_kinds(&kinds, rules)).await
}

/// A source that is being watched. Dropping this does not stop it: it lasts as long as its `Sentinel`.
#[derive(Clone, Debug)]
pub struct Watching(AbortHandle);

impl Watching {
    /// Stops watching the source. Its last rules stay, and a load that has begun is finished.
    pub fn stop(&self) {
        self.0.abort();
    }
}
