//! Time. The engine reads it once on entry and once on exit, and passes it down.

mod manual;
mod sleep;

use std::{
    fmt,
    sync::LazyLock,
    time::{Duration, SystemTime},
};

pub use manual::ManualClock;
pub use sleep::{Sleep, TimedOut, Timeout};

/// Nanoseconds: a time since the Unix epoch, or a length of time.
pub(crate) type Nanos = u64;

pub(crate) const MILLISECOND: Nanos = 1_000_000;
pub(crate) const SECOND: Nanos = 1000 * MILLISECOND;

pub(crate) fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

/// The source of time for a [`Sentinel`](crate::Sentinel): the real one, or a [`ManualClock`].
///
/// The real clock is monotonic. It is anchored to the wall clock once, so later steps of the wall clock change nothing.
#[derive(Clone)]
pub struct Clock(Source);

#[derive(Clone)]
enum Source {
    Real(&'static Anchor),
    Manual(ManualClock),
}

struct Anchor {
    ticks: quanta::Clock,
    first_tick: u64,
    epoch: Nanos,
    /// The nanoseconds in 2<sup>`SCALE`</sup> ticks.
    rate: u64,
}

/// quanta's own scaling shifts by a number that varies, which takes twice the instructions.
const SCALE: u32 = 48;

impl Anchor {
    #[inline(always)]
    fn nanos(&self) -> Nanos {
        let ticks = self.ticks.raw().saturating_sub(self.first_tick);
        self.epoch + ((u128::from(ticks) * u128::from(self.rate)) >> SCALE) as Nanos
    }
}

static ANCHOR: LazyLock<Anchor> = LazyLock::new(|| {
    let ticks = quanta::Clock::new();
    let epoch = nanos(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
    Anchor { first_tick: ticks.raw(), rate: ticks.delta_as_nanos(0, 1 << SCALE), ticks, epoch }
});

impl Clock {
    /// The real clock. The first one in a process takes up to 200 ms to calibrate.
    pub fn real() -> Self {
        Self(Source::Real(&ANCHOR))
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

    #[inline]
    pub(crate) fn nanos(&self) -> Nanos {
        match &self.0 {
            Source::Real(anchor) => anchor.nanos(),
            Source::Manual(clock) => clock.nanos(),
        }
    }

    pub(crate) fn sleep_until(&self, deadline: Nanos) -> Sleep {
        Sleep::new(self.clone(), deadline)
    }

    /// Blocks the thread until `deadline`. Unlike [`Sleep`], this never depends on a runtime's timer.
    #[expect(clippy::disallowed_methods, reason = "this is the clock")]
    pub(crate) fn block_until(&self, deadline: Nanos) {
        match self.0 {
            Source::Real(_) => std::thread::sleep(Duration::from_nanos(deadline.saturating_sub(self.nanos()))),
            Source::Manual(_) => futures::executor::block_on(self.sleep_until(deadline)),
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
        }
    }
}
