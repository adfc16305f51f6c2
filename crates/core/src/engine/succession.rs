//! Which old rule a new one takes its state from, in a reload.

use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash},
    mem::discriminant,
};

use foldhash::fast::{FixedState, RandomState};
use smallvec::SmallVec;

use crate::rules::{KeyedLimit, Rule};

/// The old rules, each with the state that one successor may claim.
pub(crate) struct Predecessors<'a, T>(HashMap<u64, SmallVec<[(&'a Rule, T); 1]>, RandomState>);

impl<'a, T> Predecessors<'a, T> {
    /// Finds the predecessor of each of `new`, and says whether the rule is unchanged.
    ///
    /// Unchanged rules choose first. A changed rule follows one that counted the same calls in the same way, so that
    /// a new threshold meets what has already been used.
    pub(crate) fn pair<'n>(
        old: impl IntoIterator<Item = (&'a Rule, T)>,
        new: impl Iterator<Item = &'n Rule> + Clone,
    ) -> Vec<Option<(T, bool)>> {
        let mut this = Self(HashMap::default());
        for (rule, state) in old {
            this.0.entry(measure(rule)).or_default().push((rule, state));
        }
        if this.0.is_empty() {
            return new.map(|_| None).collect();
        }
        let mut pairs: Vec<_> = new.clone().map(|rule| this.claim(rule, true)).collect();
        for (pair, rule) in pairs.iter_mut().zip(new).filter(|(pair, _)| pair.is_none()) {
            *pair = this.claim(rule, false);
        }
        pairs
    }

    fn claim(&mut self, rule: &Rule, unchanged: bool) -> Option<(T, bool)> {
        let candidates = self.0.get_mut(&measure(rule))?;
        let index = candidates.iter().position(|(old, _)| !unchanged || *old == rule)?;
        Some((candidates.remove(index).1, unchanged))
    }
}

/// A hash of what a rule counts and how, without its thresholds.
fn measure(rule: &Rule) -> u64 {
    fn keyed(limit: &KeyedLimit) -> impl Hash {
        (limit.grade, limit.interval, limit.pace.is_some())
    }
    fn hash(rule: &Rule, details: impl Hash) -> u64 {
        let sort = (rule.kind(), rule.is_regex(), rule.is_shadow(), rule.cluster().is_some());
        FixedState::default().hash_one((sort, rule.resource(), details))
    }
    match rule {
        Rule::Flow(flow) => hash(
            rule,
            (flow.grade, &flow.limit_app, &flow.strategy, flow.pace.is_some(), flow.interval, flow.buckets()),
        ),
        Rule::ParamFlow(param) => hash(rule, (param.index, keyed(&param.limit))),
        Rule::GatewayFlow(gateway) => {
            hash(rule, (gateway.key.as_ref().map(|key| (&key.source, &key.pattern)), keyed(&gateway.limit)))
        }
        Rule::Degrade(degrade) => hash(rule, discriminant(&degrade.trip)),
        Rule::Authority(_) | Rule::System(_) | Rule::ApiGroup(_) => hash(rule, ()),
    }
}
