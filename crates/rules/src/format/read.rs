//! Turns Sentinel's fields into typed rules. Ranges and combinations are left to validation.

use std::{collections::BTreeMap, time::Duration};

use super::{
    fields::{GATEWAY_LIMIT, LimitFields, PARAM_LIMIT},
    object::{Object, Read},
    value::Value,
};
use crate::{
    Access, ApiGroup, AuthorityRule, ClusterConfig, Counts, DegradeRule, FlowRule, GatewayFlowRule, Grade, KeySource,
    KeyedLimit, LimitApp, MemoryLimit, ParamFlowRule, ParamItem, PathMatch, Period, ResourceMode, Rule, RuleError,
    RuleKind, Strategy, SystemRule, ThresholdType, Trip, ValueMatch, lint::doubtful_path,
};

pub(super) fn rule(kind: RuleKind, fields: &Object<'_>) -> Read<Rule> {
    match kind {
        RuleKind::Flow => flow(fields).map(Rule::from),
        RuleKind::Degrade => degrade(fields).map(Rule::from),
        RuleKind::Authority => authority(fields).map(Rule::from),
        RuleKind::System => system(fields).map(Rule::from),
        RuleKind::ParamFlow => param_flow(fields).map(Rule::from),
        RuleKind::GatewayFlow => gateway_flow(fields).map(Rule::from),
        RuleKind::ApiGroup => api_group(fields).map(Rule::from),
    }
}

fn flow(fields: &Object<'_>) -> Read<FlowRule> {
    let adaptive = fields.flag("adaptive")?;
    if adaptive && fields.optional("count", Object::amount)?.is_some_and(|count| count > 0.0) {
        fields.warn("count", "has no effect with adaptive; for a ceiling, add a second rule");
    }
    let (behavior, grade) = (fields.code("controlBehavior")?, grade(fields)?);
    let queues = behavior == 4 && grade == Grade::Concurrency;
    let period = fields.optional("period", Object::code)?.map(|code| [Period::Day, Period::Month][code]);
    fields.warn_without("refResource", "strategy");
    fields.warn_without("warmUpPeriodSec", "controlBehavior");
    fields.warn_without("maxQueueingTimeMs", "controlBehavior");
    Ok(FlowRule {
        resource: fields.text("resource")?,
        regex: fields.flag("regex")?,
        id: id(fields)?,
        shadow: fields.flag("shadow")?,
        count: if adaptive { 0.0 } else { fields.amount("count")? },
        grade,
        limit_app: match fields.optional("limitApp", Object::text)? {
            None => LimitApp::Default,
            Some(origin) => LimitApp::named(&origin),
        },
        strategy: match fields.code("strategy")? {
            0 => Strategy::Direct,
            1 => Strategy::Relate(fields.optional("refResource", Object::text)?.unwrap_or_default()),
            _ => Strategy::Chain(fields.optional("refResource", Object::text)?.unwrap_or_default()),
        },
        warm_up: matches!(behavior, 1 | 3).then(|| fields.seconds("warmUpPeriodSec")).transpose()?,
        pace: (behavior >= 2 && !queues).then(|| fields.millis("maxQueueingTimeMs")).transpose()?,
        interval: fields.millis("statIntervalMs")?,
        sample_count: fields.optional("sampleCount", Object::integer)?,
        cluster: cluster(fields)?,
        tiers: fields.optional("tiers", Object::amounts)?.unwrap_or_default(),
        counts: [Counts::Cost, Counts::Calls][fields.code("counts")?],
        period,
        queue: queues.then(|| fields.millis("maxQueueingTimeMs")).transpose()?,
        adaptive,
        memory: fields.optional("memory", |fields, name| fields.object(name, memory))?,
    })
}

fn memory(fields: &Object<'_>) -> Read<MemoryLimit> {
    Ok(MemoryLimit { low: fields.number("low")?, high: fields.number("high")?, count: fields.amount("count")? })
}

fn degrade(fields: &Object<'_>) -> Read<DegradeRule> {
    idle_limit_app(fields);
    let count = fields.amount("count")?;
    if fields.code("grade")? == 0 && count < 1.0 {
        fields.warn("count", "is a response time in milliseconds under grade 0; an error ratio is grade 1");
    }
    let millis = |millis: f64| Duration::from_millis(millis.round() as u64);
    Ok(DegradeRule {
        resource: fields.text("resource")?,
        regex: fields.flag("regex")?,
        id: id(fields)?,
        shadow: fields.flag("shadow")?,
        trip: match fields.code("grade")? {
            0 => Trip::SlowRatio { max_rt: millis(count), ratio: fields.number("slowRatioThreshold")? },
            1 => Trip::ErrorRatio(count),
            _ => Trip::ErrorCount(count),
        },
        open_for: millis(fields.amount("timeWindow")? * 1000.0),
        min_calls: fields.integer("minRequestAmount")?,
        interval: fields.millis("statIntervalMs")?,
        probes: fields.integer("probeNum")?,
    })
}

fn authority(fields: &Object<'_>) -> Read<AuthorityRule> {
    Ok(AuthorityRule {
        resource: fields.text("resource")?,
        regex: fields.flag("regex")?,
        id: id(fields)?,
        shadow: fields.flag("shadow")?,
        access: [Access::Allow, Access::Deny][fields.code("strategy")?],
        origins: fields.texts("limitApp")?,
    })
}

fn system(fields: &Object<'_>) -> Read<SystemRule> {
    /// A negative limit is off.
    fn limit<'a, T>(fields: &Object<'a>, name: &str, read: fn(&Object<'a>, &str) -> Read<T>) -> Read<Option<T>> {
        let limit = fields.number(name)?;
        if limit < 0.0 && limit != -1.0 {
            fields.warn(name, "is negative, which turns this limit off");
        }
        (limit >= 0.0).then(|| read(fields, name)).transpose()
    }
    idle_limit_app(fields);
    if fields.has("resource") {
        fields.warn("resource", "has no effect: a system rule limits all inbound calls together");
    }
    Ok(SystemRule {
        id: id(fields)?,
        shadow: fields.flag("shadow")?,
        qps: limit(fields, "qps", Object::number)?,
        max_thread: limit(fields, "maxThread", Object::integer)?,
        avg_rt: limit(fields, "avgRt", Object::millis)?,
        load: limit(fields, "highestSystemLoad", Object::number)?,
        cpu: limit(fields, "highestCpuUsage", Object::number)?,
        adaptive: fields.flag("adaptive")?,
    })
}

fn param_flow(fields: &Object<'_>) -> Read<ParamFlowRule> {
    idle_limit_app(fields);
    Ok(ParamFlowRule {
        resource: fields.text("resource")?,
        regex: fields.flag("regex")?,
        id: id(fields)?,
        shadow: fields.flag("shadow")?,
        index: fields.integer("paramIdx")?,
        limit: keyed_limit(fields, &PARAM_LIMIT)?,
    })
}

fn gateway_flow(fields: &Object<'_>) -> Read<GatewayFlowRule> {
    let resource = fields.text("resource")?;
    let mut limit = keyed_limit(fields, &GATEWAY_LIMIT)?;
    if fields.has("interval") || fields.has("intervalUnit") && !fields.has("intervalSec") {
        let unit = [1, 60, 3600, 86_400][fields.code("intervalUnit")?];
        let interval = fields.seconds("interval")?.saturating_mul(unit);
        if fields.has("intervalSec") && interval != limit.interval {
            let message = format!("makes {} seconds, which disagrees with intervalSec", interval.as_secs());
            return Err(RuleError::at_field("interval", message));
        }
        limit.interval = interval;
    } else if fields.code("intervalUnit")? > 0 {
        fields.warn("intervalUnit", "is the unit of interval; intervalSec is in seconds");
    }
    Ok(GatewayFlowRule {
        resource,
        mode: [ResourceMode::Route, ResourceMode::ApiGroup][fields.code("resourceMode")?],
        id: id(fields)?,
        shadow: fields.flag("shadow")?,
        key: fields.optional("paramItem", |fields, name| fields.object(name, param_item))?,
        limit,
    })
}

fn param_item(fields: &Object<'_>) -> Read<ParamItem> {
    let source = match fields.code("parseStrategy")? {
        0 => KeySource::ClientIp,
        1 => KeySource::Host,
        named => [KeySource::Header, KeySource::Query, KeySource::Cookie][named - 2](fields.text("fieldName")?),
    };
    if fields.has("fieldName") && !fields.has("parseStrategy") {
        fields.warn("fieldName", "has no effect without parseStrategy, so the key is the client's address");
    }
    let tests = [ValueMatch::Exact, ValueMatch::Prefix, ValueMatch::Regex, ValueMatch::Contains];
    let pattern = match fields.written("pattern") {
        Some(_) => Some(tests[fields.code("matchStrategy")?](fields.verbatim("pattern")?)),
        None => None,
    };
    Ok(ParamItem { source, pattern, required: fields.flag("required")? })
}

fn api_group(fields: &Object<'_>) -> Read<ApiGroup> {
    Ok(ApiGroup::new(fields.text("apiName")?, fields.list("predicateItems", paths)?.into_iter().flatten()))
}

fn paths(fields: &Object<'_>) -> Read<Vec<PathMatch>> {
    let test = [PathMatch::Exact, PathMatch::Ant, PathMatch::Regex][fields.code("matchStrategy")?];
    let own = fields.optional("pattern", Object::text)?.map(test);
    if let Some(doubt) = own.as_ref().and_then(doubtful_path) {
        fields.warn("pattern", doubt);
    }
    let nested = fields.optional("items", |fields, name| fields.list(name, paths))?;
    if own.is_none() && nested.is_none() {
        fields.warn("pattern", "is missing, so this item matches nothing");
    }
    Ok(own.into_iter().chain(nested.into_iter().flatten().flatten()).collect())
}

fn keyed_limit(fields: &Object<'_>, names: &LimitFields) -> Read<KeyedLimit> {
    let count = fields.amount("count")?;
    if count.fract() != 0.0 {
        fields.warn("count", format!("acts as {}; for a slower rate, raise {}", count.trunc(), names.interval));
    }
    let mut items = BTreeMap::new();
    let listed = fields.optional("paramFlowItemList", |fields, name| fields.list(name, item))?;
    for (index, (key, count)) in listed.into_iter().flatten().enumerate() {
        if items.get(&key).is_some_and(|earlier| *earlier != count) {
            fields.warn("paramFlowItemList", format!("lists a value twice; the later count, at index {index}, holds"));
        }
        items.insert(key, count);
    }
    Ok(KeyedLimit {
        count: count as u64,
        grade: grade(fields)?,
        interval: fields.seconds(names.interval)?,
        burst: fields.integer(names.burst)?,
        pace: (fields.code("controlBehavior")? == 2).then(|| fields.millis(names.max_wait)).transpose()?,
        items,
        cluster: cluster(fields)?,
    })
}

/// Values match by their text, so a typed item is spelled as an argument of that type would be.
fn item(fields: &Object<'_>) -> Read<(String, u64)> {
    let class = fields.optional("classType", Object::text)?.unwrap_or_default().to_ascii_lowercase();
    let key = match class.trim().trim_start_matches("java.lang.") {
        "int" | "integer" | "long" | "short" | "byte" => fields.integer::<i128>("object")?.to_string(),
        "double" | "float" => fields.number("object")?.to_string(),
        "boolean" => fields.flag("object")?.to_string(),
        _ => fields.verbatim("object")?,
    };
    Ok((key, fields.integer("count")?))
}

fn cluster(fields: &Object<'_>) -> Read<Option<ClusterConfig>> {
    if !fields.flag("clusterMode")? {
        fields.warn_without("clusterConfig", "clusterMode");
        return Ok(None);
    }
    let config = fields.optional("clusterConfig", |fields, name| fields.object(name, cluster_config))?;
    Ok(Some(config.unwrap_or_else(ClusterConfig::total)))
}

fn cluster_config(fields: &Object<'_>) -> Read<ClusterConfig> {
    fields.code("strategy")?;
    if fields.number("windowIntervalMs")? != 1000.0 {
        fields.warn("windowIntervalMs", "has no effect: the rule's own interval is the window");
    }
    let flow_id = fields.optional("flowId", Object::integer)?;
    let threshold = fields.optional("thresholdType", Object::code)?.unwrap_or(flow_id.is_none().into());
    Ok(ClusterConfig {
        flow_id,
        threshold: [ThresholdType::PerReplica, ThresholdType::Total][threshold],
        fallback_to_local: fields.flag("fallbackToLocalWhenFail")?,
    })
}

fn grade(fields: &Object<'_>) -> Read<Grade> {
    Ok([Grade::Concurrency, Grade::Qps][fields.code("grade")?])
}

fn id(fields: &Object<'_>) -> Read<Option<String>> {
    fields.written("id").map(|_| fields.verbatim("id")).transpose()
}

fn idle_limit_app(fields: &Object<'_>) {
    if fields.has("limitApp") && !matches!(fields.written("limitApp"), Some(Value::Text(text)) if text == "default") {
        fields.warn("limitApp", "has no effect on this kind of rule, which applies to every caller");
    }
}
