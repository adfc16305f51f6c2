//! Collapses identical rules, in linear time.

use std::hash::{BuildHasher, Hash, RandomState};

use hashbrown::{HashTable, hash_table::Entry};

use super::{Rules, Trip};

pub(super) fn keep_distinct(rules: &mut Rules) {
    let state = RandomState::new();
    retain_first(
        &mut rules.flow,
        |rule| Some(&mut rule.id),
        |rule| {
            let shape = (rule.interval, rule.sample_count, rule.warm_up, rule.pace, &rule.cluster);
            state.hash_one((&rule.resource, bits(rule.count), &rule.limit_app, &rule.strategy, shape))
        },
    );
    retain_first(
        &mut rules.degrade,
        |rule| Some(&mut rule.id),
        |rule| {
            let trip = match rule.trip {
                Trip::SlowRatio { max_rt, ratio } => (Some(max_rt), bits(ratio)),
                Trip::ErrorRatio(limit) | Trip::ErrorCount(limit) => (None, bits(limit)),
            };
            state.hash_one((&rule.resource, trip, rule.open_for, rule.min_calls, rule.interval, rule.probes))
        },
    );
    retain_first(
        &mut rules.system,
        |rule| Some(&mut rule.id),
        |rule| {
            state.hash_one(([rule.qps, rule.load, rule.cpu].map(|limit| limit.map(bits)), rule.max_thread, rule.avg_rt))
        },
    );
    retain_first(&mut rules.authority, |rule| Some(&mut rule.id), |rule| state.hash_one(rule));
    retain_first(&mut rules.param_flow, |rule| Some(&mut rule.id), |rule| state.hash_one(rule));
    retain_first(&mut rules.gateway_flow, |rule| Some(&mut rule.id), |rule| state.hash_one(rule));
    retain_first(&mut rules.api_groups, |_| None, |group| state.hash_one(group));
}

/// Adding zero turns -0 into 0, which it equals.
fn bits(number: f64) -> impl Hash {
    (number + 0.0).to_bits()
}

fn retain_first<R: PartialEq>(
    rules: &mut Vec<R>,
    label: fn(&mut R) -> Option<&mut Option<String>>,
    hash: impl Fn(&R) -> u64,
) {
    // Labels are set aside, since they make no difference.
    let labels: Vec<_> = rules.iter_mut().map(|rule| label(rule).and_then(Option::take)).collect();
    let mut seen = HashTable::<usize>::with_capacity(rules.len());
    let first = rules.iter().enumerate().map(|(index, rule)| {
        match seen.entry(hash(rule), |&other| rules[other] == *rule, |&other| hash(&rules[other])) {
            Entry::Occupied(_) => false,
            Entry::Vacant(place) => {
                place.insert(index);
                true
            }
        }
    });
    let mut verdicts = first.collect::<Vec<_>>().into_iter().zip(labels);
    rules.retain_mut(|rule| {
        let (first, id) = verdicts.next().expect("each rule has a verdict");
        if let Some(label) = label(rule) {
            *label = id;
        }
        first
    });
}
