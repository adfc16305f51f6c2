//! Reading how much of its rate limits a call has left, without using any.

use std::{iter, time::Duration};

use super::{Call, CallInfo, Record};
use crate::{clock::Nanos, engine::Lane, slots::traits};

/// The state of one rate limit, as `RateLimit` response headers report it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quota {
    /// How many calls the limit allows when none of it is used.
    pub limit: u64,
    /// How many it allows now.
    pub remaining: u64,
    /// How long until it next allows more. It is zero if none is used.
    pub reset: Duration,
}

impl Quota {
    pub(crate) fn new(limit: u64, used: u64, reset_in: Nanos) -> Self {
        let reset = Duration::from_nanos(if used == 0 { 0 } else { reset_in });
        Self { limit, remaining: limit.saturating_sub(used), reset }
    }
}

impl Call<'_> {
    /// Of the rate limits that this call would meet, the one with the least left. The call is not made.
    ///
    /// It reads the flow, param flow and gateway rules that this process counts. Concurrency, pacing, relate and shadow
    /// rules have no quota. It takes each limit's lock, so it costs more than an admission.
    ///
    /// ```
    /// # use tower_sentinel_core::{ManualClock, Rules, Sentinel, rules::FlowRule};
    /// # let sentinel = Sentinel::builder().clock(ManualClock::new()).build();
    /// sentinel.load_rules(Rules::new().with(FlowRule::qps("orders", 10)))?;
    /// let orders = sentinel.resource("orders");
    /// let _entry = orders.try_enter()?;
    /// assert_eq!(orders.call().quota().map(|quota| quota.remaining), Some(9));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn quota(self) -> Option<Quota> {
        let Self { mut record, details } = self;
        record.inherit(&details);
        let Record { entrance, units, inbound, prioritized, .. } = *record;
        let (lane, origin) = (record.lane().clone(), record.origin.as_ref());
        let now = lane.clock.nanos();
        let further = details.also.iter().map(|resource| (resource.record().lane().clone(), 0));
        let mut quotas = Vec::new();
        for (lane, traits) in iter::once((lane, traits::PRIMARY)).chain(further) {
            let lane = if lane.is_current() { lane } else { Lane::open(&lane.engine, &lane.node) };
            let (node, args, request) = (&*lane.node, &*details.args, details.request);
            let call = CallInfo { node, entrance, origin, args, request, units, inbound, prioritized };
            lane.steps.iter().for_each(|step| step.read_quotas(&call, traits, now, &mut quotas));
        }
        quotas.into_iter().min_by_key(|quota| (quota.remaining, std::cmp::Reverse(quota.reset)))
    }
}
