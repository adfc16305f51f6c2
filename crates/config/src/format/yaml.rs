//! Reads YAML.

use std::cell::LazyCell;

use serde_saphyr::{
    granit_parser::{Event, Parser, Scanner, StrInput, TokenType},
    with_deserializer_from_str_with_options as parse,
};
use tower_sentinel_core::rules::{
    RuleError, RuleKind,
    format::{Document, MAX_BYTES, Outline, Reading, syntax_error},
};

use super::{MAX_SLOW_VALUES, too_many_values};

pub(super) fn read(text: &str, kind: Option<RuleKind>) -> Result<Reading, RuleError> {
    if estimate_values(text) > MAX_SLOW_VALUES {
        return Err(too_many_values());
    }
    let document =
        parse(text, options(), |yaml| Document::deserialize_untyped(yaml)).map_err(|error| invalid(text, &error))?;
    let outline = LazyCell::new(|| outline(text));
    let reading = document.read(kind, |path| outline.line_of(path))?;
    // Only `[]` or `{}` shows that a file with no rules is whole, and not cut after a line such as `$schema`.
    if reading.rules.is_empty() && !has_brackets(text) {
        return Err(RuleError::new("there is nothing to read; to have no rules, write `flow: []`"));
    }
    if let Some(line) = document.has_null().then(|| bare_key(text)).flatten() {
        let message = "between braces a comma ends a value, so what follows it would be lost; quote the whole value";
        return Err(RuleError::new(format!("{message}, as in {{limitApp: 'web,app'}}")).at_line(line));
    }
    Ok(reading)
}

/// Counts by punctuation, since the parser would take seconds to reach the cap.
fn estimate_values(text: &str) -> usize {
    let (mut keys, mut dashes, mut commas, mut brackets) = (0, 0, 0, 0);
    for line in text.lines().filter(|line| !line.trim_start().starts_with('#')) {
        for (at, byte) in line.bytes().enumerate() {
            let is_spaced = || line.as_bytes().get(at + 1).is_none_or(u8::is_ascii_whitespace);
            match byte {
                b':' if is_spaced() || line[..at].ends_with('"') => keys += 1,
                b'-' if is_spaced() => dashes += 1,
                b',' => commas += 1,
                b'[' | b'{' => brackets += 1,
                _ => {}
            }
        }
    }
    (2 * keys + dashes).max(commas + brackets)
}

fn outline(text: &str) -> Outline {
    let mut outline = Outline::default();
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let line = span.start.line();
        match event {
            Event::SequenceStart { .. } | Event::MappingStart { .. } => outline.open(line),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => outline.close(),
            Event::Scalar { value, .. } => outline.scalar(line, &value),
            Event::Alias { .. } => outline.scalar(line, ""),
            _ => {}
        }
    }
    outline
}

fn has_brackets(text: &str) -> bool {
    let mut tokens = Scanner::new(StrInput::new(text)).map_while(Result::ok);
    tokens.any(|token| {
        matches!(token.token_type(), TokenType::FlowSequenceStart { .. } | TokenType::FlowMappingStart { .. })
    })
}

/// The line of the first key that has no colon, such as `app` in `{limitApp: web,app}`.
///
/// Once it is parsed it is the same as `app: null`, which is allowed.
fn bare_key(text: &str) -> Option<usize> {
    let (mut in_braces, mut after_comma, mut candidate) = (Vec::new(), false, None);
    for token in Scanner::new(StrInput::new(text)).map_while(Result::ok) {
        match token.token_type() {
            TokenType::FlowEntry { .. } | TokenType::FlowMappingEnd { .. } if candidate.is_some() => return candidate,
            TokenType::FlowEntry { .. } => after_comma = in_braces.last() == Some(&true),
            TokenType::Scalar { .. } if after_comma => candidate = Some(token.span().start.line()),
            TokenType::Value { .. } => (after_comma, candidate) = (false, None),
            TokenType::FlowMappingStart { .. } => in_braces.push(true),
            TokenType::FlowSequenceStart { .. } => in_braces.push(false),
            TokenType::FlowMappingEnd { .. } | TokenType::FlowSequenceEnd { .. } => {
                in_braces.pop();
                after_comma = false;
            }
            _ => {}
        }
    }
    None
}

fn invalid(text: &str, error: &serde_saphyr::Error) -> RuleError {
    let line = error.location().map(|place| place.line() as usize);
    let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let written = line.and_then(|line| text.lines().nth(line.checked_sub(1)?)).unwrap_or_default();
    let route_in_braces = written.split_once("/{").is_some_and(|(before, _)| before.contains('{'));
    let bare_star = written.split_once(": *").is_some_and(|(_, alias)| !alias.starts_with(char::is_alphanumeric));
    let hint = if route_in_braces || bare_star { "; a name with * or {..} may need quotes" } else { "" };
    syntax_error(text, line, format_args!("invalid YAML: {cause}{hint}"))
}

fn options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        // The origin `no` and the value `007` are text.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        allow_numeric_underscores: false,
        // `!important` is a tag, and would leave a null behind.
        reject_unsupported_tags: true,
        with_snippet: false,
        // These also count what aliases expand to. Many rules may share one anchor.
        budget: serde_saphyr::budget! {
            max_events: 2 * MAX_SLOW_VALUES,
            max_nodes: MAX_SLOW_VALUES,
            max_aliases: MAX_SLOW_VALUES,
            max_merge_keys: MAX_SLOW_VALUES,
            max_total_scalar_bytes: MAX_BYTES as usize,
            enforce_alias_anchor_ratio: false,
        },
    }
}
