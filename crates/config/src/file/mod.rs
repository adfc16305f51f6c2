//! A file of rules.

mod changes;
mod save;

use std::{
    fs,
    io::{self, Read},
    path::PathBuf,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use tower_sentinel_core::rules::{
    RuleError,
    format::{MAX_BYTES, Reading, check_size},
};

use crate::{
    Format, Source,
    source::{Backend, Content},
};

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
pub type RuleFile = Source<File>;

/// The backend of a [`RuleFile`].
#[derive(Clone, Debug)]
pub struct File {
    path: PathBuf,
    settle: Duration,
    /// The saves made through any clone. A watcher reloads after one even if the old content is back before it looks.
    saves: Arc<AtomicU64>,
}

impl RuleFile {
    /// The file at `path`, in the format that its extension names.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let (name, format) = (path.display().to_string(), Format::of_path(&path));
        Self::from_backend(File { path, settle: Duration::from_secs(1), saves: Arc::default() }, name, format)
    }

    /// Sets how long a watched file must stay the same before it is applied. The default is a second.
    #[must_use]
    pub fn settle(mut self, time: Duration) -> Self {
        self.backend.settle = time;
        self
    }

    /// Reads and validates the file once. This blocks, and needs no runtime.
    pub fn read(&self) -> Result<Reading, RuleError> {
        let content = self.backend.stored().and_then(|stored| stored.ok_or_else(|| RuleError::new(File::MISSING)));
        self.codec.read(&content.map_err(|error| self.codec.named(error))?)
    }
}

impl File {
    fn open(&self) -> Result<Option<fs::File>, RuleError> {
        match fs::File::open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => opened.map(Some).map_err(unreadable),
        }
    }

    fn stored(&self) -> Result<Option<Content>, RuleError> {
        self.open()?.as_ref().map(content).transpose()
    }
}

fn content(file: &fs::File) -> Result<Content, RuleError> {
    let size = file.metadata().map_err(unreadable)?.len();
    check_size(size)?;
    // A pipe has no size, so the read is capped as well. Parsing refuses the extra byte.
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    Ok(Content::new(bytes))
}

fn unreadable(error: io::Error) -> RuleError {
    RuleError::new(format!("cannot read the file: {error}"))
}
