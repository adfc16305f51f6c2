//! Sentinel's rule format, apart from any one syntax.
//!
//! Most programs need only [`Rules::from_json`](super::Rules::from_json) or a rule source. This module is for tools that
//! want the warnings, and for readers of other syntaxes: deserialize a [`Document`], then [`read`](Document::read) it.
//!
//! ```
//! use tower_sentinel_rules::format::read_json;
//!
//! let reading = read_json(r#"{"flow": [{"resource": "/users/:id", "count": 5}]}"#, None)?;
//! assert_eq!(reading.warnings[0].message(), r#"a route's parameter is written "{id}""#);
//! # Ok::<(), tower_sentinel_rules::RuleError>(())
//! ```

mod document;
pub(super) mod fields;
mod json;
mod object;
mod outline;
mod read;
mod schema;
pub(super) mod unknown_fields;
mod value;
mod write;

use std::fmt::Display;

pub use document::{Document, Reading, Step};
pub use json::read_json;
pub use outline::Outline;
pub use schema::json_schema;

use super::RuleError;

/// The size of the largest document that is read: 64 MiB.
pub const MAX_BYTES: u64 = 64 << 20;
/// The deepest nesting that is read.
pub const MAX_DEPTH: usize = 32;
/// The most keys and values that are read, which bounds the memory that a document takes.
pub const MAX_VALUES: usize = 8_000_000;
/// Loading a rule takes about a kilobyte, however short its text.
const MAX_RULES: usize = 250_000;
/// The most origins, paths and items in all of a document's rules, and so the longest list.
const MAX_ENTRIES: usize = 1_000_000;
/// Each unknown field is compared with all the known ones, which is slow.
const MAX_FIELDS: usize = 1000;
pub(super) const MAX_WARNINGS: usize = 100;

/// Refuses a document of more than [`MAX_BYTES`].
pub fn check_size(bytes: u64) -> Result<(), RuleError> {
    if bytes > MAX_BYTES {
        return Err(RuleError::new(format!("the rules are larger than the limit of {} MiB", MAX_BYTES >> 20)));
    }
    Ok(())
}

/// Refuses XML, which Java Sentinel can read, and the HTML that a server may send in place of rules.
pub fn refuse_markup(text: &str) -> Result<(), RuleError> {
    // `<<` is YAML's merge key.
    if text.trim_start().strip_prefix('<').is_some_and(|rest| !rest.starts_with('<')) {
        return Err(RuleError::new("this is XML or HTML, and XML is not read; write the rules as JSON, YAML or TOML"));
    }
    Ok(())
}

/// The error for a fault in the syntax of `text`. It names a character on the line that only looks like ASCII.
pub fn syntax_error(text: &str, line: Option<usize>, cause: impl Display) -> RuleError {
    let found = line.and_then(|line| look_alike(text.lines().nth(line.checked_sub(1)?)?));
    let hint = found.map(|found| format!("; the line has {found}")).unwrap_or_default();
    RuleError::new(format!("{cause}{hint}")).at_line(line)
}

/// Describes the first odd space, curly quote or full-width form, which word processors and input methods leave behind.
pub(super) fn look_alike(text: &str) -> Option<String> {
    let is_odd = |c: char| matches!(c, '\u{200b}' | '\u{feff}' | '‘'..='”' | '！'..='～') || c.is_whitespace();
    let found = text.chars().find(|&c| !c.is_ascii() && is_odd(c))?;
    Some(format!("{found:?} (U+{:04X}), which is not ASCII", u32::from(found)))
}

/// Finds the lines of byte offsets in a text.
#[derive(Clone, Debug)]
pub struct Lines(Vec<usize>);

impl Lines {
    /// Notes where the lines of `text` end.
    pub fn new(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(end, _)| end).collect())
    }

    /// The line of the byte at `offset`, counted from 1.
    pub fn at(&self, offset: usize) -> usize {
        self.0.partition_point(|&end| end < offset) + 1
    }
}
