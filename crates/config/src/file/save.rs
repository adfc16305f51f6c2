//! Replaces a file's content atomically.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::atomic::Ordering::Relaxed,
};

use futures::future::BoxFuture;
use tempfile::NamedTempFile;
use tower_sentinel_core::rules::{RuleError, RuleKind, Rules};

use crate::{Inspection, RuleFile, RuleSink, SaveError, codec::unblocked};

/// A [`RuleFile`] that edits may be saved to. See [`RuleFile::writable`].
#[derive(Clone, Debug)]
pub struct WritableFile(RuleFile);

impl RuleFile {
    /// Allows edits to be saved to the file.
    ///
    /// A save replaces the file atomically, in its own format and with its permissions. It writes the canonical form,
    /// so comments, layout and unknown fields are lost.
    pub fn writable(&self) -> WritableFile {
        WritableFile(self.clone())
    }

    fn save(&self, rules: &Rules, expected: Option<&Rules>) -> Result<(), SaveError> {
        let (path, unwritable) = (self.writable_path()?, |error| self.unwritable(&error));
        let draft = draft(&path, &self.codec.write(rules)?).map_err(unwritable)?;
        let stored = if expected.is_some() { self.stored()? } else { None };
        if let Some((content, expected)) = stored.as_ref().zip(expected) {
            self.codec.check(content, expected)?;
        }

        // Other saves take this lock too. An editor does not, so the last look comes after all the slow work.
        #[cfg(unix)]
        let _lock = match fs::File::open(&path) {
            Ok(file) if matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)) => {
                return Err(SaveError::Conflict(self.codec.named(RuleError::new("another program is saving it"))));
            }
            opened => opened,
        };
        if expected.is_some() && self.stored()? != stored {
            return Err(self.codec.conflict());
        }
        let must_be_new = expected.is_some() && stored.is_none();
        match if must_be_new { draft.persist_noclobber(path) } else { draft.persist(path) } {
            Ok(_) => {
                self.saves.fetch_add(1, Relaxed);
                Ok(())
            }
            Err(failed) if failed.error.kind() == io::ErrorKind::AlreadyExists => Err(self.codec.conflict()),
            Err(failed) => Err(unwritable(failed.error).into()),
        }
    }

    /// The file to replace. Replacing needs only the folder's permission, but one who made the file read-only meant it.
    fn writable_path(&self) -> Result<PathBuf, RuleError> {
        let path = target(&self.path).map_err(|error| self.unwritable(&error))?;
        match fs::File::options().append(true).open(&path).and_then(|file| file.metadata()) {
            Ok(file) if file.permissions().readonly() => Err(self.unwritable(&io::ErrorKind::PermissionDenied.into())),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.unwritable(&error)),
            _ => Ok(path),
        }
    }

    fn unwritable(&self, error: &io::Error) -> RuleError {
        self.codec.named(RuleError::new(format!("cannot write the file: {error}")))
    }

    /// The content, if the file exists.
    fn stored(&self) -> Result<Option<Vec<u8>>, RuleError> {
        let exists = self.path.try_exists().map_err(|error| self.unreadable(&error))?;
        exists.then(|| self.content(&self.open()?)).transpose()
    }
}

impl RuleSink for WritableFile {
    fn kinds(&self) -> &[RuleKind] {
        &self.0.codec.kinds
    }

    fn save<'a>(&'a self, rules: &'a Rules, expected: Option<&'a Rules>) -> BoxFuture<'a, Result<(), SaveError>> {
        let (file, rules, expected) = (self.0.clone(), rules.clone(), expected.cloned());
        Box::pin(unblocked(move || file.save(&rules, expected.as_ref())))
    }

    fn inspect(&self) -> BoxFuture<'_, Result<Inspection, RuleError>> {
        let file = self.0.clone();
        Box::pin(unblocked(move || file.writable_path().and_then(|_| file.codec.inspect(file.stored()?.as_deref()))))
    }
}

/// The file to replace. A symlink stays, even if what it points to is missing.
fn target(path: &Path) -> io::Result<PathBuf> {
    let linked = || fs::read_link(path).map_or_else(|_| path.into(), |target| path.with_file_name(target));
    fs::canonicalize(path).or_else(|_| std::path::absolute::<PathBuf>(linked()))
}

/// A file beside `path` that has `text` on disk, and is ready to take its place.
fn draft(path: &Path, text: &str) -> io::Result<NamedTempFile> {
    // Unlike tempfile's own, a file made this way has the usual permissions, which a new rule file should.
    let mut draft =
        tempfile::Builder::new().make_in(path.parent().unwrap_or(path), |path| fs::File::create_new(path))?;
    if let Ok(old) = fs::metadata(path) {
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    Ok(draft)
}
