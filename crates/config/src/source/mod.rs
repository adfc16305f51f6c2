//! What all sources share: kinds, formats, retrying and saving.

mod backend;
mod changes;
mod codec;
mod save;

use tower_sentinel_core::rules::{RuleError, RuleKind};

pub(crate) use self::codec::Codec;
pub use self::{
    backend::{Backend, Content, Over, WritableBackend},
    save::Writable,
};
use crate::Format;

/// A place that holds rules, such as a [`RuleFile`](crate::RuleFile) or a key in a config centre.
///
/// It owns every kind of rule unless it is told otherwise, and each load replaces all the rules of those kinds.
#[derive(Clone, Debug)]
pub struct Source<B> {
    pub(crate) backend: B,
    pub(crate) codec: Codec,
    is_optional: bool,
}

impl<B: Backend> Source<B> {
    /// A source that errors call `name`. Its content is in `format`, unless the backend or the user names another.
    pub fn from_backend(backend: B, name: String, format: Format) -> Self {
        Self { backend, codec: Codec::new(name, format), is_optional: false }
    }

    /// States the one kind that the source holds and owns. It may then hold Sentinel's bare list, or a single rule.
    #[must_use]
    pub fn kind(self, kind: RuleKind) -> Self {
        self.kinds([kind])
    }

    /// Owns only these kinds, and leaves the others to other sources.
    #[must_use]
    pub fn kinds(mut self, kinds: impl IntoIterator<Item = RuleKind>) -> Self {
        self.codec.kinds = kinds.into_iter().collect();
        self
    }

    /// States the format, in place of the one that the server or the name's extension gives.
    #[must_use]
    pub fn format(mut self, format: Format) -> Self {
        self.codec.stated_format = Some(format);
        self
    }

    /// Lets [`watch`](Self::watch) start before the file or key exists. The rules in force stay until it does.
    ///
    /// Invalid content, and a server that cannot be reached, still fail the start.
    #[must_use]
    pub fn optional(mut self) -> Self {
        self.is_optional = true;
        self
    }
}

/// Runs file access or parsing where it cannot hold up requests.
pub async fn unblocked<T, E>(work: impl FnOnce() -> Result<T, E> + Send + 'static) -> Result<T, E>
where
    T: Send + 'static,
    E: From<RuleError> + Send + 'static,
{
    tokio::task::spawn_blocking(work).await.map_err(|error| RuleError::new(error.to_string()))?
}
