//! The system slot: limits on all inbound calls together.

mod host;
mod sampler;
mod traffic;

use std::{mem::discriminant, sync::Arc};

pub(crate) use sampler::Sampler;
pub use sampler::SystemSample;

use self::traffic::Traffic;
use super::{Check, Hold, Seat, Stage, Step, Verdict, traits};
use crate::{
    base::{BlockKind, Exit, Nanos, Refusal, SECOND, Span, nanos},
    engine::{Engine, Loaded},
    limit::{Concurrency, Inheriting, Limiter, Rate, Role, Shared},
    rules::{Rule, SystemRule},
};

#[derive(Clone)]
pub(super) enum SystemCheck {
    Qps(Limiter),
    MaxThread(Limiter),
    AvgRt(f64, Arc<Traffic>),
    Load(f64, Arc<Traffic>, Arc<Sampler>),
    Cpu(f64, Arc<Sampler>),
}

/// One step for each limit that is set, from the rule with the smallest value. Shadow rules have their own.
pub(crate) fn system_steps(engine: &Engine, rules: &[Arc<Loaded>], old: &[Step]) -> Vec<Step> {
    let adaptive = super::adaptive::step(rules, old);
    let rules: Vec<_> = rules
        .iter()
        .filter_map(|loaded| if let Rule::System(rule) = &loaded.rule { Some((loaded, rule)) } else { None })
        .collect();
    let mut steps = Vec::new();
    for shadow in [true, false] {
        let mut add = |field: fn(&SystemRule) -> Option<f64>, check: &dyn Fn(f64) -> SystemCheck| {
            let set = rules.iter().filter(|(_, rule)| rule.shadow == shadow);
            let set = set.filter_map(|(loaded, rule)| Some((*loaded, field(rule)?)));
            if let Some((loaded, limit)) = set.min_by(|a, b| a.1.total_cmp(&b.1)) {
                let check = check(limit).succeeding(old.iter().filter(|step| step.shadow == shadow), limit);
                let step = Step::new(Stage::System, BlockKind::System, loaded, Check::System(check));
                steps.push(Step { needs: traits::INBOUND | traits::PRIMARY, ..step });
            }
        };
        add(|rule| rule.qps, &|limit| SystemCheck::Qps(Limiter::Rate(Shared::new(rate(limit), Default::default()))));
        add(|rule| rule.max_thread.map(|count| count as f64), &|limit| {
            SystemCheck::MaxThread(Limiter::Concurrency(Shared::new(threads(limit), Default::default())))
        });
        add(|rule| rule.avg_rt.map(|rt| nanos(rt) as f64), &|limit| SystemCheck::AvgRt(limit, Arc::default()));
        add(|rule| rule.load, &|limit| SystemCheck::Load(limit, Arc::default(), engine.sampler.clone()));
        add(|rule| rule.cpu, &|limit| SystemCheck::Cpu(limit, engine.sampler.clone()));
    }
    steps.extend(adaptive);
    steps
}

fn rate(count: f64) -> Rate {
    Rate { count, span: Span::SECOND, warm_up: None }
}

/// The call itself is not counted, as in Java Sentinel.
fn threads(max_thread: f64) -> Inheriting {
    Inheriting(Concurrency::ignoring_batches((max_thread as u64).saturating_add(1)))
}

impl SystemCheck {
    /// This check with the state of the old one of its sort, if there was one.
    fn succeeding<'a>(self, old: impl Iterator<Item = &'a Step>, limit: f64) -> Self {
        let mut old = old.filter_map(|step| if let Check::System(check) = &step.check { Some(check) } else { None });
        match old.find(|old| discriminant(*old) == discriminant(&self)) {
            Some(Self::Qps(Limiter::Rate(old))) => Self::Qps(Limiter::Rate(old.retuned(rate(limit)))),
            Some(Self::MaxThread(Limiter::Concurrency(old))) => {
                Self::MaxThread(Limiter::Concurrency(old.retuned(threads(limit))))
            }
            Some(Self::AvgRt(_, traffic)) => Self::AvgRt(limit, traffic.clone()),
            Some(Self::Load(_, traffic, sampler)) => Self::Load(limit, traffic.clone(), sampler.clone()),
            _ => self,
        }
    }

    pub(super) fn check(&self, seat: &mut Seat<'_>) -> Result<Verdict, Refusal> {
        let now = seat.ask.now;
        // Each of these figures is at most a second old.
        let overloaded = Err(Refusal::until(Some(now + SECOND), now));
        match self {
            Self::Qps(limiter) | Self::MaxThread(limiter) => {
                // Priority books quota of flow rules only.
                let prioritized = std::mem::take(&mut seat.ask.prioritized);
                let result = seat.take(limiter, Role::Take);
                seat.ask.prioritized = prioritized;
                result?;
            }
            Self::AvgRt(limit, traffic) if traffic.read(now).mean_rt > *limit => return overloaded,
            Self::Load(limit, traffic, sampler)
                if sampler.read(now).load.is_some_and(|load| load > *limit) && traffic.is_over_capacity(now) =>
            {
                return overloaded;
            }
            Self::Cpu(limit, sampler) if sampler.read(now).cpu.is_some_and(|cpu| cpu > *limit) => return overloaded,
            Self::AvgRt(..) => seat.hold_plain(),
            Self::Load(_, traffic, _) => {
                traffic.running.add(1);
                seat.hold_plain();
            }
            Self::Cpu(..) => {}
        }
        Ok(Verdict::Admitted)
    }

    pub(super) fn exits(&self) -> bool {
        matches!(self, Self::MaxThread(_) | Self::AvgRt(..) | Self::Load(..))
    }

    pub(super) fn give_back(&self, hold: Hold, units: u32) {
        match self {
            Self::Qps(limiter) | Self::MaxThread(limiter) => limiter.give_back(units, hold.stamp, Role::Take),
            Self::Load(_, traffic, _) => traffic.running.add(-1),
            Self::AvgRt(..) | Self::Cpu(..) => {}
        }
    }

    pub(super) fn complete(&self, now: Nanos, exit: &Exit, units: u32) {
        if let Self::AvgRt(_, traffic) | Self::Load(_, traffic, _) = self {
            traffic.complete(now, exit, units);
        }
    }
}
