//! The slot chain, apart from any one kind of rule.
//!
//! A resource's rules are compiled into a [`Chain`] of [`Step`]s, each with a [`Check`]. A check admits a call and
//! reserves what it needs in one go, and leaves a [`Reservation`] in the [`CheckContext`]. When the call is refused
//! later on, or ends, each reservation goes back to the check that made it.

mod call_info;
mod check;
mod context;
mod loaded;
mod log;
mod paid;
mod reservation;
mod steps;

pub(crate) use self::paid::Paid;
pub use self::{
    call_info::{CallInfo, GatewayRequest},
    check::ArgUse,
};
pub(crate) use self::{
    check::{Applied, Check, Needs, Pin, Stopwatch, Timing},
    context::{CheckContext, Holds, Pending, Position, Reserved},
    loaded::{LoadedRule, RuleState},
    reservation::{BreakerCall, Charge, Progress, Reservation, Ticket},
    steps::{Chain, Reach, Step},
};
