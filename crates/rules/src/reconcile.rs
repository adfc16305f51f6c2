//! Which old rule a new one takes its state from, in a reload.

use std::{
    cmp::Ordering,
    hash::{BuildHasher, Hash},
    mem::discriminant,
};

use foldhash::fast::FixedState;
use smallvec::SmallVec;

use crate::{KeyedLimit, Rule};

/// Most resources have few rules, and a reload pairs those of each resource.
type Few<T> = SmallVec<[T; 4]>;

/// For each rule of `new`: the state of its predecessor among `old`, if it has one, and whether the rule is unchanged.
///
/// Unchanged rules choose first. A changed rule follows one that counted the same calls in the same way, so that
/// a new threshold meets what has already been used. Failing that, it follows one that did so over another interval.
pub fn predecessors<'a, T>(
    old: impl IntoIterator<Item = (&'a Rule, T)>,
    new: impl Iterator<Item = &'a Rule>,
) -> impl Iterator<Item = Option<(T, bool)>> {
    let (old, mut states): (Few<_>, Few<_>) = old.into_iter().map(|(rule, state)| (rule, Some(state))).unzip();
    let new: Few<_> = new.collect();
    let mut pairs: Few<_> = new.iter().map(|_| None).collect();
    for key in [fingerprint, |rule: &Rule| measure(rule, true), |rule: &Rule| measure(rule, false)] {
        let free = by_key(&old, |index| states[index].is_some(), key);
        if free.is_empty() {
            break;
        }
        let unpaired = by_key(&new, |index| pairs[index].is_none(), key);
        let (mut from, mut to) = (0, 0);
        while let (Some(&(old_key, donor)), Some(&(new_key, heir))) = (free.get(from), unpaired.get(to)) {
            match old_key.cmp(&new_key) {
                Ordering::Less => from += 1,
                Ordering::Greater => to += 1,
                Ordering::Equal => {
                    pairs[heir] = states[donor].take().map(|state| (state, old[donor] == new[heir]));
                    (from, to) = (from + 1, to + 1);
                }
            }
        }
    }
    pairs.into_iter()
}

/// The keys and positions of the `wanted` rules, sorted. Rules with one key stay in their order.
fn by_key(rules: &[&Rule], wanted: impl Fn(usize) -> bool, key: fn(&Rule) -> u64) -> Few<(u64, usize)> {
    let positions = (0..rules.len()).filter(|&index| wanted(index));
    let mut keys: Few<_> = positions.map(|index| (key(rules[index]), index)).collect();
    keys.sort_unstable();
    keys
}

fn fingerprint(rule: &Rule) -> u64 {
    rule.fingerprint(&FixedState::default())
}

/// A hash of what a rule counts and how, without its thresholds.
fn measure(rule: &Rule, with_interval: bool) -> u64 {
    let keyed = |limit: &KeyedLimit| (limit.grade, with_interval.then_some(limit.interval), limit.pace.is_some());
    fn hash(rule: &Rule, details: impl Hash) -> u64 {
        let sort = (rule.kind(), rule.is_regex(), rule.is_shadow(), rule.cluster().is_some());
        FixedState::default().hash_one((sort, rule.resource(), details))
    }
    match rule {
        Rule::Flow(flow) => hash(
            rule,
            (
                flow.grade,
                &flow.limit_app,
                &flow.strategy,
                (flow.pace.is_some(), flow.adaptive),
                flow.counts,
                with_interval.then(|| (flow.interval, flow.buckets(), flow.period)),
            ),
        ),
        Rule::ParamFlow(param) => hash(rule, (param.index, keyed(&param.limit))),
        Rule::GatewayFlow(gateway) => {
            hash(rule, (gateway.key.as_ref().map(|key| (&key.source, &key.pattern)), keyed(&gateway.limit)))
        }
        Rule::Degrade(degrade) => hash(rule, discriminant(&degrade.trip)),
        Rule::Authority(_) | Rule::System(_) | Rule::ApiGroup(_) => hash(rule, ()),
    }
}
