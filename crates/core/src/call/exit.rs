//! The ways in which a call ends: handed back, or completed and released.

use super::{
    admit::Whence,
    record::{Phase, Record, lane_of},
};
use crate::{
    base::{Exit, Nanos, Outcome},
    stats::event,
};

impl Record {
    /// Ends the call, whatever its phase.
    #[inline(always)]
    pub(super) fn finish(&mut self) {
        match self.phase {
            Phase::Running if self.is_plain && !std::thread::panicking() => {
                let now = self.lane().clock.nanos();
                let rt = now.saturating_sub(self.since);
                self.phase = Phase::Over;
                self.count(now, event::Complete { outcome: self.outcome, rt, released: true }, &Whence::Gone);
            }
            Phase::Over if self.also.is_empty() => {}
            _ => self.finish_fully(),
        }
    }

    #[inline(never)]
    fn finish_fully(&mut self) {
        match self.phase {
            Phase::Over => {}
            Phase::Reserving => self.hand_back(),
            Phase::Running | Phase::Responded | Phase::Completed => {
                if self.outcome == Outcome::Success && self.phase != Phase::Completed && std::thread::panicking() {
                    self.outcome = Outcome::Failure;
                }
                self.end(true);
            }
        }
        self.also.clear();
    }

    /// Returns all that was reserved for a call that will not run.
    #[inline(always)]
    pub(super) fn hand_back(&mut self) {
        if !self.also.is_empty() || !self.holds.is_empty() {
            self.hand_back_holds();
        }
        self.phase = Phase::Over;
    }

    #[inline(never)]
    fn hand_back_holds(&mut self) {
        self.members_mut(|member| {
            let lane = lane_of(&member.lane);
            member.holds.for_each(member.since, |step, hold| lane.steps[step].undo(lane, hold, member.units));
            member.holds.clear(|held| held.undo(&lane.steps));
            member.phase = Phase::Over;
        });
    }

    /// Fixes the response time.
    #[inline(always)]
    pub(super) fn respond(&mut self, now: Nanos, outcome: Outcome) {
        if self.phase == Phase::Running {
            (self.phase, self.since) = (Phase::Responded, now.saturating_sub(self.since));
            self.holds.boxed().for_each(|held| held.respond(now, self.since, outcome));
        }
    }

    /// Records the outcome, if that is still to do, and frees the call's slots if `release` is set.
    #[inline(always)]
    pub(super) fn end(&mut self, release: bool) {
        let (now, completes) = (self.lane().clock.nanos(), self.phase != Phase::Completed);
        if !self.also.is_empty() {
            self.end_also(now, release);
        }
        self.end_one(now, release);
        if completes && self.lane().has_listeners {
            self.announce_exit();
        }
    }

    #[inline(never)]
    fn end_also(&mut self, now: Nanos, release: bool) {
        for member in self.also.iter_mut().rev() {
            member.outcome = self.outcome;
            member.end_one(now, release);
        }
    }

    #[inline(always)]
    fn end_one(&mut self, now: Nanos, release: bool) {
        self.respond(now, self.outcome);
        let completes = self.phase == Phase::Responded;
        self.phase = if release { Phase::Over } else { Phase::Completed };
        if completes {
            self.count(
                now,
                event::Complete { outcome: self.outcome, rt: self.since, released: release },
                &Whence::Gone,
            );
        } else {
            self.count(now, event::Release, &Whence::Gone);
        }
        if !self.holds.is_empty() {
            self.end_holds(now, completes, release);
        }
    }

    #[inline(always)]
    fn end_holds(&mut self, now: Nanos, completes: bool, release: bool) {
        let (lane, exit) = (self.lane(), Exit { outcome: self.outcome, rt: self.since });
        self.holds.for_each(now, |step, hold| {
            let step = &lane.steps[step];
            if completes {
                step.complete(lane, hold, now, &exit, self.units);
            }
            if release {
                step.release(lane, hold, self.units);
            }
        });
        if release {
            while let Some(held) = self.holds.pop_boxed() {
                held.exit(&self.lane().steps, &self.info(), &exit);
            }
            self.holds.clear(drop);
        }
    }

    #[inline(never)]
    fn announce_exit(&self) {
        let exit = Exit { outcome: self.outcome, rt: self.since };
        self.lane().engine.listeners.notify(|listener| listener.on_exit(&self.info(), &exit));
    }
}
