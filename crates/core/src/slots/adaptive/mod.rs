//! Overload protection with nothing to tune: the system rule's `adaptive`.
//!
//! An overloaded service has a queue that does not go away, in one of two places. If it is short of CPU, that is the
//! runtime's run queue, which [`scheduler`] times for the whole process. If it is short of anything else, the queue is
//! inside one resource's calls, and that resource's [`door`] moves it outside. [`backlog`] judges both queues alike.
//!
//! Only [`guard`] reads a clock or waits. The rest is handed the time.

mod backlog;
mod door;
mod guard;
mod limit;
mod onset;
mod probe;
mod scheduler;
mod shadow;
mod window;

use std::{sync::Arc, time::Duration};

use self::{guard::Guard, probe::Hush, scheduler::Scheduler};
use super::{Check, Seat, Stage, Step, Verdict, traits};
use crate::{
    Resource, Sentinel,
    base::{BlockKind, Refusal},
    engine::{Engine, Loaded},
    rules::Rule,
};

/// The state of one resource under adaptive overload protection, from [`Resource::adaptive_limit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AdaptiveLimit {
    /// The most calls that may run at once. There is none while the resource shows no sign of a queue.
    pub limit: Option<u32>,
    /// The calls that hold a slot. A call holds one until its response begins.
    pub running: u32,
    /// The calls that are waiting for a slot.
    pub waiting: usize,
}

#[derive(Clone)]
pub(super) struct AdaptiveCheck {
    scheduler: Arc<Scheduler>,
    hush: Hush,
    /// The rule book's step has none. Each chain's copy is given its own.
    guard: Option<Arc<Guard>>,
}

/// The one step for all resources. A shadow rule has nothing to add to a real one.
pub(super) fn step(rules: &[Arc<Loaded>], old: &[Step]) -> Option<Step> {
    let adaptive = rules.iter().filter(|loaded| matches!(&loaded.rule, Rule::System(rule) if rule.adaptive));
    let loaded = adaptive.min_by_key(|loaded| loaded.rule.is_shadow())?;
    let (scheduler, hush) = find(old).map(|(_, old)| (old.scheduler.clone(), old.hush.clone())).unwrap_or_default();
    let check = Check::Adaptive(AdaptiveCheck { scheduler, hush, guard: None });
    Some(Step {
        needs: traits::INBOUND | traits::PRIMARY,
        ..Step::new(Stage::System, BlockKind::System, loaded, check)
    })
}

/// Gives a resource's copy of the step its own state, which goes on from that in its `old` steps.
pub(super) fn attach(engine: &Engine, steps: &mut [Step], old: &[Step]) {
    for step in steps {
        if let Check::Adaptive(check) = &mut step.check {
            let kept = find(old).filter(|(shadow, _)| *shadow == step.shadow).and_then(|(_, old)| old.guard.clone());
            let new =
                || Arc::new(Guard::new(engine.clock.clone(), check.scheduler.clone(), check.hush.clone(), step.shadow));
            check.guard = Some(kept.unwrap_or_else(new));
        }
    }
}

/// The check among `steps`, and whether it is a shadow.
fn find(steps: &[Step]) -> Option<(bool, &AdaptiveCheck)> {
    steps
        .iter()
        .find_map(|step| if let Check::Adaptive(check) = &step.check { Some((step.shadow, check)) } else { None })
}

impl AdaptiveCheck {
    pub(super) fn check(&self, seat: &mut Seat<'_>) -> Result<Verdict, Refusal> {
        self.guard.as_ref().map_or(Ok(Verdict::Skipped), |guard| guard.check(seat).map(|()| Verdict::Admitted))
    }
}

impl Resource {
    /// The resource's state under adaptive overload protection, or `None` if no rule turns that on.
    ///
    /// ```
    /// use tower_sentinel_core::{Rules, Sentinel, rules::SystemRule};
    ///
    /// let sentinel = Sentinel::new();
    /// let orders = sentinel.resource("orders");
    /// assert_eq!(orders.adaptive_limit(), None);
    ///
    /// sentinel.load_rules(Rules::new().with(SystemRule::adaptive()))?;
    /// let entry = orders.call().inbound().try_enter()?;
    /// let state = orders.adaptive_limit().unwrap();
    /// assert_eq!((state.limit, state.running), (None, 1));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn adaptive_limit(&self) -> Option<AdaptiveLimit> {
        find(&self.chain().steps)?.1.guard.as_ref().map(Guard::read)
    }
}

impl Sentinel {
    /// The longest that an inbound call has waited in the runtime's run queue, in about the last second.
    ///
    /// It is `None` unless a rule turns adaptive overload protection on, since nothing is measured otherwise.
    pub fn scheduling_delay(&self) -> Option<Duration> {
        let book = self.engine.book.load();
        find(&book.system).map(|(_, check)| Duration::from_nanos(check.scheduler.delay(self.clock().nanos())))
    }
}
