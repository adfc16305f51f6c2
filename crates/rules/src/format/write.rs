//! The canonical form: Sentinel's fields and numeric codes, in a fixed order. It is stored, so it must stay readable.

use std::time::Duration;

use super::{
    fields::{GATEWAY_LIMIT, LimitFields, PARAM_LIMIT},
    value::{Member, Value},
};
use crate::{
    Access, ClusterConfig, Counts, DegradeRule, FlowRule, Grade, KeySource, KeyedLimit, LimitApp, MemoryLimit,
    ParamItem, PathMatch, Period, ResourceMode, Rule, RuleKind, Rules, Strategy, SystemRule, ThresholdType, Trip,
    ValueMatch,
};

/// A whole document, without the kinds that have no rule.
pub(super) fn document(rules: &Rules) -> Value {
    let kinds = RuleKind::ALL.iter().filter(|&&kind| rules.count(kind) > 0);
    Value::Object(kinds.map(|&kind| (kind.key().into(), list(rules, kind))).collect())
}

pub(super) fn list(rules: &Rules, kind: RuleKind) -> Value {
    Value::List(rules.of_kind(kind).iter().map(rule).collect())
}

pub(super) fn rule(rule: &Rule) -> Value {
    let name = if rule.kind() == RuleKind::ApiGroup { "apiName" } else { "resource" };
    let out = Out::default().some("id", rule.id()).some(name, rule.resource()).flag("regex", rule.is_regex());
    let out = match rule {
        Rule::Flow(rule) => flow(out, rule),
        Rule::Degrade(rule) => degrade(out, rule),
        Rule::Authority(rule) => {
            out.put("limitApp", &*rule.origins.join(",")).put("strategy", u64::from(rule.access == Access::Deny))
        }
        Rule::System(rule) => system(out, rule),
        Rule::ParamFlow(rule) => keyed_limit(out.put("paramIdx", f64::from(rule.index)), &rule.limit, &PARAM_LIMIT),
        Rule::GatewayFlow(rule) => {
            let out = out.put("resourceMode", u64::from(rule.mode == ResourceMode::ApiGroup));
            keyed_limit(out.some("paramItem", rule.key.as_ref().map(param_item)), &rule.limit, &GATEWAY_LIMIT)
        }
        Rule::ApiGroup(group) => out.put("predicateItems", Value::List(group.paths.iter().map(path).collect())),
    };
    out.flag("shadow", rule.is_shadow()).into()
}

fn flow(out: Out, rule: &FlowRule) -> Out {
    let limit_app = match &rule.limit_app {
        LimitApp::Default => "default",
        LimitApp::Other => "other",
        LimitApp::Origin(origin) => origin,
    };
    let (strategy, reference) = match &rule.strategy {
        Strategy::Direct => (0_u64, None),
        Strategy::Relate(resource) => (1, Some(&**resource)),
        Strategy::Chain(entrance) => (2, Some(&**entrance)),
    };
    let code = u64::from(rule.warm_up.is_some()) + 2 * u64::from(rule.pace.is_some());
    let behavior: Value = if rule.queue.is_some() { "queue".into() } else { code.into() };
    let tiers = rule.tiers.iter().map(|(tier, count)| (tier.into(), (*count).into()));
    let is_implied = rule.period.is_some_and(|period| period.length() == rule.interval);
    let out = out
        .some("count", (!rule.adaptive).then_some(rule.count))
        .flag("adaptive", rule.adaptive)
        .put("grade", u64::from(rule.grade == Grade::Qps))
        .put("limitApp", limit_app)
        .put("strategy", strategy)
        .some("refResource", reference)
        .put("controlBehavior", behavior)
        .some("warmUpPeriodSec", rule.warm_up.map(seconds))
        .some("maxQueueingTimeMs", rule.queue.or(rule.pace).map(millis))
        .some("statIntervalMs", Some(millis(rule.interval)).filter(|&interval| interval != 1000.0 && !is_implied))
        .some("sampleCount", rule.sample_count.map(u64::from))
        .some("period", rule.period.map(Period::as_str))
        .some("counts", (rule.counts == Counts::Calls).then_some("calls"))
        .some("tiers", (!rule.tiers.is_empty()).then(|| Value::Object(tiers.collect())))
        .some("memory", rule.memory.map(memory));
    cluster(out, rule.cluster.as_ref())
}

fn memory(limit: MemoryLimit) -> Out {
    Out::default().put("low", limit.low).put("high", limit.high).put("count", limit.count)
}

fn degrade(out: Out, rule: &DegradeRule) -> Out {
    let (grade, count, slow_ratio) = match rule.trip {
        Trip::SlowRatio { max_rt, ratio } => (0_u64, millis(max_rt), Some(ratio)),
        Trip::ErrorRatio(ratio) => (1, ratio, None),
        Trip::ErrorCount(count) => (2, count, None),
    };
    out.put("grade", grade)
        .put("count", count)
        .some("slowRatioThreshold", slow_ratio)
        .put("timeWindow", seconds(rule.open_for))
        .put("minRequestAmount", u64::from(rule.min_calls))
        .put("statIntervalMs", millis(rule.interval))
        .some("probeNum", Some(u64::from(rule.probes)).filter(|&probes| probes != 1))
}

fn system(out: Out, rule: &SystemRule) -> Out {
    out.some("qps", rule.qps)
        .some("maxThread", rule.max_thread)
        .some("avgRt", rule.avg_rt.map(millis))
        .some("highestSystemLoad", rule.load)
        .some("highestCpuUsage", rule.cpu)
        .flag("adaptive", rule.adaptive)
}

fn keyed_limit(out: Out, limit: &KeyedLimit, names: &LimitFields) -> Out {
    let items = limit.items.iter().map(|(key, &count)| Out::default().put("object", &**key).put("count", count).into());
    let out = out
        .put("count", limit.count)
        .put("grade", u64::from(limit.grade == Grade::Qps))
        .put(names.interval, seconds(limit.interval))
        .put(names.burst, limit.burst)
        .put("controlBehavior", 2 * u64::from(limit.pace.is_some()))
        .some(names.max_wait, limit.pace.map(millis))
        .some("paramFlowItemList", (!limit.items.is_empty()).then(|| Value::List(items.collect())));
    cluster(out, limit.cluster.as_ref())
}

fn param_item(item: &ParamItem) -> Out {
    let (source, name) = match &item.source {
        KeySource::ClientIp => (0_u64, None),
        KeySource::Host => (1, None),
        KeySource::Header(name) => (2, Some(&**name)),
        KeySource::Query(name) => (3, Some(&**name)),
        KeySource::Cookie(name) => (4, Some(&**name)),
    };
    let test = item.pattern.as_ref().map(|pattern| match pattern {
        ValueMatch::Exact(_) => 0_u64,
        ValueMatch::Prefix(_) => 1,
        ValueMatch::Regex(_) => 2,
        ValueMatch::Contains(_) => 3,
    });
    Out::default()
        .put("parseStrategy", source)
        .some("fieldName", name)
        .some("pattern", item.pattern.as_ref().map(ValueMatch::text))
        .some("matchStrategy", test)
        .flag("required", item.required)
}

fn path(path: &PathMatch) -> Value {
    let test = match path {
        PathMatch::Exact(_) => 0_u64,
        PathMatch::Ant(_) => 1,
        PathMatch::Regex(_) => 2,
    };
    Out::default().put("pattern", path.text()).put("matchStrategy", test).into()
}

fn cluster(out: Out, config: Option<&ClusterConfig>) -> Out {
    let config = config.map(|config| {
        Out::default()
            .some("flowId", config.flow_id)
            .put("thresholdType", u64::from(config.threshold == ThresholdType::Total))
            .put("fallbackToLocalWhenFail", Value::Flag(config.fallback_to_local))
    });
    out.flag("clusterMode", config.is_some()).some("clusterConfig", config)
}

fn millis(duration: Duration) -> f64 {
    duration.as_secs() as f64 * 1000.0 + f64::from(duration.subsec_nanos()) / 1e6
}

fn seconds(duration: Duration) -> f64 {
    millis(duration) / 1000.0
}

/// An object being written.
#[derive(Default)]
struct Out(Vec<Member>);

impl Out {
    fn put(mut self, key: &'static str, value: impl Into<Value>) -> Self {
        self.0.push((smol_str::SmolStr::new_static(key), value.into()));
        self
    }

    fn some(self, key: &'static str, value: Option<impl Into<Value>>) -> Self {
        value.into_iter().fold(self, |out, value| out.put(key, value))
    }

    fn flag(self, key: &'static str, set: bool) -> Self {
        self.some(key, set.then_some(Value::Flag(true)))
    }
}

impl From<Out> for Value {
    fn from(out: Out) -> Self {
        Self::Object(out.0)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Self::Integer(number.into())
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        if number.fract() == 0.0 && number.abs() < 1e15 { Self::Integer(number as i128) } else { Self::Float(number) }
    }
}
