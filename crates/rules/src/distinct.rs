//! Tells rules apart by a hash, and collapses identical ones in linear time.

use std::{
    hash::{BuildHasher, Hash},
    mem::discriminant,
};

use foldhash::fast::RandomState;
use hashbrown::{HashTable, hash_table::Entry};

use super::{DegradeRule, FlowRule, Rule, Rules, SystemRule, Trip};

pub(super) fn keep_distinct(rules: &mut Rules) {
    let state = RandomState::default();
    retain_first(&mut rules.flow, |rule| Some(&mut rule.id), |rule| state.hash_one(flow(rule)));
    retain_first(&mut rules.degrade, |rule| Some(&mut rule.id), |rule| state.hash_one(degrade(rule)));
    retain_first(&mut rules.system, |rule| Some(&mut rule.id), |rule| state.hash_one(system(rule)));
    retain_first(&mut rules.authority, |rule| Some(&mut rule.id), |rule| state.hash_one(rule));
    retain_first(&mut rules.param_flow, |rule| Some(&mut rule.id), |rule| state.hash_one(rule));
    retain_first(&mut rules.gateway_flow, |rule| Some(&mut rule.id), |rule| state.hash_one(rule));
    retain_first(&mut rules.api_groups, |_| None, |group| state.hash_one(group));
}

impl Rule {
    /// A hash that equal rules share, and that differs between the unequal rules of a validated set.
    pub(crate) fn fingerprint(&self, state: &impl BuildHasher) -> u64 {
        let kind = self.kind();
        match self {
            Self::Flow(rule) => state.hash_one((kind, flow(rule))),
            Self::Degrade(rule) => state.hash_one((kind, degrade(rule))),
            Self::System(rule) => state.hash_one((kind, system(rule))),
            Self::Authority(rule) => state.hash_one((kind, rule)),
            Self::ParamFlow(rule) => state.hash_one((kind, rule)),
            Self::GatewayFlow(rule) => state.hash_one((kind, rule)),
            Self::ApiGroup(group) => state.hash_one((kind, group)),
        }
    }
}

// These three kinds hold floats, so they cannot derive `Hash`. The patterns are whole, so that no new field is missed.

fn flow(rule: &FlowRule) -> impl Hash {
    let FlowRule {
        resource,
        regex,
        id: _,
        shadow,
        count,
        grade,
        limit_app,
        strategy,
        warm_up,
        pace,
        interval,
        sample_count,
        cluster,
        tiers,
        counts,
        period,
        queue,
        adaptive,
        memory,
    } = rule;
    let memory = memory.map(|memory| [memory.low, memory.high, memory.count].map(bits));
    let tiers = Vec::from_iter(tiers.iter().map(|(tier, count)| (tier, bits(*count))));
    let window = (interval, sample_count, period);
    (
        resource,
        regex,
        shadow,
        (bits(*count), tiers, counts, adaptive, memory),
        grade,
        limit_app,
        strategy,
        (warm_up, pace, queue),
        window,
        cluster,
    )
}

fn degrade(rule: &DegradeRule) -> impl Hash {
    let DegradeRule { resource, regex, id: _, shadow, trip, open_for, min_calls, interval, probes } = rule;
    let threshold = match *trip {
        Trip::SlowRatio { max_rt, ratio } => (Some(max_rt), bits(ratio)),
        Trip::ErrorRatio(limit) | Trip::ErrorCount(limit) => (None, bits(limit)),
    };
    (resource, regex, shadow, discriminant(trip), threshold, open_for, min_calls, interval, probes)
}

fn system(rule: &SystemRule) -> impl Hash {
    let SystemRule { id: _, shadow, qps, max_thread, avg_rt, load, cpu, adaptive } = *rule;
    (shadow, [qps, load, cpu].map(|limit| limit.map(bits)), max_thread, avg_rt, adaptive)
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
