//! What flow, param flow and gateway rules have in common: each selects keys from a call, and holds them to a limit.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::{meter::Meter, queue::Queue};
use crate::{
    base::{Balance, Exit, Key, Nanos, Origin, Refusal},
    chain::{Applied, CallInfo, Charge, Check, CheckContext, Holds, LoadedRule, Needs, Pin, Reservation, Timing},
    limit::{Ask, Limiter},
    rules::Counts,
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

    /// What the call asks of this rule, given what it asks of any.
    #[inline]
    fn ask(&self, _call: &CallInfo<'_>, ask: Ask) -> Ask {
        ask
    }

    fn counts(&self) -> Counts {
        Counts::Cost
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

#[derive(Clone)]
pub(crate) struct LimitCheck<S> {
    pub(super) selector: S,
    pub(super) meter: Meter,
    pub(super) queue: Option<Arc<Queue>>,
}

impl<S> LimitCheck<S> {
    pub(super) fn new(selector: S, meter: Meter) -> Self {
        Self { selector, meter, queue: None }
    }

    #[inline]
    fn call_next(&self, freed: Reservation) {
        if let Some(queue) = &self.queue {
            queue.call_next(freed.covers().0);
        }
    }
}

impl<S: Selector> Check for LimitCheck<S> {
    #[inline]
    fn check(&self, call: &CallInfo<'_>, cx: &mut CheckContext<'_>) -> Result<Applied, Refusal> {
        self.selector.each_key(call, |value, text| {
            let ask = self.selector.ask(call, cx.ask);
            match &self.queue {
                None => self.meter.take(call, cx, ask, value, text),
                Some(queue) => queue.take(&self.meter, cx, ask, self.meter.key(call, value), text),
            }
        })
    }

    #[inline]
    fn try_check(&self, call: &CallInfo<'_>, cx: &mut CheckContext<'_>) -> Option<Result<(), Refusal>> {
        let (key, text) = self.selector.sole_key(call).filter(|_| self.queue.is_none())?;
        self.meter.try_take(cx, self.selector.ask(call, cx.ask), key, text)
    }

    fn undo(&self, reservation: Reservation, _: &mut Holds) {
        self.meter.leave_queue(reservation);
        self.meter.give_back(reservation);
        self.call_next(reservation);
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
        self.call_next(place);
    }

    fn inherit(&mut self, old: &Self, _: bool, now: Nanos) {
        self.meter.inherit(&old.meter, now);
        if let (Some(new), Some(old)) = (&mut self.queue, &old.queue) {
            *new = new.behind(old);
        }
    }

    fn close(&self) {
        match &self.meter {
            Meter::Shared(..) => {}
            Meter::Keyed(limiter) | Meter::Pattern(limiter, _) => limiter.clear(),
            Meter::Cluster(local, limit) => _ = (local.clear(), limit.clear()),
        }
    }

    fn tidy(&self, now: Nanos) {
        match &self.meter {
            Meter::Shared(..) | Meter::Pattern(..) => {}
            Meter::Keyed(limiter) => limiter.tidy(now),
            Meter::Cluster(local, limit) => _ = (local.tidy(now), limit.tidy(now)),
        }
    }

    fn keeps(&self, unlisted: &str, now: Nanos) -> bool {
        let key = || Key::NO_VALUE.within(Some(Key::of(unlisted)));
        matches!(&self.meter, Meter::Pattern(limiter, None) if limiter.is_in_use(key(), now))
    }

    fn needs(&self) -> Needs {
        let is_precise = match &self.meter {
            Meter::Shared(limiter, _) => limiter.needs_precise_time(),
            Meter::Keyed(limiter) | Meter::Pattern(limiter, _) | Meter::Cluster(limiter, _) => {
                limiter.needs_precise_time()
            }
        };
        let timing = if is_precise { Timing::Arrival } else { Timing::Coarse };
        self.selector.needs().and(Needs { rates: self.counts().is_some().into(), ..Needs::timing(timing) })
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

    fn counts(&self) -> Option<Counts> {
        (!self.meter.is_concurrency()).then(|| self.selector.counts())
    }

    fn charges(&self, call: &CallInfo<'_>, now: Nanos, visit: &mut dyn FnMut(Charge, Option<&str>)) {
        let ask = self.selector.ask(call, Ask::new(now, call.units));
        let _ = self.selector.each_key(call, |value, text| {
            let is_callers = value != Key::NO_VALUE || self.sole_origin().is_some();
            visit(Charge::new(self.meter.key(call, value), &ask), is_callers.then_some(text));
            Ok(())
        });
    }

    fn balance(&self, charge: &Charge, now: Nanos) -> Option<Balance> {
        self.meter.balance(charge, now)
    }

    fn adjust(&self, charge: &Charge, by: i64, now: Nanos, origin: Option<&Origin>) {
        self.meter.adjust(charge, by, now, origin);
    }

    fn pin(&self, charge: &Charge) -> Option<Pin> {
        self.meter.pin(charge)
    }

    fn refresh(&self, charge: &Charge, text: Option<&str>, resets: bool) -> Option<BoxFuture<'static, bool>> {
        self.meter.refresh(charge, text.unwrap_or_default(), resets)
    }

    fn most_refused(&self, now: Nanos) -> Vec<(String, u64)> {
        match &self.meter {
            Meter::Shared(..) | Meter::Pattern(_, None) => Vec::new(),
            Meter::Keyed(limiter) | Meter::Cluster(limiter, _) => limiter.most_refused(now, None),
            Meter::Pattern(limiter, resource) => limiter.most_refused(now, *resource),
        }
    }
}
