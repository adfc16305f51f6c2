//! Sources that edits can be saved to.

use std::sync::Arc;

use futures::future::BoxFuture;
use tower_sentinel_core::rules::{RuleError, RuleKind, Rules};

/// A source that edits can be saved to, so that they outlast a restart and reach its other readers.
///
/// ```
/// use tower_sentinel_config::{RuleFile, RuleSink, SaveError};
/// use tower_sentinel_core::{Rules, rules::FlowRule};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("rules.yaml");
/// # tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
/// let limit = |count: u32| Rules::new().with(FlowRule::qps("orders", count));
/// let file = RuleFile::new(path).writable();
/// file.save(&limit(100), None).await?;
/// file.save(&limit(50), Some(&limit(100))).await?;
///
/// // An edit that also started from 100 would undo that one.
/// assert!(matches!(file.save(&limit(200), Some(&limit(100))).await, Err(SaveError::Conflict(_))));
/// # Ok::<(), SaveError>(()) })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait RuleSink: Send + Sync + 'static {
    /// The kinds of rule that the source owns.
    fn kinds(&self) -> &[RuleKind];

    /// Replaces the stored rules with `rules`, wholly or not at all. Saving loads nothing.
    ///
    /// Given `expected`, it does so only if the source holds just those rules or does not exist, and is otherwise a
    /// [`Conflict`](SaveError::Conflict). With `None` it overwrites whatever is there. In both sets, kinds that the
    /// source does not own are ignored.
    fn save<'a>(&'a self, rules: &'a Rules, expected: Option<&'a Rules>) -> BoxFuture<'a, Result<(), SaveError>>;

    /// Looks at the source as a save would, and changes nothing. An error says why a save would fail.
    fn inspect(&self) -> BoxFuture<'_, Result<Inspection, RuleError>> {
        Box::pin(async { Ok(Inspection::default()) })
    }
}

/// What [`RuleSink::inspect`] has found of a source that can be saved to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Inspection {
    /// Whether it has comments, which a save would drop.
    pub has_comments: bool,
}

impl<S: RuleSink + ?Sized> RuleSink for Arc<S> {
    fn kinds(&self) -> &[RuleKind] {
        S::kinds(self)
    }

    fn save<'a>(&'a self, rules: &'a Rules, expected: Option<&'a Rules>) -> BoxFuture<'a, Result<(), SaveError>> {
        S::save(self, rules, expected)
    }

    fn inspect(&self) -> BoxFuture<'_, Result<Inspection, RuleError>> {
        S::inspect(self)
    }
}

/// Why a [`RuleSink`] did not save.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SaveError {
    /// The source holds other rules than were expected, or content that cannot be read as rules.
    #[error("saving would overwrite what has not been loaded: {0}")]
    Conflict(RuleError),
    /// The rules are invalid, or the source cannot be reached or written.
    #[error("cannot save the rules: {0}")]
    Failed(RuleError),
}

impl From<RuleError> for SaveError {
    fn from(error: RuleError) -> Self {
        Self::Failed(error)
    }
}
