//! Freeing what has gone idle. There is no thread for it, so a call does a sixtieth of the work each second.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{Cache, Engine, Node, Trust, node::Place, review::Review};
use crate::{
    base::{Nanos, SECOND},
    chain::{Check, RuleState},
    stats::IDLE,
};

/// Everything is in one of this many parts, and each second has its part.
const PARTS: u64 = 60;
/// Idle resources make way for this long after the cap was last reached, so that all of a flood goes. At other times
/// they stay, and so do their metrics.
const CROWDED_FOR: Nanos = 600 * SECOND;

#[derive(Default)]
pub(super) struct Upkeep {
    /// The first second whose part has not been done.
    next: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// When there was last no room for a trusted name, and for an untrusted one.
    full_at: [Option<Nanos>; 2],
    review: Review,
}

impl Engine {
    /// Does the parts that are due. No lock may be held, since listeners can hear of it.
    #[inline]
    pub(super) fn keep_up(&self, now: Nanos) {
        if now / SECOND >= self.upkeep.next.load(Relaxed) {
            self.do_parts(now);
        }
    }

    #[cold]
    fn do_parts(&self, now: Nanos) {
        let Some(mut state) = self.upkeep.state.try_lock() else { return };
        let (second, index) = (now / SECOND, self.index.load_full());
        let due = (second + 1).saturating_sub(self.upkeep.next.fetch_max(second + 1, Relaxed));
        let is_due = |number: u64| (second % PARTS + PARTS - number % PARTS) % PARTS < due;

        for (full_at, trust) in state.full_at.iter_mut().zip([Trust::Trusted, Trust::Untrusted]) {
            *full_at = self.registry.is_full_for(trust).then_some(now).or(*full_at);
        }
        let is_crowded = |node: &Node| match node.place {
            Place::Listed => state.full_at[0].is_some(),
            Place::Untrusted => state.full_at[1].is_some(),
            Place::Guest => true,
            Place::Overflow(_) => false,
        };
        let mut has_evicted = false;
        // A prime spreads addresses, which are all multiples of their alignment. Each run of a model must be alike.
        let number = |address: usize| if cfg!(all(test, loom)) { 1 } else { address as u64 % 65_521 };
        for node in self.registry.nodes_where(|address| is_due(number(address))) {
            let compiled = node.last_compiled();
            if is_crowded(&node)
                && !index.mentions(&node.name)
                && node.can_make_way(&self.env.clock, now)
                && self.registry.evict(&node)
            {
                has_evicted = true;
                compiled
                    .iter()
                    .flat_map(|compiled| compiled.breakers(&self.env.clock, None))
                    .for_each(|one| one.retire());
            } else {
                node.stats.tidy(now);
                compiled.iter().flat_map(|compiled| &*compiled.chain.steps).for_each(|step| step.check.tidy(now));
            }
        }
        if has_evicted {
            self.outdate_caches();
        }
        state.full_at = state.full_at.map(|full_at| full_at.filter(|at| now.saturating_sub(*at) < CROWDED_FOR));

        for (_, loaded) in (0..).zip(index.patterns()).filter(|(number, _)| is_due(*number)) {
            if let RuleState::Pattern(limiter) = &loaded.state {
                limiter.tidy(now);
            }
        }
        let idle_since = now.saturating_sub(IDLE);
        self.threads.drop_unused(is_due, idle_since);
        if is_due(0) {
            self.env.unlisted.tidy(now);
            Cache::drop_unused(self.id, idle_since);
        }
        state.review.advance(self, &index, now);
    }
}
