//! The rules that a recording says too little to judge.

use tower_sentinel_core::{
    Rules,
    rules::{DegradeRule, GatewayFlowRule, Grade, KeySource, LimitApp, Rule, SystemRule, Trip},
};

use super::{log::Contents, routes::Routes};

/// What a recording turned out to hold.
pub(super) struct Evidence<'a> {
    /// None for a trace.
    pub(super) log: Option<&'a Contents>,
    pub(super) has_response_times: bool,
    pub(super) has_unmatched_requests: bool,
    pub(super) routes: &'a Routes,
}

/// `rules`, less what would make up decisions from what the recording lacks.
pub(super) fn playable(mut rules: Rules, log: Option<&Contents>) -> Rules {
    rules.gateway_flow.retain(|rule| key(rule).is_none_or(|key| log.is_some_and(|log| log.expects(key))));
    rules.flow.retain(|rule| !rule.adaptive);
    rules.flow.iter_mut().for_each(|rule| rule.memory = None);
    rules.system.iter_mut().for_each(|rule| rule.adaptive = false);
    rules.system.retain(sets_a_limit);
    rules
}

impl Evidence<'_> {
    /// Why the replay does not show all that `rule` would do, if it does not.
    pub(super) fn blind_spot(&self, rule: &Rule) -> Option<String> {
        let logged = self.log.is_some();
        let in_log = |test: &dyn Fn(&Contents) -> bool| self.log.is_some_and(test);
        let has_response_times = self.has_response_times || in_log(&|log| log.has_durations);
        let is_general = rule.is_regex() || rule.resource() == Some(DegradeRule::DEFAULT_RESOURCE);
        let rejection = rule.resource().filter(|_| logged && !is_general).and_then(|name| self.routes.rejection(name));
        let reasons = [
            rejection,
            (!has_response_times && needs_response_times(rule)).then_some("it needs response times"),
            (needs_statuses(rule) && in_log(&|log| !log.has_statuses())).then_some("it needs statuses"),
            (needs_clients(rule) && in_log(&|log| log.has_lines_without_client)).then_some("some lines name no client"),
            matches!(rule, Rule::System(rule) if rule.load.is_some() || rule.cpu.is_some() || rule.adaptive)
                .then_some("load, CPU usage and adaptive shedding depend on the live machine"),
            matches!(rule, Rule::Flow(rule) if rule.adaptive || rule.memory.is_some())
                .then_some("adaptive limits and memory usage depend on the live machine"),
            matches!(rule, Rule::GatewayFlow(rule) if key(rule).is_some_and(|key| !in_log(&|log| log.has_key(key))))
                .then_some("its key is not in the recording"),
            (is_general && self.has_unmatched_requests)
                .then_some("some requests match no known route; name the routes with --route"),
        ];
        let reasons: Vec<_> = reasons.into_iter().flatten().collect();
        (!reasons.is_empty()).then(|| reasons.join(", and "))
    }
}

fn needs_response_times(rule: &Rule) -> bool {
    match rule {
        Rule::Flow(rule) => rule.grade == Grade::Concurrency && !rule.adaptive,
        Rule::ParamFlow(rule) => rule.limit.grade == Grade::Concurrency,
        Rule::GatewayFlow(rule) => rule.limit.grade == Grade::Concurrency,
        Rule::Degrade(rule) => matches!(rule.trip, Trip::SlowRatio { .. }),
        Rule::System(rule) => rule.max_thread.is_some() || rule.avg_rt.is_some(),
        _ => false,
    }
}

fn needs_statuses(rule: &Rule) -> bool {
    matches!(rule, Rule::Degrade(rule) if !matches!(rule.trip, Trip::SlowRatio { .. }))
}

fn needs_clients(rule: &Rule) -> bool {
    match rule {
        Rule::Flow(rule) => rule.limit_app != LimitApp::Default,
        Rule::GatewayFlow(rule) => key(rule) == Some(&KeySource::ClientIp),
        Rule::Authority(_) => true,
        _ => false,
    }
}

fn sets_a_limit(rule: &SystemRule) -> bool {
    rule.qps.or(rule.load).or(rule.cpu).is_some() || rule.max_thread.is_some() || rule.avg_rt.is_some()
}

fn key(rule: &GatewayFlowRule) -> Option<&KeySource> {
    rule.key.as_ref().map(|key| &key.source)
}
