//! JSON, with comments and trailing commas.

use std::cell::LazyCell;

use jsonc_parser::{
    CollectOptions, ParseOptions, ast,
    common::Ranged,
    errors::{ParseError, ParseErrorKind},
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Document, Lines, Reading, Step, check_size, syntax_error, write};
use crate::{Rule, RuleError, RuleKind, Rules};

/// Reads JSON as [`Rules::from_json`] does, but returns the warnings instead of logging them.
pub fn read_json(text: &str, kind: Option<RuleKind>) -> Result<Reading, RuleError> {
    check_size(text.len() as u64)?;
    let text = text.trim_start_matches('\u{feff}');
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let document: Document =
        jsonc_parser::parse_to_serde_value(text, &options).map_err(|error| invalid(text, &error))?;
    let places = LazyCell::new(|| {
        let tree = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options).ok()?.value?;
        Some((tree, Lines::new(text)))
    });
    document.read(kind, |path| places.as_ref().and_then(|(tree, lines)| Some(lines.at(offset(tree, path)?))))
}

fn offset(value: &ast::Value<'_>, path: &[Step<'_>]) -> Option<usize> {
    match path {
        [] => Some(value.start()),
        [Step::Key(key)] => Some(value.as_object()?.get(key)?.start()),
        [Step::Key(key), rest @ ..] => offset(&value.as_object()?.get(key)?.value, rest),
        [Step::Index(index), rest @ ..] => offset(value.as_array()?.elements.get(*index)?, rest),
    }
}

fn invalid(text: &str, error: &ParseError) -> RuleError {
    let cause = match error.kind() {
        ParseErrorKind::Custom(cause) => cause.clone(),
        cause => format!("invalid JSON at column {}: {cause}", error.column_display()),
    };
    syntax_error(text, Some(error.line_display()), cause)
}

impl Rules {
    /// Reads and validates a document: an object with the optional lists `flow`, `degrade`, `authority`, `system`,
    /// `paramFlow`, `gatewayFlow` and `apiGroups`, in Sentinel's fields. Warnings are logged.
    ///
    /// ```
    /// use tower_sentinel_rules::{FlowRule, Rules};
    ///
    /// let rules = Rules::from_json(r#"{"flow": [{"resource": "orders", "count": 100}]}"#)?;
    /// assert_eq!(rules, Rules::new().with(FlowRule::qps("orders", 100)));
    /// assert_eq!(Rules::from_json(&rules.to_json())?, rules);
    /// # Ok::<(), tower_sentinel_rules::RuleError>(())
    /// ```
    pub fn from_json(text: &str) -> Result<Self, RuleError> {
        read_json(text, None).map(Reading::logged)
    }

    /// Reads and validates rules of one kind: Sentinel's bare list, a single rule, or a document with only that kind.
    ///
    /// ```
    /// use tower_sentinel_rules::{RuleKind, Rules};
    ///
    /// let rules = Rules::from_json_kind(RuleKind::System, r#"[{"qps": 5000, "avgRt": -1}]"#)?;
    /// assert_eq!(rules.system[0].qps, Some(5000.0));
    /// # Ok::<(), tower_sentinel_rules::RuleError>(())
    /// ```
    pub fn from_json_kind(kind: RuleKind, text: &str) -> Result<Self, RuleError> {
        read_json(text, Some(kind)).map(Reading::logged)
    }

    /// Writes the canonical document: Sentinel's fields and numeric codes in a fixed order, without empty kinds.
    pub fn to_json(&self) -> String {
        pretty(self)
    }

    /// Writes the rules of one kind as Sentinel's bare list.
    pub fn to_json_kind(&self, kind: RuleKind) -> String {
        pretty(&write::list(self, kind))
    }
}

pub(super) fn pretty(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("every key is text")
}

/// The canonical document.
impl Serialize for Rules {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        write::document(self).serialize(serializer)
    }
}

/// The rule as it stands in the canonical document.
impl Serialize for Rule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        write::rule(self).serialize(serializer)
    }
}

/// Reads a document as [`Rules::from_json`] does, so that rules can be part of an application's own configuration.
impl<'de> Deserialize<'de> for Rules {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Document::deserialize(deserializer)?.read(None, |_| None).map(Reading::logged).map_err(de::Error::custom)
    }
}
