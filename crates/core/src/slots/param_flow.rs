//! The param flow slot: a limit for each value of an argument.

use std::sync::Arc;

use super::{
    AnyCheck, Environment, Stage,
    meter::{LimitCheck, Meter, Selector},
};
use crate::{
    base::{Arg, Key, Refusal, item_keys},
    chain::{Applied, ArgUse, CallInfo, LoadedRule, Needs, Step},
    cluster::ClusterLimit,
    limit::{Concurrency, Keyed, KeyedControl, KeyedLimiter, Pace, TokenBucket},
    rules::{Grade, KeyedLimit, ParamFlowRule},
};

/// The argument that a rule reads. A negative index counts from the end.
#[derive(Clone)]
pub(crate) struct ArgIndex(isize);

pub(super) fn step(
    env: &Environment,
    loaded: &Arc<LoadedRule>,
    rule: &ParamFlowRule,
    cluster: Option<Arc<ClusterLimit>>,
) -> Step<AnyCheck> {
    let check = LimitCheck { selector: ArgIndex(rule.index as isize), meter: meter(env, &rule.limit, cluster) };
    Stage::ParamFlow.step(loaded, AnyCheck::ParamFlow(check))
}

pub(super) fn meter(env: &Environment, limit: &KeyedLimit, cluster: Option<Arc<ClusterLimit>>) -> Meter {
    fn keyed<C: KeyedControl>(env: &Environment, limit: &KeyedLimit, control: impl Fn(u64) -> C) -> Arc<Keyed<C>> {
        Keyed::new(control(limit.count), item_keys(limit).map(|(key, count)| (key, control(count))), &env.keyed_cap)
    }
    let KeyedLimit { interval, burst, .. } = *limit;
    Meter::Keyed(match (cluster, limit.grade, limit.pace) {
        (Some(cluster), ..) => return Meter::Cluster(cluster),
        (None, Grade::Concurrency, _) => KeyedLimiter::Concurrency(keyed(env, limit, Concurrency::ignoring_batches)),
        (None, Grade::Qps, Some(max_wait)) => {
            KeyedLimiter::Pace(keyed(env, limit, |count| Pace::param(count, interval, max_wait)))
        }
        (None, Grade::Qps, None) => {
            KeyedLimiter::TokenBucket(keyed(env, limit, |count| TokenBucket::new(count, burst, interval)))
        }
    })
}

impl ArgIndex {
    #[inline]
    fn of<'a>(&self, call: &CallInfo<'a>) -> Option<&'a Arg<'a>> {
        call.args.get(usize::try_from(self.0).ok().or_else(|| call.args.len().checked_add_signed(self.0))?)
    }
}

impl Selector for ArgIndex {
    #[inline]
    fn each_key(
        &self,
        call: &CallInfo<'_>,
        mut visit: impl FnMut(Key, &str) -> Result<(), Refusal>,
    ) -> Result<Applied, Refusal> {
        let Some(arg) = self.of(call) else { return Ok(Applied::No) };
        arg.try_for_each(&mut |value| visit(Key::of(value), value)).map(|()| Applied::Yes)
    }

    #[inline]
    fn sole_key<'a>(&self, call: &CallInfo<'a>) -> Option<(Key, &'a str)> {
        self.of(call)?.as_str().map(|value| (Key::of(value), value))
    }

    fn needs(&self) -> Needs {
        Needs { args: ArgUse::Checked, ..Needs::default() }
    }
}
