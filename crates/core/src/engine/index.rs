//! A loaded rule set, indexed by resource.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use foldhash::fast::RandomState;
use parking_lot::Mutex;
use smallvec::SmallVec;
use smol_str::SmolStr;

use crate::{
    chain::{LoadedRule, Step},
    rules::{ApiGroup, ApiGroups, FlowRule, PatternSet, Rule, Strategy, predecessors},
    slots::{AnyCheck, Environment, rule_state, system_steps},
};

#[derive(Default)]
pub(crate) struct RuleIndex {
    pub(crate) version: u64,
    pub(crate) all: Vec<Arc<LoadedRule>>,
    /// Every name that a rule mentions, with the rules that are on it or that read its traffic.
    named: HashMap<SmolStr, SmallVec<[Arc<LoadedRule>; 2]>, RandomState>,
    patterns: Vec<Arc<LoadedRule>>,
    matcher: Arc<PatternSet>,
    pub(crate) default_breakers: Vec<Arc<LoadedRule>>,
    /// Compiled once, since all resources share their state.
    pub(crate) system: Vec<Step<AnyCheck>>,
    pub(super) api_groups: Vec<ApiGroup>,
    pub(super) group_matcher: Arc<ApiGroups>,
    /// Whether any rule could be about a name such as `GET:/orders`.
    pub(super) has_method_rules: bool,
    /// Earlier indexes that a call may still be reading. They are held here so that no call is the one to free them.
    retired: Mutex<Vec<Arc<Self>>>,
}

impl RuleIndex {
    /// `listed` is valid, and its patterns are compiled already.
    pub(super) fn new(env: &Environment, listed: Vec<Rule>, old: &Arc<Self>) -> Self {
        let mut index = Self { version: old.version + 1, ..Self::default() };
        index.all.reserve_exact(listed.len());
        index.named.reserve(listed.len());

        let predecessors: Vec<_> =
            predecessors(old.all.iter().map(|loaded| (&loaded.rule, loaded)), listed.iter()).collect();
        for (rule, predecessor) in listed.into_iter().zip(predecessors) {
            index.add(match predecessor {
                Some((unchanged, true)) => unchanged.clone(),
                _ => {
                    let state = rule_state(env, &rule, predecessor.map(|(old, _)| &old.state));
                    let loaded = LoadedRule::new(rule, state);
                    // An edit of its threshold is no reason to report it.
                    loaded.reviews.store(predecessor.map_or(0, |(old, _)| 2 * u8::from(old.is_met())), Relaxed);
                    Arc::new(loaded)
                }
            });
        }
        index.system = system_steps(env, &index.all, &old.system);
        // Indexing thousands of patterns takes milliseconds, so it is not done again for other changes.
        let are_unchanged = index.pattern_texts().eq(old.pattern_texts());
        let numbered = index.patterns.iter().enumerate();
        let compiled = numbered.filter_map(|(number, loaded)| Some((number, loaded.pattern.clone()?)));
        index.matcher = if are_unchanged { old.matcher.clone() } else { Arc::new(compiled.collect()) };
        let are_unchanged = index.api_groups == old.api_groups;
        index.group_matcher =
            if are_unchanged { old.group_matcher.clone() } else { ApiGroups::new(&index.api_groups).into() };
        index.has_method_rules = !index.patterns.is_empty() || index.named.keys().any(|name| name.contains(':'));
        *index.retired.get_mut() = old.retired.lock().drain(..).chain([old.clone()]).collect();
        index
    }

    /// Frees the earlier indexes that nothing reads any more. Any other waits for the next load.
    pub(super) fn free_retired(&self) {
        let _unread: Vec<_> = self.retired.lock().extract_if(.., |old| Arc::strong_count(old) == 1).collect();
    }

    fn pattern_texts(&self) -> impl Iterator<Item = Option<&str>> {
        self.patterns.iter().map(|loaded| loaded.rule.resource())
    }

    fn add(&mut self, loaded: Arc<LoadedRule>) {
        match (&loaded.rule, loaded.rule.resource()) {
            (Rule::Degrade(rule), _) if rule.is_default() => self.default_breakers.push(loaded.clone()),
            (rule, _) if rule.is_regex() => self.patterns.push(loaded.clone()),
            (_, Some(name)) => self.named.entry(name.into()).or_default().push(loaded.clone()),
            (_, None) => {}
        }
        match &loaded.rule {
            Rule::Flow(FlowRule { strategy: Strategy::Relate(other), resource, regex, .. })
                if *regex || other != resource =>
            {
                self.named.entry(other.into()).or_default().push(loaded.clone());
            }
            Rule::Flow(FlowRule { strategy: Strategy::Chain(entrance), .. }) => {
                self.named.entry(entrance.into()).or_default();
            }
            Rule::ApiGroup(group) => self.api_groups.push(group.clone()),
            _ => {}
        }
        self.all.push(loaded);
    }

    pub(crate) fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.all.iter().map(|loaded| &loaded.rule)
    }

    pub(crate) fn mentions(&self, name: &str) -> bool {
        self.named.contains_key(name)
    }

    /// Whether a rule mentions `name`, or a pattern matches it that does not match `other`.
    pub(super) fn has_rules_beyond(&self, name: &str, other: &str) -> bool {
        let is_beyond = |loaded: &Arc<LoadedRule>| loaded.pattern.as_ref().is_some_and(|own| !own.matches(other));
        self.mentions(name) || self.matching(name).any(is_beyond)
    }

    /// The rules on the resource `name`, and the relate rules that read it.
    pub(crate) fn named(&self, name: &str) -> &[Arc<LoadedRule>] {
        self.named.get(name).map_or(&[], |rules| rules)
    }

    /// The regex rules that match `name`, in list order.
    pub(crate) fn matching(&self, name: &str) -> impl Iterator<Item = &Arc<LoadedRule>> {
        self.matcher.matching(name).into_iter().map(|index| &self.patterns[index])
    }

    pub(crate) fn patterns(&self) -> &[Arc<LoadedRule>] {
        &self.patterns
    }
}
