//! Reads and watches the folder of configuration files.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use futures::{Stream, stream};
use tokio::time::sleep;
use tower_sentinel_config::adapter::unblocked;
use tower_sentinel_core::rules::{RuleError, format::check_size};
use walkdir::{DirEntry, WalkDir};

use super::Config;

const POLL: Duration = Duration::from_millis(250);
/// Half a YAML file is often valid, so a change is applied once this many looks in a row have found the same.
const SETTLED: u32 = 4;

/// Each file's name and content.
pub(super) type Files = Vec<(String, Vec<u8>)>;

pub(super) fn read(folder: &Path) -> Result<Files, RuleError> {
    let in_folder = |error: RuleError| error.in_file(folder.display().to_string());
    let unreadable = |error: &dyn std::fmt::Display| in_folder(RuleError::new(format!("cannot read it: {error}")));
    // A ConfigMap keeps its real files under `..data`, editors leave swap files and backups, and people a README.
    let is_config = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with(['.', '#']) || name.ends_with('~') || name.ends_with(".md"))
    };
    let (mut files, mut size) = (Files::new(), 0);
    for entry in WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_config) {
        let entry = entry.map_err(|error| unreadable(&error))?;
        if entry.file_type().is_file() {
            size += entry.metadata().map_err(|error| unreadable(&error))?.len();
            check_size(size).map_err(in_folder)?;
            files.push((
                entry.path().display().to_string(),
                fs::read(entry.path()).map_err(|error| unreadable(&error))?,
            ));
        }
    }
    if files.is_empty() { Err(in_folder(RuleError::new("the folder has no configuration file"))) } else { Ok(files) }
}

/// The configuration now, and again each time that it has changed and then settled.
pub(crate) fn changes(folder: PathBuf) -> impl Stream<Item = Result<Config, RuleError>> {
    stream::unfold((folder, None), async |(folder, applied)| {
        let look = || {
            let folder = folder.clone();
            unblocked(move || read(&folder))
        };
        let (mut seen, mut repeats) = (look().await, 0);
        while applied.as_ref().is_some_and(|applied| *applied == seen || repeats < SETTLED) {
            sleep(POLL).await;
            let now = look().await;
            (repeats, seen) = (if now == seen { SETTLED.min(repeats + 1) } else { 0 }, now);
        }
        let files = seen.clone();
        Some((unblocked(move || Config::parse(&files?)).await, (folder, Some(seen))))
    })
}
