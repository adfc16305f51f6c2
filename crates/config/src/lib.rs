//! Rule files and live rule sources for tower-sentinel.
//!
//! A source is a [`Stream`](futures::Stream) of `Result<Rules, RuleError>`: first the rules as they are now, then one
//! item for each change. [`follow`] keeps a `Sentinel` in step with any such stream. [`RuleFile`] is a ready-made one,
//! as is `RuleUrl` with the `http` feature. A [`RuleSink`] is a source that edits can be saved to.
//!
//! Sources run on tokio, and keep tokio's time.

mod file;
mod follow;
mod format;
mod sink;
#[cfg(feature = "http")]
mod url;
mod watch;

pub use file::RuleFile;
pub use follow::{Following, follow};
pub use format::Format;
pub use sink::{RuleSink, WritableFile};
#[cfg(feature = "http")]
pub use url::RuleUrl;

use std::fmt::Display;

use tower_sentinel_core::rules::{RuleError, RuleKind, format::Reading};

/// The kind that a source's bare list is read as: the only one that it owns.
fn sole(kinds: &[RuleKind]) -> Option<RuleKind> {
    if let [kind] = kinds { Some(*kind) } else { None }
}

/// Runs file access or parsing where it cannot hold up requests.
async fn unblocked<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, RuleError> + Send + 'static,
) -> Result<T, RuleError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| RuleError::new(error.to_string()))?
}

/// Reads the `content` of a source that owns `kinds`, and names the `source` in the error or the warnings.
fn read_from(source: impl Display, format: Format, content: &[u8], kinds: &[RuleKind]) -> Result<Reading, RuleError> {
    let mut reading = format.read(content, sole(kinds)).map_err(|error| error.in_file(&source))?;
    if let Some(kind) = RuleKind::ALL.iter().find(|&kind| !kinds.contains(kind) && reading.rules.count(*kind) > 0) {
        return Err(RuleError::new(format!("holds {kind} rules, a kind that this source does not own")).in_file(source));
    }
    reading.warnings = reading.warnings.into_iter().map(|warning| warning.in_file(&source)).collect();
    Ok(reading)
}
