//! Guarding a future that returns a `Result`.

use std::{
    any::{Any, TypeId},
    convert::Infallible,
    error::Error,
    fmt, io,
    ops::Deref,
    sync::LazyLock,
    time::Duration,
};

use parking_lot::RwLock;

use super::{Blocked, Call, adapter::outcome_of_error};
use crate::base::{Outcome, TimedOut};

type DynError = dyn Error + 'static;

impl Call<'_> {
    /// Enters, and runs `future` in the call's context.
    ///
    /// An `Err` is a failure, unless it is a nested call's refusal. That, or dropping this, is a cancellation.
    pub async fn run<T, E: AsError<M>, M>(self, future: impl Future<Output = Result<T, E>>) -> Result<T, RunError<E>> {
        self.enter().await?.guard(future, outcome_of).await.map_err(RunError::inner)
    }

    /// Like [`run`](Self::run), but drops `future` and counts a failure if it takes longer than `timeout`.
    pub async fn run_with_timeout<T, E: AsError<M>, M>(
        self,
        timeout: Duration,
        future: impl Future<Output = Result<T, E>>,
    ) -> Result<T, RunError<E>> {
        let entry = self.enter().await?;
        let future = entry.clock().timeout(timeout, future);
        let outcome = |result: &Result<_, _>| result.as_ref().map_or(Outcome::Failure, outcome_of);
        entry.guard(future, outcome).await?.map_err(RunError::inner)
    }
}

fn outcome_of<T, E: AsError<M>, M>(result: &Result<T, E>) -> Outcome {
    result
        .as_ref()
        .map_or_else(|error| error.as_error().map_or(Outcome::Failure, outcome_of_error), |_| Outcome::Success)
}

/// The error of a future that [`run`](crate::Resource::run) guards, which looks among its sources for a refusal.
///
/// Every `Error` is one, as are boxed errors, those of anyhow and eyre, texts, integers and `()`. `M` only tells those
/// apart. For any other type, write `impl AsError for MyError {}`.
#[diagnostic::on_unimplemented(
    message = "`run` cannot tell whether a `{Self}` is a nested call's refusal",
    note = "implement `std::error::Error` for it, or write `impl tower_sentinel::AsError for {Self} {{}}`"
)]
pub trait AsError<M = ()>: 'static {
    /// The error that it is or holds. By default there is none, and it is always a failure.
    fn as_error(&self) -> Option<&(dyn Error + 'static)> {
        None
    }
}

impl<E: Error + 'static> AsError<fn() -> E> for E {
    fn as_error(&self) -> Option<&DynError> {
        Some(self)
    }
}

impl<E: Deref<Target = dyn Error + Send + Sync> + 'static> AsError<Infallible> for E {
    fn as_error(&self) -> Option<&DynError> {
        Some(&**self)
    }
}

impl AsError for Box<DynError> {
    fn as_error(&self) -> Option<&DynError> {
        Some(&**self)
    }
}

impl AsError for RunError<()> {
    fn as_error(&self) -> Option<&DynError> {
        if let Self::Blocked(blocked) = self { Some(blocked) } else { None }
    }
}

macro_rules! always_failures {
    ($($type:ty),*) => { $(impl AsError for $type {})* };
}

always_failures!((), String, &'static str, u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);
#[cfg(feature = "http")]
always_failures!(http::StatusCode, (http::StatusCode, String), (http::StatusCode, &'static str));

/// Why [`run`](crate::Resource::run) gave no value.
///
/// ```
/// use tower_sentinel_core::{RunError, Sentinel};
///
/// # futures::executor::block_on(async {
/// let price = match Sentinel::new().resource("prices").run(async { "12".parse::<u32>() }).await {
///     Ok(price) => Some(price),
///     Err(RunError::Blocked(_) | RunError::TimedOut(_)) => None,
///     Err(RunError::Inner(error)) => return Err(error),
/// };
/// assert_eq!(price, Some(12));
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Debug)]
pub enum RunError<E> {
    /// The call was refused, and the future never ran.
    Blocked(Blocked),
    /// The future ran past its timeout.
    TimedOut(TimedOut),
    /// The future's own error.
    Inner(E),
}

impl<E> From<Blocked> for RunError<E> {
    fn from(blocked: Blocked) -> Self {
        Self::Blocked(blocked)
    }
}

impl<E> From<TimedOut> for RunError<E> {
    fn from(timed_out: TimedOut) -> Self {
        Self::TimedOut(timed_out)
    }
}

impl<E: fmt::Display> fmt::Display for RunError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blocked(blocked) => blocked.fmt(f),
            Self::TimedOut(timed_out) => timed_out.fmt(f),
            Self::Inner(error) => error.fmt(f),
        }
    }
}

impl<E: Error + 'static> RunError<E> {
    /// The [`Blocked`] of a refusal, or the source of the future's own error.
    pub fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.source_by(|error| Some(error))
    }
}

/// `E` need not be an `Error` itself, so that `?` also works around a text, a boxed error or an `anyhow` one.
impl<E: fmt::Debug + fmt::Display + 'static> Error for RunError<E> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.source_by(|error| known_view::<E>()?.1(error))
    }
}

type View = (TypeId, fn(&dyn Any) -> Option<&DynError>);

/// How to see each type of error as an `Error`. The impl above cannot ask that of `E`, so `run` leaves it here.
static VIEWS: LazyLock<RwLock<Vec<View>>> = LazyLock::new(|| {
    RwLock::new(vec![view::<Blocked, _>(), view::<io::Error, _>(), view::<Box<dyn Error + Send + Sync>, _>()])
});

fn known_view<E: 'static>() -> Option<View> {
    VIEWS.read().iter().find(|(of, _)| *of == TypeId::of::<E>()).copied()
}

fn view<E: AsError<M>, M>() -> View {
    (TypeId::of::<E>(), |error| error.downcast_ref::<E>()?.as_error())
}

impl<E> RunError<E> {
    fn inner<M>(error: E) -> Self
    where
        E: AsError<M>,
    {
        if known_view::<E>().is_none() {
            VIEWS.write().push(view::<E, M>());
        }
        Self::Inner(error)
    }

    fn source_by<'a>(&'a self, as_error: impl FnOnce(&'a E) -> Option<&'a DynError>) -> Option<&'a DynError> {
        match self {
            Self::Blocked(blocked) => Some(blocked),
            Self::TimedOut(_) => None,
            // This displays as the inner error does, so that is left out, unless an enclosing call must see it.
            Self::Inner(error) => {
                as_error(error).and_then(|error| if error.is::<Blocked>() { Some(error) } else { error.source() })
            }
        }
    }
}
