//! A breaker's states and the moves between them, on one thread.

use std::collections::VecDeque;

use super::BreakerState;
use crate::{
    base::{Exit, MILLISECOND, Nanos, Outcome, SECOND, nanos},
    rules::{DegradeRule, Trip},
};

/// A probe is given back after the time that the breaker stays open, or this if it is longer.
const MIN_PROBE_DEADLINE: Nanos = 10 * SECOND;

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    trip: Trip,
    /// Any call is quicker than this if the breaker watches errors.
    max_rt: Nanos,
    open_for: Nanos,
    min_calls: u64,
    pub(super) interval: Nanos,
    probes: usize,
}

/// What a call's end says about the resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sample {
    Good,
    Bad,
    Nothing,
}

impl Settings {
    pub(super) fn new(rule: &DegradeRule) -> Self {
        let whole_millis = |time| nanos(time).saturating_add(MILLISECOND / 2) / MILLISECOND * MILLISECOND;
        Self {
            trip: rule.trip,
            max_rt: if let Trip::SlowRatio { max_rt, .. } = rule.trip { whole_millis(max_rt) } else { Nanos::MAX },
            open_for: nanos(rule.open_for),
            min_calls: rule.min_calls.into(),
            interval: whole_millis(rule.interval).max(MILLISECOND),
            probes: rule.probes.max(1) as usize,
        }
    }

    #[inline]
    pub(super) fn sample(&self, exit: &Exit) -> Sample {
        match exit.outcome {
            _ if exit.rt > self.max_rt => Sample::Bad,
            Outcome::Cancelled => Sample::Nothing,
            Outcome::Failure if !matches!(self.trip, Trip::SlowRatio { .. }) => Sample::Bad,
            Outcome::Failure | Outcome::Success => Sample::Good,
        }
    }

    fn trips(&self, total: u64, bad: u64) -> bool {
        total >= self.min_calls
            && match self.trip {
                Trip::SlowRatio { ratio, .. } | Trip::ErrorRatio(ratio) => {
                    bad as f64 / total as f64 > ratio || bad == total
                }
                Trip::ErrorCount(count) => bad as f64 > count,
            }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Closed,
    Open {
        retry_at: Nanos,
    },
    /// `running` holds each probe's number and deadline.
    HalfOpen {
        retry_at: Nanos,
        running: Vec<(u64, Nanos)>,
        succeeded: usize,
    },
    ForcedOpen,
    ForcedClosed,
}

impl Phase {
    pub(super) fn state(&self) -> BreakerState {
        match self {
            Self::Closed | Self::ForcedClosed => BreakerState::Closed,
            Self::Open { .. } | Self::ForcedOpen => BreakerState::Open,
            Self::HalfOpen { .. } => BreakerState::HalfOpen,
        }
    }

    pub(super) fn is_forced(&self) -> bool {
        matches!(self, Self::ForcedOpen | Self::ForcedClosed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Change {
    pub(super) from: BreakerState,
    pub(super) to: BreakerState,
    pub(super) forced: bool,
}

/// Which calls may pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Passage {
    All,
    /// The next call may be a probe.
    Probe,
    /// No call passes before `until`. Unless that is `certain`, one may not pass then either, or may sooner.
    None {
        until: Nanos,
        certain: bool,
    },
}

#[derive(Debug, Default)]
pub(super) struct Circuit {
    pub(super) phase: Phase,
    window: u64,
    pub(super) total: u64,
    bad: u64,
    probes_made: u64,
    /// The changes that listeners have not heard of.
    pub(super) changes: VecDeque<Change>,
}

impl Circuit {
    pub(super) fn passage(&self, settings: &Settings) -> Passage {
        match &self.phase {
            Phase::Closed | Phase::ForcedClosed => Passage::All,
            Phase::Open { retry_at } => Passage::None { until: *retry_at, certain: true },
            Phase::HalfOpen { running, succeeded, .. } if running.len() + succeeded < settings.probes => Passage::Probe,
            Phase::HalfOpen { running, .. } => Passage::None {
                until: running.iter().map(|(_, deadline)| *deadline).min().unwrap_or(0),
                certain: false,
            },
            Phase::ForcedOpen => Passage::None { until: Nanos::MAX, certain: false },
        }
    }

    /// Admits a call that starts after `wait`, and returns its number if it is a probe.
    pub(super) fn enter(&mut self, settings: &Settings, now: Nanos, wait: Nanos) -> Result<Option<u64>, Passage> {
        match (self.passage(settings), &self.phase) {
            (Passage::All, _) => return Ok(None),
            (passage @ Passage::None { until, .. }, _) if now < until => return Err(passage),
            (_, &Phase::Open { retry_at }) => {
                self.go(Phase::HalfOpen { retry_at, running: Vec::new(), succeeded: 0 }, false);
            }
            _ => {}
        }
        self.probes_made += 1;
        if let Phase::HalfOpen { running, .. } = &mut self.phase {
            running.retain(|(_, deadline)| now < *deadline);
            running.push((self.probes_made, (now + wait).saturating_add(settings.open_for.max(MIN_PROBE_DEADLINE))));
        }
        Ok(Some(self.probes_made))
    }

    /// Takes back a probe that will never run. If nobody has heard that the breaker was half open, nobody does.
    pub(super) fn withdraw(&mut self, settings: &Settings, now: Nanos, probe: u64) {
        let unheard = self.changes.len();
        self.exit(settings, now, Some(probe), Sample::Nothing);
        if unheard > 0 && self.changes.len() > unheard {
            self.changes.truncate(unheard - 1);
        }
    }

    pub(super) fn exit(&mut self, settings: &Settings, now: Nanos, probe: Option<u64>, sample: Sample) {
        let open = Phase::Open { retry_at: now.saturating_add(settings.open_for) };
        match &mut self.phase {
            Phase::Closed if sample != Sample::Nothing => {
                // A thread whose reading of the clock is a moment old joins the newer window.
                if now / settings.interval > self.window {
                    (self.window, self.total, self.bad) = (now / settings.interval, 0, 0);
                }
                self.total += 1;
                self.bad += u64::from(sample == Sample::Bad);
                if settings.trips(self.total, self.bad) {
                    self.go(open, false);
                }
            }
            Phase::HalfOpen { retry_at, running, succeeded } => {
                // Only a probe decides; a call from before the breaker opened says nothing about now.
                let Some(index) = running.iter().position(|(number, _)| Some(*number) == probe) else { return };
                running.swap_remove(index);
                *succeeded += usize::from(sample == Sample::Good);
                let next = match sample {
                    Sample::Bad => open,
                    Sample::Good if *succeeded >= settings.probes => Phase::Closed,
                    Sample::Nothing if running.is_empty() && *succeeded == 0 => Phase::Open { retry_at: *retry_at },
                    Sample::Good | Sample::Nothing => return,
                };
                self.go(next, false);
            }
            _ => {}
        }
    }

    /// The end of the current window, if no good call before then can open the breaker.
    pub(super) fn safe_until(&self, settings: &Settings) -> Option<Nanos> {
        let safe = self.phase == Phase::Closed && (self.bad == 0 || self.total >= settings.min_calls);
        safe.then(|| (self.window + 1) * settings.interval)
    }

    pub(super) fn go(&mut self, phase: Phase, forced: bool) {
        if phase != self.phase {
            self.changes.push_back(Change { from: self.phase.state(), to: phase.state(), forced });
        }
        (self.phase, self.total, self.bad) = (phase, 0, 0);
    }
}
