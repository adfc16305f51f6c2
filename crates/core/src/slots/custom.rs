//! The application's own slots, and where they stand among the built-in ones.

use std::{any::Any, sync::Arc};

use super::AnyCheck;
use crate::{
    base::{BlockKind, Exit, Hook, Origin, Refusal, contain},
    chain::{
        Applied, ArgUse, CallInfo, Check, CheckContext, Holds, LoadedRule, Needs, Reach, Reservation, Step, Timing,
    },
};

/// A check of the application's own, which every call of every resource goes through.
///
/// Each `check` that admits a call is followed by exactly one of `undo` and `exit`. If `check` panics, the panic
/// reaches the caller, and whatever earlier slots reserved is handed back.
///
/// ```
/// use std::sync::atomic::{AtomicBool, Ordering};
/// use tower_sentinel_core::{CallInfo, Refusal, Sentinel, Slot, Stage};
///
/// struct ReadOnly(AtomicBool);
///
/// impl Slot for ReadOnly {
///     type Hold = ();
///
///     fn check(&self, call: &CallInfo<'_>) -> Result<(), Refusal> {
///         let refuse = call.resource().starts_with("write:") && self.0.load(Ordering::Relaxed);
///         if refuse { Err(Refusal::new("the shop is read-only")) } else { Ok(()) }
///     }
/// }
///
/// let sentinel = Sentinel::builder().slot(Stage::Flow.order() - 1, ReadOnly(true.into())).build();
/// assert!(sentinel.call("read:orders").try_enter().is_ok());
/// assert_eq!(sentinel.call("write:orders").try_enter().unwrap_err().reason(), Some("the shop is read-only"));
/// ```
#[expect(unused_variables)]
pub trait Slot: Send + Sync + 'static {
    /// What the slot reserves for a call, or `()`.
    type Hold: Send + Sync + 'static;

    /// Admits the call and reserves what it needs, or refuses it.
    fn check(&self, call: &CallInfo<'_>) -> Result<Self::Hold, Refusal>;

    /// The call will not run, because a later slot refused it or it was dropped while it waited.
    fn undo(&self, hold: Self::Hold) {}

    /// The call ran, and is over.
    fn exit(&self, hold: Self::Hold, call: &CallInfo<'_>, exit: &Exit) {}
}

/// A built-in slot that checks calls. They are listed in the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// Allow and deny lists.
    Authority,
    /// System rules.
    System,
    /// Gateway rules.
    Gateway,
    /// Param flow rules.
    ParamFlow,
    /// Flow rules.
    Flow,
    /// The default circuit breakers.
    DefaultDegrade,
    /// Circuit breakers.
    Degrade,
}

impl Stage {
    /// The slot's place in the chain, which is the same number as in Java Sentinel. Lower runs first.
    pub const fn order(self) -> i32 {
        match self {
            Self::Authority => -6000,
            Self::System => -5000,
            Self::Gateway => -4000,
            Self::ParamFlow => -3000,
            Self::Flow => -2000,
            Self::DefaultDegrade => -1500,
            Self::Degrade => -1000,
        }
    }

    /// A step of this slot for `rule`.
    pub(super) fn step(self, rule: &Arc<LoadedRule>, check: AnyCheck) -> Step<AnyCheck> {
        let kind = match self {
            Self::Authority => BlockKind::Authority,
            Self::System => BlockKind::System,
            Self::Gateway => BlockKind::Gateway,
            Self::ParamFlow => BlockKind::ParamFlow,
            Self::Flow => BlockKind::Flow,
            Self::DefaultDegrade | Self::Degrade => BlockKind::Degrade,
        };
        Step::new(check, kind, self.order(), Some(rule))
    }
}

/// How the application has changed the chain.
#[derive(Default)]
pub(crate) struct Layout {
    added: Vec<(i32, CustomCheck)>,
    removed: Vec<Stage>,
}

impl Layout {
    pub(crate) fn add(&mut self, order: i32, slot: impl Slot) {
        self.added.push((order, CustomCheck(Hook::new(Box::new(slot)))));
    }

    pub(crate) fn remove(&mut self, stage: Stage) {
        self.removed.push(stage);
    }

    pub(super) fn is_removed(&self, order: i32) -> bool {
        self.removed.iter().any(|stage| stage.order() == order)
    }

    pub(super) fn steps(&self) -> impl Iterator<Item = Step<AnyCheck>> {
        self.added.iter().map(|(order, check)| {
            Step::new(AnyCheck::Custom(check.clone()), BlockKind::Custom, *order, None).with_reach(Reach::Own)
        })
    }

    /// Drops the application's slots.
    pub(crate) fn close(&self) {
        self.added.iter().for_each(|(_, check)| check.0.close());
    }
}

#[derive(Clone)]
pub(crate) struct CustomCheck(Arc<Hook<dyn AnySlot>>);

impl Check for CustomCheck {
    fn check(&self, call: &CallInfo<'_>, cx: &mut CheckContext<'_>) -> Result<Applied, Refusal> {
        let origin = Origin::key_of(call.origin);
        if let Some(hold) = cx.owed(cx.ask, origin).and_then(|_| self.0.with(|slot| slot.check(call))) {
            cx.reserved.holds.push(hold?);
            cx.reserve(Reservation::Custom { origin });
        }
        Ok(Applied::Yes)
    }

    fn undo(&self, _: Reservation, holds: &mut Holds) {
        contain("slot", || _ = self.0.with(|slot| slot.undo(holds)));
    }

    fn release(&self, _: Reservation, holds: &mut Holds, call: &CallInfo<'_>, exit: &Exit) {
        contain("slot", || _ = self.0.with(|slot| slot.exit(holds, call, exit)));
    }

    fn needs(&self) -> Needs {
        Needs { timing: Timing::Response, args: ArgUse::Checked, request: true, rates: 0 }
    }
}

/// A [`Slot`] with the type of its hold erased.
trait AnySlot: Send + Sync {
    fn check(&self, call: &CallInfo<'_>) -> Result<Box<dyn Any + Send + Sync>, Refusal>;
    fn undo(&self, holds: &mut Holds);
    fn exit(&self, holds: &mut Holds, call: &CallInfo<'_>, exit: &Exit);
}

impl<S: Slot> AnySlot for S {
    fn check(&self, call: &CallInfo<'_>) -> Result<Box<dyn Any + Send + Sync>, Refusal> {
        Ok(Box::new(Slot::check(self, call)?))
    }

    fn undo(&self, holds: &mut Holds) {
        Slot::undo(self, hold_of::<S>(holds));
    }

    fn exit(&self, holds: &mut Holds, call: &CallInfo<'_>, exit: &Exit) {
        Slot::exit(self, hold_of::<S>(holds), call, exit);
    }
}

fn hold_of<S: Slot>(holds: &mut Holds) -> S::Hold {
    let hold = holds.pop().and_then(|hold| hold.downcast().ok());
    *hold.expect("a slot gets its own hold back")
}
