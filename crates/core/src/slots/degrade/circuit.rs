//! A breaker's states and the moves between them, on one thread.

use std::collections::VecDeque;

use super::{
    BreakerState,
    settings::{Sample, Settings},
};
use crate::{
    base::{Nanos, SECOND},
    chain::{BreakerCall, Progress},
};

/// A bad call that has run this long, and since before the breaker closed, is left over from the outage.
const LEFT_OVER: Nanos = 10 * SECOND;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Closed,
    Open {
        retry_at: Nanos,
    },
    /// `running` holds the start of each probe that has a place. Those past their deadline may still be running.
    HalfOpen {
        retry_at: Nanos,
        running: Vec<Nanos>,
        succeeded: u32,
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
    total: u64,
    bad: u64,
    /// The bad calls since the last good one, and when the first of them ended.
    run_calls: u32,
    run_start: Nanos,
    /// The start of the probe that last closed the breaker.
    pub(super) closed_by: Nanos,
    /// Only the head of that probe's response has been seen, and no call has ended well since.
    is_unproven: bool,
    /// The changes that listeners have not heard of.
    pub(super) changes: VecDeque<Change>,
}

impl Circuit {
    pub(super) fn passage(&self, settings: &Settings) -> Passage {
        match &self.phase {
            Phase::Closed | Phase::ForcedClosed => Passage::All,
            Phase::Open { retry_at } => Passage::None { until: *retry_at, certain: true },
            Phase::HalfOpen { running, succeeded, .. } => match running.iter().min() {
                Some(first) if running.len() as u32 + succeeded >= settings.probes => {
                    Passage::None { until: settings.probe_deadline(*first), certain: false }
                }
                _ => Passage::Probe,
            },
            Phase::ForcedOpen => Passage::None { until: Nanos::MAX, certain: false },
        }
    }

    /// Admits a call that starts after `wait`, and says whether it is a probe.
    pub(super) fn enter(&mut self, settings: &Settings, now: Nanos, wait: Nanos) -> Result<bool, Passage> {
        if let Phase::HalfOpen { running, .. } = &mut self.phase {
            running.retain(|start| now < settings.probe_deadline(*start));
        }
        match self.passage(settings) {
            Passage::All => return Ok(false),
            passage @ Passage::None { until, .. } if now < until => return Err(passage),
            Passage::None { .. } | Passage::Probe => self.half_open(),
        }
        if let Phase::HalfOpen { running, .. } = &mut self.phase {
            running.push(now + wait);
        }
        Ok(true)
    }

    fn half_open(&mut self) {
        if let Phase::Open { retry_at } = self.phase {
            self.go(Phase::HalfOpen { retry_at, running: Vec::new(), succeeded: 0 }, false);
        }
    }

    /// Takes back a probe that will never run. If nobody has heard that the breaker was half open, nobody does.
    pub(super) fn withdraw(&mut self, settings: &Settings, probe: &BreakerCall) {
        let unheard = self.changes.len();
        self.judge(settings, 0, probe, Sample::Nothing);
        if unheard > 0 && self.changes.len() > unheard {
            self.changes.truncate(unheard - 1);
        }
    }

    /// Judges a probe by the healthy head of its response, since its body may stream for hours.
    pub(super) fn respond(&mut self, settings: &Settings, now: Nanos, probe: &mut BreakerCall) {
        let was_closed = self.phase == Phase::Closed;
        self.judge(settings, now, probe, Sample::Good);
        self.is_unproven = !was_closed && self.phase == Phase::Closed;
        probe.progress = Progress::Judged;
    }

    /// Takes in what a call has shown.
    pub(super) fn judge(&mut self, settings: &Settings, now: Nanos, call: &BreakerCall, sample: Sample) {
        // Of a call that its head has decided, only a failure is news.
        if call.progress == Progress::Judged && sample != Sample::Bad {
            self.is_unproven &= sample != Sample::Good;
            return;
        }
        let is_left_over = call.start < self.closed_by && now.saturating_sub(call.start) > LEFT_OVER;
        let opens = match self.phase {
            Phase::Closed if self.is_unproven && call.progress == Progress::Judged => true,
            Phase::Closed if sample == Sample::Bad && is_left_over => false,
            Phase::Closed => self.count(settings, now, sample),
            // Only a probe decides, however late. A call from before the breaker opened says nothing about now.
            Phase::Open { retry_at } | Phase::HalfOpen { retry_at, .. } if call.is_probe && call.start >= retry_at => {
                self.end_probe(settings, call.start, sample);
                sample == Sample::Bad
            }
            _ => false,
        };
        if opens {
            self.go(Phase::Open { retry_at: now.saturating_add(settings.open_for) }, false);
        }
    }

    /// Counts a call while the breaker is closed, and says whether it is to open.
    fn count(&mut self, settings: &Settings, now: Nanos, sample: Sample) -> bool {
        // A thread whose reading of the clock is a moment old joins the newer window.
        if now / settings.interval > self.window {
            (self.window, self.total, self.bad) = (now / settings.interval, 0, 0);
        }
        match sample {
            Sample::Nothing => return false,
            Sample::Good => self.add_good(1),
            Sample::Bad => {
                self.run_start = if self.run_calls == 0 { now } else { self.run_start };
                (self.total, self.bad, self.run_calls) =
                    (self.total + 1, self.bad + 1, self.run_calls.saturating_add(1));
            }
        }
        let is_long_run =
            self.run_calls >= settings.run_calls.max(1) && now.saturating_sub(self.run_start) >= settings.run_length;
        is_long_run || settings.window_trips(self.total, self.bad)
    }

    pub(super) fn add_good(&mut self, calls: u64) {
        if calls > 0 {
            (self.total, self.run_calls, self.is_unproven) = (self.total + calls, 0, false);
        }
    }

    fn end_probe(&mut self, settings: &Settings, start: Nanos, sample: Sample) {
        if sample != Sample::Nothing {
            self.half_open();
        }
        let Phase::HalfOpen { retry_at, running, succeeded } = &mut self.phase else { return };
        running.iter().position(|other| *other == start).map(|index| running.swap_remove(index));
        *succeeded += u32::from(sample == Sample::Good);
        if *succeeded >= settings.probes {
            self.closed_by = start;
            self.go(Phase::Closed, false);
        } else if sample == Sample::Nothing && running.is_empty() && *succeeded == 0 {
            let retry_at = *retry_at;
            self.go(Phase::Open { retry_at }, false);
        }
    }

    /// The end of the last call's window, if that call was bad.
    pub(super) fn failing_until(&self, settings: &Settings) -> Option<Nanos> {
        (self.run_calls > 0).then(|| (self.window + 1) * settings.interval)
    }

    /// The end of the current window, if no good call before then can open the breaker.
    pub(super) fn safe_until(&self, settings: &Settings) -> Option<Nanos> {
        let safe = self.phase == Phase::Closed && (self.bad == 0 || self.total >= settings.min_calls.into());
        safe.then(|| (self.window + 1) * settings.interval)
    }

    pub(super) fn go(&mut self, phase: Phase, forced: bool) {
        if phase != self.phase {
            self.changes.push_back(Change { from: self.phase.state(), to: phase.state(), forced });
        }
        (self.phase, self.total, self.bad, self.run_calls, self.is_unproven) = (phase, 0, 0, 0, false);
    }
}
