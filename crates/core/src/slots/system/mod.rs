//! The system slot: limits on all inbound calls together.

mod traffic;

use std::{mem::discriminant, sync::Arc};

use self::traffic::Traffic;
use super::{AnyCheck, Environment, Stage, adaptive, meter::Meter};
use crate::{
    base::{Exit, Key, Nanos, Refusal, SECOND, Span, nanos},
    chain::{Applied, CallInfo, Check, CheckContext, Holds, LoadedRule, Needs, Reach, Reservation, Step, Timing},
    host::SystemSampler,
    limit::{Ask, Concurrency, Inheriting, Limiter, Rate, Role, Shared},
    rules::{Rule, SystemRule},
};

#[derive(Clone)]
pub(crate) enum SystemCheck {
    Qps(Meter),
    MaxThread(Meter),
    AvgRt(f64, Arc<Traffic>),
    Load(f64, Arc<Traffic>, Arc<SystemSampler>),
    Cpu(f64, Arc<SystemSampler>),
}

/// One step for each limit that is set, from the rule with the smallest value. Each shadow rule has its own.
pub(crate) fn system_steps(
    env: &Environment,
    rules: &[Arc<LoadedRule>],
    old: &[Step<AnyCheck>],
) -> Vec<Step<AnyCheck>> {
    let adaptive = adaptive::system_step(rules, old);
    let rules: Vec<_> = rules
        .iter()
        .filter_map(|loaded| if let Rule::System(rule) = &loaded.rule { Some((loaded, rule)) } else { None })
        .collect();
    let mut steps = Vec::new();
    for shadow in [true, false] {
        let mut add = |field: fn(&SystemRule) -> Option<f64>, check: &dyn Fn(f64) -> SystemCheck| {
            let set = rules.iter().filter(|(_, rule)| rule.shadow == shadow);
            let set = set.filter_map(|(loaded, rule)| Some((*loaded, field(rule)?)));
            let mut set: Vec<_> = set.collect();
            set.sort_by(|a, b| a.1.total_cmp(&b.1));
            set.truncate(if shadow { usize::MAX } else { 1 });
            for (loaded, limit) in set {
                let mut check = AnyCheck::System(check(limit));
                // Its own old step, if it has one, has the last word.
                let mut old: Vec<_> = old.iter().filter(|step| step.shadow == shadow).collect();
                old.sort_by_key(|step| step.rule.as_ref().is_some_and(|old| old.rule == loaded.rule));
                let is_alike = |step: &&&Step<AnyCheck>| matches!((&step.check, &check), (AnyCheck::System(a), AnyCheck::System(b)) if discriminant(a) == discriminant(b));
                if let Some(step) = old.iter().rfind(is_alike) {
                    check.inherit(&step.check, false, env.clock.nanos());
                }
                steps.push(Stage::System.step(loaded, check).with_reach(Reach::Inbound));
            }
        };
        add(|rule| rule.qps, &|count| {
            let rate = Rate { count, span: Span::SECOND, warm_up: None };
            SystemCheck::Qps(Meter::Shared(Limiter::Rate(Shared::new(rate, Default::default())), Role::Take))
        });
        add(|rule| rule.max_thread.map(|count| count as f64), &|count| {
            // The call itself is not counted, as in Java Sentinel.
            let limit = Inheriting(Concurrency::ignoring_batches((count as u64).saturating_add(1)));
            SystemCheck::MaxThread(Meter::Shared(
                Limiter::Concurrency(Shared::new(limit, Default::default())),
                Role::Take,
            ))
        });
        add(|rule| rule.avg_rt.map(|rt| nanos(rt) as f64), &|limit| SystemCheck::AvgRt(limit, Arc::default()));
        add(|rule| rule.load, &|limit| SystemCheck::Load(limit, Arc::default(), env.sampler.clone()));
        add(|rule| rule.cpu, &|limit| SystemCheck::Cpu(limit, env.sampler.clone()));
    }
    steps.extend(adaptive);
    steps
}

impl Check for SystemCheck {
    fn check(&self, call: &CallInfo<'_>, cx: &mut CheckContext<'_>) -> Result<Applied, Refusal> {
        let now = cx.ask.now;
        // Each of these figures is at most a second old.
        let overloaded = Err(Refusal::until(Some(now + SECOND), now));
        match self {
            Self::Qps(meter) | Self::MaxThread(meter) => {
                // Priority books quota of flow rules only.
                meter.take(call, cx, Ask { prioritized: false, units: call.calls(), ..cx.ask }, Key::NO_VALUE, "")?;
            }
            Self::AvgRt(limit, traffic) if traffic.read(now).mean_rt > *limit => return overloaded,
            Self::Load(limit, traffic, sampler)
                if matches!(sampler.read(now), [Some(load), _] if load > *limit) && traffic.is_over_capacity(now) =>
            {
                return overloaded;
            }
            Self::Cpu(limit, sampler) if matches!(sampler.read(now), [_, Some(cpu)] if cpu > *limit) => {
                return overloaded;
            }
            Self::AvgRt(..) => cx.reserve(Reservation::Watch),
            Self::Load(_, traffic, _) => {
                traffic.running.add(1);
                cx.reserve(Reservation::Place { key: Key::NO_VALUE, queued: false });
            }
            Self::Cpu(..) => {}
        }
        Ok(Applied::Yes)
    }

    #[inline]
    fn try_check(&self, call: &CallInfo<'_>, cx: &mut CheckContext<'_>) -> Option<Result<(), Refusal>> {
        if let Self::Qps(meter) | Self::MaxThread(meter) = self {
            meter.try_take(cx, Ask { units: call.calls(), ..cx.ask }, Key::NO_VALUE, "")
        } else {
            None
        }
    }

    fn undo(&self, reservation: Reservation, _: &mut Holds) {
        match self {
            Self::Qps(meter) | Self::MaxThread(meter) => meter.give_back(reservation),
            Self::Load(_, traffic, _) => traffic.running.add(-1),
            Self::AvgRt(..) | Self::Cpu(..) => {}
        }
    }

    fn complete(&self, _: Reservation, call: &CallInfo<'_>, now: Nanos, exit: &Exit) {
        if let Self::AvgRt(_, traffic) | Self::Load(_, traffic, _) = self {
            traffic.complete(now, exit, call.calls());
        }
    }

    /// Only a place is held this long, and it goes back as for a call that never ran.
    fn release(&self, reservation: Reservation, holds: &mut Holds, _: &CallInfo<'_>, _: &Exit) {
        self.undo(reservation, holds);
    }

    fn needs(&self) -> Needs {
        Needs::timing(if matches!(self, Self::AvgRt(..) | Self::Load(..)) { Timing::Response } else { Timing::Coarse })
    }

    fn inherit(&mut self, old: &Self, _: bool, now: Nanos) {
        match (self, old) {
            (Self::Qps(new) | Self::MaxThread(new), Self::Qps(old) | Self::MaxThread(old)) => new.inherit(old, now),
            (Self::AvgRt(_, new) | Self::Load(_, new, _), Self::AvgRt(_, old) | Self::Load(_, old, _)) => {
                *new = old.clone()
            }
            _ => {}
        }
    }
}
