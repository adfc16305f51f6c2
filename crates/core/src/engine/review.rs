//! Warns, once, of each rule that has matched nothing though there has been traffic.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{Engine, Node, RuleIndex};
use crate::{
    base::{Nanos, SECOND, log},
    chain::LoadedRule,
    rules::{FlowRule, LimitApp, Rule, Strategy},
};

/// A rule is reported once it has been in force for this long after a call, and for this many calls.
const PATIENCE: Nanos = 30 * SECOND;
const MIN_CALLS: u64 = 10;
/// This runs inside a call, so it names few rules, and compares each with the busiest resources only.
const MAX_WARNINGS: usize = 20;
const MAX_CANDIDATES: usize = 200;

#[derive(Default)]
pub(super) struct Review {
    /// That of the rules when the last review began.
    version: u64,
    /// When the one that is under way is due, and the count of calls at which it is.
    due: Option<(Nanos, u64)>,
}

impl Review {
    pub(super) fn advance(&mut self, engine: &Engine, index: &RuleIndex, now: Nanos) {
        let traffic = || Vec::from_iter(engine.registry.nodes().into_iter().map(|node| (node.stats.calls(), node)));
        let total = |traffic: &[(u64, Arc<Node>)]| traffic.iter().map(|(calls, _)| calls).sum::<u64>();
        let unmet = |reviews| {
            index
                .all
                .iter()
                .filter(move |loaded| loaded.reviews.load(Relaxed) == reviews && !engine.has_met(index, loaded))
        };
        match self.due {
            // No rule meets a call meanwhile.
            Some(_) if !engine.enabled.load(Relaxed) => {
                self.due = Some((now + PATIENCE, total(&traffic()) + MIN_CALLS))
            }
            None if self.version != index.version => {
                self.version = index.version;
                if unmet(0).inspect(|loaded| loaded.reviews.store(1, Relaxed)).count() > 0 {
                    self.due = Some((now + PATIENCE, total(&traffic()) + MIN_CALLS));
                }
            }
            Some((at, calls)) if now >= at => {
                let mut traffic = traffic();
                // The total can fall, when resources make way.
                self.due = (calls - MIN_CALLS..calls).contains(&total(&traffic)).then_some((now + SECOND, calls));
                if self.due.is_none() {
                    traffic.sort_unstable_by_key(|(calls, _)| u64::MAX - calls);
                    let in_use = traffic.iter().take(MAX_CANDIDATES).filter(|(calls, _)| *calls > 0);
                    let rules: Vec<_> = unmet(1).inspect(|loaded| loaded.reviews.store(2, Relaxed)).collect();
                    report(engine, &rules, &Vec::from_iter(in_use.map(|(_, node)| node.name.as_str())));
                }
            }
            _ => {}
        }
    }
}

impl Engine {
    /// Whether a rule of `index` has applied to any call.
    pub(crate) fn has_met(&self, index: &RuleIndex, loaded: &LoadedRule) -> bool {
        match &loaded.rule {
            Rule::ApiGroup(group) => self.has_had_calls(&group.name),
            Rule::System(_) => index.system.iter().filter_map(|step| step.rule.as_ref()).any(|rule| rule.is_met()),
            _ => loaded.is_met(),
        }
    }

    fn has_had_calls(&self, name: &str) -> bool {
        self.registry.find(name).is_some_and(|node| node.stats.has_been_called())
    }
}

fn report(engine: &Engine, rules: &[&Arc<LoadedRule>], in_use: &[&str]) {
    for loaded in rules.iter().take(MAX_WARNINGS) {
        let (rule, name) = (&loaded.rule, loaded.rule.resource().unwrap_or_default());
        let is_called = match loaded.pattern.as_ref().filter(|_| rule.is_regex()) {
            Some(pattern) => in_use.iter().any(|name| pattern.matches(name)),
            None => engine.has_had_calls(name),
        };
        let cause = match rule {
            Rule::System(_) => "no call has been inbound",
            Rule::ApiGroup(_) => "no request's path has matched it",
            _ if !is_called && name.contains('/') => {
                "its resource has had no call; a route must be added before the Layer"
            }
            _ if !is_called => "its resource has had no call",
            Rule::Flow(FlowRule { strategy: Strategy::Chain(_), .. }) => "no call has come through its entrance",
            Rule::Flow(FlowRule { limit_app: LimitApp::Other, .. }) => {
                "no call has had an origin for it; give the Layer an `origin`"
            }
            Rule::Flow(_) => "no call has come from its origin",
            Rule::ParamFlow(_) => "no call has had its argument",
            Rule::GatewayFlow(_) => "no request has had its key",
            _ => "an earlier rule has refused every call",
        };
        // A route is in use under its own name, whatever the method.
        let route = name.find(":/").map_or(name, |colon| &name[colon + 1..]);
        let nearest = match rule {
            Rule::System(_) | Rule::ApiGroup(_) => None,
            _ if is_called => loaded.likely_name.get().map(|name| &**name),
            _ => in_use.iter().copied().min_by_key(|other| strsim::levenshtein(short(route), short(other))),
        };
        let nearest = nearest.map(tracing::field::debug);
        let rule = loaded.for_log(engine.env.logs_callers);
        log(|| tracing::warn!(target: "tower_sentinel", %rule, cause, nearest, "a rule has matched nothing so far"));
    }
    if let more @ 1.. = rules.len().saturating_sub(MAX_WARNINGS) {
        log(
            || tracing::warn!(target: "tower_sentinel", more, "more rules have met no call; `Sentinel::unmet_rules` lists them"),
        );
    }
}

fn short(name: &str) -> &str {
    &name[..name.floor_char_boundary(64)]
}
