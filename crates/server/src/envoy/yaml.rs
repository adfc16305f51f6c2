//! The shape of one of envoyproxy/ratelimit's files.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};
use tower_sentinel_core::rules::{RuleError, format::MAX_BYTES};

const MAX_VALUES: usize = 3_000_000;

/// Every key of the format. envoyproxy/ratelimit ignores one that is at the wrong level.
const KEYS: [&str; 16] = [
    "domain",
    "descriptors",
    "key",
    "value",
    "rate_limit",
    "shadow_mode",
    "quota_mode",
    "share_threshold",
    "metadata",
    "detailed_metric",
    "value_to_metric",
    "unit",
    "requests_per_unit",
    "unlimited",
    "name",
    "replaces",
];

type OtherKeys = BTreeMap<String, IgnoredAny>;

#[derive(Deserialize)]
pub(super) struct File {
    pub(super) domain: Option<String>,
    pub(super) descriptors: Option<Vec<Descriptor>>,
    #[serde(flatten)]
    pub(super) others: OtherKeys,
}

#[derive(Deserialize)]
pub(super) struct Descriptor {
    pub(super) key: Option<String>,
    pub(super) value: Option<String>,
    pub(super) rate_limit: Option<RateLimit>,
    pub(super) descriptors: Option<Vec<Descriptor>>,
    pub(super) shadow_mode: Option<bool>,
    pub(super) quota_mode: Option<bool>,
    pub(super) share_threshold: Option<bool>,
    #[serde(rename = "metadata")]
    _metadata: Option<IgnoredAny>,
    #[serde(rename = "detailed_metric")]
    _detailed_metric: Option<bool>,
    #[serde(rename = "value_to_metric")]
    _value_to_metric: Option<bool>,
    #[serde(flatten)]
    pub(super) others: OtherKeys,
}

#[derive(Deserialize)]
pub(super) struct RateLimit {
    pub(super) unit: Option<String>,
    pub(super) requests_per_unit: Option<u32>,
    pub(super) unlimited: Option<bool>,
    pub(super) name: Option<String>,
    pub(super) replaces: Option<Vec<Replaced>>,
    #[serde(flatten)]
    pub(super) others: OtherKeys,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Replaced {
    pub(super) name: Option<String>,
}

pub(super) fn parse(content: &[u8]) -> Result<File, RuleError> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(content);
    if is_malformed {
        return Err(RuleError::new("unknown text encoding; save the file as UTF-8"));
    }
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_events: 2 * MAX_VALUES,
            max_nodes: MAX_VALUES,
            max_aliases: MAX_VALUES,
            max_merge_keys: MAX_VALUES,
            max_total_scalar_bytes: MAX_BYTES as usize,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_with_options(&text, options).map_err(|error| {
        RuleError::new(format!("invalid YAML: {}", error.render_with_formatter(&serde_saphyr::UserMessageFormatter)))
    })
}

/// An unknown key is an error, and a misplaced one a warning.
pub(super) fn check_keys(others: &OtherKeys, mut warn: impl FnMut(String)) -> Result<(), String> {
    for key in others.keys() {
        if !KEYS.contains(&&**key) {
            return Err(format!("unknown key {key:?}"));
        }
        warn(format!("{key} has no effect at this level"));
    }
    Ok(())
}
