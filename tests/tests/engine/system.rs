//! System rules.

use std::sync::Arc;

use parking_lot::Mutex;
use tower_sentinel::{
    Rules, Sentinel, SystemSample,
    rules::{FlowRule, SystemRule},
};

use crate::rig::*;

fn inbound(rig: &Rig, calls: usize) -> usize {
    hold(calls, || rig.call("r").inbound()).len()
}

/// The machine's figures, and how often they have been read.
type Machine = Arc<Mutex<(SystemSample, usize)>>;

fn sampled(rules: Rules) -> (Rig, Machine) {
    let machine = Machine::default();
    let shared = machine.clone();
    let builder = Sentinel::builder().system_sampler(move || {
        let (sample, readings) = &mut *shared.lock();
        *readings += 1;
        *sample
    });
    (Rig::build(builder, rules), machine)
}

#[test]
fn system_qps_counts_inbound_calls_as_they_start_and_leaves_outbound_ones_alone() {
    let rig = Rig::new(rules![SystemRule::new().qps(10)]);
    let running: Vec<_> = (0..50).filter_map(|n| rig.call(&format!("r{n}")).inbound().try_enter().ok()).collect();
    assert_eq!((running.len(), rig.passes("r0", 50)), (10, 50));
}

#[test]
fn the_smallest_value_of_each_field_wins_and_an_empty_rule_switches_nothing_off() {
    let rig = Rig::json(r#"{"system": [{"qps": 9, "maxThread": 2}, {"qps": 5, "maxThread": 7}, {"qps": -1}]}"#);
    assert_eq!([inbound(&rig, 9), inbound(&rig, 9)], [3, 2]);
}

#[test]
fn a_batch_does_not_dilute_the_mean_response_time() {
    let rig = Rig::new(rules![SystemRule::new().avg_rt(ms(50))]);
    let batch = rig.call("r").inbound().count(10).try_enter().unwrap();
    rig.at(100);
    drop(batch);
    assert_eq!((inbound(&rig, 1), rig.stats("r").second.mean_rt()), (0, Some(ms(100))));
    assert_eq!(inbound(rig.at(1000), 1), 1);
}

#[test]
fn calls_are_refused_while_cpu_usage_is_above_the_limit() {
    let (rig, machine) = sampled(rules![SystemRule::new().cpu(0.8)]);
    let passed = [(0, None), (1, Some(0.81)), (2, Some(0.8))].map(|(second, cpu)| {
        machine.lock().0.cpu = cpu;
        inbound(rig.at(second * 1000), 5)
    });
    assert_eq!(passed, [5, 0, 5]);
}

#[test]
fn under_load_only_calls_beyond_the_estimated_capacity_are_refused() {
    let (rig, machine) = sampled(rules![SystemRule::new().load(4)]);
    machine.lock().0.load = Some(4.0);
    assert_eq!(inbound(&rig, 50), 50);
    // Thirty calls of 100 ms in half a second show room for six at once, and the call itself is not counted.
    let earlier = hold(30, || rig.at(950).call("r").inbound());
    rig.at(1050);
    drop(earlier);
    machine.lock().0.load = Some(4.1);
    assert_eq!(inbound(&rig, 50), 7);
}

#[test]
fn the_machine_is_sampled_once_a_second_and_only_while_a_rule_needs_it() {
    let (rig, machine) = sampled(rules![SystemRule::new().qps(1000), FlowRule::qps("r", 1000)]);
    let readings_in = |seconds: std::ops::Range<u64>| {
        (seconds.start * 10..seconds.end * 10).for_each(|tenth| _ = inbound(rig.at(tenth * 100), 3));
        std::mem::take(&mut machine.lock().1)
    };
    assert_eq!(readings_in(0..3), 0);
    rig.load(rules![SystemRule::new().cpu(0.9).load(8)]);
    assert_eq!(readings_in(3..6), 3);
    rig.load(rules![]);
    assert_eq!(readings_in(6..9), 0);
}
