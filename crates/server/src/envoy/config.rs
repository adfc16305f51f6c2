//! The tree of descriptors of each domain, and the limit that a request's descriptor meets in it.

use std::{collections::HashMap, path::Path, sync::Arc, time::Duration};

use tower_sentinel_core::rules::{ClusterConfig, FlowRule, RuleError};

use super::{
    folder::{self, Files},
    messages::{Pair, Unit},
    yaml,
};
use crate::owner::ENVOY;

const DAY: u64 = 86_400;
const UNITS: [(Unit, &str, u64); 7] = [
    (Unit::Second, "second", 1),
    (Unit::Minute, "minute", 60),
    (Unit::Hour, "hour", 3600),
    (Unit::Day, "day", DAY),
    (Unit::Week, "week", 7 * DAY),
    (Unit::Month, "month", 30 * DAY),
    (Unit::Year, "year", 365 * DAY),
];

/// A folder of envoyproxy/ratelimit's YAML files, read and validated.
#[derive(Debug, Default)]
pub struct Config {
    domains: HashMap<String, Node>,
    pub(super) limits: Vec<Arc<Limit>>,
    warnings: Vec<RuleError>,
}

#[derive(Debug, Default)]
struct Node {
    limit: Option<Arc<Limit>>,
    /// Whether each value that reaches this node has a count of its own.
    splits: bool,
    /// By key, and then by value. The empty value is the key alone.
    children: HashMap<String, HashMap<String, Node>>,
    /// The children that have a `*`, in the file's order.
    wildcards: Vec<(String, String)>,
}

#[derive(Debug, Default)]
pub(super) struct Limit {
    pub(super) resource: String,
    /// `None` is unlimited.
    pub(super) rate: Option<Rate>,
    pub(super) is_per_value: bool,
    pub(super) name: String,
    pub(super) replaces: Vec<String>,
    pub(super) shadow_mode: bool,
    pub(super) quota_mode: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Rate {
    pub(super) count: u32,
    pub(super) unit: Unit,
    pub(super) seconds: u64,
}

impl Rate {
    pub(super) fn new(count: u32, unit: Unit) -> Option<Self> {
        UNITS.iter().find(|(known, ..)| *known == unit).map(|&(unit, _, seconds)| Self { count, unit, seconds })
    }

    /// When the window that has the second `now` ends. Windows are aligned to the Unix epoch.
    pub(super) fn window_end(&self, now: u64) -> u64 {
        (now / self.seconds + 1) * self.seconds
    }
}

impl Limit {
    pub(super) fn rule(&self, is_shared: bool) -> Option<FlowRule> {
        let rate = self.rate?;
        let mut rule = FlowRule::qps(&self.resource, rate.count).per(Duration::from_secs(rate.seconds)).sample_count(1);
        rule.id = Some(self.name.clone()).filter(|name| !name.is_empty());
        rule.cluster = is_shared.then(ClusterConfig::total);
        Some(if self.is_per_value { rule.per_origin() } else { rule })
    }
}

impl Config {
    /// Reads the files in `folder` and below it. This blocks.
    pub fn read(folder: &Path) -> Result<Self, RuleError> {
        Self::parse(&folder::read(folder)?)
    }

    /// The number of domains.
    pub fn domains(&self) -> usize {
        self.domains.len()
    }

    /// The number of `rate_limit` entries.
    pub fn limits(&self) -> usize {
        self.limits.len()
    }

    /// The keys that have no effect where they are.
    pub fn warnings(&self) -> &[RuleError] {
        &self.warnings
    }

    pub(super) fn parse(files: &Files) -> Result<Self, RuleError> {
        let mut config = Self::default();
        for (name, content) in files {
            let earlier = config.warnings.len();
            yaml::parse(content).and_then(|file| config.add_domain(file)).map_err(|error| error.in_file(name))?;
            config.warnings[earlier..].iter_mut().for_each(|warning| *warning = warning.clone().in_file(name));
        }
        Ok(config)
    }

    fn add_domain(&mut self, file: yaml::File) -> Result<(), RuleError> {
        yaml::check_keys(&file.others, |warning| self.warnings.push(RuleError::new(warning)))
            .map_err(RuleError::new)?;
        let domain =
            file.domain.filter(|domain| !domain.is_empty()).ok_or_else(|| RuleError::new("it has no domain"))?;
        if self.domains.contains_key(&domain) {
            return Err(RuleError::new(format!("another file has the domain {domain:?}")));
        }
        let (mut root, mut resource) = (Node::default(), ENVOY.to_owned());
        escape(&domain, &mut resource);
        self.add_children(&mut root, file.descriptors, &resource, false)?;
        self.domains.insert(domain, root);
        Ok(())
    }

    fn add_children(
        &mut self,
        parent: &mut Node,
        descriptors: Option<Vec<yaml::Descriptor>>,
        path: &str,
        is_per_value: bool,
    ) -> Result<(), RuleError> {
        for mut descriptor in descriptors.into_iter().flatten() {
            let (key, value) = (descriptor.key.take().unwrap_or_default(), descriptor.value.take().unwrap_or_default());
            let mut path = path.to_owned();
            push_entry(&key, &value, &mut path);
            let at_path = |message: String| RuleError::new(format!("{path}: {message}"));
            let mut warn = |warning| self.warnings.push(at_path(warning));
            yaml::check_keys(&descriptor.others, &mut warn).map_err(at_path)?;

            let (is_wildcard, shares) =
                (key.contains('*') || value.contains('*'), descriptor.share_threshold == Some(true));
            if key.is_empty() {
                return Err(at_path("a descriptor has no key".into()));
            } else if shares && !is_wildcard {
                return Err(at_path("share_threshold needs a value with *".into()));
            }
            let mut node = Node { splits: (is_wildcard || value.is_empty()) && !shares, ..Node::default() };
            let is_per_value = is_per_value || node.splits;
            if let Some(rate_limit) = descriptor.rate_limit {
                let limit = Arc::new(Limit {
                    // A bare `*` in a resource's name is warned about, as a pattern that would not work.
                    resource: path.replace('*', "{*}"),
                    is_per_value,
                    shadow_mode: descriptor.shadow_mode == Some(true),
                    quota_mode: descriptor.quota_mode == Some(true),
                    ..limit(rate_limit, warn).map_err(at_path)?
                });
                self.limits.push(node.limit.insert(limit).clone());
            }
            self.add_children(&mut node, descriptor.descriptors, &path, is_per_value)?;
            parent.wildcards.extend(is_wildcard.then(|| (key.clone(), value.clone())));
            if parent.children.entry(key).or_default().insert(value, node).is_some() {
                return Err(at_path("two descriptors have this key and value".into()));
            }
        }
        Ok(())
    }

    pub(super) fn has_domain(&self, domain: &str) -> bool {
        self.domains.contains_key(domain)
    }

    /// The limit at the node that the last entry reaches, with the entries that it counts separately.
    pub(super) fn find(&self, domain: &str, entries: &[Pair]) -> Option<(Arc<Limit>, String)> {
        let (mut node, mut origin) = (self.domains.get(domain)?, String::new());
        for Pair { key, value } in entries {
            node = node.child(key, value)?;
            if node.splits {
                push_entry(key, value, &mut origin);
            }
        }
        Some((node.limit.clone()?, origin))
    }
}

impl Node {
    /// The exact entry, or else the first wildcard that fits, or else the key alone.
    fn child(&self, key: &str, value: &str) -> Option<&Self> {
        let get = |key: &str, value: &str| self.children.get(key)?.get(value);
        let fitting =
            |(keys, values): &&(String, String)| fits(keys, key) && (values.is_empty() || fits(values, value));
        let wildcard = || self.wildcards.iter().find(fitting).and_then(|(key, value)| get(key, value));
        get(key, value).filter(|_| !value.is_empty()).or_else(wildcard).or_else(|| get(key, ""))
    }
}

fn limit(yaml: yaml::RateLimit, warn: impl FnMut(String)) -> Result<Limit, String> {
    yaml::check_keys(&yaml.others, warn)?;
    let (unit, count) = (yaml.unit.unwrap_or_default(), yaml.requests_per_unit.unwrap_or(0));
    let rate = UNITS
        .iter()
        .find(|(_, name, _)| unit.eq_ignore_ascii_case(name))
        .and_then(|(unit, ..)| Rate::new(count, *unit));
    match (rate, yaml.unlimited == Some(true)) {
        (Some(_), true) => return Err("an unlimited rate_limit takes no unit".into()),
        (None, false) => {
            return Err(format!("{unit:?} is not a unit; give second, minute, hour, day, week, month or year"));
        }
        _ => {}
    }
    let name = yaml.name.unwrap_or_default();
    let replaces: Vec<_> = yaml.replaces.into_iter().flatten().map(|other| other.name.unwrap_or_default()).collect();
    if replaces.iter().any(|other| other.is_empty() || *other == name) {
        return Err("each entry of replaces must name another limit".into());
    }
    Ok(Limit { rate, name, replaces, ..Limit::default() })
}

/// Whether `pattern`, in which `*` is any run of characters, covers `text`.
fn fits(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    inner.and_then(|inner| middle.split('*').try_fold(inner, |text, part| Some(text.split_once(part)?.1))).is_some()
}

/// Adds `key=value` to a list with `|` between. Different lists never have the same text.
pub(super) fn push_entry(key: &str, value: &str, list: &mut String) {
    list.extend((!list.is_empty()).then_some('|'));
    escape(key, list);
    list.extend((!value.is_empty()).then_some('='));
    escape(value, list);
}

fn escape(text: &str, out: &mut String) {
    for c in text.chars() {
        out.extend(matches!(c, '\\' | '|' | '=').then_some('\\').into_iter().chain([c]));
    }
}
