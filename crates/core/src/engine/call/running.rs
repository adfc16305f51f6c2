//! What an adapter tells the engine of a call while it runs.

use std::sync::Arc;

use super::{CallState, Phase};
use crate::{
    base::{Exit, Key, Nanos},
    chain::{BreakerCall, Check, Progress, Reservation, Stopwatch, Timing},
    slots::Pool,
};

impl CallState {
    /// The response time so far.
    pub(crate) fn elapsed(&self) -> Nanos {
        match self.phase {
            Phase::Arriving => 0,
            Phase::Running { since, .. } => self.local().clock.nanos().saturating_sub(since),
            Phase::Paused { elapsed: rt, .. } | Phase::Responded { rt } | Phase::Completed { rt } => rt,
        }
    }

    pub(crate) fn pause_clock(&mut self) {
        if let Phase::Running { is_timed, .. } = self.phase {
            self.phase = Phase::Paused { elapsed: self.elapsed(), is_timed };
            self.time(Stopwatch::Paused);
        }
    }

    pub(crate) fn resume_clock(&mut self) {
        if let Phase::Paused { elapsed, is_timed } = self.phase {
            let since = self.local().clock.nanos().saturating_sub(elapsed);
            self.phase = Phase::Running { since, is_timed };
            self.time(Stopwatch::Running { since });
        }
    }

    pub(crate) fn excuse_slowness(&mut self) {
        if let Phase::Running { .. } | Phase::Paused { .. } = self.phase {
            self.time(Stopwatch::Unreliable);
        }
    }

    /// The time, if the call's polls are to be timed.
    #[inline]
    pub(crate) fn begin_poll(&mut self) -> Option<Nanos> {
        (self.timing == Timing::Response && self.busy().is_some()).then(|| self.local().clock.nanos())
    }

    #[cold]
    pub(crate) fn end_poll(&mut self, since: Nanos) {
        let elapsed = self.local().clock.nanos().saturating_sub(since).max(1);
        self.busy().into_iter().for_each(|busy| *busy += elapsed as f32);
    }

    /// Frees the call's slots under adaptive limits, because an inner one has taken over bounding its work.
    pub(crate) fn free_permits(&mut self) {
        self.each_watcher(|check, reservation, holds, _| {
            if let Reservation::Permit(_) = reservation {
                check.undo(std::mem::replace(reservation, Reservation::Watch), holds);
            }
        });
    }

    fn busy(&mut self) -> Option<&mut f32> {
        self.reserved.list.iter_mut().find_map(|(_, reservation)| match reservation {
            Reservation::Permit(ticket) => ticket.busy.as_mut(),
            _ => None,
        })
    }

    fn time(&mut self, stopwatch: Stopwatch) {
        self.each_watcher(|check, reservation, _, _| check.time(reservation, stopwatch));
    }

    /// Has `pool` judge the endpoint `key`, or else one that it chooses, by this call. Returns the endpoint's name.
    pub(crate) fn send_to(&mut self, pool: &Arc<Pool>, key: Option<Key>) -> Option<Arc<str>> {
        let now = self.local().clock.nanos();
        let (attempt, name) = pool.start(key, now)?;
        // An endpoint is judged by the call's own response time, and never by a sample.
        if let Phase::Running { is_timed: false, .. } = self.phase {
            self.phase = Phase::Running { since: now, is_timed: true };
        }
        (self.attempt, self.reserved.is_watched) = (Some(Box::new(attempt)), true);
        Some(name)
    }

    /// Tells the call's endpoint how it has ended. The resource's breakers pass over a failure that is that one's
    /// alone.
    #[cold]
    pub(super) fn judge_endpoint(&mut self, exit: &Exit) {
        if self.attempt.as_mut().is_some_and(|attempt| attempt.complete(exit)) {
            for (_, reservation) in &mut self.reserved.list {
                if let Reservation::Breaker(call @ BreakerCall { progress: Progress::Untimed, .. }) = reservation {
                    call.progress = Progress::Excused;
                }
            }
        }
    }

    /// Pauses the call's endpoint, and its resource for as long as that leaves it no endpoint.
    pub(crate) fn pause_resource(&mut self, duration: Nanos) {
        let duration =
            self.attempt.as_mut().filter(|_| duration > 0).map_or(duration, |attempt| attempt.pause(duration));
        if duration > 0 {
            self.local().engine.pause(&self.local().node, self.resources.own.unlisted.as_deref(), duration);
        }
    }
}
