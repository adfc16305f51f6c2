//! The values that every other module uses: time, keys, origins, arguments, windows and the results of a call.

// First, since under loom it replaces a macro.
#[macro_use]
mod sync;

mod address;
mod arg;
mod balance;
mod calendar;
mod clock;
mod hook;
mod id;
mod key;
mod leap_array;
mod origin;
mod origin_list;
mod outcome;
mod refusal;
mod spelling;
mod striped;

pub(crate) use self::balance::Balance;
pub use self::{
    arg::{Arg, ToArg},
    clock::{Clock, ManualClock, Sleep, TimedOut, Timeout},
    origin::Origin,
    outcome::{Exit, Outcome},
    refusal::{BlockKind, Refusal},
};
pub(crate) use self::{
    clock::{MILLISECOND, Nanos, SECOND, nanos},
    hook::{Hook, contain, log},
    id::Id,
    key::{DEFAULT_ENTRANCE, Key, KeyMap, KeySet, OVERFLOW, item_keys, shortened},
    leap_array::{LeapArray, Span},
    origin_list::OriginList,
    spelling::{may_vary, with_value},
    striped::{Counter, Striped},
    sync::{AtomicU64, Mutex, MutexGuard, OnceLock},
};
