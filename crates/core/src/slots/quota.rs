//! Reading how a step stands to a call, without making the call.

use smallvec::SmallVec;

use super::{Check, Step, Verdict, per_key::PerKey};
use crate::{
    CallInfo,
    base::{Nanos, Quota},
    rules::Rule,
};

impl Step {
    /// Visits the step's rule, and those that it makes redundant, if they are about `call`.
    pub(crate) fn visit_rules(&self, call: &CallInfo<'_>, mut visit: impl FnMut(&Rule)) {
        let applies = |verdict| matches!(verdict, Ok(Verdict::Admitted));
        let (applies, covered) = match &self.check {
            Check::ParamFlow(check) => (applies(check.each_key(call, |_, _| Ok(()))), &[][..]),
            Check::Gateway(check) => (applies(check.each_key(call, |_, _| Ok(()))), &[][..]),
            Check::Flow(check) => (check.applies_to(call), check.covered()),
            _ => (true, &[][..]),
        };
        if applies {
            self.rule.iter().chain(covered).for_each(|loaded| visit(&loaded.rule));
        }
    }

    /// Adds what is left of the rate limits that the step would hold `call` to.
    pub(crate) fn read_quotas(&self, call: &CallInfo<'_>, now: Nanos, quotas: &mut SmallVec<[Quota; 2]>) {
        let mut read = |limiter: &PerKey, key| {
            quotas.extend(limiter.local().and_then(|limiter| limiter.quota(key, now)));
            Ok(())
        };
        match &self.check {
            _ if self.shadow => {}
            Check::ParamFlow(check) => _ = check.each_key(call, |key, _| read(&check.limiter, key)),
            Check::Gateway(check) => _ = check.each_key(call, |key, _| read(&check.limiter, key)),
            Check::Flow(check) => quotas.extend(check.quota(call, now)),
            _ => {}
        }
    }
}
