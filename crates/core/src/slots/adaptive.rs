//! The system rule's `adaptive`, as a check. The control law is in [`crate::adaptive`].

use std::sync::Arc;

use super::{AnyCheck, Environment, Stage};
use crate::{
    adaptive::{Guard, ProbeWindow, Scheduler},
    base::{Exit, Nanos, Refusal},
    chain::{
        Applied, CallInfo, Check, CheckContext, Holds, LoadedRule, Needs, Reach, Reservation, Step, Stopwatch, Timing,
    },
    rules::Rule,
};

#[derive(Clone)]
pub(crate) struct AdaptiveCheck {
    pub(crate) scheduler: Arc<Scheduler>,
    probe_window: ProbeWindow,
    /// The rule index's step has none. Each resource's copy is given its own.
    pub(crate) guard: Option<Arc<Guard>>,
}

/// The one step for all resources. A shadow rule has nothing to add to a real one.
pub(super) fn step(rules: &[Arc<LoadedRule>], old: &[Step<AnyCheck>]) -> Option<Step<AnyCheck>> {
    let adaptive = rules.iter().filter(|loaded| matches!(&loaded.rule, Rule::System(rule) if rule.adaptive));
    let loaded = adaptive.min_by_key(|loaded| loaded.rule.is_shadow())?;
    let fresh = || AdaptiveCheck { scheduler: Arc::default(), probe_window: ProbeWindow::default(), guard: None };
    let check = AdaptiveCheck::among(old).map_or_else(fresh, AdaptiveCheck::clone);
    Some(Stage::System.step(loaded, AnyCheck::Adaptive(check)).with_reach(Reach::Inbound))
}

/// One resource's copy of a system step. An adaptive one has state of its own, which goes on from that in `old`.
pub(super) fn for_resource(env: &Environment, step: &Step<AnyCheck>, old: &[Step<AnyCheck>]) -> Step<AnyCheck> {
    let mut check = step.check.clone();
    if let AnyCheck::Adaptive(AdaptiveCheck { scheduler, probe_window, guard }) = &mut check {
        let kept = AdaptiveCheck::among(old).and_then(|old| old.guard.clone()).filter(|old| old.shadow == step.shadow);
        let fresh = || Arc::new(Guard::new(env.clock.clone(), scheduler.clone(), probe_window.clone(), step.shadow));
        *guard = Some(kept.unwrap_or_else(fresh));
    }
    step.with_check(check)
}

impl AdaptiveCheck {
    pub(crate) fn among(steps: &[Step<AnyCheck>]) -> Option<&Self> {
        steps.iter().find_map(|step| if let AnyCheck::Adaptive(check) = &step.check { Some(check) } else { None })
    }
}

impl Check for AdaptiveCheck {
    fn check(&self, _: &CallInfo<'_>, cx: &mut CheckContext<'_>) -> Result<Applied, Refusal> {
        self.guard.as_ref().map_or(Ok(Applied::No), |guard| guard.check(cx).map(|()| Applied::Yes))
    }

    fn undo(&self, reservation: Reservation, _: &mut Holds) {
        if let (Some(guard), Reservation::Permit(ticket)) = (&self.guard, reservation) {
            guard.withdraw(ticket);
        }
    }

    fn time(&self, reservation: &mut Reservation, stopwatch: Stopwatch) {
        if let (Reservation::Permit(ticket), Stopwatch::Paused) = (reservation, stopwatch) {
            ticket.paused = true;
        }
    }

    fn respond(&self, reservation: &mut Reservation, now: Nanos, exit: &Exit) {
        if let (Some(guard), Reservation::Permit(ticket)) = (&self.guard, *reservation) {
            guard.leave(ticket, now, exit);
        }
    }

    fn needs(&self) -> Needs {
        Needs::timing(Timing::Response)
    }
}
