//! Where the state of a limit is, and what can be done with it wherever that is.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use smol_str::SmolStr;

use crate::{
    base::{Balance, Key, Nanos, Origin, Refusal, shortened},
    chain::{CallInfo, Charge, CheckContext, LoadedRule, Pin, Reservation, RuleState},
    cluster::ClusterLimit,
    limit::{Ask, Denial, Grant, KeyedLimiter, Limiter, Role},
};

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

/// A meter's answer to a call.
pub(super) enum Answer {
    /// With the call's whole wait.
    Now(Result<(Reservation, Nanos), Refusal>),
    Later(BoxFuture<'static, Result<Option<Reservation>, Refusal>>),
}

impl Answer {
    pub(super) async fn wait(self) -> Result<Option<Reservation>, Refusal> {
        match self {
            Self::Now(answer) => answer.map(|(reservation, _)| Some(reservation)),
            Self::Later(answer) => answer.await,
        }
    }
}

impl Meter {
    /// A pattern's meter on `resource`, which is `None` for an overflow node.
    pub(super) fn of_pattern(loaded: &LoadedRule, resource: Option<&str>) -> Option<Self> {
        let RuleState::Pattern(limiter) = &loaded.state else { return None };
        Some(Self::Pattern(limiter.clone(), resource.map(Key::of)))
    }

    /// The key under which the state of `value` is kept.
    #[inline]
    pub(super) fn key(&self, call: &CallInfo<'_>, value: Key) -> Key {
        match self {
            Self::Pattern(_, resource) => value.within(resource.or_else(|| call.unlisted.map(Key::of))),
            _ => value,
        }
    }

    /// The value that `key` is for, as far as that can be told. `within` is its own inverse.
    fn value(&self, key: Key) -> Key {
        if let Self::Pattern(_, resource) = self { key.within(*resource) } else { key }
    }

    #[inline]
    fn fleet(&self) -> Option<&Arc<ClusterLimit>> {
        if let Self::Cluster(_, limit) = self { limit.is_shared().then_some(limit) } else { None }
    }

    /// Whether a call gives back what it took when it ends.
    #[inline]
    pub(super) fn is_concurrency(&self) -> bool {
        match self {
            Self::Shared(limiter, _) => limiter.is_concurrency(),
            Self::Keyed(limiter) | Self::Pattern(limiter, _) | Self::Cluster(limiter, _) => limiter.is_concurrency(),
        }
    }

    /// `text` is what `value` stands for.
    #[inline]
    pub(super) fn take(
        &self,
        call: &CallInfo<'_>,
        cx: &mut CheckContext<'_>,
        ask: Ask,
        value: Key,
        text: &str,
    ) -> Result<(), Refusal> {
        let key = self.key(call, value);
        let Some(ask) = cx.owed(ask, key) else { return Ok(()) };
        if cx.is_queued && self.is_concurrency() {
            let (this, text) = (self.clone(), SmolStr::new(text));
            cx.defer(Some(Charge::new(key, &ask)), async move { this.answer(ask, key, value, &text).wait().await });
            return Ok(());
        }
        match self.answer(ask, key, value, text) {
            Answer::Now(answer) => accept(cx, &ask, key, answer)?,
            Answer::Later(answer) => cx.defer(Some(Charge::new(key, &ask)), answer),
        }
        Ok(())
    }

    #[inline]
    pub(super) fn answer(&self, ask: Ask, key: Key, value: Key, text: &str) -> Answer {
        let grant = match self {
            Self::Shared(limiter, role) => limiter.take(&ask, *role),
            Self::Cluster(local, limit) if limit.is_shared() => return ask_fleet(limit, local, ask, key, text),
            Self::Keyed(limiter) | Self::Pattern(limiter, _) | Self::Cluster(limiter, _) => {
                limiter.take_as(key, value, text, &ask)
            }
        };
        Answer::Now(self.reservation(&ask, key, grant))
    }

    #[inline(always)] // Otherwise an admitted call takes about 50% longer.
    pub(super) fn try_take(
        &self,
        cx: &mut CheckContext<'_>,
        ask: Ask,
        key: Key,
        text: &str,
    ) -> Option<Result<(), Refusal>> {
        let grant = match self {
            Self::Shared(limiter, role) => limiter.try_take(&ask, *role)?,
            // A prioritized call may be given a wait for the next bucket.
            Self::Keyed(limiter) if !ask.prioritized && !matches!(limiter, KeyedLimiter::Pace(_)) => {
                limiter.take(key, text, &{ ask })
            }
            Self::Cluster(_, limit) => limit.take_from_block(&ask, key).then(|| Ok(Grant::at_once(&ask)))?,
            Self::Keyed(_) | Self::Pattern(..) => return None,
        };
        Some(accept(cx, &ask, key, self.reservation(&ask, key, grant)))
    }

    #[inline]
    fn reservation(&self, ask: &Ask, key: Key, grant: Result<Grant, Denial>) -> Result<(Reservation, Nanos), Refusal> {
        let Grant { wait, at, queued } = grant.map_err(|denial| denial.at(ask.now))?;
        let is_place = self.is_concurrency() && !matches!(self, Self::Shared(_, Role::Peek));
        Ok((
            if is_place {
                Reservation::Place { key, queued }
            } else {
                Reservation::Quota(Charge { at, ..Charge::new(key, ask) })
            },
            wait,
        ))
    }

    #[inline]
    pub(super) fn give_back(&self, reservation: Reservation) {
        let charge = match reservation {
            Reservation::Quota(charge) => charge,
            Reservation::Place { key, .. } | Reservation::Slot { key } => Charge::new(key, &Ask::new(0, 1)),
            _ => unreachable!("a meter gets its own reservation back"),
        };
        match self {
            Self::Shared(limiter, role) => limiter.give_back(charge.units, charge.at, *role),
            Self::Cluster(_, limit) if limit.is_shared() && !matches!(reservation, Reservation::Place { .. }) => {
                limit.adjust(&charge, -i64::from(charge.units), None);
            }
            Self::Keyed(limiter) | Self::Pattern(limiter, _) | Self::Cluster(limiter, _) => {
                limiter.give_back(charge.key, self.value(charge.key), &charge.ask(charge.at));
            }
        }
    }

    pub(super) fn adjust(&self, charge: &Charge, by: i64, now: Nanos, origin: Option<&Origin>) {
        match self {
            Self::Shared(_, Role::Peek) => {}
            Self::Shared(limiter, _) => limiter.adjust(by, charge.at, now),
            _ if let Some(limit) = self.fleet() => limit.adjust(charge, by, origin),
            Self::Keyed(limiter) | Self::Pattern(limiter, _) | Self::Cluster(limiter, _) => {
                limiter.adjust(charge.key, self.value(charge.key), &charge.ask(now), by, charge.at);
            }
        }
    }

    pub(super) fn balance(&self, charge: &Charge, now: Nanos) -> Option<Balance> {
        Some(match self {
            Self::Shared(_, Role::Peek | Role::Count) => return None,
            Self::Shared(limiter, Role::Take) => limiter.balance(&charge.ask(now)),
            _ if let Some(limit) = self.fleet() => limit.balance(charge),
            Self::Keyed(limiter) | Self::Pattern(limiter, _) | Self::Cluster(limiter, _) => {
                limiter.balance(charge.key, self.value(charge.key), &charge.ask(now))
            }
        })
    }

    pub(super) fn pin(&self, charge: &Charge) -> Option<Pin> {
        self.fleet()?.pin(charge.key)
    }

    /// See [`Check::refresh`](crate::chain::Check::refresh).
    pub(super) fn refresh(&self, charge: &Charge, text: &str, resets: bool) -> Option<BoxFuture<'static, bool>> {
        match self {
            _ if let Some(limit) = self.fleet() => return Some(limit.refresh(charge, text, resets).boxed()),
            Self::Shared(limiter, Role::Take) if resets => limiter.reset(),
            Self::Keyed(limiter) | Self::Pattern(limiter, _) | Self::Cluster(limiter, _) if resets => {
                limiter.reset(charge.key)
            }
            _ => {}
        }
        None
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
            // A limit on all callers, or on one, has gained its first tier or lost its last.
            (new @ Self::Keyed(_), Self::Shared(..)) | (new @ Self::Shared(..), Self::Keyed(_))
                if !old.is_concurrency() =>
            {
                let charge = Charge::new(Key::NO_VALUE, &Ask::new(now, 0));
                let [has, had] =
                    [&*new, old].map(|meter| meter.balance(&charge, now).map_or(0, |balance| balance.used));
                new.adjust(&charge, had.saturating_sub(has).min(u32::MAX.into()).cast_signed(), now, None);
            }
            _ => {}
        }
    }

    /// The call has started, or never will.
    #[inline]
    pub(super) fn leave_queue(&self, reservation: Reservation) {
        if let (Self::Shared(limiter, _), Reservation::Place { queued: true, .. }) = (self, reservation) {
            limiter.leave_queue();
        }
    }
}

#[inline]
pub(super) fn accept(
    cx: &mut CheckContext<'_>,
    ask: &Ask,
    key: Key,
    answer: Result<(Reservation, Nanos), Refusal>,
) -> Result<(), Refusal> {
    let (reservation, wait) = answer.inspect_err(|_| cx.reserved.refused = Some(Charge::new(key, ask)))?;
    cx.ask.wait = wait;
    cx.reserve(reservation);
    Ok(())
}

#[inline]
fn ask_fleet(limit: &Arc<ClusterLimit>, local: &KeyedLimiter, ask: Ask, key: Key, text: &str) -> Answer {
    let note_refusal = move |local: &KeyedLimiter, text: &str| {
        if key != Key::NO_VALUE {
            local.note_refusal(key, text, ask.now);
        }
    };
    match limit.take(&ask, key, text) {
        Ok(answer) => {
            Answer::Now(answer.map(|reservation| (reservation, ask.wait)).inspect_err(|_| note_refusal(local, text)))
        }
        Err(missed) => {
            let (limit, local, text) = (limit.clone(), local.clone(), SmolStr::new(shortened(text)));
            Answer::Later(Box::pin(async move {
                limit.wait(missed).await.map(Some).inspect_err(|_| note_refusal(&local, &text))
            }))
        }
    }
}
