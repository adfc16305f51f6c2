//! The flow slot: which calls a flow rule applies to, and which traffic it measures them against.

mod compile;

use std::sync::Arc;

pub(crate) use compile::related_limiter;
pub(super) use compile::{Flows, drop_covered, feed, reads};

use super::{Hold, Seat, Verdict, cluster::ClusterLimit, per_key::PerKey};
use crate::{
    CallInfo,
    base::{Key, KeySet, Nanos, Origin, Quota, Refusal},
    engine::Loaded,
    limit::{Limiter, Role},
};

#[derive(Clone)]
pub(super) struct FlowCheck {
    meter: Meter,
    /// `None` for the usual rule, which is about every call.
    scope: Option<Arc<Scope>>,
}

#[derive(Clone)]
enum Meter {
    Shared(Limiter, Role),
    PerOrigin(PerKey),
    Cluster(Arc<ClusterLimit>),
}

#[derive(Default)]
struct Scope {
    callers: Callers,
    /// Selects the callers that `callers` does not.
    inverted: bool,
    entrance: Option<Key>,
    /// The looser rules that this one makes redundant.
    covered: Vec<Arc<Loaded>>,
}

#[derive(Clone, Default)]
enum Callers {
    #[default]
    All,
    /// An origin as it is written and, if that is an IPv6 address, as its network.
    One(Key, Key),
    AllBut(Arc<KeySet>),
}

impl Scope {
    #[inline(always)]
    fn includes(&self, call: &CallInfo<'_>) -> bool {
        self.has_caller(call.origin) && self.entrance.is_none_or(|entrance| entrance == call.entrance)
    }

    #[inline(always)]
    fn has_caller(&self, origin: Option<&Origin>) -> bool {
        let called = match (&self.callers, origin) {
            (Callers::All, _) => true,
            (_, None) => false,
            (Callers::One(text, network), Some(origin)) => origin.key == *text || origin.key == *network,
            (Callers::AllBut(named), Some(origin)) => !named.contains(&origin.key),
        };
        called != self.inverted
    }
}

impl FlowCheck {
    /// The limit, if it is one for every call.
    #[inline(always)]
    pub(super) fn limit_for_all(&self) -> Option<(&Limiter, Role)> {
        if let (Meter::Shared(limiter, role), None) = (&self.meter, &self.scope) {
            Some((limiter, *role))
        } else {
            None
        }
    }

    /// The limit, if it is one for each origin and `origin` is under it.
    #[inline(always)]
    pub(super) fn limit_for_each(&self, origin: &Origin) -> Option<&PerKey> {
        let scope = self.scope.as_ref()?;
        self.per_origin().filter(|_| scope.entrance.is_none() && scope.has_caller(Some(origin)))
    }

    #[inline(always)]
    pub(super) fn applies_to(&self, call: &CallInfo<'_>) -> bool {
        self.scope.as_ref().is_none_or(|scope| scope.includes(call))
    }

    #[inline(always)]
    pub(super) fn check(&self, call: &CallInfo<'_>, seat: &mut Seat<'_>) -> Result<Verdict, Refusal> {
        if !self.applies_to(call) {
            return Ok(Verdict::Skipped);
        }
        match (&self.meter, call.origin) {
            (Meter::Shared(limiter, role), _) => seat.take(limiter, *role)?,
            (Meter::PerOrigin(limiter), Some(origin)) => limiter.take(seat, origin.key, origin.label())?,
            (Meter::Cluster(limit), _) => limit.take(seat, Key::NO_VALUE, "")?,
            (Meter::PerOrigin(_), None) => return Ok(Verdict::Skipped),
        }
        Ok(Verdict::Admitted)
    }

    #[inline]
    pub(super) fn give_back(&self, hold: Hold, units: u32) {
        match &self.meter {
            Meter::Shared(limiter, role) => limiter.give_back(units, hold.stamp, *role),
            Meter::PerOrigin(limiter) => limiter.give_back(hold, units),
            Meter::Cluster(limit) => limit.give_back(hold, units),
        }
    }

    /// The call has started, or never will.
    #[inline]
    pub(super) fn leave_queue(&self, hold: Hold) {
        if let Meter::Shared(limiter, _) = &self.meter {
            limiter.leave_queue(hold.stamp);
        }
    }

    pub(super) fn is_concurrency(&self) -> bool {
        match &self.meter {
            Meter::Shared(limiter, role) => limiter.is_concurrency() && *role != Role::Peek,
            Meter::PerOrigin(limiter) => limiter.is_concurrency(),
            Meter::Cluster(_) => false,
        }
    }

    pub(super) fn cluster(&self) -> Option<&Arc<ClusterLimit>> {
        if let Meter::Cluster(limit) = &self.meter { Some(limit) } else { self.per_origin()?.cluster() }
    }

    #[inline(always)]
    pub(super) fn per_origin(&self) -> Option<&PerKey> {
        if let Meter::PerOrigin(limiter) = &self.meter { Some(limiter) } else { None }
    }

    pub(super) fn quota(&self, call: &CallInfo<'_>, now: Nanos) -> Option<Quota> {
        match &self.meter {
            _ if !self.applies_to(call) => None,
            Meter::Shared(Limiter::Rate(limit), Role::Take) => limit.quota(now),
            Meter::PerOrigin(limiter) => limiter.local()?.quota(call.origin?.key, now),
            _ => None,
        }
    }

    pub(super) fn covered(&self) -> &[Arc<Loaded>] {
        self.scope.as_ref().map_or(&[], |scope| &scope.covered)
    }

    /// The keys of the one caller that the check is about, if it is.
    pub(super) fn sole_origin(&self) -> Option<[Key; 2]> {
        match self.scope.as_deref()? {
            Scope { callers: Callers::One(text, network), inverted: false, .. } => Some([*text, *network]),
            _ => None,
        }
    }

    /// Rules for particular callers go before those for all.
    pub(super) fn rank(&self) -> u8 {
        self.scope.as_ref().is_none_or(|scope| matches!(scope.callers, Callers::All)).into()
    }

    pub(super) fn owns_state(&self) -> bool {
        !matches!(self.meter, Meter::Shared(_, Role::Peek | Role::Count))
    }
}
