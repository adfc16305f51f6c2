//! How a call ends.

use std::time::Duration;

use crate::base::Nanos;

/// How an admitted call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// It did its work.
    Success,
    /// It failed, timed out or panicked. Error breakers count it.
    Failure,
    /// It was dropped before it ended. That is no error, but it counts as slow if it had already run too long.
    Cancelled,
}

impl Outcome {
    /// Success for `Ok`, and failure for `Err`.
    pub fn of<T, E>(result: &Result<T, E>) -> Self {
        if result.is_ok() { Self::Success } else { Self::Failure }
    }
}

/// The end of an admitted call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    pub(crate) outcome: Outcome,
    pub(crate) rt: Nanos,
}

impl Exit {
    /// How it ended.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// Its response time, which excludes any wait.
    pub fn rt(&self) -> Duration {
        Duration::from_nanos(self.rt)
    }
}
