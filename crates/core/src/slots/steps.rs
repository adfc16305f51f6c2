//! The steps of a chain in order, with what lets a call pass over those that are not about it.

use std::{ops::Deref, sync::Arc};

use smallvec::SmallVec;

use super::{Check, Holds, Step};
use crate::base::{Key, KeyMap, Origin};

/// With no more rules than this for one origin each, trying them all is quicker than a look-up.
const FEW: usize = 4;

#[derive(Clone)]
pub(crate) struct Steps {
    list: Arc<[Step]>,
    /// A bit for each of the first 64 steps that needs to hear of a call's end.
    pub(crate) exit_mask: u64,
    by_origin: Option<Arc<ByOrigin>>,
}

/// Positions in the list, each in order.
#[derive(Default)]
struct ByOrigin {
    for_any: Vec<usize>,
    for_one: KeyMap<SmallVec<[usize; 2]>>,
}

impl Steps {
    pub(super) fn new(list: Vec<Step>) -> Self {
        let exits = list.iter().take(Holds::PLAIN_STEPS).map(Step::exits);
        let exit_mask = exits.enumerate().map(|(index, exits)| u64::from(exits) << index).sum();
        let by_origin = list.iter().filter_map(sole_origin).nth(FEW).map(|_| Arc::new(ByOrigin::new(&list)));
        Self { list: list.into(), exit_mask, by_origin }
    }

    /// The steps from `first` on that may be about a call from `origin`, with their positions.
    #[inline(always)]
    pub(crate) fn for_origin(&self, first: usize, origin: Option<&Origin>) -> impl Iterator<Item = (usize, &Step)> {
        let (mut from, origin) = (first, origin.map(|origin| origin.key));
        std::iter::from_fn(move || {
            let index = self.by_origin.as_ref().map_or(Some(from), |by_origin| by_origin.next(from, origin))?;
            from = index + 1;
            Some((index, self.list.get(index)?))
        })
    }
}

impl Deref for Steps {
    type Target = [Step];

    #[inline(always)]
    fn deref(&self) -> &[Step] {
        &self.list
    }
}

impl ByOrigin {
    fn new(list: &[Step]) -> Self {
        let mut this = Self::default();
        for (index, step) in list.iter().enumerate() {
            match sole_origin(step) {
                Some(keys) => keys.into_iter().for_each(|key| this.for_one.entry(key).or_default().push(index)),
                None => this.for_any.push(index),
            }
        }
        this
    }

    #[inline(never)]
    fn next(&self, from: usize, origin: Option<Key>) -> Option<usize> {
        let first = |positions: &[usize]| positions.get(positions.partition_point(|index| *index < from)).copied();
        let own = origin.and_then(|origin| first(self.for_one.get(&origin)?));
        own.into_iter().chain(first(&self.for_any)).min()
    }
}

fn sole_origin(step: &Step) -> Option<[Key; 2]> {
    if let Check::Flow(check) = &step.check { check.sole_origin() } else { None }
}
