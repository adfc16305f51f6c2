//! Turns a block, a timeout or a handler's answer into what the function returns.

use crate::{Blocked, Outcome, TimedOut};

#[diagnostic::on_unimplemented(
    message = "a blocked call has no way to return `{Self}`",
    label = "this cannot hold a `Blocked`",
    note = "add `block_handler = ..`, or return a `Result` whose error implements `From<Blocked>`"
)]
pub trait HoldsBlock {
    fn hold(blocked: Blocked) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<Blocked>> HoldsBlock for Result<T, E> {
    #[inline]
    fn hold(blocked: Blocked) -> Self {
        Err(blocked.into())
    }
}

#[inline]
pub fn refuse<R: HoldsBlock>(blocked: Blocked) -> R {
    R::hold(blocked)
}

#[diagnostic::on_unimplemented(
    message = "a block cannot reach this fallback as a `{Self}`",
    label = "with no block handler, this also answers blocked calls",
    note = "add `block_handler = ..`, or implement `From<Blocked>` for `{Self}`"
)]
pub trait BlockError: From<Blocked> {}

#[diagnostic::do_not_recommend]
impl<E: From<Blocked>> BlockError for E {}

#[inline]
pub fn block_as_error<E: BlockError>(blocked: Blocked) -> E {
    blocked.into()
}

#[diagnostic::on_unimplemented(
    message = "a call that times out has no way to return `{Self}`",
    label = "this timeout needs an error to end in",
    note = "return a `Result` whose error implements `From<TimedOut>`"
)]
pub trait HoldsTimeout {
    fn hold(timed_out: TimedOut) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<TimedOut>> HoldsTimeout for Result<T, E> {
    fn hold(timed_out: TimedOut) -> Self {
        Err(timed_out.into())
    }
}

#[inline]
pub fn or_timed_out<R: HoldsTimeout>(output: Result<R, TimedOut>) -> R {
    output.unwrap_or_else(R::hold)
}

#[diagnostic::on_unimplemented(
    message = "this option needs a function that returns a `Result`, and `{Self}` is not one",
    label = "this takes the function's error",
    note = "to answer blocked calls only, use `block_handler = ..`"
)]
pub trait Fallible: Sized {
    type Error;

    fn error(&self) -> Option<&Self::Error>;

    fn take_error(self) -> Result<Self, Self::Error>;
}

#[diagnostic::do_not_recommend]
impl<T, E> Fallible for Result<T, E> {
    type Error = E;

    #[inline]
    fn error(&self) -> Option<&E> {
        self.as_ref().err()
    }

    #[inline]
    fn take_error(self) -> Result<Self, E> {
        self.map(Ok)
    }
}

/// The error that the fallback should have, or else the output as it was.
#[inline]
pub fn recoverable<R: Fallible>(output: R, outcome: Outcome) -> Result<R, R::Error> {
    if outcome == Outcome::Success { Ok(output) } else { output.take_error() }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cloned for the fallback",
    label = "the body takes this, so the fallback needs a clone",
    note = "name a part of it that is `Clone`, as in `fallback_args(order.id)`"
)]
pub trait Keep: Clone {}

#[diagnostic::do_not_recommend]
impl<T: Clone> Keep for T {}

#[inline]
pub fn keep<T: Keep>(value: &T) -> T {
    value.clone()
}

/// Tells an async handler from a sync one: `(&answer).timing()` finds `Async` first, if the answer is a future.
pub mod timing {
    use std::future::Pending;

    #[derive(Debug)]
    pub enum Answer<T, F> {
        Now(T),
        Later(F),
    }

    #[derive(Debug)]
    pub struct Async;

    #[derive(Debug)]
    pub struct Immediate;

    pub trait IsFuture {
        #[inline]
        fn timing(&self) -> Async {
            Async
        }
    }

    impl<F: Future> IsFuture for F {}

    pub trait IsValue {
        #[inline]
        fn timing(&self) -> Immediate {
            Immediate
        }
    }

    impl<T> IsValue for &T {}

    impl Async {
        #[inline]
        pub fn split<F: Future>(self, future: F) -> Answer<F::Output, F> {
            Answer::Later(future)
        }
    }

    impl Immediate {
        #[inline]
        pub fn split<T>(self, value: T) -> Answer<T, Pending<T>> {
            Answer::Now(value)
        }
    }
}
