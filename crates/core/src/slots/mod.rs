//! The slot chain: the checks that a call must pass, in order.
//!
//! Each resource has its own [`Chain`], compiled from the rules that are on it, so a slot with no rule costs nothing.
//! A [`Step`] checks and reserves in one go, and notes what it reserved on the call's [`Seat`].
//!
//! Sentinel's node selector and cluster builder slots are in `engine`, and its statistic slot is `stats`.

mod adaptive;
mod authority;
mod chain;
pub(crate) mod cluster;
mod custom;
mod degrade;
mod flow;
mod gateway;
mod glance;
mod log;
mod param_flow;
mod per_key;
mod quota;
mod seat;
mod steps;
mod system;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

pub use adaptive::AdaptiveLimit;
pub(crate) use chain::Chain;
pub(crate) use custom::Layout;
pub use custom::{Slot, Stage};
pub use degrade::{BreakerEvent, BreakerState, CircuitBreaker};
pub(crate) use flow::related_limiter;
pub use gateway::GatewayRequest;
pub(crate) use seat::{Gate, Held, Hold, Holds, Seat};
pub(crate) use steps::Steps;
pub use system::SystemSample;
pub(crate) use system::{Sampler, system_steps};

use crate::{
    CallInfo,
    base::{BlockKind, Exit, Nanos, Refusal},
    engine::{Lane, Loaded},
};

/// One check of one resource.
#[derive(Clone)]
pub(crate) struct Step {
    pub(crate) kind: BlockKind,
    pub(crate) shadow: bool,
    /// The step is skipped for a call that lacks any of these [`traits`].
    needs: u8,
    order: i32,
    pub(crate) rule: Option<Arc<Loaded>>,
    met: Met,
    check: Check,
    pub(crate) log: log::BlockLog,
}

/// Whether a step has told its rule that it has applied to a call. The rule itself is a cache miss away.
#[derive(Default)]
struct Met(AtomicBool);

impl Met {
    #[inline(always)]
    fn get(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl Clone for Met {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// What a call must be for some steps to apply.
pub(crate) mod traits {
    pub(crate) const INBOUND: u8 = 1;
    /// The resource is the call's own name, not a further one.
    pub(crate) const PRIMARY: u8 = 2;
}

#[derive(Clone)]
enum Check {
    Authority(authority::AuthorityCheck),
    System(system::SystemCheck),
    Adaptive(adaptive::AdaptiveCheck),
    Gateway(gateway::GatewayCheck),
    ParamFlow(param_flow::ParamCheck),
    Flow(flow::FlowCheck),
    Degrade(Arc<degrade::Breaker>),
    Custom(Arc<dyn custom::AnySlot>),
}

/// What a step makes of a call that it does not refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Admitted,
    /// The rule is not about this call.
    Skipped,
}

impl Step {
    fn new(stage: Stage, kind: BlockKind, rule: &Arc<Loaded>, check: Check) -> Self {
        // Patterns see only a call's own name.
        let needs = if rule.rule.is_regex() { traits::PRIMARY } else { 0 };
        let (shadow, log) = (rule.rule.is_shadow(), log::BlockLog::default());
        Self { kind, shadow, needs, order: stage.order(), rule: Some(rule.clone()), met: Met::default(), check, log }
    }

    #[inline(always)]
    pub(crate) fn is_for(&self, traits: u8) -> bool {
        self.needs & !traits == 0
    }

    #[inline(always)]
    fn conclude(&self, result: Result<Verdict, Refusal>, seat: &mut Seat<'_>) -> bool {
        if !self.met.get() && !matches!(result, Ok(Verdict::Skipped)) {
            self.meet();
        }
        result.map_err(|refusal| *seat.refusal = refusal).is_ok()
    }

    /// Says whether the call passed. If not, the reason is on the seat.
    pub(crate) fn check(&self, call: &CallInfo<'_>, traits: u8, seat: &mut Seat<'_>) -> bool {
        match &self.check {
            _ if !self.is_for(traits) => true,
            Check::Authority(check) => self.conclude(check.check(call), seat),
            Check::System(check) => self.conclude(check.check(seat), seat),
            Check::Adaptive(check) => self.conclude(check.check(seat), seat),
            Check::Gateway(check) => self.conclude(check.check(call, seat), seat),
            Check::ParamFlow(check) => self.conclude(check.check(call, seat), seat),
            Check::Flow(check) => self.conclude(check.check(call, seat), seat),
            Check::Degrade(breaker) => self.conclude(breaker.check(seat), seat),
            Check::Custom(slot) => self.conclude(slot.check(call, seat), seat),
        }
    }

    #[cold]
    fn meet(&self) {
        self.met.0.store(true, Ordering::Relaxed);
        self.rule.iter().for_each(|rule| rule.meet());
        if let Check::Flow(check) = &self.check {
            check.covered().iter().for_each(|rule| rule.meet());
        }
    }

    /// Whether the step needs to hear of the end of a call for which it holds something.
    fn exits(&self) -> bool {
        match &self.check {
            Check::System(check) => check.exits(),
            Check::Gateway(check) => check.limiter.is_concurrency(),
            Check::ParamFlow(check) => check.limiter.is_concurrency(),
            Check::Flow(check) => check.is_concurrency(),
            Check::Degrade(_) => true,
            Check::Authority(_) | Check::Adaptive(_) | Check::Custom(_) => false,
        }
    }

    /// Hands back what was reserved for a call that will not run.
    pub(crate) fn undo(&self, lane: &Lane, hold: Hold, units: u32) {
        match &self.check {
            Check::System(check) => check.give_back(hold, units),
            Check::Gateway(check) => check.limiter.give_back(hold, units),
            Check::ParamFlow(check) => check.limiter.give_back(hold, units),
            Check::Flow(check) => {
                check.leave_queue(hold);
                check.give_back(hold, units);
            }
            Check::Degrade(breaker) => breaker.undo(lane, hold),
            Check::Authority(_) | Check::Adaptive(_) | Check::Custom(_) => {}
        }
    }

    /// The call for which something of its own is held has started. Says whether that is still needed.
    pub(crate) fn start(&self, lane: &Lane, hold: Hold) -> bool {
        match &self.check {
            Check::Degrade(breaker) => breaker.announce(&lane.engine, &lane.node),
            Check::Flow(check) => check.leave_queue(hold),
            _ => {}
        }
        self.exits()
    }

    /// The call's outcome is known.
    #[inline]
    pub(crate) fn complete(&self, lane: &Lane, hold: Hold, now: Nanos, exit: &Exit, units: u32) {
        match &self.check {
            Check::Degrade(breaker) => breaker.complete(lane, hold, now, exit),
            Check::System(check) => check.complete(now, exit, units),
            _ => {}
        }
    }

    /// The call is over. Only concurrency is held this long, and it goes back the same way as for a call that never ran.
    #[inline]
    pub(crate) fn release(&self, lane: &Lane, hold: Hold, units: u32) {
        match &self.check {
            Check::Flow(check) => check.give_back(hold, units),
            Check::Degrade(_) => {}
            _ => self.undo(lane, hold, units),
        }
    }

    /// The values that a keyed step has refused most lately.
    pub(crate) fn most_refused(&self, now: Nanos) -> Vec<(String, u64)> {
        let limiter = match &self.check {
            Check::Gateway(check) => Some(&check.limiter),
            Check::ParamFlow(check) => Some(&check.limiter),
            Check::Flow(check) => check.per_origin(),
            _ => None,
        };
        limiter.map(|limiter| limiter.most_refused(now)).unwrap_or_default()
    }
}
