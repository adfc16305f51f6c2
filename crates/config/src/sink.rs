//! Sources that edits can be saved to.

use std::{
    fs,
    io::{self, Write},
    path::Path,
    sync::Arc,
};

use futures::future::BoxFuture;
use tower_sentinel_core::rules::{RuleError, RuleKind, Rules};

use crate::{RuleFile, sole, unblocked};

/// A source that edits can be saved to, so that they outlast a restart and reach its other readers.
pub trait RuleSink: Send + Sync + 'static {
    /// The kinds of rule that the source owns.
    fn kinds(&self) -> &[RuleKind];

    /// Replaces the stored rules of those kinds with the ones in `rules`, wholly or not at all. Other kinds in `rules`
    /// are ignored. Saving loads nothing.
    fn save<'a>(&'a self, rules: &'a Rules) -> BoxFuture<'a, Result<(), RuleError>>;
}

impl<S: RuleSink + ?Sized> RuleSink for Arc<S> {
    fn kinds(&self) -> &[RuleKind] {
        S::kinds(self)
    }

    fn save<'a>(&'a self, rules: &'a Rules) -> BoxFuture<'a, Result<(), RuleError>> {
        S::save(self, rules)
    }
}

/// A [`RuleFile`] that may be overwritten. See [`RuleFile::writable`].
#[derive(Clone, Debug)]
pub struct WritableFile(RuleFile);

impl RuleFile {
    /// Allows edits to be saved to the file.
    ///
    /// A save replaces the file atomically, in its own format and with its permissions. It writes the canonical form,
    /// so comments and layout are lost.
    pub fn writable(&self) -> WritableFile {
        WritableFile(self.clone())
    }
}

impl RuleSink for WritableFile {
    fn kinds(&self) -> &[RuleKind] {
        &self.0.kinds
    }

    fn save<'a>(&'a self, rules: &'a Rules) -> BoxFuture<'a, Result<(), RuleError>> {
        let file = self.0.clone();
        let owned: Rules = file.kinds.iter().flat_map(|&kind| rules.of_kind(kind)).collect();
        Box::pin(unblocked(move || save(&file, owned).map_err(|error| file.named(error))))
    }
}

fn save(file: &RuleFile, rules: Rules) -> Result<(), RuleError> {
    let text = file.format.write(rules, sole(&file.kinds))?;
    replace(&file.path, &text).map_err(|error| RuleError::new(format!("cannot write the file: {error}")))
}

fn replace(path: &Path, text: &str) -> io::Result<()> {
    // A symlink stays, and its target is replaced.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    draft.write_all(text.as_bytes())?;
    if let Ok(old) = fs::metadata(&path) {
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(())
}
