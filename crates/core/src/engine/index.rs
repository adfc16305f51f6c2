//! A loaded rule set, indexed by resource.

use std::{collections::HashMap, sync::Arc};

use foldhash::fast::RandomState;
use regex::{RegexSet, RegexSetBuilder};
use smallvec::SmallVec;
use smol_str::SmolStr;

use crate::{
    chain::{LoadedRule, Step},
    rules::{ApiGroup, ApiGroups, FlowRule, Rule, RuleError, Strategy, anchored, predecessors},
    slots::{AnyCheck, Environment, rule_state, system_steps},
};

#[derive(Default)]
pub(crate) struct RuleIndex {
    pub(crate) version: u64,
    pub(crate) all: Vec<Arc<LoadedRule>>,
    /// Every name that a rule mentions, with the rules that are on it or that read its traffic.
    named: HashMap<SmolStr, SmallVec<[Arc<LoadedRule>; 2]>, RandomState>,
    patterns: Vec<Arc<LoadedRule>>,
    matcher: Option<RegexSet>,
    pub(crate) default_breakers: Vec<Arc<LoadedRule>>,
    /// Compiled once, since all resources share their state.
    pub(crate) system: Vec<Step<AnyCheck>>,
    pub(super) api_groups: Vec<ApiGroup>,
    pub(super) group_matcher: Arc<ApiGroups>,
    /// Whether any rule could be about a name such as `GET:/orders`.
    pub(super) has_method_rules: bool,
}

impl RuleIndex {
    pub(super) fn new(env: &Environment, listed: Vec<Rule>, old: &Self) -> Result<Self, RuleError> {
        // This is the only step that can fail, so it comes before any state is carried over.
        let matcher = old.matcher_for(&listed)?;
        let mut index = Self { version: old.version + 1, matcher, ..Self::default() };
        index.all.reserve_exact(listed.len());
        index.named.reserve(listed.len());

        let predecessors: Vec<_> =
            predecessors(old.all.iter().map(|loaded| (&loaded.rule, loaded)), listed.iter()).collect();
        for (rule, predecessor) in listed.into_iter().zip(predecessors) {
            index.add(match predecessor {
                Some((unchanged, true)) => unchanged.clone(),
                _ => {
                    let state = rule_state(env, &rule, predecessor.map(|(old, _)| &old.state));
                    Arc::new(LoadedRule::new(rule, state))
                }
            });
        }
        index.system = system_steps(env, &index.all, &old.system);
        // Compiling many groups takes long, so it is not done again for other changes.
        let are_unchanged = index.api_groups == old.api_groups;
        index.group_matcher =
            if are_unchanged { old.group_matcher.clone() } else { ApiGroups::new(&index.api_groups).into() };
        index.has_method_rules = !index.patterns.is_empty() || index.named.keys().any(|name| name.contains(':'));
        Ok(index)
    }

    fn matcher_for(&self, rules: &[Rule]) -> Result<Option<RegexSet>, RuleError> {
        let patterns = || rules.iter().filter(|rule| rule.is_regex()).filter_map(Rule::resource);
        if patterns().eq(self.patterns.iter().filter_map(|loaded| loaded.rule.resource())) {
            return Ok(self.matcher.clone());
        }
        let set = RegexSetBuilder::new(patterns().map(anchored)).size_limit(256 << 20).dfa_size_limit(32 << 20).build();
        set.map(Some).map_err(|error| RuleError::new(format!("the regex rules do not compile together: {error}")))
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
        let is_beyond = |set: &RegexSet| {
            let shared = set.matches(other);
            set.matches(name).iter().any(|pattern| !shared.matched(pattern))
        };
        self.mentions(name) || self.matcher.as_ref().is_some_and(is_beyond)
    }

    /// The rules on the resource `name`, and the relate rules that read it.
    pub(crate) fn named(&self, name: &str) -> &[Arc<LoadedRule>] {
        self.named.get(name).map_or(&[], |rules| rules)
    }

    /// The regex rules that match `name`, in list order.
    pub(crate) fn matching(&self, name: &str) -> impl Iterator<Item = &Arc<LoadedRule>> {
        self.matcher.as_ref().map(|set| set.matches(name)).into_iter().flatten().map(|index| &self.patterns[index])
    }

    pub(crate) fn patterns(&self) -> &[Arc<LoadedRule>] {
        &self.patterns
    }
}
