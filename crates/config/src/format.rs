//! The syntaxes that rules are written in.

use std::{cell::LazyCell, path::Path, str::FromStr};

use serde::Serialize;
use serde_saphyr::path_map::PathKey;
use toml::de::{DeTable, DeValue};
use tower_sentinel_core::rules::{
    RuleError, RuleKind, Rules,
    format::{Document, Lines, MAX_BYTES, MAX_VALUES, Reading, Step, check_size, read_json, syntax_error},
};

/// A syntax for rules. All three have the same fields.
///
/// ```
/// use tower_sentinel_config::Format;
///
/// let reading = Format::Yaml.read("flow:\n  - {resource: '/users/:id', count: 100}", None)?;
/// assert_eq!(reading.rules.len(), 1);
/// assert!(reading.warnings[0].message().contains("{id}"));
/// # Ok::<(), tower_sentinel_core::rules::RuleError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// JSON, with comments and trailing commas.
    Json,
    /// YAML.
    Yaml,
    /// TOML.
    Toml,
}

impl Format {
    /// The format that a file's extension names, or else JSON.
    pub fn of_path(path: impl AsRef<Path>) -> Self {
        path.as_ref().extension().and_then(|extension| extension.to_str()?.parse().ok()).unwrap_or(Self::Json)
    }

    /// Reads and validates rules from UTF-8, or from UTF-16 with a byte order mark.
    ///
    /// With a `kind`, the content may be Sentinel's bare list or a single rule.
    pub fn read(self, content: impl AsRef<[u8]>, kind: Option<RuleKind>) -> Result<Reading, RuleError> {
        check_size(content.as_ref().len() as u64)?;
        let (text, _, malformed) = encoding_rs::UTF_8.decode(content.as_ref());
        if let Some(offset) = text.find(|c| c == '\0' || malformed && c == char::REPLACEMENT_CHARACTER) {
            let error = RuleError::new("unknown text encoding; save the rules as UTF-8, or as UTF-16 with a BOM");
            return Err(error.at_line(Lines::new(&text).at(offset)));
        }
        match self {
            Self::Json => read_json(&text, kind),
            Self::Yaml => read_yaml(&text, kind),
            Self::Toml => read_toml(&text, kind),
        }
    }

    /// Validates `rules`, and writes a whole document or, given a `kind`, a bare list where the syntax allows one.
    ///
    /// Text that would not [read](Self::read) back the same, such as text past the size cap, is an error.
    pub fn write(self, rules: Rules, kind: Option<RuleKind>) -> Result<String, RuleError> {
        let rules = rules.validated()?;
        let text = self.text(&rules, kind)?;
        if self.read(&text, kind)?.rules != rules {
            return Err(RuleError::new("these rules would not read back the same in the file's format"));
        }
        Ok(text)
    }

    fn text(self, rules: &Rules, kind: Option<RuleKind>) -> Result<String, RuleError> {
        match (self, kind) {
            // An empty file is refused, and TOML has no `{}`.
            (Self::Toml, _) if rules.is_empty() => Ok(format!("{} = []\n", kind.unwrap_or(RuleKind::Flow).key())),
            (Self::Json | Self::Yaml, Some(kind)) => self.serialize(&rules.of_kind(kind)),
            _ => self.serialize(rules),
        }
    }

    fn serialize(self, value: &impl Serialize) -> Result<String, RuleError> {
        match self {
            Self::Json => {
                serde_json::to_string_pretty(value).map(|text| text + "\n").map_err(|error| error.to_string())
            }
            Self::Yaml => serde_saphyr::to_string(value).map_err(|error| error.to_string()),
            Self::Toml => toml::to_string(value).map_err(|error| error.to_string()),
        }
        .map_err(RuleError::new)
    }
}

/// Reads `json`, `yaml`, `yml` or `toml`, in any case.
impl FromStr for Format {
    type Err = RuleError;

    fn from_str(name: &str) -> Result<Self, RuleError> {
        match name.to_ascii_lowercase().as_str() {
            "json" => Ok(Self::Json),
            "yaml" | "yml" => Ok(Self::Yaml),
            "toml" => Ok(Self::Toml),
            _ => Err(RuleError::new(format!("{name:?} is not a format; the formats are json, yaml and toml"))),
        }
    }
}

fn read_yaml(text: &str, kind: Option<RuleKind>) -> Result<Reading, RuleError> {
    let document: Document = serde_saphyr::from_str_with_options(text, yaml_options()).map_err(|error| {
        let line = error.location().map(|place| place.line() as usize);
        let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        syntax_error(text, line, format_args!("invalid YAML: {cause}"))
    })?;
    let places = LazyCell::new(|| {
        serde_saphyr::with_deserializer_from_str_with_options(text, yaml_options(), |yaml| {
            yaml.deserialize_with_path_map::<serde::de::IgnoredAny>()
        })
    });
    document.read(kind, |path| {
        let (_, places) = places.as_ref().ok()?;
        let key = path.iter().fold(PathKey::new(), |key, step| match *step {
            Step::Key(name) => key.join_key(name),
            Step::Index(index) => key.join_index(index),
        });
        let place = places.key_locations_exact(&key).or_else(|| places.locations_exact_or_ancestor(&key))?;
        Some(place.reference_location.line() as usize)
    })
}

fn yaml_options() -> serde_saphyr::Options {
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

fn read_toml(text: &str, kind: Option<RuleKind>) -> Result<Reading, RuleError> {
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
