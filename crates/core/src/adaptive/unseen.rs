//! The queues in which new connections wait. A call that yields does not go through them, so they cannot be timed.

use super::{queue_delay::QueueTimeouts, scheduler::RECENT};
use crate::base::{MILLISECOND, Nanos, SECOND};

/// Reading the kernel's counters takes some tens of microseconds.
const SAMPLE_INTERVAL: Nanos = 100 * MILLISECOND;

/// Tokio's global queue, where a task that another thread spawns waits until a worker has a moment.
#[derive(Debug, Default)]
pub(super) struct GlobalQueue {
    /// When it was first seen to have tasks, since it was last seen empty.
    since: Option<Nanos>,
    last_call: Nanos,
    spacing: f64,
}

impl GlobalQueue {
    /// Estimates the wait by Little's law, taking each task for a request.
    pub(super) fn wait(&mut self, now: Nanos) -> Nanos {
        let (depth, gap) = (depth(), now.saturating_sub(std::mem::replace(&mut self.last_call, now)));
        self.spacing += (gap.min(SECOND) as f64 - self.spacing) / RECENT;
        // It may have been empty, unseen, during a gap in the calls.
        let is_unbroken = gap < QueueTimeouts::RUN_QUEUE.long_wait();
        self.since = (depth > 0).then(|| self.since.filter(|_| is_unbroken).unwrap_or(now));
        // A batch of the application's own tasks is deep but brief, and no task has waited longer than the queue has
        // lasted.
        self.since.map_or(0, |since| ((depth as f64 * self.spacing) as Nanos).min(now.saturating_sub(since)))
    }
}

fn depth() -> usize {
    #[cfg(feature = "tokio")]
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        return runtime.metrics().global_queue_depth();
    }
    0
}

/// The kernel's queue of connections to be accepted. Without the socket, all that shows of it is that it overflows.
#[derive(Debug, Default)]
pub(super) struct ListenBacklog {
    /// When the count of overflows was last read, and what it was.
    sample: Option<(Nanos, u64)>,
    is_overflowing: bool,
}

impl ListenBacklog {
    /// Whether Linux is dropping connections to some listener of this container.
    pub(super) fn is_overflowing(&mut self, now: Nanos) -> bool {
        if self.sample.is_none_or(|(at, _)| now > at + SAMPLE_INTERVAL) {
            let count = overflows(&std::fs::read_to_string("/proc/net/netstat").unwrap_or_default()).unwrap_or(0);
            let last = self.sample.replace((now, count));
            self.is_overflowing = last.is_some_and(|(at, last)| count > last && now < at + SECOND);
        }
        self.is_overflowing
    }
}

/// The file has a line of names, and then a line of their values.
fn overflows(netstat: &str) -> Option<u64> {
    let mut lines = netstat.lines().filter(|line| line.starts_with("TcpExt:")).map(str::split_whitespace);
    lines.next()?.zip(lines.next()?).find(|(name, _)| *name == "ListenOverflows")?.1.parse().ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_count_is_found_under_its_name() {
        let netstat = "TcpExt: DelayedACKs ListenOverflows ListenDrops\nTcpExt: 5 17 20\nIpExt: InOctets\nIpExt: 9\n";
        assert_eq!(super::overflows(netstat), Some(17));
        assert_eq!(super::overflows(""), None);
    }
}
