//! A rule as the dashboard sees it: only the fields that it writes back, each with Java's type.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};
use tower_sentinel_core::rules::RuleKind;

/// Each kind's fields with Java's defaults, in which `0` is an `int` and `0.0` a `double`. A list has the fields of its
/// items, and an object may be absent.
static FIELDS: LazyLock<Value> = LazyLock::new(|| {
    json!({
        "flow": {
            "resource": null, "limitApp": "default", "grade": 1, "count": 0.0, "strategy": 0, "refResource": null,
            "controlBehavior": 0, "warmUpPeriodSec": 10, "maxQueueingTimeMs": 500, "clusterMode": false,
            "clusterConfig": {"thresholdType": 0, "fallbackToLocalWhenFail": true},
        },
        "degrade": {
            "resource": null, "limitApp": "default", "grade": 0, "count": 0.0, "timeWindow": 0, "minRequestAmount": 5,
            "slowRatioThreshold": 1.0, "statIntervalMs": 1000,
        },
        "authority": {"resource": null, "limitApp": null, "strategy": 0},
        "system": {"qps": -1.0, "maxThread": -1, "avgRt": -1, "highestSystemLoad": -1.0, "highestCpuUsage": -1.0},
        "paramFlow": {
            "resource": null, "limitApp": "default", "paramIdx": null, "grade": 1, "count": 0.0, "durationInSec": 1,
            "burstCount": 0, "controlBehavior": 0, "maxQueueingTimeMs": 0, "clusterMode": false,
            "clusterConfig": {"thresholdType": 0, "fallbackToLocalWhenFail": false},
            "paramFlowItemList": [{"object": null, "count": 0, "classType": "java.lang.String"}],
        },
        "gatewayFlow": {
            "resource": null, "resourceMode": 0, "grade": 1, "count": 0.0, "intervalSec": 1, "controlBehavior": 0,
            "burst": 0, "maxQueueingTimeoutMs": 500,
            "paramItem": {"parseStrategy": 0, "fieldName": null, "pattern": null, "matchStrategy": 0},
        },
        "apiGroups": {"apiName": null, "predicateItems": [{"pattern": null, "matchStrategy": 0}]},
    })
});

/// A rule in force, in a form that Java can read.
pub(super) fn shown(kind: RuleKind, rule: &Value) -> Value {
    view(kind, rule, |value, default| match value.as_f64() {
        Some(number) if default.is_i64() => (number.ceil() as i32).into(),
        // A code that Java lacks, such as `queue`.
        None if default.is_number() => default.clone(),
        _ => same_type(value, default),
    })
}

/// A rule that was written back, in a form that equals [`shown`] unless it has been edited.
pub(super) fn written(kind: RuleKind, rule: &Value) -> Value {
    view(kind, rule, same_type)
}

/// The fields of `rule` that the dashboard has no page for, such as a script may set.
pub(super) fn extras(kind: RuleKind, rule: &Value) -> impl Iterator<Item = (&String, &Value)> {
    // The dashboard writes `regex: false` whatever it read, and an `id` is its own row's.
    let is_extra = move |(name, value): &(&String, &Value)| {
        FIELDS[kind.key()].get(name).is_none()
            && *name != "id"
            && !value.is_null()
            && (*name != "regex" || *value == true)
    };
    rule.as_object().into_iter().flatten().filter(is_extra)
}

type Convert = fn(&Value, &Value) -> Value;

fn view(kind: RuleKind, rule: &Value, convert: Convert) -> Value {
    let mut view = project(rule, &FIELDS[kind.key()], convert);
    if view["clusterMode"] != true {
        view.as_object_mut().and_then(|fields| fields.remove("clusterConfig"));
    }
    // The dashboard keeps a group's paths in a set.
    if let Some(Value::Array(paths)) = view.get_mut("predicateItems") {
        paths.sort_by_cached_key(Value::to_string);
        paths.dedup();
    }
    if let (RuleKind::Authority, Some(origins)) = (kind, view["limitApp"].as_str()) {
        view["limitApp"] = origins.split(',').map(str::trim).collect::<Vec<_>>().join(",").into();
    }
    view
}

fn project(value: &Value, fields: &Value, convert: Convert) -> Value {
    match (value, fields) {
        (Value::Object(_), Value::Object(fields)) => {
            let projected = fields.iter().map(|(name, field)| (name.clone(), project(&value[name], field, convert)));
            projected.filter(|(_, value)| !value.is_null()).collect::<Map<_, _>>().into()
        }
        (Value::Array(items), Value::Array(fields)) => {
            items.iter().map(|item| project(item, &fields[0], convert)).collect()
        }
        (Value::Null, Value::Object(_)) => Value::Null,
        (Value::Null, Value::Array(_)) => json!([]),
        (Value::Null, default) => default.clone(),
        (value, default) => convert(value, default),
    }
}

/// `5` and `5.0` are different JSON values.
fn same_type(value: &Value, default: &Value) -> Value {
    value.as_f64().filter(|_| default.is_f64()).map_or_else(|| value.clone(), Value::from)
}
