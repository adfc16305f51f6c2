//! The ways in which a call ends: handed back, or responded to, completed and released.

use std::thread;

use super::{CallState, Phase};
use crate::{
    base::{Exit, Nanos, Outcome},
    chain::{CallInfo, Check, Holds, Reservation, Timing},
    slots::AnyCheck,
    stats::{Event, Stripe},
};

impl CallState {
    /// Sets the outcome that the call has if it ends now.
    #[inline]
    pub(crate) fn set_outcome(&mut self, outcome: Outcome) {
        if !matches!(self.phase, Phase::Completed { .. }) {
            self.outcome = outcome;
        }
    }

    /// Fixes the response time, for a call whose outcome comes later.
    pub(crate) fn stop_clock(&mut self) {
        self.respond(self.now(), Outcome::Success);
    }

    /// Records the outcome of a call that goes on holding its places.
    pub(crate) fn complete(&mut self) {
        if !matches!(self.phase, Phase::Completed { .. }) {
            let (now, outcome, units) = (self.now(), self.outcome, self.units);
            let exit = Exit { outcome, rt: self.respond(now, outcome) };
            self.phase = Phase::Completed { rt: exit.rt };
            self.count_on_each(now, Event::Complete { exit, units, released: false }, &None);
            self.judge_endpoint(&exit);
            self.each_watcher(|check, reservation, _, call| check.complete(*reservation, call, now, &exit));
            self.notify(|observer| observer.on_exit(&self.info(), &exit));
        }
    }

    /// Ends the call, whatever its phase.
    #[inline]
    pub(in crate::engine) fn finish(&mut self) {
        if self.phase == Phase::Arriving {
            self.hand_back();
            (self.longest_refusal, self.reserved.refused) = (None, None);
        } else {
            self.finish_running();
        }
        if !self.resources.further.is_empty() {
            self.resources.further.clear();
        }
    }

    fn finish_running(&mut self) {
        if thread::panicking() && self.outcome == Outcome::Success {
            self.set_outcome(Outcome::Failure);
        }
        if let Phase::Responded { .. } = self.phase {
            self.complete();
        }
        let (now, outcome, units) = (self.now(), self.outcome, self.units);
        let exit = Exit { outcome, rt: self.response_time(now) };
        if let Phase::Completed { .. } = self.phase {
            self.attempt = None;
            self.count_on_each(now, Event::Release, &None);
            self.each_watcher(|check, reservation, holds, call| check.release(*reservation, holds, call, &exit));
        } else {
            self.count(now, move || Event::Complete { exit, units, released: true }, &None);
            if self.attempt.is_some() {
                self.judge_endpoint(&exit);
                self.attempt = None;
            }
            self.each_watcher(|check, reservation, holds, call| check.exit(*reservation, holds, call, now, &exit));
            self.notify(|observer| observer.on_exit(&self.info(), &exit));
        }
    }

    /// Returns all that was reserved for a call that will not run, last first.
    #[inline(always)] // Otherwise a refusal takes about 10% longer.
    pub(super) fn hand_back(&mut self) {
        while let Some((position, reservation)) = self.reserved.list.pop() {
            self.resources.step(position).check.undo(reservation, &mut self.reserved.holds);
        }
    }

    /// Visits the reservations that a running call has not simply used up, last first.
    #[inline]
    pub(super) fn each_watcher(&mut self, visit: impl Fn(&AnyCheck, &mut Reservation, &mut Holds, &CallInfo<'_>)) {
        if !self.reserved.is_watched {
            return;
        }
        let resources = &self.resources;
        let call = call_info!(self, &resources.own.local.node.name);
        for (position, reservation) in
            self.reserved.list.iter_mut().rev().filter(|(_, reservation)| !reservation.is_quota())
        {
            visit(&resources.step(*position).check, reservation, &mut self.reserved.holds, &call);
        }
    }

    /// The response time, which is fixed now unless it has been.
    fn respond(&mut self, now: Nanos, outcome: Outcome) -> Nanos {
        let rt = self.response_time(now);
        if let Phase::Running { .. } | Phase::Paused { .. } = self.phase {
            let exit = Exit { outcome, rt };
            self.phase = Phase::Responded { rt };
            self.each_watcher(|check, reservation, _, _| check.respond(reservation, now, &exit));
            self.attempt.iter_mut().for_each(|attempt| attempt.respond(&exit));
        }
        rt
    }

    #[inline]
    fn response_time(&self, now: Nanos) -> Nanos {
        let local = self.local();
        match self.phase {
            Phase::Arriving => unreachable!("an entry has started"),
            Phase::Paused { elapsed: rt, .. } | Phase::Responded { rt } | Phase::Completed { rt } => rt,
            Phase::Running { since, is_timed: false } => local.sampler.estimate().unwrap_or(now.saturating_sub(since)),
            Phase::Running { since, is_timed: true } => {
                let rt = if self.timing == Timing::Coarse { local.clock.nanos() } else { now }.saturating_sub(since);
                local.sampler.record(rt);
                rt
            }
        }
    }

    /// Whether it is the usual call of a busy resource: a success that was not timed, and that only statistics hear of.
    #[inline]
    pub(in crate::engine) fn is_usual(&self) -> bool {
        matches!(self.phase, Phase::Running { is_timed: false, .. })
            && self.outcome == Outcome::Success
            && !self.reserved.is_watched
            && self.resources.further.is_empty()
            && !thread::panicking()
    }

    /// Ends such a call in the `stripe`'s current bucket, with no reading of the clock. Returns whether it could.
    #[inline]
    pub(in crate::engine) fn finish_untimed(&mut self, stripe: &Stripe) -> bool {
        let (Phase::Running { since, .. }, Some(rt)) = (self.phase, self.local().sampler.estimate()) else {
            return false;
        };
        let event = Event::Complete { exit: Exit { outcome: Outcome::Success, rt }, units: self.units, released: true };
        stripe.try_record(since, &mut self.resources.own.keys, event)
    }
}
