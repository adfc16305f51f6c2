//! Turns the flow rules of one resource into steps.

use std::{cell::OnceCell, collections::HashMap, sync::Arc};

use foldhash::fast::RandomState;

use super::{Callers, FlowCheck, Meter, Scope};
use crate::{
    base::{BlockKind, Key, KeyMap, KeySet, Span, named_keys},
    engine::{Engine, Loaded, Node},
    limit::{
        CompactRate, Concurrency, Inheriting, KeyedLimiter, Limiter, Pace, Rate, Role, Running, Shared, WarmUp, Window,
        keyed_limiter,
    },
    rules::{FlowRule, Grade, LimitApp, Rule, Strategy},
    slots::{Check, Stage, Step, chain::Source, per_key::PerKey},
    stats::Stats,
};

fn as_flow(loaded: &Loaded) -> Option<&FlowRule> {
    if let Rule::Flow(rule) = &loaded.rule { Some(rule) } else { None }
}

/// The looser rules, by the address of the tightest one that measures the same calls.
pub(in crate::slots) type Covered = HashMap<*const Loaded, Vec<Arc<Loaded>>, RandomState>;

/// Of the rejecting rules that differ only in their threshold, keeps the lowest, so that they share one reservation.
pub(in crate::slots) fn drop_covered(mut rules: Vec<&Arc<Loaded>>) -> (Vec<&Arc<Loaded>>, Covered) {
    fn measure(loaded: &Loaded) -> Option<(impl Eq + std::hash::Hash, f64)> {
        let rule = as_flow(loaded)?;
        let plain = !rule.shadow && rule.pace.is_none() && rule.warm_up.is_none() && rule.cluster.is_none();
        let measure = (rule.regex, rule.grade, &rule.limit_app, &rule.strategy, rule.interval, rule.buckets());
        plain.then_some((measure, rule.count))
    }
    if rules.len() < 2 {
        return (rules, Covered::default());
    }
    let mut tightest = HashMap::<_, (f64, *const Loaded), RandomState>::default();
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
    engine: &'a Engine,
    node: &'a Node,
    covered: &'a Covered,
    rules: &'a [&'a Arc<Loaded>],
    /// The origins that a real `other` rule leaves alone, and those that a shadow one does.
    named: [OnceCell<Arc<KeySet>>; 2],
}

impl<'a> Flows<'a> {
    pub(in crate::slots) fn new(
        engine: &'a Engine,
        node: &'a Node,
        rules: &'a [&'a Arc<Loaded>],
        covered: &'a Covered,
    ) -> Self {
        Self { engine, node, covered, rules, named: Default::default() }
    }

    /// The origins that real rules name, and for a `shadow` rule also those that shadow rules do.
    fn named(&self, shadow: bool) -> Arc<KeySet> {
        let flows = self.rules.iter().filter_map(|loaded| as_flow(loaded)).filter(|rule| shadow || !rule.shadow);
        self.named[usize::from(shadow)]
            .get_or_init(|| Arc::new(flows.filter_map(origin_keys).flatten().collect()))
            .clone()
    }

    pub(in crate::slots) fn steps(&self, rule: &FlowRule, source: Source<'_>) -> impl Iterator<Item = Step> {
        let callers = match (&rule.limit_app, origin_keys(rule)) {
            (_, Some([text, network])) => Callers::One(text, network),
            (LimitApp::Other, _) => Callers::AllBut(self.named(rule.shadow)),
            _ => Callers::All,
        };
        let entrance = if let Strategy::Chain(name) = &rule.strategy { Some(Key::entrance(name)) } else { None };
        let meter = self.meter(rule, source);

        // A chain rule reads the entrance's traffic from all origins, also those that it does not apply to.
        let others = match (&meter, &callers, entrance) {
            (Meter::Shared(limiter, _), Callers::One(..) | Callers::AllBut(_), Some(_)) => {
                let scope = Scope { callers: callers.clone(), inverted: true, entrance, covered: Vec::new() };
                Some(counting_step(source.loaded, limiter, Some(Arc::new(scope))))
            }
            _ => None,
        };
        let covered = self.covered.get(&Arc::as_ptr(source.loaded)).cloned().unwrap_or_default();
        if source.loaded.is_met() {
            covered.iter().for_each(|rule| rule.meet());
        }
        let usual = matches!(callers, Callers::All) && entrance.is_none() && covered.is_empty();
        let scope = (!usual).then(|| Arc::new(Scope { callers, inverted: false, entrance, covered }));
        let step = Step::new(Stage::Flow, BlockKind::Flow, source.loaded, Check::Flow(FlowCheck { meter, scope }));
        std::iter::once(step).chain(others)
    }

    fn meter(&self, rule: &FlowRule, source: Source<'_>) -> Meter {
        let previous = if let Some(Check::Flow(check)) = source.previous { Some(&check.meter) } else { None };
        if let Some(related) = &source.loaded.related {
            return Meter::Shared(related.clone(), Role::Peek);
        }
        if let Some(limit) = source.cluster.cloned() {
            let per_origin = rule.limit_app == LimitApp::Other;
            return if per_origin { Meter::PerOrigin(PerKey::Cluster(limit)) } else { Meter::Cluster(limit) };
        }
        if rule.strategy == Strategy::Direct && rule.limit_app == LimitApp::Other {
            let previous = if let Some(Meter::PerOrigin(previous)) = previous { previous.local() } else { None };
            return Meter::PerOrigin(PerKey::Local(per_origin_limiter(self.engine, rule, previous)));
        }
        let previous = if let Some(Meter::Shared(previous, _)) = previous { Some(previous) } else { None };
        // A new rule on a whole resource starts from the calls that its statistics already show.
        let whole = rule.strategy == Strategy::Direct && rule.limit_app == LimitApp::Default && !rule.shadow;
        Meter::Shared(shared_limiter(rule, previous, whole.then_some(&self.node.stats)), Role::Take)
    }
}

fn origin_keys(rule: &FlowRule) -> Option<[Key; 2]> {
    let LimitApp::Origin(name) = &rule.limit_app else { return None };
    Some([Key::of(name), named_keys(name).last()?])
}

/// Whether `rule` is a relate rule that reads the traffic of `resource`.
pub(in crate::slots) fn reads(rule: &Rule, resource: &str) -> bool {
    matches!(rule, Rule::Flow(FlowRule { strategy: Strategy::Relate(other), .. }) if other == resource)
}

/// The step that counts a resource's calls for a relate rule.
pub(in crate::slots) fn feed(loaded: &Arc<Loaded>) -> Option<Step> {
    Some(Step { needs: 0, ..counting_step(loaded, loaded.related.as_ref()?, None) })
}

/// A step that never refuses, and that does not count as the rule meeting a call.
fn counting_step(loaded: &Arc<Loaded>, limiter: &Limiter, scope: Option<Arc<Scope>>) -> Step {
    let check = Check::Flow(FlowCheck { meter: Meter::Shared(limiter.clone(), Role::Count), scope });
    Step { rule: None, ..Step::new(Stage::Flow, BlockKind::Flow, loaded, check) }
}

pub(crate) fn related_limiter(rule: &Rule, previous: Option<&Limiter>) -> Option<Limiter> {
    match rule {
        Rule::Flow(rule @ FlowRule { strategy: Strategy::Relate(_), .. }) => Some(shared_limiter(rule, previous, None)),
        _ => None,
    }
}

enum Algorithm {
    Concurrency(Concurrency),
    Pace(Pace),
    Rate(Rate),
}

fn algorithm(rule: &FlowRule) -> Algorithm {
    let warm_up = rule.warm_up.map(|period| WarmUp::new(rule.count, period));
    match (rule.grade, rule.pace) {
        (Grade::Concurrency, _) => Algorithm::Concurrency(Concurrency::new(rule.count as u64)),
        (Grade::Qps, Some(max_wait)) => Algorithm::Pace(Pace::flow(rule.count, rule.interval, max_wait, warm_up)),
        (Grade::Qps, None) => {
            Algorithm::Rate(Rate { count: rule.count, span: Span::new(rule.interval, rule.buckets()), warm_up })
        }
    }
}

fn shared_limiter(rule: &FlowRule, previous: Option<&Limiter>, stats: Option<&Arc<Stats>>) -> Limiter {
    match (algorithm(rule), previous) {
        (Algorithm::Concurrency(new), Some(Limiter::Concurrency(old))) => {
            Limiter::Concurrency(old.retuned(Inheriting(new)))
        }
        (Algorithm::Pace(new), Some(Limiter::Pace(old))) => Limiter::Pace(old.retuned(new)),
        (Algorithm::Rate(new), Some(Limiter::Rate(old))) => Limiter::Rate(old.retuned(new)),
        (Algorithm::Concurrency(new), _) => {
            Limiter::Concurrency(Shared::new(Inheriting(new), stats.map(Running::after).unwrap_or_default()))
        }
        (Algorithm::Pace(new), _) => Limiter::Pace(Shared::new(new, Default::default())),
        (Algorithm::Rate(new), _) => {
            let used = stats.filter(|_| new.span == Span::SECOND).map(|stats| stats.passed());
            Limiter::Rate(Shared::new(new, Window::after(used.unwrap_or_default())))
        }
    }
}

fn per_origin_limiter(engine: &Engine, rule: &FlowRule, previous: Option<&KeyedLimiter>) -> KeyedLimiter {
    let cap = &engine.keyed_cap;
    match algorithm(rule) {
        Algorithm::Concurrency(control) => keyed_limiter!(Concurrency, control, KeyMap::default(), previous, cap),
        Algorithm::Pace(control) => keyed_limiter!(Pace, control, KeyMap::default(), previous, cap),
        Algorithm::Rate(control) => keyed_limiter!(Rate, CompactRate(control), KeyMap::default(), previous, cap),
    }
}
