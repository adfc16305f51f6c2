//! Finds the edit in a list that the dashboard wrote back, and applies it to the rules in force.
//!
//! The dashboard reads all the rules of a kind and writes them all back, with no ids and without the fields that it
//! does not know. So each written rule is paired with the one that it came from, and only its changes are taken.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use tower_sentinel_core::{
    Rules,
    rules::{RuleError, RuleKind},
};

use super::view;

/// `old` is the canonical form of the rules in force. The dashboard makes `one_edit` at a time.
pub(super) fn merge(kind: RuleKind, old: Vec<Value>, written: &str, one_edit: bool) -> Result<Rules, RuleError> {
    let written: Vec<serde_json::Map<_, _>> =
        serde_json::from_str(written).map_err(|error| RuleError::new(format!("Bad data: {error}")))?;
    let written: Vec<Value> = written.into_iter().map(Value::from).collect();
    let before: Vec<_> = old.iter().map(|rule| view::shown(kind, rule)).collect();
    let after: Vec<_> = written.iter().map(|rule| view::written(kind, rule)).collect();
    let sources = pair(&before, &after);

    let kept: HashSet<usize> = sources.iter().flatten().copied().collect();
    let removed: Vec<_> = (0..old.len()).filter(|index| !kept.contains(index)).collect();
    let changed = sources.iter().zip(&after).filter(|(source, after)| source.is_none_or(|at| before[at] != **after));
    if one_edit && removed.len() + changed.count() > 1 {
        return Err(RuleError::new("the dashboard's list of rules is out of date; open the rules' page again"));
    }
    let kept_views: HashSet<_> = kept.iter().map(|&index| &before[index]).collect();
    if removed.iter().any(|&index| kept_views.contains(&before[index])) {
        return Err(RuleError::new(
            "two rules differ only in fields that the dashboard drops; delete one at its source",
        ));
    }

    let mut flow_ids: HashSet<_> = kept.iter().map(|&index| old[index]["clusterConfig"]["flowId"].clone()).collect();
    let mut merged = Vec::new();
    for ((source, after), written) in sources.iter().zip(&after).zip(&written) {
        let mut rule = source.map_or(Value::Null, |index| old[index].clone());
        apply(&mut rule, source.map_or(&Value::Null, |index| &before[index]), after);
        view::extras(kind, written).for_each(|(name, value)| rule[name] = value.clone());
        if rule["adaptive"] == true && rule["count"].as_f64() > Some(0.0) {
            return Err(RuleError::new("this rule is adaptive, so it has no count; add a second rule for a ceiling"));
        }
        // The dashboard replaces each `flowId` by its own row's number, so only a rule new to the cluster takes one.
        let was_shared = source.is_some_and(|index| old[index]["clusterMode"] == true);
        let flow_id = &written["clusterConfig"]["flowId"];
        if !was_shared && rule["clusterConfig"].is_object() && flow_ids.insert(flow_id.clone()) {
            rule["clusterConfig"]["flowId"] = flow_id.clone();
        }
        merged.push((source.unwrap_or(usize::MAX), rule));
    }
    // The dashboard keeps rules in a hash table, so its order means nothing.
    merged.sort_by_key(|(position, _)| *position);
    Rules::from_json_kind(kind, &Value::from_iter(merged.into_iter().map(|(_, rule)| rule)).to_string())
}

/// For each rule `after`, the position of the one `before` that it came from. A rule's resource cannot be edited.
fn pair(before: &[Value], after: &[Value]) -> Vec<Option<usize>> {
    let mut sources = vec![None; after.len()];
    let mut is_free = vec![true; before.len()];
    // Of rules that look alike, the one in the same position is the likeliest.
    for (index, _) in before.iter().zip(after).enumerate().filter(|(_, (before, after))| before == after) {
        (sources[index], is_free[index]) = (Some(index), false);
    }
    let keys: [fn(&Value) -> &Value; 2] = [|rule| rule, |rule| &rule["resource"]];
    for key in keys {
        let mut free = HashMap::<_, Vec<_>>::new();
        for (index, rule) in before.iter().enumerate().rev().filter(|(index, _)| is_free[*index]) {
            free.entry(key(rule)).or_default().push(index);
        }
        for (source, rule) in sources.iter_mut().zip(after).filter(|(source, _)| source.is_none()) {
            *source = free.get_mut(key(rule)).and_then(Vec::pop).inspect(|&index| is_free[index] = false);
        }
    }
    sources
}

/// Makes in `rule` the changes that lead from `before` to `after`.
fn apply(rule: &mut Value, before: &Value, after: &Value) {
    match (rule, before, after) {
        (Value::Object(rule), Value::Object(old), Value::Object(new)) => {
            for name in old.keys().chain(new.keys().filter(|name| !old.contains_key(*name))) {
                if before[name] != after[name] {
                    apply(rule.entry(name).or_insert(Value::Null), &before[name], &after[name]);
                }
            }
        }
        (rule, ..) => *rule = after.clone(),
    }
}
