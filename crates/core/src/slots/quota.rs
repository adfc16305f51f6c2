//! Reading what is left of a step's rate limit.

use super::{Check, Step, per_key::PerKey};
use crate::{CallInfo, Quota, clock::Nanos};

impl Step {
    /// Adds what is left of the rate limits that the step would hold `call` to.
    pub(crate) fn read_quotas(&self, call: &CallInfo<'_>, traits: u8, now: Nanos, quotas: &mut Vec<Quota>) {
        let mut read = |limiter: &PerKey, key| {
            quotas.extend(limiter.local().and_then(|limiter| limiter.quota(key, now)));
            Ok(())
        };
        match &self.check {
            _ if self.shadow || self.needs & !traits != 0 => {}
            Check::ParamFlow(check) => _ = check.each_key(call, |key, _| read(&check.limiter, key)),
            Check::Gateway(check) => _ = check.each_key(call, |key, _| read(&check.limiter, key)),
            Check::Flow(check) => quotas.extend(check.quota(call, now)),
            _ => {}
        }
    }
}
