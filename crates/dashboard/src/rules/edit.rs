//! Finds the edit in a list that the dashboard wrote back, and applies it to the rules in force.
//!
//! The dashboard reads all the rules of a kind and writes them all back: in another order, with no ids, and without the
//! fields that it does not know. So each written rule is paired with the one that it came from, and only its changes
//! are taken.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};
use tower_sentinel_core::{
    Rules,
    rules::{RuleError, RuleKind},
};

use super::view;

/// One rule in its JSON, and as the dashboard sees that.
struct Seen {
    whole: Value,
    view: Value,
}

pub(super) struct Edit {
    kind: RuleKind,
    old: Vec<Seen>,
    /// Each with the position of the old rule that it came from.
    new: Vec<(Seen, Option<usize>)>,
}

impl Edit {
    /// `old` is the canonical form of the rules in force, and `data` the list that replaces them.
    pub(super) fn find(kind: RuleKind, old: Vec<Value>, data: &str) -> Result<Self, RuleError> {
        let new: Vec<Map<_, _>> =
            serde_json::from_str(data).map_err(|error| RuleError::new(format!("Bad data: {error}")))?;
        let new =
            new.into_iter().map(Value::from).map(|whole| (Seen { view: view::written(kind, &whole), whole }, None));
        let old = old.into_iter().map(|whole| Seen { view: view::shown(kind, &whole), whole });
        let mut edit = Self { kind, old: old.collect(), new: new.collect() };
        edit.pair_by(|view| view);
        // The dashboard cannot edit a rule's resource, nor a group's name.
        edit.pair_by(|view| view.get("apiName").unwrap_or(&view["resource"]));

        let touched: HashSet<_> = edit.touched().map(|rule| &rule.view).collect();
        if edit.new.iter().any(|(rule, source)| source.is_some() && touched.contains(&rule.view)) {
            return Err(RuleError::new(
                "two rules differ only in fields that the dashboard drops; edit them at their source",
            ));
        }
        Ok(edit)
    }

    /// Pairs the rules that have no partner yet and agree in `key`.
    fn pair_by(&mut self, key: fn(&Value) -> &Value) {
        let taken: HashSet<usize> = self.new.iter().filter_map(|(_, source)| *source).collect();
        let mut free = HashMap::<_, Vec<_>>::new();
        for (index, rule) in self.old.iter().enumerate().rev().filter(|(index, _)| !taken.contains(index)) {
            free.entry(key(&rule.view).to_string()).or_default().push(index);
        }
        for (rule, source) in self.new.iter_mut().filter(|(_, source)| source.is_none()) {
            *source = free.get_mut(&key(&rule.view).to_string()).and_then(Vec::pop);
        }
    }

    /// The old rules that are changed or removed.
    fn touched(&self) -> impl Iterator<Item = &Seen> {
        let unchanged =
            self.new.iter().filter_map(|(rule, source)| source.filter(|&at| self.old[at].view == rule.view));
        let unchanged: HashSet<_> = unchanged.collect();
        self.old.iter().enumerate().filter(move |(index, _)| !unchanged.contains(index)).map(|(_, rule)| rule)
    }

    /// Refuses what a person cannot have meant. The dashboard writes from its own copy of the rules, which is empty
    /// until their page is opened and then never refreshed. A person makes one edit at a time, of a rule that they saw.
    pub(super) fn check_is_one_edit(&self, has_seen_the_rules: bool) -> Result<(), RuleError> {
        let (touched, added) = (self.touched().count(), self.new.iter().filter(|(_, source)| source.is_none()).count());
        if touched + added > 1 || touched > 0 && !has_seen_the_rules {
            return Err(RuleError::new("the dashboard's list of rules is out of date; open the rules' page again"));
        }
        Ok(())
    }

    /// The dashboard puts its own row's number in place of each `flowId`, so only a script's are `own_flow_ids`.
    pub(super) fn apply(mut self, own_flow_ids: bool) -> Result<Rules, RuleError> {
        self.new.sort_by_key(|(_, source)| source.unwrap_or(usize::MAX));
        let mut rules = Vec::new();
        for (new, source) in &self.new {
            let old = source.map(|index| &self.old[index]);
            let mut rule = old.map_or(Value::Null, |old| old.whole.clone());
            take_changes(&mut rule, old.map_or(&Value::Null, |old| &old.view), &new.view);
            view::extras(self.kind, &new.whole).for_each(|(name, value)| rule[name] = value.clone());
            if own_flow_ids && rule["clusterConfig"].is_object() && rule["clusterConfig"]["flowId"].is_null() {
                rule["clusterConfig"]["flowId"] = new.whole["clusterConfig"]["flowId"].clone();
            }
            if rule["adaptive"] == true && rule["count"].as_f64() > Some(0.0) {
                return Err(RuleError::new(
                    "this rule is adaptive, so it has no count; add a second rule for a ceiling",
                ));
            }
            rules.push(rule);
        }
        Rules::from_json_kind(self.kind, &Value::from(rules).to_string())
    }
}

/// Makes in `rule` the changes that lead from `before` to `after`.
fn take_changes(rule: &mut Value, before: &Value, after: &Value) {
    match (rule, before, after) {
        (Value::Object(rule), Value::Object(old), Value::Object(new)) => {
            for name in old.keys().chain(new.keys().filter(|name| !old.contains_key(*name))) {
                if before[name] != after[name] {
                    take_changes(rule.entry(name).or_insert(Value::Null), &before[name], &after[name]);
                }
            }
        }
        (rule, ..) => *rule = after.clone(),
    }
}
