//! Quota that a replica takes before it asks, for calls that cannot wait and find none in hand.
//!
//! A replica that knows nothing of a counter must either refuse such a call, most likely wrongly, or risk passing the
//! limit. It takes that risk for no more than its share, reports at once, and takes no more once it hears that the
//! limit is spent. The service keeps what did not fit as a debt, and pays that before it grants anything.

use crate::base::Nanos;

#[derive(Debug, Default)]
pub(super) struct Credit {
    /// The most that may be unanswered.
    limit: u64,
    unreported: u64,
    /// In the request that is under way.
    reported: u64,
    heard: Option<Heard>,
}

/// What the service last said.
#[derive(Clone, Copy, Debug)]
pub(super) struct Heard {
    /// The room that the whole fleet had left.
    pub(super) left: u64,
    /// There is no room before this.
    pub(super) retry_at: Nanos,
    /// By then all of the limit may have come back.
    pub(super) stale_at: Nanos,
}

impl Heard {
    fn part(&self, replicas: u32) -> u64 {
        self.left / u64::from(replicas)
    }
}

impl Credit {
    /// Sets the limit for a counter of which no news is coming in. `share` is what is left of the replica's share.
    pub(super) fn open(&mut self, now: Nanos, share: u64, replicas: u32) {
        self.limit = match self.heard {
            Some(heard) if now < heard.retry_at => 0,
            Some(heard) if now < heard.stale_at => heard.part(replicas).max(1),
            _ => share,
        };
    }

    pub(super) fn withdraw(&mut self, units: u64) -> bool {
        let fits = self.reported + self.unreported + units <= self.limit;
        self.unreported += if fits { units } else { 0 };
        fits
    }

    /// Takes `units` back, unless they have been reported.
    pub(super) fn give_back(&mut self, units: u64) -> bool {
        self.unreported.checked_sub(units).inspect(|rest| self.unreported = *rest).is_some()
    }

    /// Pays for what is unreported with up to `amount` that has been granted meanwhile, and returns what that took.
    pub(super) fn settle(&mut self, amount: u64) -> u64 {
        let paid = amount.min(self.unreported);
        self.unreported -= paid;
        paid
    }

    pub(super) fn has_news(&self) -> bool {
        self.unreported > 0
    }

    pub(super) fn report(&mut self) -> u64 {
        self.reported = std::mem::take(&mut self.unreported);
        self.reported
    }

    /// While replicas contend for the limit, what is left is soon gone, so none is taken on credit.
    pub(super) fn receive(&mut self, heard: Heard, contended: bool, replicas: u32) {
        (self.limit, self.reported, self.heard) = (if contended { 0 } else { heard.part(replicas) }, 0, Some(heard));
    }

    /// Whether what was heard still holds credit below the share.
    pub(super) fn is_informed(&self, now: Nanos) -> bool {
        self.heard.is_some_and(|heard| now < heard.retry_at.max(heard.stale_at))
    }

    /// Credit that was never answered may have used the room that was heard of, so that room gives no more.
    pub(super) fn forget_reports(&mut self) {
        if let Some(heard) = self.heard.as_mut().filter(|_| self.unreported + self.reported > 0) {
            heard.left = 0;
        }
        (self.unreported, self.reported) = (0, 0);
    }

    /// Adds calls that were admitted by other means, to be reported.
    pub(super) fn charge(&mut self, units: u64) {
        self.unreported += units;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(credit: &mut Credit) -> usize {
        (0..100).filter(|_| credit.withdraw(1)).count()
    }

    #[test]
    fn no_more_than_the_share_is_ever_unanswered() {
        let mut credit = Credit::default();
        credit.open(0, 10, 1);
        assert!(credit.withdraw(4));
        assert_eq!(credit.report(), 4);
        credit.open(0, 10, 1);
        assert_eq!(drawn(&mut credit), 6);
        credit.receive(Heard { left: 8, retry_at: 0, stale_at: 50 }, false, 1);
        assert_eq!(drawn(&mut credit), 2);
    }

    #[test]
    fn a_spent_limit_gives_no_credit_until_it_has_room_and_then_little() {
        let drawn_at = |now| {
            let mut credit = Credit::default();
            credit.receive(Heard { left: 0, retry_at: 20, stale_at: 50 }, false, 1);
            credit.open(now, 10, 1);
            drawn(&mut credit)
        };
        assert_eq!([19, 20, 49, 50].map(drawn_at), [0, 1, 1, 10]);
    }
}
