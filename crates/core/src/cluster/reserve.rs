//! Quota that the service sets aside for one counter on one replica, for calls that find no lease.
//!
//! A lease ends with its period, and the next is a round trip away. A reserve belongs to no period: the service keeps
//! it from the rest of the fleet until it hears what was used, and counts that then. It serves calls that cannot wait, and
//! carries a busy replica from one period to the next.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use super::ReserveRequest;
use crate::base::{MILLISECOND, Nanos, nanos};

/// A replica that dies keeps its reserve from the fleet for this long.
const LIFETIME: Duration = Duration::from_secs(2);
const RENEWAL: Nanos = 1000 * MILLISECOND;

#[derive(Debug, Default)]
pub(super) struct Reserve {
    /// Given with the first request. One process can have two `RemoteCounter`s of one name, as after a reload.
    holder: u64,
    balance: u64,
    until: Nanos,
    /// Taken, and not yet reported.
    used: u64,
    /// The last two calls that could not wait, the latest first.
    calls: [Nanos; 2],
    /// The largest of them all, for as long as a reserve is wanted for such calls.
    batch: u64,
    /// The service should hear of it now.
    due: bool,
    review: Option<Nanos>,
    /// The review for which the driver has set a timer.
    armed: Option<Nanos>,
}

impl Reserve {
    /// Notes a call that cannot wait.
    pub(super) fn expect(&mut self, now: Nanos, units: u64) {
        (self.calls, self.batch) = ([now, self.calls[0]], self.batch.max(units));
    }

    /// Whether calls that cannot wait come often enough to use a reserve soon.
    pub(super) fn is_busy(&self, now: Nanos) -> bool {
        now.saturating_sub(self.calls[1]) < RENEWAL
    }

    /// Whether there has ever been a call that cannot wait.
    pub(super) fn has_been_tried(&self) -> bool {
        self.calls[0] > 0
    }

    /// Wants no reserve until the next call that cannot wait.
    pub(super) fn stand_down(&mut self) {
        self.batch = 0;
    }

    pub(super) fn withdraw(&mut self, now: Nanos, units: u64) -> bool {
        let fits = now < self.until && units <= self.balance;
        if fits {
            (self.balance, self.used) = (self.balance - units, self.used + units);
        }
        fits
    }

    /// Takes `units` back, unless they have been reported.
    pub(super) fn give_back(&mut self, units: u64) -> bool {
        let unreported = units <= self.used;
        if unreported {
            (self.balance, self.used) = (self.balance + units, self.used - units);
        }
        unreported
    }

    pub(super) fn balance(&self, now: Nanos) -> u64 {
        if now < self.until { self.balance } else { 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.balance == 0
    }

    pub(super) fn is_wanted(&self) -> bool {
        self.batch > 0
    }

    /// Whether reviews keep the replica up to date. They stop with the connection, until the next request.
    pub(super) fn is_reviewed(&self, now: Nanos) -> bool {
        self.is_wanted() && self.review.is_none_or(|review| now < review + RENEWAL)
    }

    pub(super) fn largest_call(&self) -> u64 {
        self.batch
    }

    pub(super) fn report_soon(&mut self) {
        self.due = true;
    }

    /// Says whether the service should be asked for the reserve's sake alone.
    pub(super) fn take_due(&mut self, now: Nanos, has_room: bool) -> bool {
        if !std::mem::take(&mut self.due) {
            return false;
        }
        self.review = self.is_wanted().then_some(now + RENEWAL);
        self.balance + self.used > 0 || self.is_wanted() && has_room
    }

    /// Reports what was used, and asks for `wanted`.
    pub(super) fn request(&mut self, now: Nanos, wanted: u64) -> Option<ReserveRequest> {
        static HOLDERS: AtomicU64 = AtomicU64::new(1);
        if wanted + self.balance + self.used == 0 {
            return None;
        }
        if self.holder == 0 {
            self.holder = HOLDERS.fetch_add(1, Relaxed);
        }
        self.balance = self.balance(now).min(wanted);
        let used = std::mem::take(&mut self.used);
        Some(ReserveRequest { holder: self.holder, used, kept: self.balance, wanted, lifetime: LIFETIME })
    }

    /// Records the answer to a request, which calls may have drawn on since it was `sent`.
    pub(super) fn receive(&mut self, reserved: u64, sent: Nanos) {
        (self.balance, self.until) = (reserved.saturating_sub(self.used), sent + nanos(LIFETIME));
        self.review = (self.is_wanted() || reserved > 0).then_some(sent + RENEWAL);
    }

    /// The time of the next review, if it still needs a timer. It is brought forward to when there may be `room` again.
    pub(super) fn arm(&mut self, room: Option<Nanos>) -> Option<Nanos> {
        self.review = self.review.map(|review| room.map_or(review, |room| review.min(room)));
        (std::mem::replace(&mut self.armed, self.review) != self.review).then_some(self.review?)
    }

    /// Renews the reserve, or gives it up if no call has come for `standby`. Says whether `time` is still the one.
    pub(super) fn review(&mut self, time: Nanos, standby: Nanos) -> bool {
        if self.review != Some(time) {
            return false;
        }
        if time.saturating_sub(self.calls[0]) >= standby {
            self.stand_down();
        }
        (self.due, self.review) = (true, None);
        true
    }

    /// Gives up on a service that may have lost the reserve. If it has not, it counts all of it as used.
    pub(super) fn forget(&mut self) {
        *self = Self::default();
    }
}
