//! The ways in which a call ends: handed back, or responded to, completed and released.

use super::{CallState, Phase};
use crate::{
    base::{Exit, Nanos, Outcome},
    chain::{Check, Reservation, Step, Timing},
    slots::AnyCheck,
    stats::Event,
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
            let exit = self.record_outcome(false);
            self.notify(|observer| observer.on_exit(&self.info(), &exit));
        }
    }

    /// Ends the call, whatever its phase.
    #[inline]
    pub(super) fn finish(&mut self) {
        match self.phase {
            Phase::Arriving => self.hand_back(),
            Phase::Running { .. } | Phase::Responded { .. } => {
                if self.outcome == Outcome::Success && std::thread::panicking() {
                    self.outcome = Outcome::Failure;
                }
                let exit = self.record_outcome(true);
                self.release(&exit);
                self.notify(|observer| observer.on_exit(&self.info(), &exit));
            }
            Phase::Completed { rt } => {
                self.count(self.now(), Event::Release, &|_| None);
                self.release(&Exit { outcome: self.outcome, rt });
            }
        }
    }

    /// Returns all that was reserved for a call that will not run, last first.
    #[inline]
    pub(super) fn hand_back(&mut self) {
        while let Some((position, reservation)) = self.reservations.pop() {
            self.step(position).check.undo(reservation);
        }
    }

    /// Visits the reservations that a running call has not simply used up.
    #[inline]
    pub(super) fn each_held(&self, visit: impl Fn(&Step<AnyCheck>, &Reservation)) {
        let held = self.reservations.iter().filter(|(_, reservation)| !reservation.is_quota());
        held.for_each(|(position, reservation)| visit(self.step(*position), reservation));
    }

    /// The response time, which is fixed now unless it has been.
    #[inline]
    fn respond(&mut self, now: Nanos, outcome: Outcome) -> Nanos {
        let local = self.local();
        let rt = match self.phase {
            Phase::Arriving => unreachable!("an entry has started"),
            Phase::Responded { rt } | Phase::Completed { rt } => return rt,
            Phase::Running { since, is_timed: false } => local.sampler.estimate(now.saturating_sub(since)),
            Phase::Running { since, is_timed: true } => {
                let rt = if self.timing == Timing::Coarse { local.clock.nanos() } else { now }.saturating_sub(since);
                local.sampler.record(rt);
                rt
            }
        };
        self.phase = Phase::Responded { rt };
        self.each_held(|step, reservation| step.check.respond(reservation, now, &Exit { outcome, rt }));
        rt
    }

    #[inline]
    fn record_outcome(&mut self, released: bool) -> Exit {
        let (now, outcome) = (self.now(), self.outcome);
        let exit = Exit { outcome, rt: self.respond(now, outcome) };
        self.phase = Phase::Completed { rt: exit.rt };
        self.count(now, Event::Complete { exit, units: self.units, released }, &|_| None);
        self.each_held(|step, reservation| step.check.complete(reservation, &self.info(), now, &exit));
        exit
    }

    #[inline]
    fn release(&mut self, exit: &Exit) {
        while let Some((position, reservation)) = self.reservations.pop() {
            if !reservation.is_quota() {
                self.step(position).check.release(reservation, &self.info(), exit);
            }
        }
    }
}
