//! Reads TOML.

use std::cell::LazyCell;

use toml::de::{DeTable, DeValue};
use tower_sentinel_core::rules::{
    RuleError, RuleKind,
    format::{Document, Lines, MAX_VALUES, Reading, Step, syntax_error},
};

pub(super) fn read(text: &str, kind: Option<RuleKind>) -> Result<Reading, RuleError> {
    // This parser builds its whole tree before the cap on values can apply. Each separator stands for one or more.
    if text.bytes().filter(|byte| b",=.[".contains(byte)).count() > MAX_VALUES {
        return Err(RuleError::new(format!("more than {MAX_VALUES} keys and values")));
    }
    let lines = LazyCell::new(|| Lines::new(text));
    let invalid = |error: toml::de::Error| {
        let line = error.span().map(|span| lines.at(span.start));
        syntax_error(text, line, format_args!("invalid TOML: {}", error.message()))
    };
    let table = DeTable::parse(text).map_err(invalid)?;
    if table.get_ref().is_empty() {
        return Err(RuleError::new("there is nothing to read; to have no rules, write `flow = []`"));
    }
    let document: Document = serde::Deserialize::deserialize(toml::Deserializer::from(table)).map_err(invalid)?;
    let tree = LazyCell::new(|| DeTable::parse(text).map(|table| DeValue::Table(table.into_inner())));
    document.read(kind, |path| {
        let (mut value, mut offset) = (tree.as_ref().ok()?, 0);
        for step in path {
            let inner = match *step {
                Step::Key(name) => value.get(name),
                Step::Index(index) => value.get(index),
            }?;
            (value, offset) = (inner.get_ref(), inner.span().start);
        }
        Some(lines.at(offset))
    })
}
