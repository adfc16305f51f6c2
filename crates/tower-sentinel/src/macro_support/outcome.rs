//! Decides whether a function's output is a failure.

use super::answer::Fallible;
use crate::Outcome;

/// The outcome by a function's error, and failing that, by its value.
#[inline]
pub fn either(of_error: Outcome, of_value: Outcome) -> Outcome {
    if of_error == Outcome::Success { of_value } else { of_error }
}

#[inline]
pub fn outcome_by<R: Fallible>(output: &R, is_failure: impl FnOnce(&R::Error) -> bool) -> Outcome {
    if output.error().is_some_and(is_failure) { Outcome::Failure } else { Outcome::Success }
}

/// The outcome where there is no `is_failure`.
///
/// `(&&&&&&Judge(&output)).outcome()` takes the first of these traits that the output's type has, so aliases of `Result`
/// and generic errors work as well as any other.
pub mod by_type {
    use std::{error::Error, io, ops::Deref};

    use crate::{Blocked, Outcome, RunError, adapter::outcome_of_error};

    #[derive(Debug)]
    pub struct Judge<'a, T>(pub &'a T);

    /// A type that says for itself how a call went.
    pub trait Telling {
        fn tell(&self) -> Outcome;
    }

    impl Telling for Blocked {
        fn tell(&self) -> Outcome {
            Outcome::Cancelled
        }
    }

    impl<T, E: Telling> Telling for Result<T, E> {
        #[inline]
        fn tell(&self) -> Outcome {
            self.as_ref().map_or_else(E::tell, |_| Outcome::Success)
        }
    }

    pub trait Known {
        fn outcome(&self) -> Outcome;
    }

    impl<T: Telling> Known for &&&&&Judge<'_, T> {
        #[inline]
        fn outcome(&self) -> Outcome {
            self.0.tell()
        }
    }

    /// An `io::Error` may wrap a refusal, which is then not among its sources.
    impl<T> Known for &&&&&Judge<'_, io::Result<T>> {
        #[inline]
        fn outcome(&self) -> Outcome {
            self.0.as_ref().map_or_else(|error| outcome_of_error(error), |_| Outcome::Success)
        }
    }

    /// A boxed error, or one of anyhow's or eyre's.
    pub trait ErasedError {
        fn outcome(&self) -> Outcome;
    }

    impl<T, E: Deref<Target: DynError>> ErasedError for &&&&Judge<'_, Result<T, E>> {
        #[inline]
        fn outcome(&self) -> Outcome {
            self.0.as_ref().map_or_else(|error| of_causes(Some(error.deref().as_dyn())), |_| Outcome::Success)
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
        fn outcome(&self) -> Outcome;
    }

    impl<T, E: Error> StdError for &&&Judge<'_, Result<T, E>> {
        #[inline]
        fn outcome(&self) -> Outcome {
            self.0.as_ref().map_or_else(|error| of_causes(error.source()), |_| Outcome::Success)
        }
    }

    /// One around a type that cannot be displayed, and so is no `Error`.
    pub trait BareRunError {
        fn outcome(&self) -> Outcome;
    }

    impl<T, E> BareRunError for &&Judge<'_, Result<T, RunError<E>>> {
        #[inline]
        fn outcome(&self) -> Outcome {
            let of_error = |error: &RunError<E>| {
                if let RunError::Blocked(blocked) = error { blocked.tell() } else { Outcome::Failure }
            };
            self.0.as_ref().map_or_else(of_error, |_| Outcome::Success)
        }
    }

    pub trait AnyError {
        fn outcome(&self) -> Outcome;
    }

    impl<T, E> AnyError for &Judge<'_, Result<T, E>> {
        #[inline]
        fn outcome(&self) -> Outcome {
            if self.0.is_ok() { Outcome::Success } else { Outcome::Failure }
        }
    }

    pub trait Infallible {
        #[inline]
        fn outcome(&self) -> Outcome {
            Outcome::Success
        }
    }

    impl<T> Infallible for Judge<'_, T> {}

    fn of_causes(first: Option<&(dyn Error + 'static)>) -> Outcome {
        first.map_or(Outcome::Failure, outcome_of_error)
    }

    /// `(&&Judge(&output)).ok_outcome()` judges the value in `Ok`, which may be a 5xx response.
    pub trait TellingValue {
        fn ok_outcome(&self) -> Outcome;
    }

    impl<T: Telling, E> TellingValue for &Judge<'_, Result<T, E>> {
        #[inline]
        fn ok_outcome(&self) -> Outcome {
            self.0.as_ref().map_or(Outcome::Success, T::tell)
        }
    }

    pub trait AnyValue {
        #[inline]
        fn ok_outcome(&self) -> Outcome {
            Outcome::Success
        }
    }

    impl<T> AnyValue for Judge<'_, T> {}
}
