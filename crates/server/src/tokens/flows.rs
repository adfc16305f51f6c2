//! The rules that Java clients ask for, by their `flowId`.

use std::{
    collections::HashMap,
    sync::{
        Arc, Once,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
use tower_sentinel_core::{
    Arg, Call, Sentinel,
    rules::{Grade, KeyedLimit, LimitApp, Rule, RuleError, RuleKind, Rules, ThresholdType},
};

use crate::owner::Owner;

/// No Java method has more parameters.
const MAX_INDEX: u32 = 255;

#[derive(Debug, Default)]
pub(super) struct Flows(HashMap<(RuleKind, u64), Flow>);

#[derive(Debug)]
pub(super) struct Flow {
    /// As in the file, except that no other rule has its resource. A client asks for each rule by itself.
    rule: Rule,
    /// Counts the clients of the namespace that asks for it.
    clients: ArcSwap<AtomicU32>,
    /// What its thresholds are multiplied by, where there is no Redis to do that. Zero during a load.
    factor: AtomicU32,
    second_namespace: Once,
}

impl Flows {
    /// Takes the limits on a rate that have a `flowId`. Clients enforce any other rule themselves.
    ///
    /// A rule that is among the `earlier` ones keeps its namespace.
    pub(super) fn new(rules: &Rules, earlier: &Self) -> Result<Self, RuleError> {
        let served = rules.iter().filter_map(|rule| match &rule {
            Rule::Flow(flow) if flow.grade == Grade::Qps => Some((rule.cluster()?.flow_id?, rule)),
            Rule::ParamFlow(param) if param.limit.grade == Grade::Qps && param.index.unsigned_abs() <= MAX_INDEX => {
                Some((rule.cluster()?.flow_id?, rule))
            }
            _ => None,
        });
        let (served, mut uses, mut flows) = (Vec::from_iter(served), HashMap::<_, usize>::new(), HashMap::new());
        served.iter().for_each(|(_, rule)| *uses.entry(rule.resource()).or_default() += 1);
        for (id, original) in &served {
            let (kind, mut rule) = (original.kind(), original.clone());
            let resource = match &mut rule {
                Rule::Flow(rule) => &mut rule.resource,
                Rule::ParamFlow(rule) => &mut rule.resource,
                _ => continue,
            };
            if uses[&original.resource()] > 1 || Owner::of(resource) != Owner::RuleFile {
                *resource = format!("{kind} {id} of {resource}");
            }
            let clients = earlier.get(kind, *id).map(|flow| flow.clients.load_full()).unwrap_or_default().into();
            let flow = Flow { rule, clients, factor: 1.into(), second_namespace: Once::new() };
            if flows.insert((kind, *id), flow).is_some() {
                return Err(RuleError::new(format!("two {kind} rules have the flowId {id}")));
            }
        }
        if served.len() < rules.len() {
            let (served, others) = (served.len(), rules.len() - served.len());
            tracing::warn!(target: "tower_sentinel", served, others, "only QPS rules in cluster mode with a flowId are served");
        }
        Ok(Self(flows))
    }

    pub(super) fn get(&self, kind: RuleKind, id: u64) -> Option<&Flow> {
        self.0.get(&(kind, id))
    }

    pub(super) fn load_shared(&self, sentinel: &Sentinel) -> Result<(), RuleError> {
        Owner::RuleFile.load(sentinel, self.0.values().map(|flow| flow.rule.clone()).collect())
    }

    /// Scales every rule in one load, since a load takes time in proportion to all the rules. A rule whose
    /// namespace is unknown or empty gets `guess` clients, which saves a load if it turns out to have that many.
    pub(super) fn load_local(&self, sentinel: &Sentinel, guess: u32) -> Result<(), RuleError> {
        let factors = Vec::from_iter(self.0.values().map(|flow| (flow, flow.wanted_factor(guess))));
        // Requests for a rule that is changing must wait for the load.
        for (flow, _) in factors.iter().filter(|(flow, factor)| flow.factor.load(Relaxed) != *factor) {
            flow.factor.store(0, Relaxed);
        }
        Owner::RuleFile.load(sentinel, factors.iter().map(|(flow, factor)| flow.local_rule(*factor)).collect())?;
        factors.iter().for_each(|(flow, factor)| flow.factor.store(*factor, Relaxed));
        Ok(())
    }
}

impl Flow {
    /// Whether the rule is of the namespace that has these clients. The first to ask keeps it while it has any.
    fn is_of(&self, askers: &Arc<AtomicU32>) -> bool {
        if self.clients.load().load(Relaxed) == 0 {
            self.clients.store(askers.clone());
        }
        Arc::ptr_eq(&self.clients.load(), askers)
    }

    /// Java's server would keep one count for them all.
    pub(super) fn warn_of_second_namespace(&self, askers: &Arc<AtomicU32>) {
        if !self.is_of(askers) {
            let message =
                "two namespaces ask for this rule, and each has the whole limit; --namespace makes them share it";
            self.second_namespace
                .call_once(|| tracing::warn!(target: "tower_sentinel", resource = ?self.rule.resource(), "{message}"));
        }
    }

    /// Whether the rule in force suits the number of clients, if the threshold is one for each.
    ///
    /// A rule with no namespace becomes that of the `askers`.
    pub(super) fn is_scaled(&self, askers: &Arc<AtomicU32>) -> bool {
        if self.is_per_client() {
            self.is_of(askers);
        }
        self.factor.load(Relaxed) == self.wanted_factor(1)
    }

    fn is_per_client(&self) -> bool {
        self.rule.cluster().is_some_and(|config| config.threshold == ThresholdType::PerReplica)
    }

    /// `guess` stands for the clients while the rule has no namespace.
    fn wanted_factor(&self, guess: u32) -> u32 {
        match self.clients.load().load(Relaxed) {
            _ if !self.is_per_client() => 1,
            0 => guess.max(1),
            clients => clients,
        }
    }

    /// The rule for a server with no Redis.
    fn local_rule(&self, factor: u32) -> Rule {
        let mut rule = self.rule.clone();
        match &mut rule {
            Rule::Flow(rule) => (rule.cluster, rule.count) = (None, rule.count * f64::from(factor)),
            Rule::ParamFlow(rule) => {
                let limit = &mut rule.limit;
                let counts = limit.items.values_mut().chain([&mut limit.count, &mut limit.burst]);
                counts.for_each(|count| *count = count.saturating_mul(factor.into()).min(KeyedLimit::MAX_COUNT));
                limit.cluster = None;
            }
            _ => {}
        }
        rule
    }

    /// A call that meets the rule. The client has already found that it applies.
    pub(super) fn call<'a>(&self, sentinel: &Sentinel, count: u32, values: &'a [String]) -> Call<'a> {
        let call = sentinel.call(self.rule.resource().unwrap_or_default()).count(count).inbound();
        match &self.rule {
            Rule::Flow(rule) => match &rule.limit_app {
                LimitApp::Origin(origin) => call.origin(origin),
                LimitApp::Other => call.anonymous(),
                _ => call,
            },
            Rule::ParamFlow(rule) => {
                let missing = |count: i32| (0..count).map(|_| Arg::missing());
                call.args(missing(rule.index)).arg(Arg::list(values)).args(missing(-1 - rule.index))
            }
            _ => call,
        }
    }
}
