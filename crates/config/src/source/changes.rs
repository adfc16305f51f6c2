//! Follows a source through its edits and outages.

use std::time::Duration;

use futures::{Stream, StreamExt, future::ready, stream};
use tower_sentinel_core::{
    Sentinel,
    rules::{RuleError, Rules},
};

use super::{Backend, Source, unblocked};
use crate::{Watching, watch::follow};

const RECONNECT: Duration = Duration::from_millis(500);

impl<B: Backend> Source<B> {
    /// Loads the rules now, and again after each change. See [`watch`](crate::watch) for failures, and for when it ends.
    pub async fn watch(&self, sentinel: &Sentinel) -> Result<Watching, RuleError> {
        follow(sentinel, &self.codec.kinds, self.readings()).await
    }

    /// The rules now, and again after each change. A failure is an item too, and the stream goes on after it.
    ///
    /// An [optional](Self::optional) source that does not exist yet gives an empty set.
    pub fn changes(&self) -> impl Stream<Item = Result<Rules, RuleError>> + Send + use<B> {
        self.readings().map(|reading| reading.map(Option::unwrap_or_default))
    }

    /// An item is `None` while an optional source has never existed.
    fn readings(&self) -> impl Stream<Item = Result<Option<Rules>, RuleError>> + Send + use<B> {
        let Self { backend, codec, is_optional: mut may_be_missing } = self.clone();
        let connections = stream::unfold((backend, false), async |(backend, is_retry)| {
            if is_retry {
                tokio::time::sleep(RECONNECT).await;
            }
            Some((backend.contents(), (backend, true)))
        });
        let mut last = None;
        let changed = connections.flatten().filter(move |now| ready(last.replace(now.clone()).as_ref() != Some(now)));
        changed.then(move |content| {
            may_be_missing &= !matches!(content, Ok(Some(_)));
            let codec = codec.clone();
            unblocked(move || match content.map_err(|error| codec.named(error))? {
                Some(content) => codec.read(&content).map(|reading| Some(reading.rules)),
                None if may_be_missing => Ok(None),
                None => Err(codec.named(RuleError::new(B::MISSING))),
            })
        })
    }
}
