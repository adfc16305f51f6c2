//! Reads TOML.

mod pieces;

use std::{cell::RefCell, collections::HashMap};

use toml::de::{DeTable, DeValue};
use tower_sentinel_core::rules::{
    RuleError, RuleKind,
    format::{Document, Reading, Step, syntax_error},
};

use self::pieces::Piece;

pub(super) fn read(text: &str, kind: Option<RuleKind>) -> Result<Reading, RuleError> {
    let pieces = pieces::cut(text)?;
    // For each top-level key, the pieces that have it, and the length of its list in each.
    let mut lengths = HashMap::<String, Vec<(usize, usize)>>::new();
    let mut whole: Option<Document> = None;
    for (number, piece) in pieces.iter().enumerate() {
        let invalid = |error: toml::de::Error| {
            let line = error.span().map(|span| line_at(piece, span.start));
            syntax_error(text, line, format_args!("invalid TOML: {}", error.message()))
        };
        let table = DeTable::parse(&piece.text).map_err(invalid)?;
        for (key, value) in table.get_ref() {
            let length = value.get_ref().as_array().map_or(0, |list| list.len());
            lengths.entry(key.get_ref().to_string()).or_default().push((number, length));
        }
        let document = serde::Deserialize::deserialize(toml::Deserializer::from(table)).map_err(invalid)?;
        match &mut whole {
            Some(whole) => whole.append(document),
            None => whole = Some(document),
        }
    }
    let Some(document) = whole.filter(|_| lengths.keys().any(|key| key != "$schema")) else {
        return Err(RuleError::new("there is nothing to read; to have no rules, write `flow = []`"));
    };

    let parsed = RefCell::new(None);
    document.read(kind, |path| {
        let (number, path) = in_piece(&lengths, path)?;
        let mut parsed = parsed.borrow_mut();
        if parsed.as_ref().is_none_or(|(last, _)| *last != number) {
            *parsed = Some((number, DeValue::Table(DeTable::parse(&pieces[number].text).ok()?.into_inner())));
        }
        let (mut value, mut offset) = (&parsed.as_ref()?.1, 0);
        for step in path {
            let inner = match step {
                Step::Key(name) => value.get(name),
                Step::Index(index) => value.get(index),
            }?;
            (value, offset) = (inner.get_ref(), inner.span().start);
        }
        Some(line_at(&pieces[number], offset))
    })
}

/// The piece that `path` leads into, and the way within it.
fn in_piece<'a>(lengths: &HashMap<String, Vec<(usize, usize)>>, path: &[Step<'a>]) -> Option<(usize, Vec<Step<'a>>)> {
    let mut path = path.to_vec();
    let [Step::Key(key), rest @ ..] = &mut path[..] else { return Some((0, path)) };
    let (number, _) = lengths.get(*key)?.iter().find(|(_, length)| match rest.first_mut() {
        Some(Step::Index(index)) if *index >= *length => {
            *index -= length;
            false
        }
        _ => true,
    })?;
    Some((*number, path))
}

fn line_at(piece: &Piece, offset: usize) -> usize {
    piece.lines_before + piece.text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}
