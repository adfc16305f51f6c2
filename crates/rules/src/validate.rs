//! The checks that a rule set must pass before it is loaded.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use super::{
    ApiGroup, AuthorityRule, ClusterConfig, Counts, DegradeRule, FlowRule, GatewayFlowRule, Grade, KeySource,
    KeyedLimit, LimitApp, ParamFlowRule, RuleError, RuleKind, Rules, Strategy, SystemRule, Trip,
    distinct::keep_distinct,
    format::fields::{GATEWAY_LIMIT, LimitFields, PARAM_LIMIT},
    pattern::compile_all,
};

/// Keeps sums of times, in nanoseconds, far from overflow.
const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);
const MAX_BUCKETS: u32 = 1000;
const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

type Checked = Result<(), RuleError>;

impl Rules {
    /// Checks every rule, drops settings that have no effect, and keeps the first of rules that differ only in `id`.
    ///
    /// Reading and loading rules both do this. The result reads back equal from [`to_json`](Self::to_json).
    pub fn validated(mut self) -> Result<Self, RuleError> {
        self.findings.patterns = compile_all(&self)?;
        each(RuleKind::Flow, &mut self.flow, flow, |rule| Some(&rule.resource))?;
        each(RuleKind::Degrade, &mut self.degrade, degrade, |rule| Some(&rule.resource))?;
        each(RuleKind::Authority, &mut self.authority, authority, |rule| Some(&rule.resource))?;
        each(RuleKind::System, &mut self.system, system, |_| None)?;
        each(RuleKind::ParamFlow, &mut self.param_flow, param_flow, |rule| Some(&rule.resource))?;
        each(RuleKind::GatewayFlow, &mut self.gateway_flow, gateway_flow, |rule| Some(&rule.resource))?;
        each(RuleKind::ApiGroup, &mut self.api_groups, api_group, |group| Some(&group.name))?;
        one_meaning_per_name(&self.api_groups)?;
        keep_distinct(&mut self);
        Ok(self)
    }
}

fn each<R>(kind: RuleKind, rules: &mut [R], check: fn(&mut R) -> Checked, name: fn(&R) -> Option<&str>) -> Checked {
    let mut numbered = rules.iter_mut().enumerate();
    numbered.try_for_each(|(index, rule)| check(rule).map_err(|error| error.in_rule(kind, index, name(rule))))
}

fn flow(rule: &mut FlowRule) -> Checked {
    resource(&rule.resource)?;
    amount("count", rule.count)?;
    if let LimitApp::Origin(origin) = &rule.limit_app {
        rule.limit_app = LimitApp::named(origin);
    }
    if let Strategy::Relate(name) | Strategy::Chain(name) = &rule.strategy {
        require(!name.trim().is_empty(), "refResource", "is required by the relate and chain strategies")?;
    }
    adaptive(rule)?;
    memory(rule)?;
    quota(rule)?;
    if rule.grade == Grade::Concurrency {
        (rule.warm_up, rule.pace, rule.interval, rule.sample_count) = (None, None, SECOND, None);
    }
    period("statIntervalMs", rule.interval, MILLISECOND)?;
    if let Some(buckets) = rule.sample_count {
        let fits = (1..=MAX_BUCKETS).contains(&buckets) && u128::from(buckets) <= rule.interval.as_millis();
        require(fits, "sampleCount", "must be from 1 to 1000, and at most statIntervalMs")?;
    }
    if let Some(warm_up) = rule.warm_up {
        period("warmUpPeriodSec", warm_up, SECOND)?;
        require(rule.interval == SECOND, "statIntervalMs", "must be 1000 with warm-up, whose count is per second")?;
    }
    if let Some(max_wait) = rule.pace {
        period("maxQueueingTimeMs", max_wait, MILLISECOND)?;
        let fits = |count: &f64| *count == 0.0 || rule.interval.as_secs_f64() / count <= MAX_DURATION.as_secs_f64();
        let spacing_fits =
            rule.tiers.values().chain([&rule.count]).chain(rule.memory.as_ref().map(|m| &m.count)).all(fits);
        require(spacing_fits, "count", "is so small that paced calls would be more than 366 days apart")?;
    }
    if let Some(config) = &rule.cluster {
        cluster(config, rule.warm_up.is_none() && rule.pace.is_none())?;
        require(!rule.regex, "regex", NO_CLUSTER_PATTERNS)?;
        require(rule.strategy == Strategy::Direct, "strategy", "must be 0 (direct) in cluster mode")?;
    }
    Ok(())
}

fn adaptive(rule: &mut FlowRule) -> Checked {
    if !rule.adaptive {
        return Ok(());
    }
    (rule.count, rule.grade) = (0.0, Grade::Concurrency);
    let others = [
        ("limitApp", rule.limit_app != LimitApp::Default),
        ("strategy", rule.strategy != Strategy::Direct),
        ("controlBehavior", rule.warm_up.is_some() || rule.pace.is_some() || rule.queue.is_some()),
        ("clusterMode", rule.cluster.is_some()),
        ("tiers", !rule.tiers.is_empty()),
        ("period", rule.period.is_some()),
        ("memory", rule.memory.is_some()),
    ];
    let message = "must be left out with adaptive, which limits all the resource's calls in this process together";
    others.into_iter().try_for_each(|(field, is_set)| require(!is_set, field, message))
}

fn memory(rule: &FlowRule) -> Checked {
    let Some(memory) = rule.memory else { return Ok(()) };
    share("memory.low", memory.low)?;
    share("memory.high", memory.high)?;
    amount("memory.count", memory.count)?;
    require(memory.low < memory.high, "memory.high", "must be more than low")?;
    require(memory.count < rule.count, "memory.count", "must be less than the rule's count")?;
    require(rule.strategy == Strategy::Direct, "strategy", "must be 0 (direct) with memory")?;
    require(rule.tiers.is_empty(), "tiers", "must be left out with memory; use a rule for each")?;
    require(rule.warm_up.is_none(), "controlBehavior", "cannot be warm-up with memory")?;
    require(rule.cluster.is_none(), "clusterMode", "cannot be used with memory, which each replica has its own of")
}

fn quota(rule: &mut FlowRule) -> Checked {
    let (is_direct, is_rate) = (rule.strategy == Strategy::Direct, rule.grade == Grade::Qps);
    require(rule.tiers.len() <= u8::MAX.into(), "tiers", "must be at most 255; a tier is a plan, and not a caller")?;
    require(!rule.tiers.keys().any(|tier| tier.trim().is_empty()), "tiers", "has a tier with no name")?;
    rule.tiers.values().try_for_each(|count| amount("tiers", *count))?;
    let is_quota = !rule.tiers.is_empty() || rule.counts == Counts::Calls || rule.queue.is_some();
    require(is_direct || !is_quota, "strategy", "must be 0 (direct) with tiers, a queue, or a count of calls")?;
    if let Some(max_wait) = rule.queue {
        require(!is_rate, "grade", "must be 0 (concurrency) with a queue; a rate is paced")?;
        period("maxQueueingTimeMs", max_wait, MILLISECOND)?;
    }
    if let Some(period) = rule.period {
        require(is_rate, "period", "needs grade 1 (qps)")?;
        require(rule.warm_up.is_none() && rule.pace.is_none(), "controlBehavior", "must be 0 (reject) with a period")?;
        require(
            [SECOND, period.length()].contains(&rule.interval),
            "statIntervalMs",
            "must be left out with a period",
        )?;
        require(rule.sample_count.is_none(), "sampleCount", "must be left out with a period")?;
        rule.interval = period.length();
    }
    Ok(())
}

fn degrade(rule: &mut DegradeRule) -> Checked {
    resource(&rule.resource)?;
    match &mut rule.trip {
        Trip::SlowRatio { max_rt, ratio } => {
            share("slowRatioThreshold", *ratio)?;
            require(*max_rt <= MAX_DURATION, "count", TOO_LONG)?;
            *max_rt = Duration::from_millis((*max_rt + MILLISECOND / 2).as_millis() as u64);
        }
        Trip::ErrorRatio(ratio) => share("count", *ratio)?,
        Trip::ErrorCount(count) => amount("count", *count)?,
    }
    period("timeWindow", rule.open_for, MILLISECOND)?;
    period("statIntervalMs", rule.interval, MILLISECOND)?;
    require(rule.min_calls > 0, "minRequestAmount", "must be 1 or more")?;
    require(rule.probes > 0, "probeNum", "must be 1 or more")
}

fn authority(rule: &mut AuthorityRule) -> Checked {
    resource(&rule.resource)?;
    let mut seen = HashSet::new();
    let origins = rule.origins.iter().flat_map(|list| list.split(',')).map(str::trim);
    rule.origins = origins.filter(|origin| !origin.is_empty() && seen.insert(*origin)).map(str::to_owned).collect();
    require(!rule.origins.is_empty(), "limitApp", "must list at least one origin")
}

fn system(rule: &mut SystemRule) -> Checked {
    rule.qps.map_or(Ok(()), |qps| amount("qps", qps))?;
    rule.load.map_or(Ok(()), |load| amount("highestSystemLoad", load))?;
    rule.cpu.map_or(Ok(()), |cpu| share("highestCpuUsage", cpu))?;
    rule.avg_rt.map_or(Ok(()), |limit| span("avgRt", limit, MILLISECOND))
}

fn param_flow(rule: &mut ParamFlowRule) -> Checked {
    resource(&rule.resource)?;
    require(!rule.regex || rule.limit.cluster.is_none(), "regex", NO_CLUSTER_PATTERNS)?;
    keyed_limit(&mut rule.limit, &PARAM_LIMIT)
}

fn gateway_flow(rule: &mut GatewayFlowRule) -> Checked {
    resource(&rule.resource)?;
    if let Some(key) = &mut rule.key {
        if let KeySource::Header(name) | KeySource::Query(name) | KeySource::Cookie(name) = &key.source {
            let message = "must name the header, query parameter or cookie";
            require(!name.trim().is_empty(), "paramItem.fieldName", message)?;
        }
        if let KeySource::Header(name) = &key.source {
            let is_token = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte));
            require(is_token, "paramItem.fieldName", "is not a valid header name")?;
        }
        key.pattern.take_if(|pattern| pattern.text().is_empty());
    }
    let tiers_have_a_key = rule.key.is_some() || rule.limit.items.is_empty();
    require(tiers_have_a_key, "paramFlowItemList", "needs a paramItem to say where the values come from")?;
    keyed_limit(&mut rule.limit, &GATEWAY_LIMIT)
}

fn api_group(group: &mut ApiGroup) -> Checked {
    require(!group.name.trim().is_empty(), "apiName", "must not be blank")?;
    group.paths.retain(|path| !path.text().trim().is_empty());
    Ok(())
}

fn one_meaning_per_name(groups: &[ApiGroup]) -> Checked {
    let mut paths = HashMap::new();
    let clash = groups.iter().position(|group| *paths.entry(&group.name).or_insert(&group.paths) != &group.paths);
    clash.map_or(Ok(()), |index| {
        let error = RuleError::at_field("apiName", "an earlier group has this name; put all the paths in one group");
        Err(error.in_rule(RuleKind::ApiGroup, index, Some(&groups[index].name)))
    })
}

fn keyed_limit(limit: &mut KeyedLimit, names: &LimitFields) -> Checked {
    const TOO_MANY: &str = "must be at most 1,000,000,000,000";
    if limit.grade == Grade::Concurrency {
        (limit.interval, limit.burst, limit.pace) = (SECOND, 0, None);
    }
    require(limit.count <= KeyedLimit::MAX_COUNT, "count", TOO_MANY)?;
    require(limit.burst <= KeyedLimit::MAX_COUNT, names.burst, TOO_MANY)?;
    if let Some((_, count)) = limit.items.iter().find(|(_, count)| **count > KeyedLimit::MAX_COUNT) {
        return Err(RuleError::at_field("paramFlowItemList", format!("the count {count} {TOO_MANY}")));
    }
    period(names.interval, limit.interval, SECOND)?;
    limit.pace.map_or(Ok(()), |max_wait| span(names.max_wait, max_wait, MILLISECOND))?;
    limit.cluster.as_ref().map_or(Ok(()), |config| cluster(config, limit.pace.is_none()))
}

const NO_CLUSTER_PATTERNS: &str = "cannot be used in cluster mode; write a rule for each resource";
const TOO_LONG: &str = "must be at most 366 days";

fn cluster(config: &ClusterConfig, rejects: bool) -> Checked {
    require(config.flow_id != Some(0), "clusterConfig.flowId", "must be 1 or more, or left out")?;
    require(rejects, "controlBehavior", "must be 0 (reject) in cluster mode")
}

fn resource(name: &str) -> Checked {
    require(!name.trim().is_empty(), "resource", "must not be blank")
}

fn amount(field: &str, value: f64) -> Checked {
    if value >= 0.0 && value.is_finite() {
        return Ok(());
    }
    Err(RuleError::at_field(field, format!("must be a number, 0 or more, not {value}")))
}

fn share(field: &str, value: f64) -> Checked {
    if (0.0..=1.0).contains(&value) {
        return Ok(());
    }
    Err(RuleError::at_field(field, format!("must be from 0 to 1 (80% is 0.8), not {value}")))
}

fn period(field: &str, value: Duration, unit: Duration) -> Checked {
    require(!value.is_zero(), field, "must be more than 0")?;
    span(field, value, unit)
}

fn span(field: &str, value: Duration, unit: Duration) -> Checked {
    require(value <= MAX_DURATION, field, TOO_LONG)?;
    let message = if unit == SECOND { "must be whole seconds" } else { "must be whole milliseconds" };
    require(value.as_nanos().is_multiple_of(unit.as_nanos()), field, message)
}

fn require(holds: bool, field: &str, message: &str) -> Checked {
    if holds { Ok(()) } else { Err(RuleError::at_field(field, message)) }
}
