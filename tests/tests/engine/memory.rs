//! Flow rules whose threshold falls as memory fills.

use std::sync::Arc;

use parking_lot::Mutex;
use tower_sentinel::{Rules, Sentinel, rules::FlowRule};

use crate::rig::{Rig, hold, ms, rules, waits};

fn with_memory(rules: Rules) -> (Rig, Arc<Mutex<Option<f64>>>) {
    let usage = Arc::new(Mutex::new(None));
    let read = usage.clone();
    (Rig::build(Sentinel::builder().memory_sampler(move || *read.lock()), rules), usage)
}

#[test]
fn the_threshold_falls_evenly_between_the_marks() {
    let json = r#"{"flow": [{"resource": "api", "count": 1000, "memory": {"low": 0.5, "high": 0.9, "count": 100}}]}"#;
    let (rig, usage) = with_memory(Rules::from_json(json).unwrap());
    let cases =
        [(None, 1000), (Some(0.2), 1000), (Some(0.7), 550), (Some(0.9), 100), (Some(1.3), 100), (Some(0.6), 775)];
    for (step, (used, limit)) in cases.into_iter().enumerate() {
        *usage.lock() = used;
        assert_eq!(rig.at(2000 * step as u64).passes("api", 2000), limit, "{used:?}");
    }
}

#[test]
fn calls_already_made_count_against_a_lower_threshold() {
    let (rig, usage) = with_memory(rules![FlowRule::qps("api", 100).memory(0.5..0.9, 10)]);
    assert_eq!(rig.passes("api", 50), 50);
    *usage.lock() = Some(0.95);
    assert_eq!(rig.at(100).passes("api", 50), 0);
    *usage.lock() = Some(0.1);
    assert_eq!(rig.at(200).passes("api", 100), 50);
}

#[test]
fn it_works_for_concurrency_pacing_and_each_origin() {
    let (rig, usage) = with_memory(rules![
        FlowRule::concurrency("uploads", 20).memory(0.5..0.9, 2),
        FlowRule::qps("mail", 100).pace(ms(1000)).memory(0.5..0.9, 10),
        FlowRule::qps("api", 10).per_origin().memory(0.5..0.9, 0.0),
    ]);
    *usage.lock() = Some(0.7);
    assert_eq!(hold(30, || rig.call("uploads")).len(), 11);
    assert_eq!([rig.passes_from("api", "a", 10), rig.passes_from("api", "b", 10)], [5, 5]);
    *usage.lock() = Some(0.9);
    assert_eq!(waits(2, || rig.at(100).call("mail")), [ms(0), ms(100)]);
    assert_eq!(rig.passes_from("api", "c", 10), 0);
}

#[test]
fn the_real_machine_is_read_by_default() {
    let rig = Rig::new(rules![FlowRule::qps("api", 10).memory(0.0..1e-9, 1)]);
    assert_eq!(rig.passes("api", 10), 1);
}

#[test]
fn marks_in_bytes_or_out_of_order_are_refused() {
    let error = |memory: &str| {
        let json = format!(r#"{{"flow": [{{"resource": "api", "count": 10, "memory": {memory}}}]}}"#);
        Rules::from_json(&json).unwrap_err().to_string()
    };
    assert!(error(r#"{"low": 60, "high": 90, "count": 1}"#).contains("80% is 0.8"));
    assert!(error(r#"{"low": 0.9, "high": 0.6, "count": 1}"#).contains("more than low"));
    assert!(error(r#"{"low": 0.6, "high": 0.9, "count": 10}"#).contains("less than the rule's count"));
    assert!(error(r#"{"low": 0.6, "high": 0.9}"#).contains("count"));
}

#[test]
fn adaptive_and_memory_rules_read_back_as_they_were_written() {
    let rules = rules![FlowRule::adaptive("query"), FlowRule::qps("api", 10).memory(0.5..0.9, 1)].validated().unwrap();
    assert_eq!(Rules::from_json(&rules.to_json()).unwrap(), rules);
}
