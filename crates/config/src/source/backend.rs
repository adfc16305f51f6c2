//! What differs between the places that hold rules.

use std::{fmt::Debug, sync::Arc};

use futures::Stream;
use tower_sentinel_core::rules::RuleError;

use crate::Format;

/// Fetches the bytes of a [`Source`](crate::Source), which does the parsing, the retrying and the naming of errors.
pub trait Backend: Clone + Debug + Send + Sync + 'static {
    /// The error for content that does not exist.
    const MISSING: &'static str = "it does not exist";

    /// The content now, and again whenever it may have changed. `None` means that it does not exist.
    ///
    /// Repeats are ignored. If the stream ends, as it should when a connection is lost, a new one is asked for.
    fn contents(&self) -> impl Stream<Item = Result<Option<Content>, RuleError>> + Send + 'static + use<Self>;
}

/// A [`Backend`] with compare-and-set.
pub trait WritableBackend: Backend {
    /// The content that a save would replace, if there is any.
    fn get(&self) -> impl Future<Output = Result<Option<Content>, RuleError>> + Send;

    /// Stores `text`, which is in `format`. It returns false, and stores nothing, unless it finds what `over` allows.
    fn put(&self, text: String, format: Format, over: Over) -> impl Future<Output = Result<bool, RuleError>> + Send;
}

/// What a [`put`](WritableBackend::put) may replace.
#[derive(Clone, Debug)]
pub enum Over {
    /// Whatever is there.
    Anything,
    /// Nothing: the content must not exist yet.
    Nothing,
    /// Only this, as [`get`](WritableBackend::get) returned it.
    Only(Content),
}

/// What a [`Backend`] holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Content {
    /// The text.
    pub bytes: Arc<Vec<u8>>,
    /// The syntax, if the backend stores one with the text.
    pub format: Option<Format>,
    /// Tells one write from another. A new version is loaded even if its text is the same.
    pub version: String,
}

impl Content {
    /// With no format and no version.
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self { bytes: Arc::new(bytes.into()), format: None, version: String::new() }
    }
}
