//! Replaces a file's content atomically.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::atomic::Ordering::Relaxed,
};

use tempfile::NamedTempFile;
use tower_sentinel_core::rules::RuleError;

use super::File;
use crate::{
    Format,
    source::{Content, Over, WritableBackend, unblocked},
};

impl WritableBackend for File {
    async fn get(&self) -> Result<Option<Content>, RuleError> {
        let file = self.clone();
        unblocked(move || file.writable_path().and_then(|_| file.stored())).await
    }

    async fn put(&self, text: String, _: Format, over: Over) -> Result<bool, RuleError> {
        let file = self.clone();
        unblocked(move || file.replace(&text, &over)).await
    }
}

impl File {
    fn replace(&self, text: &str, over: &Over) -> Result<bool, RuleError> {
        let path = self.writable_path()?;
        let draft = draft(&path, text).map_err(unwritable)?;

        // Other saves take this lock too. An editor does not, so the last look comes after all the slow work.
        #[cfg(unix)]
        let _lock = match fs::File::open(&path) {
            Ok(file) if matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)) => return Ok(false),
            opened => opened,
        };
        let persisted = match over {
            Over::Only(content) if self.stored()?.as_ref() != Some(content) => return Ok(false),
            Over::Only(_) | Over::Anything => draft.persist(path),
            Over::Nothing => draft.persist_noclobber(path),
        };
        match persisted {
            Ok(_) => {
                self.saves.fetch_add(1, Relaxed);
                Ok(true)
            }
            Err(failed) if failed.error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            Err(failed) => Err(unwritable(failed.error)),
        }
    }

    /// The file to replace. Replacing needs only the folder's permission, but one who made the file read-only meant it.
    fn writable_path(&self) -> Result<PathBuf, RuleError> {
        let path = target(&self.path).map_err(unwritable)?;
        match fs::File::options().append(true).open(&path).and_then(|file| file.metadata()) {
            Ok(file) if file.permissions().readonly() => Err(unwritable(io::ErrorKind::PermissionDenied.into())),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(unwritable(error)),
            _ => Ok(path),
        }
    }
}

fn unwritable(error: io::Error) -> RuleError {
    RuleError::new(format!("cannot write the file: {error}"))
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
