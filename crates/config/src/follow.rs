//! Keeps a `Sentinel` in step with a source.

use futures::{Stream, StreamExt};
use tokio::task::AbortHandle;
use tower_sentinel_core::{
    Sentinel,
    rules::{RuleError, RuleKind, Rules},
};

use crate::unblocked;

/// Loads the first rules of `source`, and then each change on a background task.
///
/// Each item replaces all the rules of `kinds`, and may hold no others. [`RuleKind::ALL`] owns every kind.
///
/// A failed first load is returned. A later failure keeps the rules in force, and is logged and counted in the
/// `Sentinel`'s health, once for as long as it repeats.
///
/// ```
/// use futures::{StreamExt, stream};
/// use tower_sentinel_config::follow;
/// use tower_sentinel_core::{Rules, Sentinel, rules::RuleKind};
///
/// # tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
/// let sentinel = Sentinel::new();
/// let texts = stream::iter([r#"[{"resource": "orders", "count": 100}]"#]);
/// follow(&sentinel, &[RuleKind::Flow], texts.map(|text| Rules::from_json_kind(RuleKind::Flow, text))).await?;
/// assert_eq!(sentinel.rules().len(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(()) })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub async fn follow(
    sentinel: &Sentinel,
    kinds: &[RuleKind],
    source: impl Stream<Item = Result<Rules, RuleError>> + Send + 'static,
) -> Result<Following, RuleError> {
    let (sentinel, kinds, mut source) = (sentinel.clone(), kinds.to_vec(), Box::pin(source));
    let first =
        source.next().await.ok_or_else(|| RuleError::new("the rule source ended before it gave any rules"))??;
    let before = sentinel.rules();
    load(&sentinel, &kinds, first).await?;
    if let Some(kind) = kinds.iter().find(|&&kind| before.count(kind) > 0 && sentinel.rules().count(kind) == 0) {
        tracing::warn!(
            target: "tower_sentinel",
            %kind,
            "a new rule source removed every rule of this kind; give each source its own kinds"
        );
    }
    let task = tokio::spawn(async move {
        let mut last_failure = None;
        while let Some(item) = source.next().await {
            let failure = async { load(&sentinel, &kinds, item?).await }.await.err();
            match &failure {
                None => tracing::info!(target: "tower_sentinel", rules = sentinel.rules().len(), "reloaded the rules"),
                Some(error) if failure != last_failure => {
                    tracing::error!(target: "tower_sentinel", %error, "cannot reload the rules, so the old ones stay");
                    sentinel.report_reload_failure();
                }
                Some(_) => {}
            }
            last_failure = failure;
        }
        tracing::warn!(target: "tower_sentinel", "a rule source ended; its last rules stay");
    });
    Ok(Following(task.abort_handle()))
}

async fn load(sentinel: &Sentinel, kinds: &[RuleKind], rules: Rules) -> Result<(), RuleError> {
    let (sentinel, kinds) = (sentinel.clone(), kinds.to_vec());
    unblocked(move || sentinel.load_kinds(&kinds, rules)).await
}

/// A source that is being followed. Dropping this does not stop it, and until it stops it keeps the `Sentinel` alive.
#[derive(Clone, Debug)]
pub struct Following(AbortHandle);

impl Following {
    /// Stops following the source. Its last rules stay, and a load that has begun is finished.
    pub fn stop(&self) {
        self.0.abort();
    }
}
