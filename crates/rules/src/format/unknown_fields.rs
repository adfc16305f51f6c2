//! Judges the keys that an object's table does not have: which would change the rule's meaning if they were dropped?

use super::{
    fields::{Absent, Field, Shape, Table, letters, same_name, table},
    value::{Member, Value},
};
use crate::{RuleError, RuleKind};

/// Fields of the Go and Rust ports, with what to write here. Their codes differ too, so nothing is translated.
const PORTS: &[(&str, &str)] = &[
    ("threshold", "count"),
    ("triggerCount", "qps, maxThread, avgRt, highestSystemLoad or highestCpuUsage"),
    ("metricType", "grade, or a system rule's own field"),
    ("relationStrategy", "strategy"),
    ("tokenCalculateStrategy", "controlBehavior"),
    ("calculateStrategy", "controlBehavior"),
    ("controlStrategy", "controlBehavior"),
    ("statIntervalInMs", "statIntervalMs"),
    ("retryTimeoutMs", "timeWindow, in seconds"),
    ("maxAllowedRtMs", "count"),
    ("paramIndex", "paramIdx"),
    ("paramKey", "paramIdx"),
    ("specificItems", "paramFlowItemList"),
    ("warmUpColdFactor", "nothing: it is 3"),
    ("lowMemUsageThreshold", "a system rule"),
    ("highMemUsageThreshold", "a system rule"),
];

/// Other names for a field that are too far from it to be found as a misspelling.
const SYNONYMS: &[(&str, &str)] = &[
    ("maxQueueingTimeMs", "maxQueueingTimeoutMs"),
    ("maxQueueingTimeoutMs", "maxQueueingTimeMs"),
    ("burst", "burstCount"),
    ("burstCount", "burst"),
    ("durationInSec", "intervalSec"),
    ("intervalSec", "durationInSec"),
    ("avgLoad", "highestSystemLoad"),
    ("avgCpu", "highestCpuUsage"),
    ("load", "highestSystemLoad"),
    ("cpu", "highestCpuUsage"),
    ("cpuUsage", "highestCpuUsage"),
    ("maxQps", "qps"),
    ("maxRt", "avgRt"),
    ("origin", "limitApp"),
];

/// Fields that do nothing until another field switches them on.
const DEPENDENT: &[&str] = &["clusterConfig", "refResource", "warmUpPeriodSec", "maxQueueingTimeMs"];

/// Whether any kind of rule has this field, here or in a port.
pub(super) fn is_rule_field(key: &str) -> bool {
    RuleKind::ALL.iter().any(|&kind| table(kind).field(key).is_some())
        || PORTS.iter().any(|(name, _)| same_name(key, name))
}

/// Refuses the unknown fields that matter. `given` finds the value that the object has for a field of `own`.
pub(super) fn refuse_meaningful<'a>(
    unknown: &[&Member],
    own: &Table,
    given: impl Fn(&str) -> Option<&'a Value>,
) -> Result<(), RuleError> {
    refuse_ports(unknown)?;
    let refusal = |(key, value): &&Member| {
        let message = misplaced(key, value, own).or_else(|| objection(key, value, own, &given))?;
        Some(RuleError::at_field(key.as_str(), message))
    };
    unknown.iter().find_map(refusal).map_or(Ok(()), Err)
}

fn refuse_ports(unknown: &[&Member]) -> Result<(), RuleError> {
    let found = PORTS.iter().filter_map(|(name, ours)| {
        let (key, _) = unknown.iter().find(|(key, value)| same_name(key, name) && !value.is_unset())?;
        Some((key, format!("for `{name}` write {ours}")))
    });
    let (keys, advice): (Vec<_>, Vec<_>) = found.unzip();
    let Some(key) = keys.first() else { return Ok(()) };
    let message = "belongs to the format of Sentinel's Go and Rust ports, whose numeric codes differ too";
    Err(RuleError::at_field(key.as_str(), format!("{message}: {}", advice.join("; "))))
}

/// What a slip in the indentation or the punctuation leaves behind.
fn misplaced(key: &str, value: &Value, own: &Table) -> Option<String> {
    // Inside YAML's braces, `grade:0` is a key with no value, and so is the `000` of `count: 1,000`.
    if *value == Value::Null && (key.contains([':', '：', '=']) || key.starts_with(|c: char| c.is_ascii_digit())) {
        return Some("is read as a key with no value; put a space after a colon, and no comma in a number".into());
    }
    if key.parse::<RuleKind>().is_ok() && value.elements().iter().any(|rule| !rule.members().is_empty()) {
        return Some("holds rules inside another rule, where they would be lost; move it to the top level".into());
    }
    if is_rule_field(key) {
        return None;
    }
    own.fields.iter().find_map(|outer| {
        let (Shape::Object(inner) | Shape::List(inner)) = outer.shape else { return None };
        inner.field(key).filter(|field| !is_idle(field, value)).map(|_| format!("belongs inside `{}`", outer.name))
    })
}

fn objection<'a>(key: &str, value: &Value, own: &Table, given: impl Fn(&str) -> Option<&'a Value>) -> Option<String> {
    let suggest = |name| format!("unknown field; did you mean `{name}`?");
    if let Some(field) = SYNONYMS.iter().filter(|(name, _)| same_name(key, name)).find_map(|(_, ours)| own.field(ours))
    {
        let is_lost = !value.is_unset() && !is_default(field, value) && given(field.name) != Some(value);
        return is_lost.then(|| suggest(field.name));
    }
    let is_switch = |names: [&str; 2]| names.iter().any(|name| same_name(key, name));
    if is_switch(["enabled", "enable"]) && value.flag() == Some(false)
        || is_switch(["disabled", "disable"]) && value.flag() == Some(true)
    {
        return Some("unknown field, so the rule would be enforced; remove the rule or set `shadow`".into());
    }
    let owners: Vec<_> = RuleKind::ALL.iter().filter_map(|&kind| Some((kind, table(kind).field(key)?))).collect();
    if owners.is_empty() {
        let names = own.fields.iter().map(|field| field.name);
        // Beside the real field, a key that is two edits away is more likely another word, such as `resourceId`.
        return nearest(key, names)
            .filter(|&(name, edits)| edits == 1 || given(name).is_none())
            .map(|(name, _)| suggest(name));
    }
    if owners.iter().any(|(_, field)| is_idle(field, value)) {
        return None;
    }
    if own.name.parse::<RuleKind>().is_err() {
        return Some(format!("is a field of a rule, not of its {}; move it out", own.name));
    }
    let kinds = owners.iter().map(|(kind, _)| kind.as_str()).collect::<Vec<_>>().join(" or ");
    Some(format!("is a field of {kinds} rules, not of {}; remove it, or read the rule as its own kind", own.name))
}

/// Whether the value would do nothing even in the kind of rule that has the field.
fn is_idle(field: &Field, value: &Value) -> bool {
    value.is_unset()
        || is_default(field, value)
        || DEPENDENT.contains(&field.name)
        || matches!(value, Value::List(elements) if elements.is_empty())
        || matches!(value, Value::Text(text) if field.name == "limitApp" && text == "default")
}

fn is_default(field: &Field, value: &Value) -> bool {
    match &field.absent {
        Absent::Means(Value::Flag(default)) => value.flag() == Some(*default),
        Absent::Means(default) => value.number() == default.number(),
        Absent::Refused | Absent::Unset => false,
    }
}

/// The name that `key` is likely a misspelling of, and the number of edits between them.
pub(crate) fn nearest<'a>(key: &str, names: impl Iterator<Item = &'a str>) -> Option<(&'a str, usize)> {
    let key: String = letters(key).take(64).collect();
    let near = names.filter_map(|name| {
        let full: String = letters(name).collect();
        // A name without its last word, such as `warmUpPeriod`, counts as two edits away.
        let cut_short = key.len() >= 7 && full.starts_with(&key);
        let edits = strsim::osa_distance(&key, &full).min(if cut_short { 2 } else { usize::MAX });
        let allowed = match name.len() {
            0..3 => 0,
            3..8 => 1,
            _ => 2,
        };
        (edits <= allowed).then_some((name, edits))
    });
    near.min_by_key(|&(_, edits)| edits)
}
