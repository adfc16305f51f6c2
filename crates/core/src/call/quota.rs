//! Reading how much of its rate limits a call has left, without using any.

use smallvec::SmallVec;

use super::{Call, CallInfo, Record};
use crate::{
    base::Quota,
    engine::Lane,
    slots::{Step, traits},
};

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
    pub fn quota(mut self) -> Option<Quota> {
        let (now, mut quotas) = (self.record.lane().clock.nanos(), SmallVec::new());
        self.preview(|_, step, call| step.read_quotas(call, now, &mut quotas));
        quotas.into_iter().min_by_key(|quota| (quota.remaining, std::cmp::Reverse(quota.reset)))
    }

    /// Visits the steps that the call would go through, each with the place of its name: zero for the call's own.
    pub(crate) fn preview(&mut self, mut visit: impl FnMut(usize, &Step, &CallInfo<'_>)) {
        let Self { record, entrance, only_arg, args, also, request } = self;
        record.inherit(*entrance);
        let Record { entrance, units, inbound, prioritized, .. } = **record;
        let (origin, request) = (record.origin.as_ref(), *request);
        let args = if only_arg.is_some() { only_arg.as_slice() } else { &args[..] };
        let mut walk = |member, lane: &Lane, traits| {
            let newer = (!lane.is_current()).then(|| Lane::open(&lane.engine, &lane.node));
            let lane = newer.as_deref().unwrap_or(lane);
            let call = CallInfo { node: &lane.node, entrance, origin, args, request, units, inbound, prioritized };
            let steps = lane.steps.for_origin(0, origin).filter(|(_, step)| step.is_for(traits));
            steps.for_each(|(_, step)| visit(member, step, &call));
        };
        walk(0, record.lane(), traits::PRIMARY | if inbound { traits::INBOUND } else { 0 });
        (1..).zip(*also).for_each(|(member, resource)| walk(member, resource.record().lane(), 0));
    }
}
