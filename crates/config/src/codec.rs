//! From a source's bytes to its rules, and back.

use tower_sentinel_core::rules::{RuleError, RuleKind, Rules, format::Reading};

use crate::{Format, Inspection, SaveError};

/// What a source holds, and what its errors call it.
#[derive(Clone, Debug)]
pub struct Codec {
    name: String,
    /// The syntax of its content.
    pub format: Format,
    /// The kinds of rule that it owns.
    pub kinds: Vec<RuleKind>,
}

impl Codec {
    /// For a source that owns every kind.
    pub fn new(name: String, format: Format) -> Self {
        Self { name, format, kinds: RuleKind::ALL.to_vec() }
    }

    /// Names the source in `error`.
    pub fn named(&self, error: RuleError) -> RuleError {
        error.in_file(&self.name)
    }

    /// Reads `content`, which may hold only the source's own kinds.
    pub fn read(&self, content: &[u8]) -> Result<Reading, RuleError> {
        let reading = self.format.read(content, self.sole_kind()).map_err(|error| self.named(error))?;
        let is_foreign = |kind: &&RuleKind| !self.kinds.contains(kind) && reading.rules.count(**kind) > 0;
        if let Some(kind) = RuleKind::ALL.iter().find(is_foreign) {
            return Err(self.named(RuleError::new(format!("holds {kind} rules, a kind that this source does not own"))));
        }
        Ok(reading.in_file(&self.name))
    }

    /// Writes those of `rules` that the source owns.
    pub fn write(&self, rules: &Rules) -> Result<String, RuleError> {
        self.format.write(self.owned(rules), self.sole_kind()).map_err(|error| self.named(error))
    }

    /// A conflict, unless `content` is those of the `expected` rules that the source owns.
    pub fn check(&self, content: &[u8], expected: &Rules) -> Result<(), SaveError> {
        let stored = self.read(content).map_err(SaveError::Conflict)?.rules;
        if stored == self.owned(expected).validated()? { Ok(()) } else { Err(self.conflict()) }
    }

    /// What a save over `content` would do, or why it would be refused. A source that does not exist has none.
    pub fn inspect(&self, content: Option<&[u8]>) -> Result<Inspection, RuleError> {
        let Some(content) = content else { return Ok(Inspection::default()) };
        // A mark that is part of a name is written again, and one that starts a comment is not.
        let marks = |text: &str| ["#", "//", "/*"].map(|mark| text.matches(mark).count());
        let (before, after) =
            (marks(&String::from_utf8_lossy(content)), marks(&self.write(&self.read(content)?.rules)?));
        Ok(Inspection { has_comments: before.iter().zip(after).any(|(before, after)| *before > after) })
    }

    /// The error for content that someone else has changed.
    pub fn conflict(&self) -> SaveError {
        SaveError::Conflict(self.named(RuleError::new("its rules have changed")))
    }

    fn owned(&self, rules: &Rules) -> Rules {
        self.kinds.iter().flat_map(|&kind| rules.of_kind(kind)).collect()
    }

    /// The kind that a bare list is read as: the only one that the source owns.
    fn sole_kind(&self) -> Option<RuleKind> {
        if let [kind] = self.kinds[..] { Some(kind) } else { None }
    }
}

/// Runs file access or parsing where it cannot hold up requests.
pub async fn unblocked<T, E>(work: impl FnOnce() -> Result<T, E> + Send + 'static) -> Result<T, E>
where
    T: Send + 'static,
    E: From<RuleError> + Send + 'static,
{
    tokio::task::spawn_blocking(work).await.map_err(|error| RuleError::new(error.to_string()))?
}
