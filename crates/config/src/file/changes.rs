//! Watches a file by polling, which also sees renames, swapped symlinks and network mounts.

use std::{
    fs::Metadata,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use futures::{Stream, stream};
use tokio::time::{Instant, sleep};
use tower_sentinel_core::rules::RuleError;

use super::{File, content};
use crate::source::{Backend, Content, unblocked};

const POLL: Duration = Duration::from_millis(200);
/// The coarsest step of file times. Within it, a file can change again and keep its stamp.
const STAMP_STEP: Duration = Duration::from_secs(3);

impl Backend for File {
    const MISSING: &'static str = "cannot read the file: it does not exist";

    /// An item comes each time that the file has changed and then settled.
    fn contents(&self) -> impl Stream<Item = Result<Option<Content>, RuleError>> + Send + use<> {
        let watcher = Watcher { file: Arc::new(self.clone()), seen: None, saves: self.saves.load(Relaxed) };
        stream::unfold(watcher, |mut watcher| async move { Some((watcher.next().await, watcher)) })
    }
}

struct Watcher {
    file: Arc<File>,
    seen: Option<Snapshot>,
    saves: u64,
}

impl Watcher {
    async fn next(&mut self) -> Result<Option<Content>, RuleError> {
        let settle = self.file.settle;
        let (mut seen, mut due) = match self.seen.take() {
            Some(seen) => (seen, None),
            None => {
                // At the start, the time since the last write counts, so that an old file is applied at once.
                let first = self.look(None).await;
                let due = Instant::now() + settle.saturating_sub(first.age.unwrap_or_default());
                let due = if matches!(first.content, Ok(Some(_))) { due } else { Instant::now() };
                (first, Some(due))
            }
        };
        while due.is_none_or(|due| Instant::now() < due) {
            sleep(POLL.min(settle).max(Duration::from_millis(1))).await;
            let saves = self.file.saves.load(Relaxed);
            let now = self.look(Some(seen.clone())).await;
            if now.content != seen.content || saves != self.saves {
                due = Some(Instant::now() + settle);
            }
            (seen, self.saves) = (now, saves);
        }
        let content = self.seen.insert(seen).content.clone()?;
        Ok(content.map(|content| Content { version: self.saves.to_string(), ..content }))
    }

    async fn look(&self, last: Option<Snapshot>) -> Snapshot {
        let file = self.file.clone();
        let snapshot = unblocked(move || Snapshot::take(&file, last)).await;
        snapshot.unwrap_or_else(|error| Snapshot { content: Err(error), stamp: None, age: None })
    }
}

#[derive(Clone)]
struct Snapshot {
    content: Result<Option<Content>, RuleError>,
    /// While the file has this stamp, it need not be read again.
    stamp: Option<Stamp>,
    age: Option<Duration>,
}

impl Snapshot {
    fn take(file: &File, last: Option<Self>) -> Result<Self, RuleError> {
        let Some(opened) = file.open()? else { return Ok(Self { content: Ok(None), stamp: None, age: None }) };
        let stamp = || opened.metadata().ok().and_then(|metadata| Stamp::of(&metadata));
        let before = stamp();
        if let Some(last) = last.filter(|last| last.stamp.is_some() && last.stamp == before) {
            return Ok(last);
        }
        let content = Ok(Some(content(&opened)?));
        let age = before.filter(|_| stamp() == before).and_then(|stamp| stamp.modified.elapsed().ok());
        Ok(Self { content, stamp: before.filter(|_| age > Some(STAMP_STEP)), age })
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    size: u64,
    modified: SystemTime,
    /// Tells apart files whose time was preserved or fixed, as `cp -p` and reproducible builds do.
    #[cfg(unix)]
    inode: (u64, i64, i64),
}

impl Stamp {
    fn of(metadata: &Metadata) -> Option<Self> {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        Some(Self {
            size: metadata.len(),
            modified: metadata.modified().ok()?,
            #[cfg(unix)]
            inode: (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()),
        })
    }
}
