//! Reads YAML.

use std::cell::LazyCell;

use serde_saphyr::{
    granit_parser::{Scanner, StrInput, TokenType},
    path_map::PathKey,
    with_deserializer_from_str_with_options as parse,
};
use tower_sentinel_core::rules::{
    RuleError, RuleKind,
    format::{Document, MAX_BYTES, MAX_VALUES, Reading, Step, syntax_error},
};

pub(super) fn read(text: &str, kind: Option<RuleKind>) -> Result<Reading, RuleError> {
    let document =
        parse(text, options(), |yaml| Document::deserialize_untyped(yaml)).map_err(|error| invalid(text, &error))?;
    let places =
        LazyCell::new(|| parse(text, options(), |yaml| yaml.deserialize_with_path_map::<serde::de::IgnoredAny>()));
    let reading = document.read(kind, |path| {
        let (_, places) = places.as_ref().ok()?;
        let key = path.iter().fold(PathKey::new(), |key, step| match *step {
            Step::Key(name) => key.join_key(name),
            Step::Index(index) => key.join_index(index),
        });
        let place = places.key_locations_exact(&key).or_else(|| places.locations_exact_or_ancestor(&key))?;
        Some(place.reference_location.line() as usize)
    })?;
    if let Some(line) = document.has_null().then(|| bare_key(text)).flatten() {
        let message = "between braces a comma ends a value, so what follows it would be lost; quote the whole value";
        return Err(RuleError::new(format!("{message}, as in {{limitApp: 'web,app'}}")).at_line(line));
    }
    Ok(reading)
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
        // The same caps as for the other formats. Many rules may share one anchor.
        budget: serde_saphyr::budget! {
            max_events: 2 * MAX_VALUES,
            max_nodes: MAX_VALUES,
            max_aliases: MAX_VALUES,
            max_merge_keys: MAX_VALUES,
            max_total_scalar_bytes: MAX_BYTES as usize,
            enforce_alias_anchor_ratio: false,
        },
    }
}
