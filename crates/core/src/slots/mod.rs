//! One module for each kind of rule, which compiles it into a [`Check`]. [`compile`] puts them in a chain.
//!
//! Sentinel's node selector and cluster builder slots are in `engine`, and its statistic slot is `stats`.

mod adaptive;
mod authority;
mod compile;
mod custom;
mod degrade;
mod flow;
mod gateway;
mod limit;
mod meter;
mod param_flow;
mod queue;
mod system;

use std::sync::Arc;

use futures::future::BoxFuture;

pub(crate) use self::{
    adaptive::AdaptiveCheck,
    compile::{Compiled, Environment, Subject, rule_state},
    custom::Layout,
    degrade::{Attempt, Changed, Pause, Pool, Readiness},
    flow::{reads_traffic_of, sole_limit},
    system::system_steps,
};
pub use self::{
    custom::{Slot, Stage},
    degrade::{BreakerEvent, BreakerState, CircuitBreaker, Ejection, EndpointStatus},
};
use crate::{
    base::{Balance, Exit, Key, Nanos, Origin, Refusal},
    chain::{Applied, CallInfo, Charge, Check, CheckContext, Holds, LoadedRule, Needs, Pin, Reservation, Stopwatch},
    rules::Counts,
};

/// Declares the enum of all checks, which passes each method on with no dynamic dispatch.
macro_rules! checks {
    ($($kind:ident($check:ty),)*) => {
        #[derive(Clone)]
        pub(crate) enum AnyCheck {
            $($kind($check),)*
        }

        impl Check for AnyCheck {
            checks! { @forward [$($kind)*]
                fn check(call: &CallInfo<'_>, cx: &mut CheckContext<'_>) -> Result<Applied, Refusal>;
                fn try_check(call: &CallInfo<'_>, cx: &mut CheckContext<'_>) -> Option<Result<(), Refusal>>;
                fn undo(reservation: Reservation, holds: &mut Holds) -> ();
                fn start(reservation: Reservation) -> ();
                fn time(reservation: &mut Reservation, stopwatch: Stopwatch) -> ();
                fn respond(reservation: &mut Reservation, now: Nanos, exit: &Exit) -> ();
                fn complete(reservation: Reservation, call: &CallInfo<'_>, now: Nanos, exit: &Exit) -> ();
                fn release(reservation: Reservation, holds: &mut Holds, call: &CallInfo<'_>, exit: &Exit) -> ();
                fn exit(reservation: Reservation, holds: &mut Holds, call: &CallInfo<'_>, now: Nanos, exit: &Exit) -> ();
                fn close() -> ();
                fn tidy(now: Nanos) -> ();
                fn keeps(unlisted: &str, now: Nanos) -> bool;
                fn needs() -> Needs;
                fn sole_origin() -> Option<Key>;
                fn covered() -> &[Arc<LoadedRule>];
                fn applies_to(call: &CallInfo<'_>) -> bool;
                fn counts() -> Option<Counts>;
                fn charges(call: &CallInfo<'_>, now: Nanos, visit: &mut dyn FnMut(Charge, Option<&str>)) -> ();
                fn balance(charge: &Charge, now: Nanos) -> Option<Balance>;
                fn adjust(charge: &Charge, by: i64, now: Nanos, origin: Option<&Origin>) -> ();
                fn pin(charge: &Charge) -> Option<Pin>;
                fn refresh(charge: &Charge, text: Option<&str>, resets: bool) -> Option<BoxFuture<'static, bool>>;
                fn most_refused(now: Nanos) -> Vec<(String, u64)>;
            }

            fn inherit(&mut self, old: &Self, unchanged: bool, now: Nanos) {
                match self {
                    $(Self::$kind(new) => if let Self::$kind(old) = old { new.inherit(old, unchanged, now) },)*
                }
            }
        }
    };
    (@forward $kinds:tt $(fn $method:ident($($arg:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[inline]
        fn $method(&self, $($arg: $type),*) -> $output {
            checks!(@match self $kinds $method ($($arg),*))
        }
    )*};
    (@match $self:ident [$($kind:ident)*] $method:ident $args:tt) => {
        match $self {
            $(Self::$kind(check) => check.$method $args,)*
        }
    };
}

checks! {
    Authority(authority::AuthorityCheck),
    System(system::SystemCheck),
    Adaptive(adaptive::AdaptiveCheck),
    Gateway(limit::LimitCheck<gateway::RequestKey>),
    ParamFlow(limit::LimitCheck<param_flow::ArgIndex>),
    Flow(limit::LimitCheck<flow::Callers>),
    Degrade(Arc<degrade::Breaker>),
    DegradeByName(degrade::ByName),
    Custom(custom::CustomCheck),
}
