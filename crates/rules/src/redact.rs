//! Keeps callers' text, which may be a secret, out of logs.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    net::IpAddr,
};

use ipnet::IpNet;

use crate::{KeyedLimit, LimitApp, Rule, ValueMatch};

/// What a log shows of an origin, a key or an item's value: a short digest, unless it is an address or a network.
///
/// Programs that one version of Rust has built give the same digest, so it can be followed from replica to replica.
///
/// ```
/// use tower_sentinel_rules::redact;
///
/// assert_eq!((redact("sk_live_1234").len(), &*redact("192.0.2.7")), (9, "192.0.2.7"));
/// ```
pub fn redact(text: &str) -> String {
    if text.parse::<IpAddr>().is_ok() || text.parse::<IpNet>().is_ok() {
        return text.into();
    }
    format!("#{:08x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(text) as u32)
}

impl Rule {
    /// The rule with each origin, key and item's value [redacted](redact). It is for a log, and not for loading.
    #[must_use]
    pub fn redacted(mut self) -> Self {
        let hide = |text: &mut String| *text = redact(text);
        let hide_items = |limit: &mut KeyedLimit| {
            limit.items = limit.items.iter().map(|(text, count)| (redact(text), *count)).collect()
        };
        match &mut self {
            Self::Flow(rule) => {
                if let LimitApp::Origin(origin) = &mut rule.limit_app {
                    hide(origin);
                }
            }
            Self::Authority(rule) => rule.origins.iter_mut().for_each(hide),
            Self::ParamFlow(rule) => hide_items(&mut rule.limit),
            Self::GatewayFlow(rule) => {
                hide_items(&mut rule.limit);
                if let Some(
                    ValueMatch::Exact(text)
                    | ValueMatch::Prefix(text)
                    | ValueMatch::Regex(text)
                    | ValueMatch::Contains(text),
                ) = rule.key.as_mut().and_then(|key| key.pattern.as_mut())
                {
                    hide(text);
                }
            }
            Self::Degrade(_) | Self::System(_) | Self::ApiGroup(_) => {}
        }
        self
    }
}
