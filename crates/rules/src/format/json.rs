//! JSON, with comments and trailing commas.

use std::cell::LazyCell;

use jsonc_parser::{
    ParseOptions, Scanner, ScannerOptions,
    errors::{ParseError, ParseErrorKind},
    tokens::Token,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Document, Outline, Reading, check_size, refuse_markup, syntax_error, write};
use crate::{Rule, RuleError, RuleKind, Rules};

/// Reads JSON as [`Rules::from_json`] does, but returns the warnings instead of logging them.
pub fn read_json(text: &str, kind: Option<RuleKind>) -> Result<Reading, RuleError> {
    check_size(text.len() as u64)?;
    let text = text.trim_start_matches('\u{feff}');
    refuse_markup(text)?;
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let document: Document =
        jsonc_parser::parse_to_serde_value(text, &options).map_err(|error| invalid(text, &error))?;
    let outline = LazyCell::new(|| outline(text));
    document.read(kind, |path| outline.line_of(path))
}

fn outline(text: &str) -> Outline {
    let (mut outline, mut scanner) = (Outline::default(), Scanner::new(text, &ScannerOptions::default()));
    let (mut line, mut counted) = (1, 0);
    while let Ok(Some(token)) = scanner.scan() {
        line += text[counted..scanner.token_start()].bytes().filter(|byte| *byte == b'\n').count();
        counted = scanner.token_start();
        match token {
            Token::OpenBrace | Token::OpenBracket => outline.open(line),
            Token::CloseBrace | Token::CloseBracket => outline.close(),
            Token::Comma | Token::Colon | Token::CommentLine(_) | Token::CommentBlock(_) => {}
            scalar => outline.scalar(line, scalar.as_str()),
        }
    }
    outline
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
