//! A file of rules.

mod changes;
mod save;

use std::{
    fs::File,
    io::{self, Read},
    path::PathBuf,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use tower_sentinel_core::rules::{
    RuleError, RuleKind,
    format::{MAX_BYTES, Reading, check_size},
};

pub use self::save::WritableFile;
use crate::{Format, codec::Codec};

/// A JSON, YAML or TOML file of rules, to read once or to watch.
///
/// ```no_run
/// use tower_sentinel_config::RuleFile;
/// use tower_sentinel_core::{Sentinel, rules::{RuleError, RuleKind}};
///
/// async fn watch_rules(sentinel: &Sentinel) -> Result<(), RuleError> {
///     RuleFile::new("flow-rules.json").kind(RuleKind::Flow).watch(sentinel).await?;
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug)]
pub struct RuleFile {
    path: PathBuf,
    codec: Codec,
    settle: Duration,
    /// The saves made through any clone. A watcher reloads after one even if the old content is back before it looks.
    saves: Arc<AtomicU64>,
}

impl RuleFile {
    /// The file at `path`, in the format that its extension names. It owns every kind of rule.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let codec = Codec::new(path.display().to_string(), Format::of_path(&path));
        Self { path, codec, settle: Duration::from_secs(1), saves: Arc::default() }
    }

    /// States the one kind that the file holds and owns. It may then be Sentinel's bare list, or a single rule.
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

    /// Overrides the format that the extension names.
    #[must_use]
    pub fn format(mut self, format: Format) -> Self {
        self.codec.format = format;
        self
    }

    /// Sets how long a watched file must stay the same before it is applied. The default is a second.
    #[must_use]
    pub fn settle(mut self, time: Duration) -> Self {
        self.settle = time;
        self
    }

    /// Reads and validates the file once. This blocks, and needs no runtime.
    pub fn read(&self) -> Result<Reading, RuleError> {
        self.codec.read(&self.content(&self.open()?)?)
    }

    fn open(&self) -> Result<File, RuleError> {
        File::open(&self.path).map_err(|error| self.unreadable(&error))
    }

    fn content(&self, file: &File) -> Result<Vec<u8>, RuleError> {
        let size = file.metadata().map_err(|error| self.unreadable(&error))?.len();
        check_size(size).map_err(|error| self.codec.named(error))?;
        // A pipe has no size, so the read is capped as well. Parsing refuses the extra byte.
        let mut content = Vec::with_capacity(size as usize);
        file.take(MAX_BYTES + 1).read_to_end(&mut content).map_err(|error| self.unreadable(&error))?;
        Ok(content)
    }

    fn unreadable(&self, error: &io::Error) -> RuleError {
        self.codec.named(RuleError::new(format!("cannot read the file: {error}")))
    }
}
