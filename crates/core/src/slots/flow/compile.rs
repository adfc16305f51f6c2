//! Turns the flow rules of one resource into steps.

use std::{cell::OnceCell, collections::HashMap, sync::Arc};

use foldhash::fast::RandomState;

use super::{
    Callers, Origins, Scope,
    memory::{self, Pressure},
};
use crate::{
    base::{BlockKind, Key, KeySet, Origin, Span},
    chain::{LoadedRule, RuleState, Step},
    cluster::ClusterLimit,
    limit::{
        CompactRate, Concurrency, Inheriting, Keyed, KeyedCap, KeyedControl, KeyedLimiter, Limiter, Pace, Rate, Role,
        Running, Shared, WarmUp, Window,
    },
    rules::{Counts, FlowRule, Grade, LimitApp, Rule, Strategy},
    slots::{AnyCheck, Environment, Stage, limit::LimitCheck, meter::Meter, queue::Queue},
    stats::Stats,
};

fn as_flow(loaded: &LoadedRule) -> Option<&FlowRule> {
    if let Rule::Flow(rule) = &loaded.rule { Some(rule) } else { None }
}

/// The looser rules, by the address of the tightest one that measures the same calls.
pub(in crate::slots) type Covered = HashMap<*const LoadedRule, Vec<Arc<LoadedRule>>, RandomState>;

/// Of the rejecting rules that differ only in their threshold, keeps the lowest, so that they share one reservation.
pub(in crate::slots) fn drop_covered(mut rules: Vec<&Arc<LoadedRule>>) -> (Vec<&Arc<LoadedRule>>, Covered) {
    fn measure(loaded: &LoadedRule) -> Option<(impl Eq + std::hash::Hash, f64)> {
        let rule = as_flow(loaded)?;
        let plain = !rule.shadow && rule.pace.is_none() && rule.warm_up.is_none() && rule.cluster.is_none();
        // A pattern's keys are kept with the rule, so one that was passed over would know nothing once it was needed.
        let plain = plain && !(rule.regex && is_per_origin(rule));
        let measure = (rule.regex, rule.grade, &rule.limit_app, &rule.strategy, Span::of(rule), rule.counts);
        (plain && !has_thresholds(rule) && rule.queue.is_none() && !rule.adaptive).then_some((measure, rule.count))
    }
    if rules.len() < 2 {
        return (rules, Covered::default());
    }
    let mut tightest = HashMap::<_, (f64, *const LoadedRule), RandomState>::default();
    for (loaded, (measure, count)) in rules.iter().filter_map(|loaded| Some((*loaded, measure(loaded)?))) {
        let least = tightest.entry(measure).or_insert((count, Arc::as_ptr(loaded)));
        if count < least.0 {
            *least = (count, Arc::as_ptr(loaded));
        }
    }
    let mut covered = Covered::default();
    rules.retain(|loaded| match measure(loaded).map(|(measure, _)| tightest[&measure].1) {
        Some(least) if least != Arc::as_ptr(loaded) => {
            covered.entry(least).or_default().push(Arc::clone(loaded));
            false
        }
        _ => true,
    });
    (rules, covered)
}

/// What the flow rules of one resource need to know of each other.
pub(in crate::slots) struct Flows<'a> {
    env: &'a Environment,
    stats: &'a Arc<Stats>,
    covered: &'a Covered,
    rules: &'a [&'a Arc<LoadedRule>],
    /// The origins that a real `other` rule leaves alone, and those that a shadow one does.
    named: [OnceCell<Arc<KeySet>>; 2],
}

impl<'a> Flows<'a> {
    pub(in crate::slots) fn new(
        env: &'a Environment,
        stats: &'a Arc<Stats>,
        rules: &'a [&'a Arc<LoadedRule>],
        covered: &'a Covered,
    ) -> Self {
        Self { env, stats, covered, rules, named: Default::default() }
    }

    /// The origins that real rules name, and for a `shadow` rule also those that shadow rules do.
    fn named(&self, shadow: bool) -> Arc<KeySet> {
        let flows = self.rules.iter().filter_map(|loaded| as_flow(loaded)).filter(|rule| shadow || !rule.shadow);
        self.named[usize::from(shadow)].get_or_init(|| Arc::new(flows.filter_map(origin_key).collect())).clone()
    }

    pub(in crate::slots) fn step(
        &self,
        resource: Option<&str>,
        loaded: &Arc<LoadedRule>,
        rule: &FlowRule,
        cluster: Option<Arc<ClusterLimit>>,
    ) -> Step<AnyCheck> {
        let origins = match origin_key(rule) {
            Some(key) => Origins::One(key),
            None if rule.limit_app == LimitApp::Other => Origins::AllBut(self.named(rule.shadow)),
            None => Origins::All,
        };
        let entrance = if let Strategy::Chain(name) = &rule.strategy { Some(Key::entrance(name)) } else { None };
        let covered = self.covered.get(&Arc::as_ptr(loaded)).cloned().unwrap_or_default();
        if loaded.is_met() {
            covered.iter().for_each(|rule| rule.meet());
        }
        let meter = self.meter(resource, loaded, rule, cluster);
        let per_origin = is_per_origin(rule);
        let (tiers, counts) = (rule.tiers.keys().map(Into::into).collect(), rule.counts);
        let memory = rule.memory.map(|limit| Pressure { limit, sampler: self.env.memory.clone() });
        let is_quota = has_thresholds(rule) || counts != Counts::Cost;
        let usual = matches!(origins, Origins::All) && entrance.is_none() && covered.is_empty() && !is_quota;
        let scope = (!usual).then(|| {
            Arc::new(Scope { origins, inverted: false, per_origin, entrance, tiers, memory, counts, covered })
        });
        let queue = rule.queue.filter(|_| !rule.shadow).map(|max_wait| Queue::new(max_wait, &self.env.clock));
        Stage::Flow.step(loaded, AnyCheck::Flow(LimitCheck { selector: Callers(scope), meter, queue }))
    }

    fn meter(
        &self,
        resource: Option<&str>,
        loaded: &LoadedRule,
        rule: &FlowRule,
        cluster: Option<Arc<ClusterLimit>>,
    ) -> Meter {
        let is_direct = rule.strategy == Strategy::Direct;
        let has_keys = is_per_origin(rule) || resource.is_none() || has_thresholds(rule);
        match (&loaded.state, cluster) {
            (RuleState::Related(related), _) => Meter::Shared(related.clone(), Role::Peek),
            (_, Some(cluster)) => Meter::Cluster(keyed_limiter(rule, &self.env.keyed_cap), cluster),
            _ if has_keys => Meter::of_pattern(loaded, resource)
                .unwrap_or_else(|| Meter::Keyed(keyed_limiter(rule, &self.env.keyed_cap))),
            _ => {
                // A new rule on a whole resource starts from the calls that its statistics already show.
                let is_whole =
                    is_direct && rule.limit_app == LimitApp::Default && !rule.shadow && rule.counts == Counts::Cost;
                Meter::Shared(shared_limiter(rule, is_whole.then_some(self.stats)), Role::Take)
            }
        }
    }
}

/// Whether it has others beside its `count`.
fn has_thresholds(rule: &FlowRule) -> bool {
    !rule.tiers.is_empty() || rule.memory.is_some()
}

fn is_per_origin(rule: &FlowRule) -> bool {
    rule.strategy == Strategy::Direct && rule.limit_app == LimitApp::Other
}

fn origin_key(rule: &FlowRule) -> Option<Key> {
    let LimitApp::Origin(name) = &rule.limit_app else { return None };
    Some(Origin::from(name).key)
}

/// Whether `rule` is a relate rule that reads the traffic of `resource`.
pub(crate) fn reads_traffic_of(rule: &Rule, resource: &str) -> bool {
    matches!(rule, Rule::Flow(FlowRule { strategy: Strategy::Relate(other), .. }) if other == resource)
}

/// The step that counts a resource's calls for a relate rule.
pub(in crate::slots) fn count_for_reader(loaded: &Arc<LoadedRule>) -> Option<Step<AnyCheck>> {
    if let RuleState::Related(limiter) = &loaded.state { Some(counting_step(limiter, None)) } else { None }
}

/// A chain rule reads its entrance's traffic from all origins. This step counts those that `step` does not apply to.
pub(in crate::slots) fn count_other_origins(step: &Step<AnyCheck>) -> Option<Step<AnyCheck>> {
    let AnyCheck::Flow(LimitCheck { selector: Callers(Some(scope)), meter: Meter::Shared(limiter, _), .. }) =
        &step.check
    else {
        return None;
    };
    let others = || Scope { inverted: true, covered: Vec::new(), ..Scope::clone(scope) };
    (scope.entrance.is_some() && !matches!(scope.origins, Origins::All))
        .then(|| counting_step(limiter, Some(Arc::new(others()))).with_reach(step.reach))
}

/// A step that never refuses, and that does not count as a rule meeting a call.
fn counting_step(limiter: &Limiter, scope: Option<Arc<Scope>>) -> Step<AnyCheck> {
    let check = LimitCheck::new(Callers(scope), Meter::Shared(limiter.clone(), Role::Count));
    Step::new(AnyCheck::Flow(check), BlockKind::Flow, Stage::Flow.order(), None)
}

fn warm_up(rule: &FlowRule, count: f64) -> Option<WarmUp> {
    rule.warm_up.map(|period| WarmUp::new(count, period))
}

fn rate(rule: &FlowRule, count: f64) -> Rate {
    Rate { count, span: Span::of(rule), warm_up: warm_up(rule, count) }
}

pub(in crate::slots) fn shared_limiter(rule: &FlowRule, stats: Option<&Arc<Stats>>) -> Limiter {
    let count = rule.count;
    match (rule.grade, rule.pace) {
        (Grade::Concurrency, _) => {
            let running = stats.cloned().map(|stats| Running::after(move || stats.in_flight()));
            Limiter::Concurrency(Shared::new(Inheriting(Concurrency::new(count as u64)), running.unwrap_or_default()))
        }
        (Grade::Qps, Some(max_wait)) => Limiter::Pace(Shared::new(
            Pace::flow(count, rule.interval, max_wait, warm_up(rule, count)),
            Default::default(),
        )),
        (Grade::Qps, None) => {
            let used = stats.filter(|_| Span::of(rule) == Span::SECOND).map(|stats| stats.passed());
            Limiter::Rate(Shared::new(rate(rule, count), Window::after(used.unwrap_or_default())))
        }
    }
}

pub(in crate::slots) fn keyed_limiter(rule: &FlowRule, cap: &Arc<KeyedCap>) -> KeyedLimiter {
    fn keyed<C: KeyedControl>(rule: &FlowRule, cap: &Arc<KeyedCap>, control: impl Fn(f64) -> C) -> Arc<Keyed<C>> {
        let tiers = || rule.tiers.values().copied().chain(memory::thresholds(rule));
        let strictest = tiers().chain([rule.count]).filter(|count| *count > 0.0).reduce(f64::min).unwrap_or(0.0);
        Keyed::new(control(rule.count), [], tiers().map(&control).collect(), control(strictest), cap)
    }
    match (rule.grade, rule.pace) {
        (Grade::Concurrency, _) => KeyedLimiter::Concurrency(keyed(rule, cap, |count| Concurrency::new(count as u64))),
        (Grade::Qps, Some(max_wait)) => KeyedLimiter::Pace(keyed(rule, cap, |count| {
            Pace::flow(count, rule.interval, max_wait, warm_up(rule, count))
        })),
        (Grade::Qps, None) => KeyedLimiter::Rate(keyed(rule, cap, |count| CompactRate(rate(rule, count)))),
    }
}
