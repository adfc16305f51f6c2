//! Statistics in the dashboard's shapes.

use std::{fmt::Write, ops::RangeInclusive};

use serde_json::{Value, json};
use tower_sentinel_core::{Counts, NodeStats, ResourceType, Sentinel, TreeNode};

/// A line for each resource and each finished second in which it was called. Both bounds count in whole seconds.
pub(crate) fn metric_lines(sentinel: &Sentinel, millis: RangeInclusive<u64>, only: Option<&str>) -> String {
    let (seconds, mut lines) = (millis.start() / 1000..=millis.end() / 1000, String::new());
    for resource in sentinel.resources().iter().filter(|resource| only.is_none_or(|name| name == resource.name())) {
        let mut history = resource.history();
        history.pop();
        history.retain(|(start, counts)| seconds.contains(&start.as_secs()) && *counts != Counts::default());
        let name = resource.name().replace(['|', '\n', '\r'], "_");
        let classification = match resource.resource_type() {
            ResourceType::Web => 1,
            ResourceType::Rpc => 2,
            ResourceType::Gateway => 3,
            ResourceType::Database => 4,
            _ => 0,
        };
        for (start, counts) in history {
            let (Counts { passed, blocked, completed, errors, .. }, rt) = (counts, mean_millis(&counts));
            let start = start.as_millis();
            _ = writeln!(lines, "{start}|{name}|{passed}|{blocked}|{completed}|{errors}|{rt}|0|0|{classification}");
        }
    }
    lines
}

/// The call tree as a flat list, with parents before their children.
pub(crate) fn tree(sentinel: &Sentinel) -> String {
    fn add(node: &TreeNode, parent: Option<usize>, now: u64, list: &mut Vec<Value>) {
        let (id, mut row) = (list.len(), row(&node.name, &node.stats, now));
        row["id"] = id.to_string().into();
        if let Some(parent) = parent {
            row["parentId"] = parent.to_string().into();
        }
        list.push(row);
        node.children.iter().for_each(|child| add(child, Some(id), now, list));
    }
    let mut list = Vec::new();
    add(&sentinel.call_tree(), None, now(sentinel), &mut list);
    Value::from(list).to_string()
}

pub(crate) fn resources(sentinel: &Sentinel, only_called: bool) -> String {
    let now = now(sentinel);
    let rows = sentinel.resources().into_iter().filter_map(|resource| {
        let stats = resource.stats();
        (!only_called || stats.minute.passed + stats.minute.blocked > 0).then(|| row(resource.name(), &stats, now))
    });
    Value::from_iter(rows).to_string()
}

fn row(name: &str, stats: &NodeStats, now: u64) -> Value {
    let NodeStats { last_second: second, minute, in_flight, .. } = stats;
    json!({
        "resource": name,
        "timestamp": now,
        "threadNum": in_flight,
        "passQps": second.passed,
        "blockQps": second.blocked,
        "totalQps": second.passed + second.blocked,
        "successQps": second.completed,
        "exceptionQps": second.errors,
        "averageRt": mean_millis(second),
        "oneMinutePass": minute.passed,
        "oneMinuteBlock": minute.blocked,
        "oneMinuteException": minute.errors,
        "oneMinuteTotal": minute.passed + minute.blocked,
    })
}

fn mean_millis(counts: &Counts) -> u64 {
    counts.mean_rt().map_or(0, |rt| (rt.as_secs_f64() * 1000.0).round() as u64)
}

fn now(sentinel: &Sentinel) -> u64 {
    sentinel.clock().now().as_millis() as u64
}
