//! Rule files and live rule sources for tower-sentinel.
//!
//! A source is a [`Stream`](futures::Stream) of `Result<Rules, RuleError>`: first the rules as they are now, then one
//! item for each change. [`watch`] keeps a `Sentinel` in step with any such stream. [`RuleFile`] is a ready-made one,
//! as is `RuleUrl` with the `http` feature. A [`RuleSink`] is a source that edits can be saved to.
//!
//! Sources run on tokio, and keep tokio's time.

mod codec;
mod file;
mod format;
mod sink;
#[cfg(feature = "http")]
mod url;
mod watch;

pub use file::{RuleFile, WritableFile};
pub use format::Format;
pub use sink::{Inspection, RuleSink, SaveError};
#[cfg(feature = "http")]
pub use url::RuleUrl;
pub use watch::{Watching, failures, watch};

/// For writing a rule source or a [`RuleSink`] of your own. The Redis source is built on this.
pub mod adapter {
    pub use crate::codec::{Codec, unblocked};
}
