//! The degrade slot: circuit breakers.
//!
//! While a breaker is closed, a call only reads one word on entry, and a good call adds to its own stripe on exit.
//! A bad call takes the lock and gathers the stripes, so the breaker opens on exactly the call that it should.

mod circuit;
mod handle;

use std::sync::{Arc, atomic::Ordering};

use self::circuit::{Circuit, Door, Phase, Sample, Settings};
pub use self::handle::{BreakerEvent, BreakerState, CircuitBreaker};
use super::{Check, Hold, Seat, Stage, Step, Verdict, chain::Source, traits};
use crate::{
    base::{AtomicU64, BlockKind, Exit, Key, Mutex, Nanos, Refusal},
    engine::{Engine, Lane, Node},
    limit::Leases,
    rules::DegradeRule,
};

pub(super) struct Breaker {
    /// A copy of the circuit's [`Door`]: zero if open, else the time until which it is shut, odd if that is uncertain.
    door: AtomicU64,
    /// The good calls that the circuit has not been told of.
    good: Leases,
    settings: Settings,
    inner: Mutex<Inner>,
    rule: DegradeRule,
}

#[derive(Default)]
struct Inner {
    circuit: Circuit,
    /// Whether some thread is telling listeners of the changes. Only one does, so that they hear them in order.
    announcing: bool,
}

pub(super) fn step(rule: &DegradeRule, source: Source<'_>) -> Step {
    let previous = if let Some(Check::Degrade(breaker)) = source.previous { Some(breaker) } else { None };
    let breaker = previous.filter(|_| source.unchanged).cloned().unwrap_or_else(|| {
        let (door, good, inner) = Default::default();
        let breaker = Breaker { door, good, settings: Settings::new(rule), inner, rule: rule.clone() };
        // Editing a rule does not overrule the operator who forced its breaker.
        if let Some(phase) = previous.map(|old| old.inner.lock().circuit.phase.clone()).filter(Phase::is_forced) {
            breaker.update(|circuit| circuit.go(phase, true));
        }
        Arc::new(breaker)
    });
    let step = |stage| Step::new(stage, BlockKind::Degrade, source.loaded, Check::Degrade(breaker));
    if rule.is_default() {
        Step { needs: traits::PRIMARY, ..step(Stage::DefaultDegrade) }
    } else {
        step(Stage::Degrade)
    }
}

impl Breaker {
    /// The answer, unless the call may be a probe.
    #[inline(always)]
    pub(super) fn glance(&self, now: Nanos) -> Option<Result<(), Refusal>> {
        match self.door.load(Ordering::Acquire) {
            0 => Some(Ok(())),
            door => (now < door & !1).then(|| Err(Refusal::until((door & 1 == 0).then_some(door), now))),
        }
    }

    #[inline]
    pub(super) fn check(&self, seat: &mut Seat<'_>) -> Result<Verdict, Refusal> {
        match self.glance(seat.ask.now) {
            Some(answer) => answer.map(|()| seat.hold_plain())?,
            None => self.probe(seat)?,
        }
        Ok(Verdict::Admitted)
    }

    #[cold]
    fn probe(&self, seat: &mut Seat<'_>) -> Result<(), Refusal> {
        let now = seat.ask.now;
        match self.update(|circuit| circuit.enter(&self.settings, now, seat.ask.wait)) {
            Ok(None) => seat.hold_plain(),
            Ok(Some(probe)) => seat.hold(Hold { key: Some(Key::NO_VALUE), stamp: probe }),
            Err(Door::Shut { until, certain: true }) => return Err(Refusal::until(Some(until), now)),
            Err(_) => return Err(Refusal::default()),
        }
        Ok(())
    }

    pub(super) fn undo(&self, lane: &Lane, hold: Hold) {
        if let Some(probe) = probe_of(hold) {
            self.update(|circuit| circuit.withdraw(&self.settings, 0, probe));
            self.announce(&lane.engine, &lane.node);
        }
    }

    #[inline]
    pub(super) fn complete(&self, lane: &Lane, hold: Hold, now: Nanos, exit: &Exit) {
        let (probe, sample) = (probe_of(hold), self.settings.sample(exit));
        // Leases are open only while the breaker is closed, when a probe's end is like any other call's.
        if sample != Sample::Good || !self.good.deposit(now, Nanos::MAX, 1) {
            self.complete_locked(lane, now, probe, sample);
        }
    }

    #[inline(never)]
    fn complete_locked(&self, lane: &Lane, now: Nanos, probe: Option<u64>, sample: Sample) {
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
            self.announce(&lane.engine, &lane.node);
        }
    }

    fn force(&self, phase: Phase) {
        self.update(|circuit| {
            self.good.recall();
            circuit.go(phase, true);
        });
    }

    /// The breaker's rule is gone, so it refuses nothing from now on.
    pub(super) fn retire(&self, engine: &Engine, node: &Node) {
        self.update(|circuit| {
            if circuit.phase.state() != BreakerState::Closed {
                circuit.go(Phase::Closed, false);
            }
            circuit.phase = Phase::ForcedClosed;
        });
        self.announce(engine, node);
    }

    fn update<R>(&self, change: impl FnOnce(&mut Circuit) -> R) -> R {
        let circuit = &mut self.inner.lock().circuit;
        let result = change(circuit);
        let door = match circuit.door(&self.settings) {
            Door::Open => 0,
            Door::Ajar => 1,
            Door::Shut { until, certain } => until.max(2) & !1 | u64::from(!certain),
        };
        // Every call reads this word, so it is written only when it changes.
        if self.door.load(Ordering::Relaxed) != door {
            self.door.store(door, Ordering::Release);
        }
        result
    }

    /// Tells listeners of the changes so far, with no lock held.
    pub(super) fn announce(&self, engine: &Engine, node: &Node) {
        let mut inner = self.inner.lock();
        if std::mem::replace(&mut inner.announcing, true) {
            return;
        }
        while let Some(change) = inner.circuit.changes.pop_front() {
            drop(inner);
            BreakerEvent {
                resource: &node.name,
                rule: &self.rule,
                from: change.from,
                to: change.to,
                forced: change.forced,
            }
            .publish(engine);
            inner = self.inner.lock();
        }
        inner.announcing = false;
    }
}

#[inline]
fn probe_of(hold: Hold) -> Option<u64> {
    hold.key.map(|_| hold.stamp)
}
