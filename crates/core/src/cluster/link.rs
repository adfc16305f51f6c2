//! What calls and the task that talks to the token service share.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{channel::oneshot, future::Shared, task::AtomicWaker};
use parking_lot::Mutex;

use super::{ClusterState, ClusterStatus, counter::RemoteCounter};
use crate::base::{Clock, Counter, Nanos};

/// Past this many, a new value's report waits until the value is called again.
const MAX_REPORTS: usize = 65_536;

pub(super) type NameCounter = Box<dyn Fn(&str, Option<&str>) -> Arc<str> + Send + Sync>;

pub(super) struct Attachment {
    pub(super) counter: NameCounter,
    pub(super) clock: Clock,
    /// The longest that a call waits.
    pub(super) max_wait: Duration,
    /// Resolves when the driver has ended.
    pub(super) ended: Shared<oneshot::Receiver<()>>,
}

/// The order in which counters are served, so that a flood of new values delays only new values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    /// The service has answered for it before.
    Known,
    New,
    /// It is new, and no call waits for it.
    Report,
}

#[derive(Default)]
pub(crate) struct Link {
    pub(super) attachment: OnceLock<Attachment>,
    down: AtomicBool,
    closing: AtomicBool,
    pub(super) ever_up: AtomicBool,
    pub(super) replicas: AtomicU32,
    /// Those of them that this process stands for.
    pub(super) own_replicas: AtomicU32,
    pub(super) round_trip: AtomicU64,
    pub(super) queue: Mutex<Queue>,
    pub(super) driver: AtomicWaker,
    pub(super) round_trips: AtomicU64,
    pub(super) fallbacks: Counter,
    pub(super) shed: Counter,
    outages: AtomicU64,
}

#[derive(Default)]
pub(super) struct Queue {
    /// By priority, each with the time at which it came.
    pub(super) waiting: [VecDeque<(Nanos, Arc<RemoteCounter>)>; 3],
    /// By their time, and then their address.
    pub(super) reviews: BTreeMap<(Nanos, usize), Arc<RemoteCounter>>,
    /// The driver has ended.
    pub(super) is_closed: bool,
}

impl Link {
    #[inline]
    pub(super) fn is_down(&self) -> bool {
        self.down.load(Relaxed)
    }

    pub(super) fn is_closing(&self) -> bool {
        self.closing.load(Relaxed)
    }

    pub(super) fn replicas(&self) -> u32 {
        self.replicas.load(Relaxed).max(1)
    }

    /// About the longest that a request has lately taken.
    pub(super) fn round_trip(&self) -> Nanos {
        self.round_trip.load(Relaxed)
    }

    /// Asks the driver to see to `counter`, and says whether it will.
    pub(super) fn enqueue(&self, counter: &Arc<RemoteCounter>, priority: Priority) -> bool {
        let now = self.attachment.get().map_or(0, |service| service.clock.coarse_nanos());
        let mut queue = self.queue.lock();
        if queue.is_closed || priority == Priority::Report && queue.waiting[priority as usize].len() >= MAX_REPORTS {
            return false;
        }
        queue.waiting[priority as usize].push_back((now, counter.clone()));
        drop(queue);
        self.driver.wake();
        true
    }

    /// Only the driver calls this, so it need not be woken.
    pub(super) fn review_at(&self, time: Nanos, counter: &Arc<RemoteCounter>) {
        self.queue.lock().reviews.insert((time, Arc::as_ptr(counter).addr()), counter.clone());
    }

    /// Says whether that is new.
    pub(super) fn go_up(&self) -> bool {
        let is_first = !self.ever_up.swap(true, Relaxed);
        !self.is_closing() && (self.down.swap(false, Relaxed) || is_first)
    }

    /// Sends calls to the share, those in the queue too, and says whether that is new.
    pub(super) fn go_down(&self) -> bool {
        let is_new = !self.is_down();
        // Counted first, so that whoever sees the outage sees it in the count.
        self.outages.fetch_add((is_new && !self.is_closing()).into(), Relaxed);
        self.down.store(true, Relaxed);
        if is_new {
            let queued =
                Vec::from_iter(self.queue.lock().waiting[..2].iter().flatten().map(|(_, counter)| counter.clone()));
            queued.iter().for_each(|counter| counter.release_waiters());
        }
        is_new
    }

    /// Has the driver return what this replica holds, and end. The result resolves when it has.
    pub(crate) fn close(&self) -> Option<impl Future + Send + use<>> {
        let service = self.attachment.get()?;
        self.closing.store(true, Relaxed);
        self.driver.wake();
        Some(service.ended.clone())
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
            shed: self.shed.get(),
            outages: self.outages.load(Relaxed),
        }
    }
}
