//! Compiles the rules that are on one resource into its steps.

use std::sync::Arc;

use super::{
    Check, Stage, Steps, adaptive, authority,
    cluster::{ClusterLimit, ClusterLimits},
    degrade, flow, gateway, param_flow,
};
use crate::{
    CircuitBreaker,
    adapter::ArgUse,
    engine::{Engine, Loaded, Node, RuleBook},
    rules::{Rule, predecessors},
};

pub(crate) struct Chain {
    pub(crate) steps: Steps,
    /// Every rule that went into it. While they stay the same, a reload keeps the chain.
    sources: Box<[Arc<Loaded>]>,
}

/// A rule, and the step of the old chain whose state it goes on from.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub(super) loaded: &'a Arc<Loaded>,
    pub(super) previous: Option<&'a Check>,
    pub(super) unchanged: bool,
    /// The limit of a rule in cluster mode.
    pub(super) cluster: Option<&'a Arc<ClusterLimit>>,
}

impl Chain {
    pub(crate) fn compile(engine: &Engine, book: &RuleBook, node: &Node, old: Option<&Arc<Self>>) -> Arc<Self> {
        let (own, readers) = rules_of(book, node);
        let sources =
            own.iter().chain(&readers).copied().chain(book.system.iter().filter_map(|step| step.rule.as_ref()));
        if let Some(old) = old.filter(|old| old.sources.iter().map(Arc::as_ptr).eq(sources.clone().map(Arc::as_ptr))) {
            return old.clone();
        }
        let sources = sources.cloned().collect();

        let (own, covered) = flow::drop_covered(own);
        let old_steps = old.into_iter().flat_map(|old| old.steps.iter()).filter(|step| step.check.owns_state());
        let old_steps = old_steps.filter_map(|step| Some((&step.rule.as_ref()?.rule, &step.check)));
        let predecessors = predecessors(old_steps, own.iter().map(|loaded| &loaded.rule));
        let flows = flow::Flows::new(engine, node, &own, &covered);

        let mut steps = book.system.clone();
        adaptive::attach(engine, &mut steps, old.map_or(&[], |old| &old.steps[..]));
        let mut clusters = ClusterLimits::default();
        for (loaded, predecessor) in own.iter().zip(predecessors) {
            let (previous, unchanged) = (predecessor.map(|(check, _)| check), predecessor.is_some_and(|pair| pair.1));
            let cluster = clusters.compile(engine, &loaded.rule, previous.and_then(Check::cluster), unchanged);
            let source = Source { loaded, previous, unchanged, cluster: cluster.as_ref() };
            match &loaded.rule {
                Rule::Authority(rule) => steps.push(authority::step(rule, source)),
                Rule::GatewayFlow(rule) => steps.push(gateway::step(engine, rule, source)),
                Rule::ParamFlow(rule) => steps.push(param_flow::step(engine, rule, source)),
                Rule::Flow(rule) => steps.extend(flows.steps(rule, source)),
                Rule::Degrade(rule) => steps.push(degrade::step(rule, source)),
                Rule::System(_) | Rule::ApiGroup(_) => {}
            }
        }
        steps.retain(|step| !engine.layout.is_removed(step.order));
        steps.extend(engine.layout.steps());
        // Shadow rules go first in their slot, so that they see the calls that a real rule then refuses.
        steps.sort_by_key(|step| (step.order, !step.shadow, step.check.cluster().is_some(), step.check.rank()));
        if !engine.layout.is_removed(Stage::Flow.order()) {
            steps.extend(readers.into_iter().filter_map(flow::feed));
        }

        Arc::new(Self { steps: Steps::new(steps), sources })
    }

    pub(crate) fn arg_use(&self) -> ArgUse {
        let readers = self.steps.iter().filter(|step| matches!(step.check, Check::ParamFlow(_) | Check::Custom(_)));
        readers.map(|step| if step.shadow { ArgUse::Watched } else { ArgUse::Checked }).max().unwrap_or(ArgUse::Unread)
    }

    /// The rules that can refuse calls of the resource `name`, which leaves out those that only measure it.
    pub(crate) fn rules(&self, name: &str) -> impl Iterator<Item = &Arc<Loaded>> {
        let only_reads = move |rule: &Rule| flow::reads(rule, name) && rule.resource() != Some(name);
        // A system rule is a source once for each of its fields.
        let mut seen = std::collections::HashSet::with_hasher(foldhash::fast::FixedState::default());
        self.sources.iter().filter(move |loaded| !only_reads(&loaded.rule) && seen.insert(Arc::as_ptr(loaded)))
    }

    fn breakers(&self) -> impl Iterator<Item = &Arc<degrade::Breaker>> {
        self.steps
            .iter()
            .filter_map(|step| if let Check::Degrade(breaker) = &step.check { Some(breaker) } else { None })
    }

    pub(crate) fn circuit_breakers(&self, engine: &Arc<Engine>, node: &Arc<Node>) -> Vec<CircuitBreaker> {
        self.breakers().map(|breaker| CircuitBreaker::new(engine, node, breaker)).collect()
    }

    /// Tells listeners what a reload did to the resource's breakers.
    pub(crate) fn retire(&self, engine: &Engine, node: &Node, successor: &Self) {
        for breaker in self.breakers().filter(|old| !successor.breakers().any(|new| Arc::ptr_eq(old, new))) {
            breaker.retire(engine, node);
        }
        successor.breakers().for_each(|breaker| breaker.announce(engine, node));
    }
}

impl Check {
    /// The order among the steps of one slot, before list order.
    fn rank(&self) -> u8 {
        if let Self::Flow(check) = self { check.rank() } else { 0 }
    }

    fn cluster(&self) -> Option<&Arc<ClusterLimit>> {
        match self {
            Self::Flow(check) => check.cluster(),
            Self::ParamFlow(check) => check.limiter.cluster(),
            Self::Gateway(check) => check.limiter.cluster(),
            _ => None,
        }
    }

    fn owns_state(&self) -> bool {
        if let Self::Flow(check) = self { check.owns_state() } else { true }
    }
}

/// The rules on a resource, by name and then by pattern, and the relate rules that read its traffic.
fn rules_of<'a>(book: &'a RuleBook, node: &Node) -> (Vec<&'a Arc<Loaded>>, Vec<&'a Arc<Loaded>>) {
    let named = book.named(&node.name);
    let is_on = |loaded: &&Arc<Loaded>| !loaded.rule.is_regex() && loaded.rule.resource() == Some(&node.name);
    let mut own: Vec<_> = named.iter().filter(is_on).chain(node.patterns(book)).collect();
    // A shadow breaker is on trial, so it does not displace the default one. Names beyond the cap share no breaker,
    // or one's failures would shut out the rest.
    let has_breaker = own.iter().any(|loaded| matches!(&loaded.rule, Rule::Degrade(rule) if !rule.shadow));
    if !has_breaker && !node.is_overflow() {
        own.extend(&book.default_breakers);
    }
    (own, named.iter().filter(|loaded| flow::reads(&loaded.rule, &node.name)).collect())
}
