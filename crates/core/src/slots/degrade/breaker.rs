//! A circuit that many threads share.
//!
//! While a breaker is closed, a call only reads one word on entry, and a good call adds to its own stripe on exit.
//! A bad call takes the lock and gathers the stripes, so the breaker opens on exactly the call that it should.

use std::sync::{Arc, atomic::Ordering};

use smol_str::SmolStr;

use super::{
    BreakerEvent, BreakerState, OnChange, Pause,
    circuit::{Change, Circuit, Passage, Phase},
    rule_of,
    running::RunningCalls,
    settings::{Sample, Settings},
};
use crate::{
    base::{AtomicU64, Exit, Key, Mutex, Nanos, Outcome, Refusal, SECOND},
    chain::{
        Applied, BreakerCall, CallInfo, Check, CheckContext, Holds, LoadedRule, Needs, Progress, Reservation,
        Stopwatch, Timing,
    },
    limit::{Ask, Leases},
};

const ABANDONED: Nanos = 600 * SECOND;

pub(crate) struct Breaker {
    /// The circuit's [`Passage`] in one word: zero for all calls, else the time until which none passes, odd if that
    /// is uncertain.
    passage: AtomicU64,
    pub(super) pause: Pause,
    /// The good calls that the circuit has not been told of.
    good: Leases,
    /// Only a slow-call breaker has these.
    running: Option<Box<RunningCalls>>,
    pub(super) settings: Settings,
    pub(super) inner: Mutex<Inner>,
    resource: SmolStr,
    /// What finds it among the [unlisted](super::Unlisted), if it is one of those.
    key: Key,
    on_change: OnChange,
}

pub(super) struct Inner {
    pub(super) circuit: Circuit,
    /// It changes if only its `id` does.
    pub(super) rule: Arc<LoadedRule>,
    /// Whether some thread is telling listeners of the changes. Only one does, so that they hear them in order.
    announcing: bool,
}

impl Check for Arc<Breaker> {
    fn check(&self, _: &CallInfo<'_>, cx: &mut CheckContext<'_>) -> Result<Applied, Refusal> {
        let Some(Ask { now, wait, .. }) = cx.owed(cx.ask, Key::NO_VALUE) else { return Ok(Applied::Yes) };
        if let Some(running) = self.running.as_ref().filter(|running| running.is_due(now)) {
            self.count_overdue(running, now);
        }
        if let Some(answer) = self.try_enter(now, wait, cx) {
            return answer.map(|()| Applied::Yes);
        }
        match self.update(|circuit| circuit.enter(&self.settings, now, wait)) {
            Ok(is_probe) => cx.reserve(Reservation::Breaker(self.call(now + wait, is_probe))),
            Err(Passage::None { until, certain: true }) => return Err(Refusal::until(Some(until), now)),
            Err(_) => return Err(Refusal::default()),
        }
        Ok(Applied::Yes)
    }

    #[inline]
    fn try_check(&self, _: &CallInfo<'_>, cx: &mut CheckContext<'_>) -> Option<Result<(), Refusal>> {
        let Ask { now, wait, .. } = cx.ask;
        if self.running.as_ref().is_some_and(|running| running.is_due(now)) {
            None
        } else {
            self.try_enter(now, wait, cx)
        }
    }

    fn undo(&self, reservation: Reservation, _: &mut Holds) {
        if let Reservation::Breaker(probe @ BreakerCall { is_probe: true, .. }) = &reservation {
            self.update(|circuit| circuit.withdraw(&self.settings, probe));
            self.announce();
        }
    }

    fn start(&self, reservation: Reservation) {
        if let Reservation::Breaker(BreakerCall { is_probe: true, .. }) = reservation {
            self.announce();
        }
    }

    fn time(&self, reservation: &mut Reservation, stopwatch: Stopwatch) {
        let (Some(running), Reservation::Breaker(call)) = (&self.running, reservation) else { return };
        running.remove(call);
        match stopwatch {
            _ if call.progress != Progress::Unlisted => {}
            Stopwatch::Running { since } => running.add(call, since),
            Stopwatch::Paused => {}
            Stopwatch::Unreliable => call.progress = Progress::Excused,
        }
    }

    fn respond(&self, reservation: &mut Reservation, now: Nanos, exit: &Exit) {
        let Reservation::Breaker(call) = reservation else { return };
        if let Some(running) = &self.running {
            // A slow-call breaker needs nothing but the response time.
            running.remove(call);
            if call.progress != Progress::Judged {
                self.judge(now, call, self.settings.sample(exit));
            }
        } else if call.is_probe && exit.outcome == Outcome::Success {
            self.update(|circuit| circuit.respond(&self.settings, now, call));
            self.announce();
        }
    }

    #[inline]
    fn complete(&self, reservation: Reservation, _: &CallInfo<'_>, now: Nanos, exit: &Exit) {
        if let (None, Reservation::Breaker(call)) = (&self.running, &reservation) {
            self.judge(now, call, self.settings.sample(exit));
        }
    }

    /// A probe that ends at its head is judged once.
    #[inline]
    fn exit(&self, mut reservation: Reservation, _: &mut Holds, call: &CallInfo<'_>, now: Nanos, exit: &Exit) {
        match self.running {
            Some(_) => self.respond(&mut reservation, now, exit),
            None => self.complete(reservation, call, now, exit),
        }
    }

    fn inherit(&mut self, old: &Self, _: bool, _: Nanos) {
        let mut inner = old.inner.lock();
        if self.settings == old.settings {
            inner.rule = self.inner.lock().rule.clone();
            *self = old.clone();
        } else if inner.circuit.phase.is_forced() {
            // Editing a rule does not overrule the operator who forced its breaker.
            self.update(|circuit| circuit.go(inner.circuit.phase.clone(), true));
        }
    }

    fn needs(&self) -> Needs {
        Needs::timing(if self.running.is_some() { Timing::Response } else { Timing::Coarse })
    }
}

impl Breaker {
    pub(super) fn new(
        resource: SmolStr,
        key: Key,
        pause: Pause,
        rule: &Arc<LoadedRule>,
        on_change: &OnChange,
    ) -> Arc<Self> {
        let settings = Settings::new(rule_of(rule));
        Arc::new(Self {
            passage: AtomicU64::new(0),
            pause,
            good: Leases::default(),
            running: (!settings.counts_failures).then(|| Box::new(RunningCalls::new(settings.max_rt))),
            settings,
            inner: Mutex::new(Inner { circuit: Circuit::default(), rule: rule.clone(), announcing: false }),
            resource,
            key,
            on_change: on_change.clone(),
        })
    }

    /// Answers without the lock, unless the call may be a probe.
    #[inline]
    fn try_enter(&self, now: Nanos, wait: Nanos, cx: &mut CheckContext<'_>) -> Option<Result<(), Refusal>> {
        let (passage, paused_until) = (self.passage.load(Ordering::Acquire), self.pause.until());
        if passage == 0 && now >= paused_until {
            cx.reserve(Reservation::Breaker(self.call(now + wait, false)));
            return Some(Ok(()));
        }
        let retry_at = (passage & 1 == 0).then_some(passage);
        if paused_until > now.max(retry_at.unwrap_or(0)) {
            let reason = Some("the upstream has asked for a pause");
            return Some(Err(Refusal { reason, ..Refusal::until(Some(paused_until), now) }));
        }
        (now < passage & !1).then(|| Err(Refusal::until(retry_at, now)))
    }

    #[inline]
    fn call(&self, start: Nanos, is_probe: bool) -> BreakerCall {
        let progress = if self.running.is_some() { Progress::Unlisted } else { Progress::Untimed };
        BreakerCall { key: self.key, progress, ..BreakerCall::new(start, is_probe) }
    }

    #[inline]
    fn judge(&self, now: Nanos, call: &BreakerCall, sample: Sample) {
        if sample != Sample::Good || call.is_probe || !self.good.deposit(now, Nanos::MAX, 1) {
            self.judge_locked(now, call, sample);
        }
    }

    #[cold]
    fn judge_locked(&self, now: Nanos, call: &BreakerCall, sample: Sample) {
        let sample = if call.progress == Progress::Excused && sample == Sample::Bad { Sample::Nothing } else { sample };
        let changed = self.update(|circuit| {
            let safe = sample == Sample::Good && circuit.safe_until(&self.settings).is_some_and(|until| now < until);
            if !safe {
                circuit.add_good(self.good.recall());
            }
            circuit.judge(&self.settings, now, call, sample);
            if let Some(until) = circuit.safe_until(&self.settings).filter(|_| sample == Sample::Good) {
                circuit.add_good(self.good.open(until, 0));
            }
            !circuit.changes.is_empty()
        });
        if changed {
            self.announce();
        }
    }

    #[cold]
    fn count_overdue(&self, running: &RunningCalls, now: Nanos) {
        self.update(|circuit| {
            running.take_overdue(now, |start, is_probe| {
                circuit.add_good(self.good.recall());
                circuit.judge(&self.settings, now, &BreakerCall::new(start, is_probe), Sample::Bad);
            });
        });
        self.announce();
    }

    /// An operator's word ends a pause too.
    pub(super) fn force(&self, phase: Phase) {
        self.update(|circuit| {
            self.good.recall();
            self.pause.end();
            circuit.go(phase, true);
        });
        self.announce();
    }

    /// The breaker's rule is gone, so it refuses nothing from now on.
    pub(super) fn retire(&self) {
        self.update(|circuit| {
            if circuit.phase.state() != BreakerState::Closed {
                circuit.go(Phase::Closed, false);
            }
            circuit.phase = Phase::ForcedClosed;
        });
        self.announce();
    }

    /// Whether little would be lost with it: it is not forced or paused, and is closed or has long had no probe.
    pub(super) fn is_at_rest(&self, now: Nanos) -> bool {
        let circuit = &self.inner.lock().circuit;
        let is_free = match circuit.phase {
            Phase::Closed => {
                circuit.failing_until(&self.settings).is_none_or(|end| now.saturating_sub(end) >= ABANDONED)
            }
            Phase::Open { retry_at } | Phase::HalfOpen { retry_at, .. } => now.saturating_sub(retry_at) >= ABANDONED,
            Phase::ForcedOpen | Phase::ForcedClosed => false,
        };
        is_free && now >= self.pause.until()
    }

    fn update<R>(&self, change: impl FnOnce(&mut Circuit) -> R) -> R {
        let circuit = &mut self.inner.lock().circuit;
        let result = change(circuit);
        let passage = match circuit.passage(&self.settings) {
            Passage::All => 0,
            Passage::Probe => 1,
            Passage::None { until, certain } => until.max(2) & !1 | u64::from(!certain),
        };
        // Every call reads this word, so it is written only when it changes.
        if self.passage.load(Ordering::Relaxed) != passage {
            self.passage.store(passage, Ordering::Release);
        }
        result
    }

    /// Tells listeners of the changes so far, with no lock held.
    pub(super) fn announce(&self) {
        let mut inner = self.inner.lock();
        if std::mem::replace(&mut inner.announcing, true) {
            return;
        }
        while let Some(Change { from, to, forced }) = inner.circuit.changes.pop_front() {
            let loaded = inner.rule.clone();
            drop(inner);
            let event = BreakerEvent { resource: &self.resource, rule: rule_of(&loaded), from, to, forced };
            event.write_log();
            (self.on_change)(&event);
            inner = self.inner.lock();
        }
        inner.announcing = false;
    }
}
