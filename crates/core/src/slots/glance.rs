//! The short way through a step, for the usual rules and the usual call: one that takes one limit, and does not wait.

use super::{Check, Hold, Step, system::SystemCheck};
use crate::{
    base::{Arg, Key, Origin, Refusal},
    limit::{Ask, KeyedLimiter, Role},
};

impl Step {
    /// The answer of a step that is the same for all calls, if it needs no lock. An admission has a plain hold.
    #[inline(always)]
    pub(crate) fn glance(&self, ask: &Ask) -> Option<Result<(), Refusal>> {
        let (limiter, role) = match &self.check {
            Check::Flow(check) => check.limit_for_all()?,
            Check::System(SystemCheck::Qps(limiter) | SystemCheck::MaxThread(limiter)) => (limiter, Role::Take),
            Check::Degrade(breaker) => return breaker.glance(ask.now),
            _ => return None,
        };
        Some(limiter.glance(ask, role)?.map_err(|denial| denial.at(ask.now)))
    }

    /// The answer of a step that limits the call by one key, on this replica.
    #[inline(always)]
    pub(crate) fn glance_by_key(
        &self,
        ask: Ask,
        args: &[Arg<'_>],
        origin: Option<&Origin>,
    ) -> Option<Result<Hold, Refusal>> {
        match &self.check {
            // A prioritized call may be given a wait for the next bucket.
            _ if ask.prioritized => None,
            Check::ParamFlow(check) => {
                let (limiter, text) = (check.limiter.at_once()?, check.arg(args)?.as_str()?);
                Some(take(limiter, Key::of(text), text, &ask))
            }
            Check::Flow(check) => {
                let (limiter, origin) = (check.limit_for_each(origin?)?.at_once()?, origin?);
                Some(take(limiter, origin.key, origin.label(), &ask))
            }
            _ => None,
        }
    }

    /// Whether a call with these traits may take the short way. That way cannot skip a step, report a shadow rule's
    /// verdict, or note that a rule has met its first call.
    #[inline(always)]
    pub(crate) fn allows_glance(&self, traits: u8) -> bool {
        !self.shadow && self.is_for(traits) && self.met.get()
    }
}

#[inline(always)]
fn take(limiter: &KeyedLimiter, key: Key, text: &str, ask: &Ask) -> Result<Hold, Refusal> {
    let grant = limiter.take(key, text, ask).map_err(|denial| denial.at(ask.now))?;
    debug_assert_eq!(grant.wait, 0);
    Ok(Hold { key: Some(key), stamp: grant.stamp })
}
