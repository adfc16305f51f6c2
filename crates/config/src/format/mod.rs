//! The syntaxes that rules are written in.

mod toml;
mod yaml;

use std::{path::Path, str::FromStr};

use serde::Serialize;
use tower_sentinel_core::rules::{
    RuleError, RuleKind, Rules,
    format::{Lines, Reading, check_size, read_json, refuse_markup},
};

/// The most keys and values in YAML or TOML, which take several times as long to parse as JSON.
const MAX_SLOW_VALUES: usize = 3_000_000;

fn too_many_values() -> RuleError {
    RuleError::new(format!("more than about {MAX_SLOW_VALUES} keys and values, the limit in YAML and TOML; use JSON"))
}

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
        refuse_markup(&text)?;
        match self {
            Self::Json => read_json(&text, kind),
            Self::Yaml => yaml::read(&text, kind),
            Self::Toml => toml::read(&text, kind),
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
            Self::Toml => ::toml::to_string(value).map_err(|error| error.to_string()),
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
