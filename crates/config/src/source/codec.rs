//! From a source's bytes to its rules, and back.

use tower_sentinel_core::rules::{RuleError, RuleKind, Rules, format::Reading};

use super::Content;
use crate::{Format, Inspection, SaveError};

/// What a source holds, and what its errors call it.
#[derive(Clone, Debug)]
pub(crate) struct Codec {
    name: String,
    default_format: Format,
    pub(super) stated_format: Option<Format>,
    pub(super) kinds: Vec<RuleKind>,
}

impl Codec {
    pub(super) fn new(name: String, default_format: Format) -> Self {
        Self { name, default_format, stated_format: None, kinds: RuleKind::ALL.to_vec() }
    }

    pub(crate) fn named(&self, error: RuleError) -> RuleError {
        error.in_file(&self.name)
    }

    pub(super) fn format_of(&self, content: Option<&Content>) -> Format {
        self.stated_format.or(content.and_then(|content| content.format)).unwrap_or(self.default_format)
    }

    /// Reads `content`, which may hold only the source's own kinds.
    pub(crate) fn read(&self, content: &Content) -> Result<Reading, RuleError> {
        let reading = self.format_of(Some(content)).read(&*content.bytes, self.sole_kind());
        let reading = reading.map_err(|error| self.named(error))?;
        let is_foreign = |kind: &&RuleKind| !self.kinds.contains(kind) && reading.rules.count(**kind) > 0;
        if let Some(kind) = RuleKind::ALL.iter().find(is_foreign) {
            return Err(self.named(RuleError::new(format!("holds {kind} rules, a kind that this source does not own"))));
        }
        Ok(reading.in_file(&self.name))
    }

    /// Writes those of `rules` that the source owns.
    pub(super) fn write(&self, rules: &Rules, format: Format) -> Result<String, RuleError> {
        format.write(self.owned(rules), self.sole_kind()).map_err(|error| self.named(error))
    }

    /// A conflict, unless `content` is those of the `expected` rules that the source owns.
    pub(super) fn check(&self, content: &Content, expected: &Rules) -> Result<(), SaveError> {
        let stored = self.read(content).map_err(SaveError::Conflict)?.rules;
        if stored == self.owned(expected).validated()? { Ok(()) } else { Err(self.conflict()) }
    }

    /// What a save over `content` would do, or why it would be refused.
    pub(super) fn inspect(&self, content: &Content) -> Result<Inspection, RuleError> {
        // A mark that is part of a name is written again, and one that starts a comment is not.
        let marks = |text: &str| ["#", "//", "/*"].map(|mark| text.matches(mark).count());
        let rewritten = self.write(&self.read(content)?.rules, self.format_of(Some(content)))?;
        let (before, after) = (marks(&String::from_utf8_lossy(&content.bytes)), marks(&rewritten));
        Ok(Inspection { has_comments: before.iter().zip(after).any(|(before, after)| *before > after) })
    }

    /// The error for content that someone else has changed.
    pub(super) fn conflict(&self) -> SaveError {
        SaveError::Conflict(self.named(RuleError::new("its rules have changed, or another program is saving it")))
    }

    fn owned(&self, rules: &Rules) -> Rules {
        self.kinds.iter().flat_map(|&kind| rules.of_kind(kind)).collect()
    }

    /// The kind that a bare list is read as: the only one that the source owns.
    fn sole_kind(&self) -> Option<RuleKind> {
        if let [kind] = self.kinds[..] { Some(kind) } else { None }
    }
}
