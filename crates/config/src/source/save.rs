//! Saves to a source with compare-and-set.

use futures::future::BoxFuture;
use tower_sentinel_core::rules::{RuleError, RuleKind, Rules};

use super::{Content, Over, Source, WritableBackend, unblocked};
use crate::{Inspection, RuleSink, SaveError};

/// A [`Source`] that edits may be saved to. See [`Source::writable`].
#[derive(Clone, Debug)]
pub struct Writable<B>(Source<B>);

impl<B: WritableBackend> Source<B> {
    /// Allows edits to be saved to the source.
    ///
    /// A save replaces the content in one step, in its own format. It writes the canonical form, so comments, layout
    /// and unknown fields are lost.
    pub fn writable(&self) -> Writable<B> {
        Writable(self.clone())
    }

    async fn stored(&self) -> Result<Option<Content>, RuleError> {
        self.backend.get().await.map_err(|error| self.codec.named(error))
    }

    async fn save(&self, rules: Rules, expected: Option<Rules>) -> Result<(), SaveError> {
        let stored = match self.stored().await {
            // Overwriting also mends content that cannot be fetched, such as a file past the size limit.
            Err(_) if expected.is_none() => None,
            stored => stored?,
        };
        let (codec, format) = (self.codec.clone(), self.codec.format_of(stored.as_ref()));
        let prepare = move || {
            let text = codec.write(&rules, format)?;
            match (stored, expected) {
                (_, None) => Ok((text, Over::Anything)),
                (None, Some(_)) => Ok((text, Over::Nothing)),
                (Some(stored), Some(expected)) => codec.check(&stored, &expected).map(|()| (text, Over::Only(stored))),
            }
        };
        let (text, over) = unblocked(prepare).await?;
        let is_saved = self.backend.put(text, format, over).await.map_err(|error| self.codec.named(error))?;
        if is_saved { Ok(()) } else { Err(self.codec.conflict()) }
    }
}

impl<B: WritableBackend> RuleSink for Writable<B> {
    fn kinds(&self) -> &[RuleKind] {
        &self.0.codec.kinds
    }

    fn save<'a>(&'a self, rules: &'a Rules, expected: Option<&'a Rules>) -> BoxFuture<'a, Result<(), SaveError>> {
        Box::pin(self.0.save(rules.clone(), expected.cloned()))
    }

    fn inspect(&self) -> BoxFuture<'_, Result<Inspection, RuleError>> {
        Box::pin(async {
            let (stored, codec) = (self.0.stored().await?, self.0.codec.clone());
            unblocked(move || stored.map_or(Ok(Inspection::default()), |stored| codec.inspect(&stored))).await
        })
    }
}
