//! `adaptive` on a system rule or a flow rule, as a check. The control law is in [`crate::adaptive`].

use std::sync::Arc;

use super::{AnyCheck, Environment, Stage};
use crate::{
    adaptive::{Guard, Scheduler},
    base::{Exit, Key, Nanos, Refusal},
    chain::{Applied, CallInfo, Check, CheckContext, Holds, LoadedRule, Needs, Reach, Reservation, Step, Timing},
    rules::Rule,
};

#[derive(Clone)]
pub(crate) struct AdaptiveCheck {
    /// A flow rule has none.
    pub(crate) scheduler: Option<Arc<Scheduler>>,
    /// The rule index's step has none. Each resource's copy is given its own.
    pub(crate) guard: Option<Arc<Guard>>,
}

/// The system rules' one step for all resources. A shadow rule has nothing to add to a real one.
pub(super) fn system_step(rules: &[Arc<LoadedRule>], old: &[Step<AnyCheck>]) -> Option<Step<AnyCheck>> {
    let adaptive = rules.iter().filter(|loaded| matches!(&loaded.rule, Rule::System(rule) if rule.adaptive));
    let loaded = adaptive.min_by_key(|loaded| loaded.rule.is_shadow())?;
    let scheduler = AdaptiveCheck::among(old).find_map(|old| old.scheduler.clone()).unwrap_or_default();
    let check = AdaptiveCheck { scheduler: Some(scheduler), guard: None };
    Some(Stage::System.step(loaded, AnyCheck::Adaptive(check)).with_reach(Reach::Inbound))
}

/// One resource's copy of a system step. An adaptive one has state of its own, which goes on from that in `old`.
pub(super) fn for_resource(env: &Environment, step: &Step<AnyCheck>, old: &[Step<AnyCheck>]) -> Step<AnyCheck> {
    let mut check = step.check.clone();
    if let AnyCheck::Adaptive(check) = &mut check {
        let old = AdaptiveCheck::among(old).filter(|old| old.scheduler.is_some());
        let kept = old.filter_map(|old| old.guard.clone()).find(|old| old.shadow == step.shadow);
        check.guard = Some(kept.unwrap_or_else(|| guard(env, check.scheduler.clone(), step.shadow)));
    }
    step.with_check(check)
}

pub(super) fn flow_step(env: &Environment, loaded: &Arc<LoadedRule>) -> Step<AnyCheck> {
    let check = AdaptiveCheck { scheduler: None, guard: Some(guard(env, None, loaded.rule.is_shadow())) };
    Stage::Flow.step(loaded, AnyCheck::Adaptive(check))
}

fn guard(env: &Environment, scheduler: Option<Arc<Scheduler>>, shadow: bool) -> Arc<Guard> {
    Arc::new(Guard::new(env.clock.clone(), scheduler, env.neighbours.clone(), shadow))
}

impl AdaptiveCheck {
    /// Those of flow rules are first.
    pub(crate) fn among(steps: &[Step<AnyCheck>]) -> impl Iterator<Item = &Self> {
        steps.iter().filter_map(|step| if let AnyCheck::Adaptive(check) = &step.check { Some(check) } else { None })
    }
}

/// An adaptive limit is checked last, so that a call that another rule refuses or delays holds no slot meanwhile.
pub(super) fn order(check: &AnyCheck) -> Option<bool> {
    if let AnyCheck::Adaptive(check) = check { Some(check.scheduler.is_some()) } else { None }
}

impl Check for AdaptiveCheck {
    fn check(&self, call: &CallInfo<'_>, cx: &mut CheckContext<'_>) -> Result<Applied, Refusal> {
        // A Layer further out may hold a slot for this request already.
        let Some(guard) = self.guard.as_ref().filter(|_| cx.owed(cx.ask, Key::NO_VALUE).is_some()) else {
            return Ok(Applied::No);
        };
        guard.check(call.origin().map(|origin| origin.key), cx).map(|()| Applied::Yes)
    }

    fn undo(&self, reservation: Reservation, _: &mut Holds) {
        if let (Some(guard), Reservation::Permit(ticket)) = (&self.guard, reservation) {
            guard.withdraw(ticket);
        }
    }

    fn respond(&self, reservation: &mut Reservation, now: Nanos, exit: &Exit) {
        if let (Some(guard), Reservation::Permit(ticket)) = (&self.guard, *reservation) {
            guard.leave(ticket, now, exit);
        }
    }

    fn inherit(&mut self, old: &Self, _: bool, _: Nanos) {
        self.guard.clone_from(&old.guard);
    }

    fn tidy(&self, now: Nanos) {
        self.guard.iter().for_each(|guard| guard.tidy(now));
    }

    fn needs(&self) -> Needs {
        Needs::timing(Timing::Response)
    }
}
