//! The degrade slot: circuit breakers.
//!
//! While a breaker is closed, a call only reads one word on entry, and a good call adds to its own stripe on exit.
//! A bad call takes the lock and gathers the stripes, so the breaker opens on exactly the call that it should.

mod circuit;
mod handle;

use std::sync::{Arc, atomic::Ordering};

use smol_str::SmolStr;

use self::circuit::{Change, Circuit, Passage, Phase, Sample, Settings};
pub use self::handle::{BreakerEvent, BreakerState, CircuitBreaker};
use super::{AnyCheck, Environment, Stage};
use crate::{
    base::{AtomicU64, Exit, Key, Mutex, Nanos, Refusal},
    chain::{Applied, CallInfo, Check, CheckContext, Holds, LoadedRule, Needs, Reach, Reservation, Step, Timing},
    limit::{Ask, Leases},
    rules::{DegradeRule, Trip},
};

pub(crate) struct Breaker {
    /// The circuit's [`Passage`] in one word: zero for all calls, else the time until which none passes, odd if that
    /// is uncertain.
    passage: AtomicU64,
    /// The good calls that the circuit has not been told of.
    good: Leases,
    settings: Settings,
    inner: Mutex<Inner>,
    resource: SmolStr,
    rule: DegradeRule,
    on_change: Arc<dyn Fn(&BreakerEvent<'_>) + Send + Sync>,
}

#[derive(Default)]
struct Inner {
    circuit: Circuit,
    /// Whether some thread is telling listeners of the changes. Only one does, so that they hear them in order.
    announcing: bool,
}

pub(super) fn step(
    env: &Environment,
    resource: &SmolStr,
    loaded: &Arc<LoadedRule>,
    rule: &DegradeRule,
) -> Step<AnyCheck> {
    let (passage, good, inner) = Default::default();
    let (settings, resource, on_change) = (Settings::new(rule), resource.clone(), env.on_breaker.clone());
    let check = AnyCheck::Degrade(Arc::new(Breaker {
        passage,
        good,
        settings,
        inner,
        resource,
        rule: rule.clone(),
        on_change,
    }));
    if rule.is_default() {
        Stage::DefaultDegrade.step(loaded, check).with_reach(Reach::Own)
    } else {
        Stage::Degrade.step(loaded, check)
    }
}

impl Check for Arc<Breaker> {
    #[inline]
    fn check(&self, call: &CallInfo<'_>, cx: &mut CheckContext<'_>) -> Result<Applied, Refusal> {
        if let Some(Ask { now, wait, .. }) = cx.owed(Key::NO_VALUE) {
            self.try_check(call, cx).unwrap_or_else(|| self.enter_locked(now, wait).map(|probe| cx.reserve(probe)))?;
        }
        Ok(Applied::Yes)
    }

    #[inline]
    fn try_check(&self, _: &CallInfo<'_>, cx: &mut CheckContext<'_>) -> Option<Result<(), Refusal>> {
        let (until, now) = (self.passage.load(Ordering::Acquire), cx.ask.now);
        if until == 0 {
            cx.reserve(Reservation::Watch);
            return Some(Ok(()));
        }
        (now < until & !1).then(|| Err(Refusal::until((until & 1 == 0).then_some(until), now)))
    }

    fn undo(&self, reservation: Reservation, _: &mut Holds) {
        if let Reservation::Probe(probe) = reservation {
            self.update(|circuit| circuit.withdraw(&self.settings, 0, probe));
            self.announce();
        }
    }

    #[inline]
    fn start(&self, reservation: Reservation) {
        if let Reservation::Probe(_) = reservation {
            self.announce();
        }
    }

    #[inline]
    fn complete(&self, reservation: Reservation, _: &CallInfo<'_>, now: Nanos, exit: &Exit) {
        let sample = self.settings.sample(exit);
        // Leases are open only while the breaker is closed, when a probe's end is like any other call's.
        if sample != Sample::Good || !self.good.deposit(now, Nanos::MAX, 1) {
            let probe = if let Reservation::Probe(probe) = reservation { Some(probe) } else { None };
            self.complete_locked(now, probe, sample);
        }
    }

    fn inherit(&mut self, old: &Self, unchanged: bool) {
        let phase = old.inner.lock().circuit.phase.clone();
        if unchanged {
            *self = old.clone();
        } else if phase.is_forced() {
            // Editing a rule does not overrule the operator who forced its breaker.
            self.update(|circuit| circuit.go(phase, true));
        }
    }

    fn needs(&self) -> Needs {
        Needs::timing(if let Trip::SlowRatio { .. } = self.rule.trip { Timing::Response } else { Timing::Coarse })
    }
}

impl Breaker {
    pub(super) fn handle(self: &Arc<Self>) -> CircuitBreaker {
        CircuitBreaker { breaker: self.clone() }
    }

    #[cold]
    fn enter_locked(&self, now: Nanos, wait: Nanos) -> Result<Reservation, Refusal> {
        match self.update(|circuit| circuit.enter(&self.settings, now, wait)) {
            Ok(probe) => Ok(probe.map_or(Reservation::Watch, Reservation::Probe)),
            Err(Passage::None { until, certain: true }) => Err(Refusal::until(Some(until), now)),
            Err(_) => Err(Refusal::default()),
        }
    }

    #[cold]
    fn complete_locked(&self, now: Nanos, probe: Option<u64>, sample: Sample) {
        let changed = self.update(|circuit| {
            let safe = sample == Sample::Good && circuit.safe_until(&self.settings).is_some_and(|until| now < until);
            if !safe {
                circuit.total += self.good.recall();
            }
            circuit.exit(&self.settings, now, probe, sample);
            if let Some(until) = circuit.safe_until(&self.settings).filter(|_| sample == Sample::Good) {
                circuit.total += self.good.open(until, 0);
            }
            !circuit.changes.is_empty()
        });
        if changed {
            self.announce();
        }
    }

    fn force(&self, phase: Phase) {
        self.update(|circuit| {
            self.good.recall();
            circuit.go(phase, true);
        });
    }

    /// The breaker's rule is gone, so it refuses nothing from now on.
    fn retire(&self) {
        self.update(|circuit| {
            if circuit.phase.state() != BreakerState::Closed {
                circuit.go(Phase::Closed, false);
            }
            circuit.phase = Phase::ForcedClosed;
        });
        self.announce();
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
    fn announce(&self) {
        let mut inner = self.inner.lock();
        if std::mem::replace(&mut inner.announcing, true) {
            return;
        }
        while let Some(Change { from, to, forced }) = inner.circuit.changes.pop_front() {
            drop(inner);
            let event = BreakerEvent { resource: &self.resource, rule: &self.rule, from, to, forced };
            event.write_log();
            (self.on_change)(&event);
            inner = self.inner.lock();
        }
        inner.announcing = false;
    }
}
