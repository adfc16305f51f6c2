//! A clock that moves only when told to.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, atomic::Ordering},
    task::{Poll, Waker},
    time::Duration,
};

use super::{Nanos, nanos};
use crate::base::{AtomicU64, Mutex};

/// A clock that moves only when told to, for tests and replays. Clones share one time.
///
/// ```
/// use std::time::Duration;
/// use tower_sentinel_core::{ManualClock, Rules, Sentinel, rules::FlowRule};
///
/// let clock = ManualClock::new();
/// let sentinel = Sentinel::builder().clock(clock.clone()).build();
/// sentinel.load_rules(Rules::new().with(FlowRule::qps("orders", 1)))?;
///
/// let orders = sentinel.resource("orders");
/// assert!(orders.try_enter().is_ok());
/// assert!(orders.try_enter().is_err());
/// clock.advance(Duration::from_secs(1));
/// assert!(orders.try_enter().is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct ManualClock(Arc<Shared>);

struct Shared {
    now: AtomicU64,
    next_sleeper: AtomicU64,
    /// By deadline, then by the sleeper's number.
    sleepers: Mutex<BTreeMap<(Nanos, u64), Waker>>,
}

impl ManualClock {
    /// The time at which [`new`](Self::new) starts: a whole hour, so the start of a bucket in any common window.
    pub const START: Duration = Duration::from_secs(1_699_999_200);

    /// A clock that reads [`START`](Self::START).
    pub fn new() -> Self {
        Self::starting_at(Self::START)
    }

    /// A clock that reads `time` since the Unix epoch.
    pub fn starting_at(time: Duration) -> Self {
        Self(Arc::new(Shared { now: nanos(time).into(), next_sleeper: 0.into(), sleepers: Mutex::default() }))
    }

    /// The time since the Unix epoch.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.nanos())
    }

    /// Moves the clock forward, and wakes whatever was waiting for it.
    pub fn advance(&self, by: Duration) {
        let later = |now: Nanos| Some(now.saturating_add(nanos(by)));
        let _ = self.0.now.fetch_update(Ordering::AcqRel, Ordering::Acquire, later);
        self.wake();
    }

    /// Sets the time since the Unix epoch, and wakes whatever was waiting for it. It may go backward.
    pub fn set(&self, time: Duration) {
        self.0.now.store(nanos(time), Ordering::Release);
        self.wake();
    }

    fn wake(&self) {
        let mut due = Vec::new();
        let mut sleepers = self.0.sleepers.lock();
        while let Some(sleeper) = sleepers.first_entry().filter(|sleeper| sleeper.key().0 <= self.nanos()) {
            due.push(sleeper.remove());
        }
        drop(sleepers);
        due.into_iter().for_each(Waker::wake);
    }

    #[inline]
    pub(super) fn nanos(&self) -> Nanos {
        self.0.now.load(Ordering::Acquire)
    }

    pub(super) fn alarm(&self, deadline: Nanos) -> Alarm {
        Alarm { clock: self.clone(), key: (deadline, self.0.next_sleeper.fetch_add(1, Ordering::Relaxed)) }
    }
}

/// One sleeper's place on a manual clock.
pub(super) struct Alarm {
    clock: ManualClock,
    key: (Nanos, u64),
}

impl Alarm {
    pub(super) fn poll(&self, waker: &Waker) -> Poll<()> {
        // Reading the time under the lock means that no advance falls between the reading and the registration.
        let mut sleepers = self.clock.0.sleepers.lock();
        if self.clock.nanos() >= self.key.0 {
            return Poll::Ready(());
        }
        sleepers.insert(self.key, waker.clone());
        Poll::Pending
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.clock.0.sleepers.lock().remove(&self.key);
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ManualClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ManualClock").field(&self.now()).finish()
    }
}
