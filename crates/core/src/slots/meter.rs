//! What flow, param flow and gateway rules have in common: each selects keys from a call, and holds them to a limit.

use std::sync::Arc;

use smol_str::SmolStr;

use crate::{
    base::{Exit, Key, Nanos, Quota, Refusal, shortened},
    chain::{Applied, CallInfo, Charge, Check, CheckContext, Holds, LoadedRule, Needs, Reservation, RuleState, Timing},
    cluster::ClusterLimit,
    limit::{Ask, Denial, Grant, KeyedLimiter, Limiter, Role},
};

/// Says which keys a rule limits a call by.
pub(crate) trait Selector {
    /// Visits each key with the text that it stands for, until one is refused.
    fn each_key(
        &self,
        call: &CallInfo<'_>,
        visit: impl FnMut(Key, &str) -> Result<(), Refusal>,
    ) -> Result<Applied, Refusal>;

    /// The fast path: the key that it would visit, if it is easy to see that there is just one.
    fn sole_key<'a>(&self, _call: &CallInfo<'a>) -> Option<(Key, &'a str)> {
        None
    }

    /// As the methods of [`Check`].
    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn sole_origin(&self) -> Option<Key> {
        None
    }

    fn covered(&self) -> &[Arc<LoadedRule>] {
        &[]
    }
}

/// Where a limit's state is.
#[derive(Clone)]
pub(crate) enum Meter {
    /// One count for all keys.
    Shared(Limiter, Role),
    /// A count for each key.
    Keyed(KeyedLimiter),
    /// The same, in a table that all the resources of a pattern share. With no key for its resource, it is on an overflow
    /// node, and goes by each call's name.
    Pattern(KeyedLimiter, Option<Key>),
    /// With the fleet's token service. The limiter stands in while there is none, and lists the most refused.
    Cluster(KeyedLimiter, Arc<ClusterLimit>),
}

#[derive(Clone)]
pub(crate) struct LimitCheck<S> {
    pub(super) selector: S,
    pub(super) meter: Meter,
}

impl Meter {
    /// A pattern's meter on `resource`, which is `None` for an overflow node.
    pub(super) fn of_pattern(loaded: &LoadedRule, resource: Option<&str>) -> Option<Self> {
        let RuleState::Pattern(limiter) = &loaded.state else { return None };
        Some(Self::Pattern(limiter.clone(), resource.map(Key::of)))
    }

    /// The key under which the state of `value` is kept.
    #[inline]
    fn key(&self, call: &CallInfo<'_>, value: Key) -> Key {
        match self {
            Self::Pattern(_, resource) => value.within(resource.or_else(|| call.unlisted.map(Key::of))),
            _ => value,
        }
    }

    #[inline]
    pub(super) fn take(
        &self,
        call: &CallInfo<'_>,
        cx: &mut CheckContext<'_>,
        value: Key,
        text: &str,
    ) -> Result<(), Refusal> {
        let key = self.key(call, value);
        let Some(ask) = cx.owed(key) else { return Ok(()) };
        let grant = match self {
            Self::Shared(limiter, role) => limiter.take(&ask, *role),
            Self::Cluster(local, limit) if limit.is_shared(call.resource) => {
                return take_shared(limit, local, cx, ask, key, text);
            }
            Self::Keyed(limiter) | Self::Pattern(limiter, _) | Self::Cluster(limiter, _) => {
                limiter.take_as(key, value, text, &ask)
            }
        };
        self.accept(cx, key, ask.units, grant)
    }

    #[inline(always)] // Otherwise an admitted call takes about 50% longer.
    pub(super) fn try_take(&self, cx: &mut CheckContext<'_>, key: Key, text: &str) -> Option<Result<(), Refusal>> {
        let ask = cx.ask;
        let grant = match self {
            Self::Shared(limiter, role) => limiter.try_take(&ask, *role)?,
            // A prioritized call may be given a wait for the next bucket.
            Self::Keyed(limiter) if !ask.prioritized && !matches!(limiter, KeyedLimiter::Pace(_)) => {
                limiter.take(key, text, &{ ask })
            }
            Self::Keyed(_) | Self::Pattern(..) | Self::Cluster(..) => return None,
        };
        Some(self.accept(cx, key, ask.units, grant))
    }

    #[inline]
    fn accept(
        &self,
        cx: &mut CheckContext<'_>,
        key: Key,
        units: u32,
        grant: Result<Grant, Denial>,
    ) -> Result<(), Refusal> {
        let Grant { wait, at, queued } = grant.map_err(|denial| denial.at(cx.ask.now))?;
        cx.ask.wait = wait;
        let is_place = match self {
            Self::Shared(limiter, role) => limiter.is_concurrency() && *role != Role::Peek,
            Self::Keyed(limiter) | Self::Pattern(limiter, _) | Self::Cluster(limiter, _) => limiter.is_concurrency(),
        };
        if is_place {
            cx.reserve(Reservation::Place { key, queued });
        } else {
            cx.reserve(Reservation::Quota(Charge { key, units, at }));
        }
        Ok(())
    }

    #[inline]
    pub(super) fn give_back(&self, reservation: Reservation) {
        match (self, reservation) {
            (Self::Shared(limiter, role), Reservation::Quota(charge)) => {
                limiter.give_back(charge.units, charge.at, *role)
            }
            (Self::Shared(limiter, role), Reservation::Place { .. }) => limiter.give_back(1, 0, *role),
            (
                Self::Keyed(limiter) | Self::Pattern(limiter, _) | Self::Cluster(limiter, _),
                Reservation::Quota(charge),
            ) => {
                // `within` is its own inverse.
                let value =
                    if let Self::Pattern(_, resource) = self { charge.key.within(*resource) } else { charge.key };
                limiter.give_back(charge.key, value, charge.units, charge.at)
            }
            (
                Self::Keyed(limiter) | Self::Pattern(limiter, _) | Self::Cluster(limiter, _),
                Reservation::Place { key, .. },
            ) => limiter.give_back(key, key, 1, 0),
            (Self::Cluster(_, limit), Reservation::Lease(charge)) => limit.give_back(charge),
            (Self::Cluster(_, limit), Reservation::Slot { key }) => limit.give_back(Charge { key, units: 1, at: 0 }),
            _ => unreachable!("a meter gets its own reservation back"),
        }
    }

    pub(super) fn inherit(&mut self, old: &Self, now: Nanos) {
        match (self, old) {
            // The state of a relate rule, or of a pattern's keys, is with the rule, not with a step.
            (Self::Shared(new, Role::Take), Self::Shared(old, Role::Take)) => new.inherit(old, now),
            (Self::Keyed(new), Self::Keyed(old)) => new.inherit(old, now),
            (Self::Cluster(new_local, new), Self::Cluster(old_local, old)) => {
                new_local.inherit(old_local, now);
                ClusterLimit::inherit(new, old);
            }
            _ => {}
        }
    }

    /// The call has started, or never will.
    #[inline]
    fn leave_queue(&self, reservation: Reservation) {
        if let (Self::Shared(limiter, _), Reservation::Place { queued: true, .. }) = (self, reservation) {
            limiter.leave_queue();
        }
    }
}

#[inline]
fn take_shared(
    limit: &Arc<ClusterLimit>,
    local: &KeyedLimiter,
    cx: &mut CheckContext<'_>,
    ask: Ask,
    key: Key,
    text: &str,
) -> Result<(), Refusal> {
    let note_refusal = move |local: &KeyedLimiter, text: &str| {
        if key != Key::NO_VALUE {
            local.note_refusal(key, text, ask.now);
        }
    };
    if limit.units(&ask) > 0 {
        match limit.take(&ask, key, text) {
            Ok(answer) => cx.reserve(answer.inspect_err(|_| note_refusal(local, text))?),
            Err(missed) => {
                let (limit, local, text) = (limit.clone(), local.clone(), SmolStr::new(shortened(text)));
                cx.defer(
                    async move { limit.wait(missed).await.map(Some).inspect_err(|_| note_refusal(&local, &text)) },
                );
            }
        }
    }
    Ok(())
}

impl<S: Selector> Check for LimitCheck<S> {
    #[inline]
    fn check(&self, call: &CallInfo<'_>, cx: &mut CheckContext<'_>) -> Result<Applied, Refusal> {
        self.selector.each_key(call, |key, text| self.meter.take(call, cx, key, text))
    }

    #[inline]
    fn try_check(&self, call: &CallInfo<'_>, cx: &mut CheckContext<'_>) -> Option<Result<(), Refusal>> {
        let (key, text) = self.selector.sole_key(call)?;
        self.meter.try_take(cx, key, text)
    }

    fn undo(&self, reservation: Reservation, _: &mut Holds) {
        self.meter.leave_queue(reservation);
        self.meter.give_back(reservation);
    }

    fn start(&self, reservation: Reservation) {
        self.meter.leave_queue(reservation);
    }

    #[inline]
    fn release(&self, place: Reservation, _: &mut Holds, _: &CallInfo<'_>, _: &Exit) {
        match &self.meter {
            Meter::Shared(Limiter::Concurrency(limit), role) => limit.release(*role),
            meter => meter.give_back(place),
        }
    }

    fn inherit(&mut self, old: &Self, _: bool, now: Nanos) {
        self.meter.inherit(&old.meter, now);
    }

    fn close(&self) {
        match &self.meter {
            Meter::Shared(..) => {}
            Meter::Keyed(limiter) | Meter::Pattern(limiter, _) => limiter.clear(),
            Meter::Cluster(local, limit) => _ = (local.clear(), limit.clear()),
        }
    }

    fn tidy(&self, now: Nanos) {
        if let Meter::Keyed(limiter) | Meter::Cluster(limiter, _) = &self.meter {
            limiter.tidy(now);
        }
        if let Meter::Cluster(_, limit) = &self.meter {
            limit.tidy(now);
        }
    }

    fn keeps(&self, unlisted: &str, now: Nanos) -> bool {
        let key = || Key::NO_VALUE.within(Some(Key::of(unlisted)));
        matches!(&self.meter, Meter::Pattern(limiter, None) if limiter.is_in_use(key(), now))
    }

    fn needs(&self) -> Needs {
        let is_precise = match &self.meter {
            Meter::Shared(limiter, _) => limiter.needs_precise_time(),
            Meter::Keyed(limiter) | Meter::Pattern(limiter, _) => limiter.needs_precise_time(),
            // A lease must not be used after its period has ended.
            Meter::Cluster(..) => true,
        };
        self.selector.needs().and(Needs::timing(if is_precise { Timing::Arrival } else { Timing::Coarse }))
    }

    fn sole_origin(&self) -> Option<Key> {
        self.selector.sole_origin()
    }

    fn covered(&self) -> &[Arc<LoadedRule>] {
        self.selector.covered()
    }

    fn applies_to(&self, call: &CallInfo<'_>) -> bool {
        self.selector.each_key(call, |_, _| Ok(())) == Ok(Applied::Yes)
    }

    fn quotas(&self, call: &CallInfo<'_>, now: Nanos, report: &mut dyn FnMut(Quota)) {
        let _ = self.selector.each_key(call, |key, _| {
            let quota = match &self.meter {
                Meter::Shared(Limiter::Rate(limit), Role::Take) => limit.quota(now),
                Meter::Keyed(limiter) | Meter::Pattern(limiter, _) => {
                    limiter.quota(self.meter.key(call, key), key, now)
                }
                Meter::Shared(..) | Meter::Cluster(..) => None,
            };
            quota.into_iter().for_each(&mut *report);
            Ok(())
        });
    }

    fn most_refused(&self, now: Nanos) -> Vec<(String, u64)> {
        match &self.meter {
            Meter::Shared(..) | Meter::Pattern(_, None) => Vec::new(),
            Meter::Keyed(limiter) | Meter::Cluster(limiter, _) => limiter.most_refused(now, None),
            Meter::Pattern(limiter, resource) => limiter.most_refused(now, *resource),
        }
    }
}
