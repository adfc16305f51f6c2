//! What an adapter tells the engine of a call while it runs.

use std::sync::Arc;

use super::{CallState, Phase};
use crate::{
    base::{Key, Nanos},
    chain::{Check, Stopwatch},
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

    /// Pauses the call's endpoint, or its resource if that leaves no endpoint in service.
    pub(crate) fn pause_resource(&self, duration: Nanos) {
        if duration > 0 && !self.attempt.as_ref().is_some_and(|attempt| attempt.pause(duration)) {
            self.local().engine.pause(&self.local().node, self.unlisted.as_deref(), duration);
        }
    }
}
