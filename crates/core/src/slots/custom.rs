//! The application's own slots, and where they stand among the built-in ones.

use std::{any::Any, sync::Arc};

use super::{Check, Seat, Step, Verdict, traits};
use crate::{
    CallInfo,
    adapter::aside,
    base::{BlockKind, Exit, Refusal, contain},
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
}

/// How the application has changed the chain.
#[derive(Default)]
pub(crate) struct Layout {
    added: Vec<(i32, Arc<dyn AnySlot>)>,
    removed: Vec<Stage>,
}

impl Layout {
    pub(crate) fn add(&mut self, order: i32, slot: impl Slot) {
        self.added.push((order, Arc::new(slot)));
    }

    pub(crate) fn remove(&mut self, stage: Stage) {
        self.removed.push(stage);
    }

    pub(super) fn is_removed(&self, order: i32) -> bool {
        self.removed.iter().any(|stage| stage.order() == order)
    }

    pub(super) fn steps(&self) -> impl Iterator<Item = Step> {
        self.added.iter().map(|(order, slot)| Step {
            kind: BlockKind::Custom,
            shadow: false,
            needs: traits::PRIMARY,
            order: *order,
            rule: None,
            met: Default::default(),
            check: Check::Custom(slot.clone()),
            log: Default::default(),
        })
    }
}

/// What a slot of any type holds. It takes no allocation if it has no size.
pub(crate) type AnyHold = Box<dyn Any + Send + Sync>;

pub(super) trait AnySlot: Send + Sync {
    fn check(&self, call: &CallInfo<'_>, seat: &mut Seat<'_>) -> Result<Verdict, Refusal>;
    fn undo(&self, hold: AnyHold);
    fn exit(&self, hold: AnyHold, call: &CallInfo<'_>, exit: &Exit);
}

impl<S: Slot> AnySlot for S {
    fn check(&self, call: &CallInfo<'_>, seat: &mut Seat<'_>) -> Result<Verdict, Refusal> {
        seat.hold_for_slot(Box::new(aside(|| Slot::check(self, call))?));
        Ok(Verdict::Admitted)
    }

    fn undo(&self, hold: AnyHold) {
        contain("slot", || Slot::undo(self, own::<S>(hold)));
    }

    fn exit(&self, hold: AnyHold, call: &CallInfo<'_>, exit: &Exit) {
        contain("slot", || Slot::exit(self, own::<S>(hold), call, exit));
    }
}

fn own<S: Slot>(hold: AnyHold) -> S::Hold {
    *hold.downcast().expect("a slot gets its own hold back")
}
