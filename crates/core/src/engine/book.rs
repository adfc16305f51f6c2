//! A loaded rule set, indexed by resource.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use foldhash::fast::RandomState;
use regex::{RegexSet, RegexSetBuilder};
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::Engine;
use crate::{
    base::Counter,
    limit::Limiter,
    rules::{FlowRule, Rule, RuleError, Strategy, anchored, predecessors},
    slots::{self, Step},
};

/// One rule in force. It stays the same value for as long as reloads leave the rule unchanged.
pub(crate) struct Loaded {
    pub(crate) rule: Rule,
    met: AtomicBool,
    /// The calls that a shadow rule would have refused.
    pub(crate) would_block: Option<Box<Counter>>,
    /// A relate rule's state, which two resources' chains use.
    pub(crate) related: Option<Limiter>,
}

impl Loaded {
    pub(crate) fn is_met(&self) -> bool {
        self.met.load(Ordering::Relaxed)
    }

    pub(crate) fn meet(&self) {
        self.met.store(true, Ordering::Relaxed);
    }
}

#[derive(Default)]
pub(crate) struct RuleBook {
    pub(crate) generation: u64,
    pub(crate) all: Vec<Arc<Loaded>>,
    /// Every name that a rule mentions, with the rules that are on it or that read its traffic.
    named: HashMap<SmolStr, SmallVec<[Arc<Loaded>; 2]>, RandomState>,
    patterns: Vec<Arc<Loaded>>,
    matcher: Option<RegexSet>,
    pub(crate) default_breakers: Vec<Arc<Loaded>>,
    /// Compiled once, since all resources share their state.
    pub(crate) system: Vec<Step>,
}

impl RuleBook {
    pub(super) fn new(engine: &Engine, listed: Vec<Rule>, old: &Self) -> Result<Self, RuleError> {
        // This is the only step that can fail, so it comes before any state is carried over.
        let matcher = old.matcher_for(&listed)?;
        let mut book = Self { generation: old.generation + 1, matcher, ..Self::default() };
        book.all.reserve_exact(listed.len());
        book.named.reserve(listed.len());

        let predecessors: Vec<_> =
            predecessors(old.all.iter().map(|loaded| (&loaded.rule, loaded)), listed.iter()).collect();
        for (rule, predecessor) in listed.into_iter().zip(predecessors) {
            book.add(match predecessor {
                Some((unchanged, true)) => unchanged.clone(),
                _ => {
                    let related = slots::related_limiter(&rule, predecessor.and_then(|(old, _)| old.related.as_ref()));
                    let would_block = rule.is_shadow().then(Box::default);
                    Arc::new(Loaded { rule, met: AtomicBool::new(false), would_block, related })
                }
            });
        }
        book.system = slots::system_steps(engine, &book.all, &old.system);
        Ok(book)
    }

    fn matcher_for(&self, rules: &[Rule]) -> Result<Option<RegexSet>, RuleError> {
        let patterns = || rules.iter().filter(|rule| rule.is_regex()).filter_map(Rule::resource);
        if patterns().eq(self.patterns.iter().filter_map(|loaded| loaded.rule.resource())) {
            return Ok(self.matcher.clone());
        }
        let set = RegexSetBuilder::new(patterns().map(anchored)).size_limit(256 << 20).dfa_size_limit(32 << 20).build();
        set.map(Some).map_err(|error| RuleError::new(format!("the regex rules do not compile together: {error}")))
    }

    fn add(&mut self, loaded: Arc<Loaded>) {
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

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.named.keys().map(SmolStr::as_str)
    }

    /// The rules on the resource `name`, and the relate rules that read it.
    pub(crate) fn named(&self, name: &str) -> &[Arc<Loaded>] {
        self.named.get(name).map_or(&[], |rules| rules)
    }

    /// The regex rules that match `name`, in list order.
    pub(crate) fn matching(&self, name: &str) -> impl Iterator<Item = &Arc<Loaded>> {
        self.matcher.as_ref().map(|set| set.matches(name)).into_iter().flatten().map(|index| &self.patterns[index])
    }

    pub(crate) fn patterns(&self) -> &[Arc<Loaded>] {
        &self.patterns
    }
}
