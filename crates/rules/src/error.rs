//! What is wrong with a rule set, and where.

use std::fmt;

use super::RuleKind;

/// Why a rule set was refused. Warnings have the same shape.
///
/// ```
/// use tower_sentinel_rules::{RuleKind, Rules};
///
/// let error = Rules::from_json(r#"{"flow": [{"resource": "orders", "cuont": 5}]}"#).unwrap_err();
/// assert_eq!((error.kind(), error.index(), error.field()), (Some(RuleKind::Flow), Some(0), Some("cuont")));
/// assert_eq!(error.to_string(), r#"line 1: flow[0].cuont (on "orders"): unknown field; did you mean `count`?"#);
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct RuleError(Box<Details>);

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Details {
    message: String,
    file: Option<String>,
    line: Option<usize>,
    rule: Option<(RuleKind, usize)>,
    resource: Option<String>,
    field: Option<String>,
}

impl RuleError {
    /// An error that says `message`. A rule source makes one when it cannot get its rules.
    pub fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Details { message: message.into(), ..Details::default() }))
    }

    /// Names the file, URL or key that the rules came from.
    #[must_use]
    pub fn in_file(mut self, file: impl fmt::Display) -> Self {
        self.0.file = Some(file.to_string());
        self
    }

    /// Names the line, counted from 1.
    #[must_use]
    pub fn at_line(mut self, line: impl Into<Option<usize>>) -> Self {
        self.0.line = line.into();
        self
    }

    pub(crate) fn at_field(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(message).with_field(field.into())
    }

    pub(crate) fn with_field(mut self, field: String) -> Self {
        self.0.field = Some(field);
        self
    }

    /// Puts the field inside the object `parent`.
    pub(crate) fn inside(mut self, parent: impl fmt::Display) -> Self {
        self.0.field = Some(self.field().map_or_else(|| parent.to_string(), |field| format!("{parent}.{field}")));
        self
    }

    pub(crate) fn in_rule(mut self, kind: RuleKind, index: usize, resource: Option<&str>) -> Self {
        self.0.rule = Some((kind, index));
        self.0.resource = resource.filter(|name| !name.is_empty()).map(|name| Quoted(name).to_string());
        self
    }

    /// What stays the same when the rule moves, or is written another way.
    pub(crate) fn gist(&self) -> Self {
        let field = self.field().and_then(|field| field.rsplit('.').next()).map(Into::into);
        let (message, resource) = (self.0.message.clone(), self.0.resource.clone());
        Self(Box::new(Details {
            message,
            rule: self.kind().map(|kind| (kind, 0)),
            resource,
            field,
            ..Details::default()
        }))
    }

    /// The cause, without the place.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The file, URL or key that the rules came from.
    pub fn file(&self) -> Option<&str> {
        self.0.file.as_deref()
    }

    /// The line, counted from 1.
    pub fn line(&self) -> Option<usize> {
        self.0.line
    }

    /// The kind of the rule at fault.
    pub fn kind(&self) -> Option<RuleKind> {
        self.0.rule.map(|(kind, _)| kind)
    }

    /// The rule's position among those of its kind, counted from 0, duplicates included.
    pub fn index(&self) -> Option<usize> {
        self.0.rule.map(|(_, index)| index)
    }

    /// The field as the rule format spells it, such as `count`, `paramItem.fieldName` or `predicateItems[1].pattern`.
    /// An unknown field is spelled as it was written.
    pub fn field(&self) -> Option<&str> {
        self.0.field.as_deref()
    }
}

impl fmt::Display for RuleError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { message, file, line, rule, resource, field } = &*self.0;
        if let Some(file) = file {
            write!(f, "{file}: ")?;
        }
        if let Some(line) = line {
            write!(f, "line {line}: ")?;
        }
        let rule = rule.map(|(kind, index)| format!("{}[{index}]", kind.key()));
        let field = field.as_deref().map(|field| shortened(field).escape_debug().to_string());
        let place = rule.into_iter().chain(field).collect::<Vec<_>>().join(".");
        match resource {
            Some(resource) => write!(f, "{place} (on {resource}): {message}"),
            None if place.is_empty() => f.write_str(message),
            None => write!(f, "{place}: {message}"),
        }
    }
}

// `main` and `unwrap` print errors with `Debug`, and a person has to read that.
impl fmt::Debug for RuleError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RuleError({self})")
    }
}

impl std::error::Error for RuleError {}

/// Text from a rule, fit for a log line: quoted, escaped and cut short.
pub(super) struct Quoted<'a>(pub(super) &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = shortened(self.0);
        write!(f, "{shown:?}{}", if shown.len() < self.0.len() { "..." } else { "" })
    }
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(200)]
}
