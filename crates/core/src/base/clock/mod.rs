//! Time. A call reads it when it arrives and when it ends, and passes it down.

mod kernel;
mod manual;
mod sleep;

use std::{fmt, time::Duration};

use kernel::Kernel;
pub use manual::ManualClock;
pub use sleep::{Sleep, TimedOut, Timeout};

/// Nanoseconds: a time since the Unix epoch, or a length of time.
pub(crate) type Nanos = u64;

pub(crate) const MILLISECOND: Nanos = 1_000_000;
pub(crate) const SECOND: Nanos = 1000 * MILLISECOND;

pub(crate) fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

/// The source of time for a [`Sentinel`](crate::Sentinel): the real one, tokio's, or a [`ManualClock`].
#[derive(Clone)]
pub struct Clock(Source);

#[derive(Clone)]
enum Source {
    Real(Kernel),
    Manual(ManualClock),
    /// The instant at which it read [`ManualClock::START`].
    #[cfg(feature = "tokio")]
    Tokio(tokio::time::Instant),
}

impl Clock {
    /// The kernel's monotonic clock. It is set by the wall clock once, so later steps of the wall clock change nothing.
    pub fn real() -> Self {
        Self(Source::Real(Kernel::get()))
    }

    /// Tokio's clock, for tests that pause it. Make it inside the runtime. It starts at [`ManualClock::START`].
    ///
    /// ```
    /// use std::time::Duration;
    /// use tower_sentinel_core::{Clock, Rules, Sentinel, rules::FlowRule};
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let sentinel = Sentinel::builder().clock(Clock::tokio()).build();
    /// sentinel.load_rules(Rules::new().with(FlowRule::qps("orders", 1)))?;
    ///
    /// assert!(sentinel.call("orders").try_enter().is_ok());
    /// assert!(sentinel.call("orders").try_enter().is_err());
    /// tokio::time::advance(Duration::from_secs(1)).await;
    /// assert!(sentinel.call("orders").try_enter().is_ok());
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "tokio")]
    pub fn tokio() -> Self {
        Self(Source::Tokio(tokio::time::Instant::now()))
    }

    /// The time since the Unix epoch.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.nanos())
    }

    /// Resolves once `duration` has passed on this clock.
    pub fn sleep(&self, duration: Duration) -> Sleep {
        self.sleep_until(self.nanos().saturating_add(nanos(duration)))
    }

    /// Gives `future` until `duration` from now to finish.
    pub fn timeout<F: Future>(&self, duration: Duration, future: F) -> Timeout<F> {
        Timeout::new(future, self.sleep(duration), duration)
    }

    /// The precise time.
    pub(crate) fn nanos(&self) -> Nanos {
        match &self.0 {
            Source::Real(kernel) => kernel.precise(),
            Source::Manual(clock) => clock.nanos(),
            #[cfg(feature = "tokio")]
            Source::Tokio(start) => nanos(ManualClock::START + start.elapsed()),
        }
    }

    /// The time of the last [`tick`](Self::tick), which takes a fifth as long to read.
    #[inline]
    pub(crate) fn coarse_nanos(&self) -> Nanos {
        if let Source::Real(kernel) = &self.0 { kernel.coarse() } else { self.nanos() }
    }

    /// The step in which the coarse time moves: a few milliseconds, or zero if it is the precise time.
    #[inline]
    pub(crate) fn tick(&self) -> Nanos {
        if let Source::Real(kernel) = &self.0 { kernel.tick } else { 0 }
    }

    /// The CPU time that the process has used, for each CPU that it may use. Only real time has any.
    pub(crate) fn cpu_time(&self) -> Nanos {
        if self.is_real() { Kernel::cpu_time() } else { 0 }
    }

    pub(crate) fn is_real(&self) -> bool {
        matches!(self.0, Source::Real(_))
    }

    pub(crate) fn sleep_until(&self, deadline: Nanos) -> Sleep {
        Sleep::new(self.clone(), deadline)
    }

    /// Blocks the thread until `deadline`. On the real clock, this never depends on a runtime's timer.
    #[expect(clippy::disallowed_methods, reason = "this is the clock")]
    pub(crate) fn block_until(&self, deadline: Nanos) {
        if self.is_real() {
            std::thread::sleep(Duration::from_nanos(deadline.saturating_sub(self.nanos())));
        } else {
            futures::executor::block_on(self.sleep_until(deadline));
        }
    }
}

impl From<ManualClock> for Clock {
    fn from(clock: ManualClock) -> Self {
        Self(Source::Manual(clock))
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Source::Real(_) => f.write_str("Clock::real()"),
            Source::Manual(clock) => clock.fmt(f),
            #[cfg(feature = "tokio")]
            Source::Tokio(_) => f.write_str("Clock::tokio()"),
        }
    }
}
