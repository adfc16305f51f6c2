//! The compiled chain of one resource.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use smallvec::SmallVec;

use super::{Applied, ArgUse, CallInfo, Check, CheckContext, LoadedRule, Needs, log::BlockLog};
use crate::{
    base::{BlockKind, Id, KeyMap, Origin, Refusal},
    rules::Rule,
};

/// With no more rules than this for one origin each, trying them all is quicker than a look-up.
const FEW: usize = 4;

/// How a call stands to one of its resources. It meets the steps whose reach is no greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    /// A further resource, such as an API group. Only the rules that name it apply.
    Named,
    /// The call's name with its method in front. Patterns apply too.
    Matched,
    /// The call's own resource. So do the default breaker and the application's slots.
    Own,
    /// The same for an inbound call that no Layer further out has counted. So do system rules.
    Inbound,
}

impl Reach {
    #[inline]
    pub(crate) fn own(inbound: bool) -> Self {
        if inbound { Self::Inbound } else { Self::Own }
    }
}

/// One check of one resource.
pub(crate) struct Step<C> {
    pub(crate) check: C,
    pub(crate) id: Id,
    pub(crate) kind: BlockKind,
    pub(crate) shadow: bool,
    pub(crate) reach: Reach,
    /// The place of its slot in the chain. Lower runs first.
    pub(crate) order: i32,
    pub(crate) rule: Option<Arc<LoadedRule>>,
    /// Whether the rule has been told that it has applied to a call. The rule itself is a cache miss away.
    met: AtomicBool,
    pub(super) log: BlockLog,
}

impl<C: Check> Step<C> {
    /// Whether it is a limit on a rate.
    #[inline]
    pub(crate) fn is_rate(&self) -> bool {
        self.check.counts().is_some()
    }

    pub(crate) fn new(check: C, kind: BlockKind, order: i32, rule: Option<&Arc<LoadedRule>>) -> Self {
        let is = |test: fn(&Rule) -> bool| rule.is_some_and(|loaded| test(&loaded.rule));
        let (shadow, reach) = (is(Rule::is_shadow), if is(Rule::is_regex) { Reach::Matched } else { Reach::Named });
        let (id, rule, met, log) = (Id::next(), rule.cloned(), AtomicBool::new(false), BlockLog::default());
        Self { check, id, kind, shadow, reach, order, rule, met, log }
    }

    pub(crate) fn with_reach(self, reach: Reach) -> Self {
        Self { reach, ..self }
    }

    /// The same step with another check, for another resource.
    pub(crate) fn with_check(&self, check: C) -> Self {
        let Self { id, shadow, reach, .. } = *self;
        Self { id, shadow, reach, ..Self::new(check, self.kind, self.order, self.rule.as_ref()) }
    }

    #[inline]
    pub(crate) fn run(&self, call: &CallInfo<'_>, cx: &mut CheckContext<'_>) -> Result<(), Refusal> {
        let result = self.check.check(call, cx);
        if !self.met.load(Ordering::Relaxed) && result != Ok(Applied::No) {
            self.meet();
        }
        result.map(drop)
    }

    /// The fast path cannot report a shadow rule's verdict, or that a rule has met its first call.
    #[inline]
    pub(crate) fn try_run(&self, call: &CallInfo<'_>, cx: &mut CheckContext<'_>) -> Option<Result<(), Refusal>> {
        if !self.shadow && self.met.load(Ordering::Relaxed) { self.check.try_check(call, cx) } else { None }
    }

    #[cold]
    fn meet(&self) {
        self.met.store(true, Ordering::Relaxed);
        self.rules().for_each(|rule| rule.meet());
    }

    /// Its rule, and those that it makes redundant.
    pub(crate) fn rules(&self) -> impl Iterator<Item = &Arc<LoadedRule>> {
        self.rule.iter().chain(self.check.covered())
    }
}

/// The steps of one resource, in order. A slot with no rule has none, and so costs nothing.
pub(crate) struct Chain<C> {
    pub(crate) steps: Arc<[Step<C>]>,
    pub(crate) needs: Needs,
    by_origin: Option<Arc<ByOrigin>>,
}

/// Positions in the chain, each in order.
#[derive(Default)]
struct ByOrigin {
    for_any: Vec<usize>,
    for_one: KeyMap<SmallVec<[usize; 2]>>,
}

impl<C: Check> Chain<C> {
    pub(crate) fn new(steps: Vec<Step<C>>) -> Self {
        let needs = steps.iter().map(|step| {
            let needs = step.check.needs();
            if step.shadow { Needs { args: needs.args.min(ArgUse::Watched), rates: 0, ..needs } } else { needs }
        });
        let needs = needs.fold(Needs::default(), Needs::and);
        let has_many = steps.iter().filter_map(|step| step.check.sole_origin()).nth(FEW).is_some();
        let by_origin = has_many.then(|| Arc::new(ByOrigin::new(&steps)));
        Self { steps: steps.into(), needs, by_origin }
    }

    /// The first step, from the position `from` on, that may be about a call from `origin`.
    #[inline]
    pub(crate) fn next(&self, from: usize, origin: Option<&Origin>) -> Option<(usize, &Step<C>)> {
        let index = self.by_origin.as_ref().map_or(Some(from), |by_origin| by_origin.next(from, origin))?;
        Some((index, self.steps.get(index)?))
    }
}

impl<C> Clone for Chain<C> {
    fn clone(&self) -> Self {
        Self { steps: self.steps.clone(), needs: self.needs, by_origin: self.by_origin.clone() }
    }
}

impl ByOrigin {
    fn new<C: Check>(steps: &[Step<C>]) -> Self {
        let mut this = Self::default();
        for (index, step) in steps.iter().enumerate() {
            match step.check.sole_origin() {
                Some(key) => this.for_one.entry(key).or_default().push(index),
                None => this.for_any.push(index),
            }
        }
        this
    }

    fn next(&self, from: usize, origin: Option<&Origin>) -> Option<usize> {
        let first = |positions: &[usize]| positions.get(positions.partition_point(|index| *index < from)).copied();
        let own = origin.and_then(|origin| first(self.for_one.get(&origin.key)?));
        own.into_iter().chain(first(&self.for_any)).min()
    }
}
