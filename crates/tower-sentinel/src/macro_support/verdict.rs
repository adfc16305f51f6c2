//! Decides whether a function's output is a failure.

use tower_sentinel_core::__private::just_refused;

use super::answer::Fallible;
use crate::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// A value, or an error that does not count.
    Fine,
    /// The block of a nested call. The fallback has it, but it says nothing of this resource's health.
    Refused,
    Failed,
}

impl Verdict {
    #[inline]
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Fine => Outcome::Success,
            Self::Refused => Outcome::Cancelled,
            Self::Failed => Outcome::Failure,
        }
    }

    #[inline]
    pub fn or(self, other: Self) -> Self {
        if self == Self::Fine { other } else { self }
    }

    /// For the output of an async body, whose error may hide the `Blocked` that it was made from.
    #[inline]
    pub fn unless_just_refused(self) -> Self {
        if self == Self::Failed && just_refused() { Self::Refused } else { self }
    }
}

#[inline]
pub fn judge_by<R: Fallible>(output: &R, is_failure: impl FnOnce(&R::Error) -> bool) -> Verdict {
    if output.error().is_some_and(is_failure) { Verdict::Failed } else { Verdict::Fine }
}

/// The verdict where there is no `is_failure`.
///
/// `(&&&&&Judge(&output)).verdict()` takes the first of these traits that the output's type has, so aliases of `Result`
/// and generic errors work as well as any other.
pub mod by_type {
    use std::{error::Error, ops::Deref};

    use tower_sentinel_core::__private::is_refusal;

    use super::Verdict;
    use crate::{Blocked, RunError};

    #[derive(Debug)]
    pub struct Judge<'a, T>(pub &'a T);

    /// A type that says for itself how a call went.
    pub trait Telling {
        fn tell(&self) -> Verdict;
    }

    impl Telling for Blocked {
        fn tell(&self) -> Verdict {
            Verdict::Refused
        }
    }

    impl<E> Telling for RunError<E> {
        fn tell(&self) -> Verdict {
            if matches!(self, Self::Blocked(_)) { Verdict::Refused } else { Verdict::Failed }
        }
    }

    impl<T, E: Telling> Telling for Result<T, E> {
        #[inline]
        fn tell(&self) -> Verdict {
            self.as_ref().map_or_else(E::tell, |_| Verdict::Fine)
        }
    }

    pub trait Known {
        fn verdict(&self) -> Verdict;
    }

    impl<T: Telling> Known for &&&&Judge<'_, T> {
        #[inline]
        fn verdict(&self) -> Verdict {
            self.0.tell()
        }
    }

    /// A boxed error, or one of anyhow's or eyre's.
    pub trait ErasedError {
        fn verdict(&self) -> Verdict;
    }

    impl<T, E: Deref<Target: DynError>> ErasedError for &&&Judge<'_, Result<T, E>> {
        #[inline]
        fn verdict(&self) -> Verdict {
            self.0.as_ref().map_or_else(|error| of_causes(Some(error.deref().as_dyn())), |_| Verdict::Fine)
        }
    }

    pub trait DynError {
        fn as_dyn(&self) -> &(dyn Error + 'static);
    }

    impl DynError for dyn Error {
        fn as_dyn(&self) -> &(dyn Error + 'static) {
            self
        }
    }

    impl DynError for dyn Error + Send + Sync {
        fn as_dyn(&self) -> &(dyn Error + 'static) {
            self
        }
    }

    pub trait StdError {
        fn verdict(&self) -> Verdict;
    }

    impl<T, E: Error> StdError for &&Judge<'_, Result<T, E>> {
        #[inline]
        fn verdict(&self) -> Verdict {
            self.0.as_ref().map_or_else(|error| of_causes(error.source()), |_| Verdict::Fine)
        }
    }

    pub trait AnyError {
        fn verdict(&self) -> Verdict;
    }

    impl<T, E> AnyError for &Judge<'_, Result<T, E>> {
        #[inline]
        fn verdict(&self) -> Verdict {
            if self.0.is_ok() { Verdict::Fine } else { Verdict::Failed }
        }
    }

    pub trait Infallible {
        #[inline]
        fn verdict(&self) -> Verdict {
            Verdict::Fine
        }
    }

    impl<T> Infallible for Judge<'_, T> {}

    fn of_causes(first: Option<&(dyn Error + 'static)>) -> Verdict {
        if first.is_some_and(is_refusal) { Verdict::Refused } else { Verdict::Failed }
    }

    /// `(&&Judge(&output)).ok_verdict()` judges the value in `Ok`, which may be a 5xx response.
    pub trait TellingValue {
        fn ok_verdict(&self) -> Verdict;
    }

    impl<T: Telling, E> TellingValue for &Judge<'_, Result<T, E>> {
        #[inline]
        fn ok_verdict(&self) -> Verdict {
            self.0.as_ref().map_or(Verdict::Fine, T::tell)
        }
    }

    pub trait AnyValue {
        #[inline]
        fn ok_verdict(&self) -> Verdict {
            Verdict::Fine
        }
    }

    impl<T> AnyValue for Judge<'_, T> {}
}
