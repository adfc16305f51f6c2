//! The flow slot: which calls a flow rule applies to, and which traffic it measures them against.

mod compile;
mod memory;

use std::sync::Arc;

pub(crate) use compile::reads_traffic_of;
pub(super) use compile::{Flows, count_for_reader, count_other_origins, drop_covered, keyed_limiter, shared_limiter};

use super::{AnyCheck, limit::Selector, meter::Meter};
use crate::{
    base::{Key, KeySet, Refusal},
    chain::{Applied, CallInfo, LoadedRule, Step},
    limit::{Ask, Limiter, Rate, Role, Shared},
    rules::Counts,
};

/// The calls that a rule is about. `None` is the usual rule, which is about every call.
#[derive(Clone)]
pub(crate) struct Callers(Option<Arc<Scope>>);

#[derive(Clone)]
struct Scope {
    origins: Origins,
    /// Selects the origins that `origins` does not.
    inverted: bool,
    /// Whether each origin has its own count.
    per_origin: bool,
    entrance: Option<Key>,
    /// Their names, in the order of their thresholds in the meter.
    tiers: Box<[String]>,
    memory: Option<memory::Pressure>,
    counts: Counts,
    /// The looser rules that this one makes redundant.
    covered: Vec<Arc<LoadedRule>>,
}

#[derive(Clone)]
enum Origins {
    All,
    One(Key),
    AllBut(Arc<KeySet>),
}

impl Scope {
    #[inline]
    fn includes(&self, call: &CallInfo<'_>) -> bool {
        let is_listed = match (&self.origins, call.origin) {
            (Origins::All, _) => true,
            (_, None) => false,
            (Origins::One(key), Some(origin)) => *key == origin.key,
            (Origins::AllBut(named), Some(origin)) => !named.contains(&origin.key),
        };
        is_listed != self.inverted && self.entrance.is_none_or(|entrance| entrance == call.entrance)
    }
}

impl Selector for Callers {
    #[inline]
    fn each_key(
        &self,
        call: &CallInfo<'_>,
        mut visit: impl FnMut(Key, &str) -> Result<(), Refusal>,
    ) -> Result<Applied, Refusal> {
        self.sole_key(call).map_or(Ok(Applied::No), |(key, text)| visit(key, text).map(|()| Applied::Yes))
    }

    #[inline]
    fn sole_key<'a>(&self, call: &CallInfo<'a>) -> Option<(Key, &'a str)> {
        match (self.0.as_deref(), call.origin) {
            (Some(scope), _) if !scope.includes(call) => None,
            (Some(scope), Some(origin)) if scope.per_origin => Some((origin.key, origin.label())),
            _ => Some((Key::NO_VALUE, "")),
        }
    }

    #[inline]
    fn ask(&self, call: &CallInfo<'_>, ask: Ask) -> Ask {
        let Some(scope) = &self.0 else { return ask };
        let tier = scope.tiers.iter().position(|tier| tier == call.tier).map_or(0, |index| index as u8 + 1);
        let tier = scope.memory.as_ref().map_or(tier, |memory| memory.step(ask.now));
        Ask { tier, units: if scope.counts == Counts::Calls { 1 } else { ask.units }, ..ask }
    }

    fn counts(&self) -> Counts {
        self.0.as_ref().map_or(Counts::Cost, |scope| scope.counts)
    }

    fn sole_origin(&self) -> Option<Key> {
        if let Scope { origins: Origins::One(key), inverted: false, .. } = self.0.as_deref()? {
            Some(*key)
        } else {
            None
        }
    }

    fn covered(&self) -> &[Arc<LoadedRule>] {
        self.0.as_ref().map_or(&[], |scope| &scope.covered)
    }
}

/// The limit of `steps`, if they are one plain limit on the rate of all calls.
pub(crate) fn sole_limit(steps: &[Step<AnyCheck>]) -> Option<Arc<Shared<Rate>>> {
    let [Step { check: AnyCheck::Flow(check), shadow: false, .. }] = steps else { return None };
    match (&check.selector, &check.meter) {
        (Callers(None), Meter::Shared(Limiter::Rate(limit), Role::Take)) => Some(limit.clone()),
        _ => None,
    }
}

/// Flow rules for particular callers go before those for all.
pub(super) fn is_for_all_callers(check: &AnyCheck) -> bool {
    let AnyCheck::Flow(check) = check else { return false };
    check.selector.0.as_ref().is_none_or(|scope| matches!(scope.origins, Origins::All))
}
