//! The param flow slot: a limit for each value of an argument.

use super::{Check, Seat, Stage, Step, Verdict, chain::Source, per_key::PerKey};
use crate::{
    CallInfo,
    base::{Arg, BlockKind, Key, KeyMap, Refusal, item_keys},
    engine::Engine,
    limit::{Concurrency, KeyedLimiter, Pace, TokenBucket, keyed_limiter},
    rules::{Grade, KeyedLimit, ParamFlowRule},
};

#[derive(Clone)]
pub(super) struct ParamCheck {
    index: isize,
    pub(super) limiter: PerKey,
}

pub(super) fn step(engine: &Engine, rule: &ParamFlowRule, source: Source<'_>) -> Step {
    let previous = if let Some(Check::ParamFlow(check)) = source.previous { Some(&check.limiter) } else { None };
    let check = ParamCheck { index: rule.index as isize, limiter: limiter(engine, &rule.limit, source, previous) };
    Step::new(Stage::ParamFlow, BlockKind::ParamFlow, source.loaded, Check::ParamFlow(check))
}

pub(super) fn limiter(engine: &Engine, limit: &KeyedLimit, source: Source<'_>, previous: Option<&PerKey>) -> PerKey {
    match source.cluster {
        Some(limit) => PerKey::Cluster(limit.clone()),
        None => PerKey::Local(local_limiter(engine, limit, previous.and_then(PerKey::local))),
    }
}

fn local_limiter(engine: &Engine, limit: &KeyedLimit, previous: Option<&KeyedLimiter>) -> KeyedLimiter {
    fn items<C>(limit: &KeyedLimit, control: impl Fn(u64) -> C) -> KeyMap<C> {
        item_keys(limit).map(|(key, count)| (key, control(count))).collect()
    }
    let cap = &engine.keyed_cap;
    match (limit.grade, limit.pace) {
        (Grade::Concurrency, _) => {
            let control = Concurrency::ignoring_batches;
            keyed_limiter!(Concurrency, control(limit.count), items(limit, control), previous, cap)
        }
        (Grade::Qps, Some(max_wait)) => {
            let control = |count| Pace::param(count, limit.interval, max_wait);
            keyed_limiter!(Pace, control(limit.count), items(limit, control), previous, cap)
        }
        (Grade::Qps, None) => {
            let control = |count| TokenBucket::new(count, limit.burst, limit.interval);
            keyed_limiter!(TokenBucket, control(limit.count), items(limit, control), previous, cap)
        }
    }
}

impl ParamCheck {
    #[inline(always)]
    pub(super) fn check(&self, call: &CallInfo<'_>, seat: &mut Seat<'_>) -> Result<Verdict, Refusal> {
        self.each_key(
            call,
            #[inline(always)]
            |key, text| self.limiter.take(seat, key, text),
        )
    }

    /// The argument that the rule reads. A negative index counts from the end.
    #[inline(always)]
    pub(super) fn arg<'a, 'b>(&self, args: &'a [Arg<'b>]) -> Option<&'a Arg<'b>> {
        args.get(usize::try_from(self.index).ok().or_else(|| args.len().checked_add_signed(self.index))?)
    }

    /// Visits the keys by which the rule limits `call`, each with its text, until one is refused.
    #[inline(always)]
    pub(super) fn each_key(
        &self,
        call: &CallInfo<'_>,
        mut visit: impl FnMut(Key, &str) -> Result<(), Refusal>,
    ) -> Result<Verdict, Refusal> {
        let Some(arg) = self.arg(call.args()) else { return Ok(Verdict::Skipped) };
        match arg.as_str() {
            Some(value) => visit(Key::of(value), value)?,
            None => arg.try_for_each(&mut |value| visit(Key::of(value), value))?,
        }
        Ok(Verdict::Admitted)
    }
}
