//! Compiles the rules that are on one resource into its chain.

use std::{collections::HashSet, sync::Arc};

use smol_str::SmolStr;

use super::{AnyCheck, CircuitBreaker, Layout, Pause, Stage, adaptive, authority, degrade, flow, gateway, param_flow};
use crate::{
    adaptive::Neighbours,
    base::{Clock, Nanos, OriginList, nanos},
    chain::{Chain, Check, LoadedRule, RuleState, Step},
    cluster::{ClusterLimit, Link},
    host::{MemorySampler, SystemSampler},
    limit::KeyedCap,
    rules::{FlowRule, Rule, Strategy, predecessors},
    stats::Stats,
};

/// What all the checks of one engine share.
pub(crate) struct Environment {
    pub(crate) clock: Clock,
    pub(crate) layout: Layout,
    pub(crate) keyed_cap: Arc<KeyedCap>,
    pub(crate) sampler: Arc<SystemSampler>,
    pub(crate) memory: Arc<MemorySampler>,
    pub(crate) neighbours: Arc<Neighbours>,
    pub(crate) cluster: Arc<Link>,
    pub(crate) on_breaker: degrade::OnChange,
    pub(crate) unlisted: Arc<degrade::Unlisted>,
    pub(crate) pause_rule: Arc<LoadedRule>,
    pub(crate) logs_callers: bool,
}

impl Environment {
    pub(crate) fn new(clock: Clock, max_keys: usize) -> Self {
        let (layout, sampler, memory, neighbours, cluster, unlisted) = Default::default();
        let keyed_cap = Arc::new(KeyedCap { max_keys, evictions: 0.into() });
        let (on_breaker, pause_rule): (degrade::OnChange, _) = (Arc::new(|_| {}), Pause::rule());
        Self {
            clock,
            layout,
            keyed_cap,
            sampler,
            memory,
            neighbours,
            cluster,
            on_breaker,
            unlisted,
            pause_rule,
            logs_callers: false,
        }
    }
}

/// What `rule` keeps for all its resources. That goes on from the state of its predecessor.
pub(crate) fn rule_state(env: &Environment, rule: &Rule, old: Option<&RuleState>) -> RuleState {
    let mut state = match rule {
        Rule::Flow(rule @ FlowRule { strategy: Strategy::Relate(_), .. }) => {
            RuleState::Related(flow::shared_limiter(rule, None))
        }
        Rule::Flow(rule) if rule.regex => RuleState::Pattern(flow::keyed_limiter(rule, &env.keyed_cap)),
        Rule::ParamFlow(rule) if rule.regex => RuleState::Pattern(param_flow::pattern_limiter(env, &rule.limit)),
        Rule::Authority(rule) => RuleState::List(Arc::new(OriginList::new(rule))),
        _ => RuleState::None,
    };
    match (&mut state, old) {
        (RuleState::Related(new), Some(RuleState::Related(old))) => new.inherit(old, env.clock.nanos()),
        (RuleState::Pattern(new), Some(RuleState::Pattern(old))) => new.inherit(old, env.clock.nanos()),
        _ => {}
    }
    state
}

/// A resource, and the rules that go into its chain.
pub(crate) struct Subject<'a> {
    pub(crate) name: &'a SmolStr,
    /// A node that stands for names beyond the cap has none.
    pub(crate) pause: Option<&'a Pause>,
    pub(crate) stats: &'a Arc<Stats>,
    /// The rules on it, by name and then by pattern.
    pub(crate) rules: Vec<&'a Arc<LoadedRule>>,
    /// The relate rules that read its traffic.
    pub(crate) readers: Vec<&'a Arc<LoadedRule>>,
    /// Compiled already, since all resources share their state.
    pub(crate) system: &'a [Step<AnyCheck>],
}

/// A chain, with every rule that went into it. While those stay the same, a reload keeps it.
pub(crate) struct Compiled {
    pub(crate) chain: Chain<AnyCheck>,
    sources: Box<[Arc<LoadedRule>]>,
}

impl Compiled {
    /// Each step takes over the state of the step in `old` that counted the same calls in the same way.
    pub(crate) fn new(env: &Environment, subject: Subject<'_>, old: Option<&Arc<Self>>) -> Arc<Self> {
        let Subject { name, pause, stats, rules, readers, system } = subject;
        let sources = rules.iter().chain(&readers).copied().chain(system.iter().filter_map(|step| step.rule.as_ref()));
        if let Some(old) = old.filter(|old| old.sources.iter().map(Arc::as_ptr).eq(sources.clone().map(Arc::as_ptr))) {
            return old.clone();
        }
        let (sources, old) = (sources.cloned().collect(), old.map_or(&[][..], |old| &old.chain.steps));

        let (rules, covered) = flow::drop_covered(rules);
        let old_checks = old.iter().filter_map(|step| Some((&step.rule.as_ref()?.rule, &step.check)));
        let inherited = predecessors(old_checks, rules.iter().map(|loaded| &loaded.rule));
        let flows = flow::Flows::new(env, stats, &rules, &covered);
        let each_rule = rules.iter().map(|loaded| &loaded.rule);
        let clusters = ClusterLimit::compile_all(&env.cluster, &env.clock, env.keyed_cap.max_keys, each_rule);

        let own_name = pause.map(|_| name.as_str());
        let mut steps: Vec<_> = system.iter().map(|step| adaptive::for_resource(env, step, old)).collect();
        for ((loaded, inherited), cluster) in rules.iter().zip(inherited).zip(clusters) {
            let mut step = match &loaded.rule {
                Rule::Authority(rule) => authority::step(loaded, rule),
                Rule::GatewayFlow(rule) => gateway::step(env, loaded, rule, cluster),
                Rule::ParamFlow(rule) => param_flow::step(env, own_name, loaded, rule, cluster),
                Rule::Flow(rule) if rule.adaptive => adaptive::flow_step(env, loaded),
                Rule::Flow(rule) => flows.step(own_name, loaded, rule, cluster),
                Rule::Degrade(_) => degrade::step(env, Some(name).zip(pause), loaded),
                Rule::System(_) | Rule::ApiGroup(_) => continue,
            };
            if let Some((old, unchanged)) = inherited {
                step.check.inherit(old, unchanged, env.clock.nanos());
            }
            let companion = flow::count_other_origins(&step);
            steps.extend([step].into_iter().chain(companion));
        }
        steps.retain(|step| !env.layout.is_removed(step.order));
        steps.extend(env.layout.steps());
        // Shadow rules go first in their slot, so that they see the calls that a real rule then refuses.
        steps.sort_by_key(|step| {
            let in_cluster = step.rule.as_ref().is_some_and(|loaded| loaded.rule.cluster().is_some());
            (adaptive::order(&step.check), step.order, !step.shadow, in_cluster, flow::is_for_all_callers(&step.check))
        });
        if !env.layout.is_removed(Stage::Flow.order()) {
            steps.extend(readers.into_iter().filter_map(flow::count_for_reader));
        }
        Arc::new(Self { chain: Chain::new(steps), sources })
    }

    /// The rules that can refuse calls of the resource `name`, which leaves out those that only measure it.
    pub(crate) fn rules(&self, name: &str) -> impl Iterator<Item = &Arc<LoadedRule>> {
        let only_reads = move |rule: &Rule| flow::reads_traffic_of(rule, name) && rule.resource() != Some(name);
        // A system rule is a source once for each of its fields.
        let mut seen = HashSet::with_hasher(foldhash::fast::FixedState::default());
        let sources = self.sources.iter().filter(|loaded| !Pause::is_its_rule(&loaded.rule));
        sources.filter(move |loaded| !only_reads(&loaded.rule) && seen.insert(Arc::as_ptr(loaded)))
    }

    /// For how long after a call its flow limits may still differ from new ones.
    pub(crate) fn memory(&self) -> Nanos {
        let flows = self
            .sources
            .iter()
            .filter_map(|loaded| if let Rule::Flow(rule) = &loaded.rule { Some(rule) } else { None });
        let memory = |rule: &FlowRule| {
            let gap =
                if rule.pace.is_some() && rule.count > 0.0 { rule.interval.div_f64(rule.count) } else { rule.interval };
            nanos(rule.interval.max(gap) + rule.pace.unwrap_or_default() + rule.warm_up.unwrap_or_default())
        };
        flows.map(memory).max().unwrap_or(0)
    }

    /// The resource's breakers. An overflow node has only those of each `unlisted` name.
    pub(crate) fn breakers(&self, clock: &Clock, unlisted: Option<&str>) -> impl Iterator<Item = CircuitBreaker> {
        self.chain.steps.iter().filter_map(move |step| {
            let breaker = match &step.check {
                AnyCheck::Degrade(breaker) => breaker.clone(),
                AnyCheck::DegradeByName(breakers) => breakers.breaker(unlisted?, clock.nanos()),
                _ => return None,
            };
            Some(CircuitBreaker { breaker, rule: step.rule.clone()?, clock: clock.clone() })
        })
    }

    /// Tells listeners what a reload did to the resource's breakers.
    pub(crate) fn retire(&self, successor: &Self, clock: &Clock) {
        let new = || successor.breakers(clock, None);
        self.breakers(clock, None).filter(|old| !new().any(|new| old.is(&new))).for_each(|old| old.retire());
        new().for_each(|new| new.announce());
    }
}
