//! The param flow slot: a limit for each value of an argument.

use std::sync::Arc;

use super::{
    AnyCheck, Environment, Stage,
    limit::{LimitCheck, Selector},
    meter::Meter,
};
use crate::{
    base::{Arg, Key, Refusal, item_keys, may_vary, with_value},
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
    resource: Option<&str>,
    loaded: &Arc<LoadedRule>,
    rule: &ParamFlowRule,
    cluster: Option<Arc<ClusterLimit>>,
) -> Step<AnyCheck> {
    let meter = Meter::of_pattern(loaded, resource).unwrap_or_else(|| meter(env, &rule.limit, cluster));
    let check = LimitCheck::new(ArgIndex(rule.index as isize), meter);
    Stage::ParamFlow.step(loaded, AnyCheck::ParamFlow(check))
}

pub(super) fn meter(env: &Environment, limit: &KeyedLimit, cluster: Option<Arc<ClusterLimit>>) -> Meter {
    let local = limiter(env, limit, limit.count);
    match cluster {
        Some(cluster) => Meter::Cluster(local, cluster),
        None => Meter::Keyed(local),
    }
}

/// The limiter that all the resources of a pattern share.
pub(super) fn pattern_limiter(env: &Environment, limit: &KeyedLimit) -> KeyedLimiter {
    let counts = limit.items.values().chain([&limit.count]);
    limiter(env, limit, counts.copied().filter(|count| *count > 0).min().unwrap_or(0))
}

/// A key is forgotten once it would be idle under the count `judge`.
fn limiter(env: &Environment, limit: &KeyedLimit, judge: u64) -> KeyedLimiter {
    fn keyed<C: KeyedControl>(
        env: &Environment,
        limit: &KeyedLimit,
        judge: u64,
        control: impl Fn(u64) -> C,
    ) -> Arc<Keyed<C>> {
        let items = item_keys(limit).map(|(key, count)| (key, control(count)));
        Keyed::new(control(limit.count), items, Box::default(), control(judge), &env.keyed_cap)
    }
    let KeyedLimit { interval, burst, .. } = *limit;
    match (limit.grade, limit.pace) {
        (Grade::Concurrency, _) => KeyedLimiter::Concurrency(keyed(env, limit, judge, Concurrency::ignoring_batches)),
        (Grade::Qps, Some(max_wait)) => {
            KeyedLimiter::Pace(keyed(env, limit, judge, |count| Pace::param(count, interval, max_wait)))
        }
        (Grade::Qps, None) => {
            KeyedLimiter::TokenBucket(keyed(env, limit, judge, |count| TokenBucket::new(count, burst, interval)))
        }
    }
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
        arg.try_for_each(&mut |value| with_value(value, &mut visit)).map(|()| Applied::Yes)
    }

    #[inline]
    fn sole_key<'a>(&self, call: &CallInfo<'a>) -> Option<(Key, &'a str)> {
        self.of(call)?.as_str().filter(|value| !may_vary(value)).map(|value| (Key::of(value), value))
    }

    fn needs(&self) -> Needs {
        Needs { args: ArgUse::Checked, ..Needs::default() }
    }
}
