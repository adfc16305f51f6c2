//! What calls and the task that talks to the token service share.

use std::{
    collections::VecDeque,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures::task::AtomicWaker;
use parking_lot::Mutex;

use super::{ClusterState, ClusterStatus, counter::RemoteCounter};
use crate::base::Counter;

/// The counters that may wait for the service at once. A call for one more is decided on this replica.
const MAX_PENDING: usize = 65_536;
/// The requests under way. More would only wait at the service, where they would look like an outage.
const MAX_ATTENDED: usize = 256;
/// Each reserve costs a request a second. Past this many, those of values are not renewed.
const MAX_RESERVES: usize = 1024;

pub(super) type NameCounter = Box<dyn Fn(&str, Option<&str>) -> Arc<str> + Send + Sync>;

pub(super) struct Attachment {
    pub(super) counter: NameCounter,
    pub(super) timeout: Duration,
}

#[derive(Default)]
pub(crate) struct Link {
    pub(super) attachment: OnceLock<Attachment>,
    /// Changed under the queue's lock, so that nothing joins a queue that nobody serves.
    down: AtomicBool,
    ever_up: AtomicBool,
    replicas: AtomicU32,
    queue: Mutex<Queue>,
    driver: AtomicWaker,
    /// Cloned by each timer for a reserve, to count them.
    pub(super) reserves: Arc<()>,
    pub(super) round_trips: AtomicU64,
    pub(super) fallbacks: Counter,
    outages: AtomicU64,
}

#[derive(Default)]
struct Queue {
    /// These go first, so that a flood of new values delays only new values.
    regulars: VecDeque<Arc<RemoteCounter>>,
    newcomers: VecDeque<Arc<RemoteCounter>>,
    attended: usize,
}

impl Queue {
    fn pending(&self) -> usize {
        self.regulars.len() + self.newcomers.len() + self.attended
    }
}

impl Link {
    #[inline]
    pub(super) fn is_down(&self) -> bool {
        self.down.load(Relaxed)
    }

    #[inline]
    pub(super) fn replicas(&self) -> u32 {
        self.replicas.load(Relaxed).max(1)
    }

    pub(super) fn set_replicas(&self, replicas: u32) {
        self.replicas.store(replicas, Relaxed);
    }

    /// A reserve that is being renewed has no timer, so the requests under way count too.
    pub(super) fn has_many_reserves(&self) -> bool {
        Arc::strong_count(&self.reserves) + self.queue.lock().pending() > MAX_RESERVES
    }

    /// Asks the driver to see to `counter`, and says whether it will.
    pub(super) fn enqueue(&self, counter: &Arc<RemoteCounter>, is_regular: bool) -> bool {
        let mut queue = self.queue.lock();
        if self.is_down() || queue.pending() >= MAX_PENDING {
            return false;
        }
        if is_regular { &mut queue.regulars } else { &mut queue.newcomers }.push_back(counter.clone());
        drop(queue);
        self.driver.wake();
        true
    }

    /// The next counter to see to. [`done`](Self::done) must follow.
    pub(super) fn poll_next(&self, cx: &Context<'_>) -> Poll<Arc<RemoteCounter>> {
        self.driver.register(cx.waker());
        let queue = &mut *self.queue.lock();
        if queue.attended >= MAX_ATTENDED {
            return Poll::Pending;
        }
        let next = queue.regulars.pop_front().or_else(|| queue.newcomers.pop_front());
        queue.attended += usize::from(next.is_some());
        next.map_or(Poll::Pending, Poll::Ready)
    }

    pub(super) fn done(&self) {
        let queue = &mut *self.queue.lock();
        if queue.attended == MAX_ATTENDED {
            self.driver.wake();
        }
        queue.attended -= 1;
    }

    pub(super) fn go_up(&self) {
        let _queue = self.queue.lock();
        self.ever_up.store(true, Relaxed);
        self.down.store(false, Relaxed);
    }

    /// Sends every queued call to the fallback, and says whether the outage is new.
    pub(super) fn go_down(&self) -> bool {
        let mut queue = self.queue.lock();
        let new = !self.is_down();
        // Counted first, so that whoever sees the outage sees it in the count.
        self.outages.fetch_add(new.into(), Relaxed);
        self.down.store(true, Relaxed);
        let counters = [std::mem::take(&mut queue.regulars), std::mem::take(&mut queue.newcomers)];
        drop(queue);
        counters.iter().flatten().for_each(|counter| counter.abandon());
        new
    }

    pub(crate) fn status(&self) -> ClusterStatus {
        let state = match self.attachment.get() {
            None => ClusterState::Local,
            Some(_) if self.is_down() => ClusterState::FallingBack,
            Some(_) if self.ever_up.load(Relaxed) => ClusterState::Connected,
            Some(_) => ClusterState::Connecting,
        };
        ClusterStatus {
            state,
            replicas: self.replicas(),
            round_trips: self.round_trips.load(Relaxed),
            fallbacks: self.fallbacks.get(),
            outages: self.outages.load(Relaxed),
        }
    }
}
