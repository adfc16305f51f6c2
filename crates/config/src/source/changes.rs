//! Follows a source through its edits and outages.

use std::{ops::RangeInclusive, time::Duration};

use futures::{Stream, StreamExt, future::ready, stream};
use tokio::time::{Instant, sleep};
use tower_sentinel_core::{
    Sentinel,
    rules::{RuleError, Rules},
};

use super::{Backend, Source, unblocked};
use crate::{Watching, watch::follow};

/// The pause before connecting again doubles while attempts fail. A change made in an outage is seen within the longest.
const PAUSES: RangeInclusive<Duration> = Duration::from_millis(250)..=Duration::from_secs(4);

impl<B: Backend> Source<B> {
    /// Loads the rules now, and again after each change. See [`watch`](crate::watch) for failures, and for when it ends.
    pub async fn watch(&self, sentinel: &Sentinel) -> Result<Watching, RuleError> {
        follow(sentinel, &self.codec.kinds, self.readings()).await
    }

    /// The rules now, and again after each change. A failure is an item too, and the stream goes on after it.
    ///
    /// An [optional](Self::optional) source gives nothing until it exists.
    pub fn changes(&self) -> impl Stream<Item = Result<Rules, RuleError>> + Send + use<B> {
        self.readings().filter_map(|reading| ready(reading.transpose()))
    }

    /// An item is `None` while an optional source has never existed.
    fn readings(&self) -> impl Stream<Item = Result<Option<Rules>, RuleError>> + Send + use<B> {
        let Self { backend, codec, is_optional: mut may_be_missing } = self.clone();
        let connections = stream::unfold((backend, None::<(Instant, Duration)>), async |(backend, last)| {
            let pause = match last {
                None => Duration::ZERO,
                Some((opened, _)) if opened.elapsed() > *PAUSES.end() => *PAUSES.start(),
                Some((_, pause)) => (2 * pause).clamp(*PAUSES.start(), *PAUSES.end()),
            };
            // Replicas that lost a server together do not all come back at once.
            if !pause.is_zero() {
                sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            }
            Some((backend.contents(), (backend, Some((Instant::now(), pause)))))
        });
        let mut last = None;
        let changed = connections.flatten().filter(move |now| ready(last.replace(now.clone()).as_ref() != Some(now)));
        changed.then(move |content| {
            may_be_missing &= !matches!(content, Ok(Some(_)));
            let codec = codec.clone();
            unblocked(move || match content.map_err(|error| codec.named(error))? {
                Some(content) => codec.read(&content).map(|reading| Some(reading.rules)),
                None if may_be_missing => {
                    let source = codec.named(RuleError::new("it is optional, and does not exist yet"));
                    tracing::info!(target: "tower_sentinel", "{source}");
                    Ok(None)
                }
                None => Err(codec.named(RuleError::new(B::MISSING))),
            })
        })
    }
}
