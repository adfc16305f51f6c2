//! One rule in cluster mode, as calls meet it.

use std::{
    collections::HashMap,
    sync::{Arc, Once, OnceLock, atomic::Ordering::Relaxed},
};

use arc_swap::ArcSwap;

use super::{
    counter::{Decision, RemoteCounter, Wait},
    counters::RemoteCounters,
    link::{Attachment, Link},
    thresholds::{Terms, Thresholds},
};
use crate::{
    base::{Balance, Clock, Id, Key, Nanos, Origin, Refusal},
    chain::{Charge, Pin, Reservation},
    limit::Ask,
    rules::Rule,
};

/// It lasts through every edit of its rule that keeps its name.
pub(crate) struct ClusterLimit {
    config: Arc<Config>,
    resource: String,
    is_shadow: bool,
    is_concurrency: bool,
    /// The counter of the calls that have no value.
    whole: OnceLock<Arc<RemoteCounter>>,
    values: OnceLock<RemoteCounters>,
    max_keys: usize,
    alone: Once,
}

/// What all the counters of one rule have in common.
pub(super) struct Config {
    pub(super) id: Id,
    pub(super) link: Arc<Link>,
    pub(super) clock: Clock,
    /// The same on every replica that has the rule.
    name: String,
    thresholds: ArcSwap<Thresholds>,
}

impl Config {
    pub(super) fn terms(&self, key: Key, tier: u8) -> Terms {
        let terms = self.thresholds.load().terms(key, tier, self.link.replicas());
        Terms { shares: terms.shares.div_ceil(self.link.own_replicas.load(Relaxed).max(1).into()), ..terms }
    }
}

impl ClusterLimit {
    /// The limit of each of a resource's `rules` that is in cluster mode.
    pub(crate) fn compile_all<'a>(
        link: &Arc<Link>,
        clock: &Clock,
        max_keys: usize,
        rules: impl ExactSizeIterator<Item = &'a Rule>,
    ) -> Vec<Option<Arc<Self>>> {
        let (mut limits, mut twins) = (vec![None; rules.len()], HashMap::<String, usize>::new());
        let rules = rules.enumerate().filter_map(|(index, rule)| Some((index, rule, Thresholds::of(rule)?)));
        let mut rules = Vec::from_iter(rules);
        // Rules that differ only in their thresholds would count each call twice on one counter, so they are numbered.
        // The strictest is first, and so has the oldest count whichever others come and go.
        rules.sort_by(|(.., one), (.., other)| one.count.total_cmp(&other.count));
        for (index, rule, thresholds) in rules {
            let name = thresholds.name(rule);
            let number = twins.entry(name.clone()).and_modify(|number| *number += 1).or_insert(1);
            let (name, is_concurrency) =
                (format!("{name}#{number}"), thresholds.terms(Key::NO_VALUE, 0, 1).is_concurrency());
            let (link, clock, thresholds) = (link.clone(), clock.clone(), ArcSwap::from_pointee(thresholds));
            limits[index] = Some(Arc::new(Self {
                config: Arc::new(Config { id: Id::next(), link, clock, name, thresholds }),
                resource: rule.resource().unwrap_or_default().into(),
                is_shadow: rule.is_shadow(),
                is_concurrency,
                whole: OnceLock::new(),
                values: OnceLock::new(),
                max_keys,
                alone: Once::new(),
            }));
        }
        limits
    }

    pub(crate) fn inherit(new: &mut Arc<Self>, old: &Arc<Self>) {
        if new.config.name == old.config.name {
            let thresholds = new.config.thresholds.load_full();
            *new = old.clone();
            if old.config.thresholds.swap(thresholds.clone()) != thresholds {
                old.whole.get().into_iter().for_each(RemoteCounter::review);
                let values = old.values.get().into_iter();
                values.for_each(|values| {
                    values.each_shard(|shard| shard.counters.values().for_each(RemoteCounter::review))
                });
            }
        }
    }

    /// Whether there is a token service. If not, a warning says so once.
    #[inline]
    pub(crate) fn is_shared(&self) -> bool {
        let is_shared = self.config.link.attachment.get().is_some();
        if !is_shared {
            let message = "a rule is in cluster mode and there is no token service, so it is enforced locally";
            self.alone.call_once(|| tracing::warn!(target: "tower_sentinel", resource = ?self.resource, "{message}"));
        }
        is_shared
    }

    /// The fast path, for which the coarse time is enough.
    #[inline]
    pub(crate) fn take_from_block(&self, ask: &Ask, key: Key) -> bool {
        let units = u64::from(ask.units);
        self.find(key, |counter| counter.blocks.withdraw(ask.now, Nanos::MAX, units.max(1), units)) == Some(true)
    }

    /// `text` is what `key` stands for. With no answer yet, the call is to [`wait`](Self::wait) for the counter.
    pub(crate) fn take(&self, ask: &Ask, key: Key, text: &str) -> Result<Result<Reservation, Refusal>, Missed> {
        // A running call takes one slot, whatever its size.
        let charge = Charge { units: if self.is_concurrency { 1 } else { ask.units }, ..Charge::new(key, ask) };
        let units = u64::from(charge.units);
        if self.take_from_block(ask, key) {
            return Ok(Ok(Reservation::Quota(charge)));
        }
        let (counter, now) =
            (self.find(key, Arc::clone).unwrap_or_else(|| self.open(key, text, ask.now)), self.config.clock.nanos());
        match counter.take(
            now,
            units,
            ask.tier,
            if ask.can_wait && !self.is_shadow { Wait::Later } else { Wait::Never },
        ) {
            Decision::Admitted(at) => Ok(Ok(self.reservation(Charge { at, ..charge }))),
            Decision::Refused(retry_at) => Ok(Err(Refusal::until(retry_at, now))),
            Decision::Missed | Decision::Pending(_) => Err(Missed { counter, charge }),
        }
    }

    pub(crate) async fn wait(&self, Missed { counter, charge }: Missed) -> Result<Reservation, Refusal> {
        let (clock, mut wait) = (&self.config.clock, Wait::Now);
        let answer = loop {
            match counter.take(
                clock.nanos(),
                charge.units.into(),
                charge.tier,
                std::mem::replace(&mut wait, Wait::Over),
            ) {
                Decision::Admitted(at) => break Ok(at),
                Decision::Refused(retry_at) => break Err(retry_at),
                Decision::Pending(answer) => {
                    if let Ok(Ok(answer)) = clock.timeout(self.service().max_wait, answer).await {
                        break answer.map(|claim| claim.keep());
                    }
                }
                Decision::Missed => unreachable!("the call is ready to wait"),
            }
        };
        answer
            .map(|at| self.reservation(Charge { at, ..charge }))
            .map_err(|retry_at| Refusal::until(retry_at, clock.nanos()))
    }

    #[inline]
    fn reservation(&self, charge: Charge) -> Reservation {
        if self.is_concurrency { Reservation::Slot { key: charge.key } } else { Reservation::Quota(charge) }
    }

    fn service(&self) -> &Attachment {
        self.config.link.attachment.get().expect("the limit is shared")
    }

    #[inline]
    fn find<R>(&self, key: Key, visit: impl FnOnce(&Arc<RemoteCounter>) -> R) -> Option<R> {
        if key == Key::NO_VALUE {
            self.whole.get().map(visit)
        } else {
            self.values.get()?.lock(key).counters.get(&key).map(visit)
        }
    }

    /// The counter of `key`, which is made if there is none.
    fn open(&self, key: Key, text: &str, now: Nanos) -> Arc<RemoteCounter> {
        let new =
            |value| RemoteCounter::new(self.config.clone(), key, (self.service().counter)(&self.config.name, value));
        if key == Key::NO_VALUE {
            return self.whole.get_or_init(|| new(None)).clone();
        }
        self.values.get_or_init(|| RemoteCounters::new(self.max_keys)).insert(key, new(Some(text)), now)
    }

    /// The `origin` names the counter again if a flood of others has pushed it out.
    pub(crate) fn adjust(&self, charge: &Charge, by: i64, origin: Option<&Origin>) {
        let reopened = || {
            origin
                .filter(|origin| origin.key == charge.key)
                .map(|origin| self.open(charge.key, origin.label(), charge.at))
        };
        self.find(charge.key, Arc::clone).or_else(reopened).iter().for_each(|counter| counter.adjust(by, charge.at));
    }

    pub(crate) fn pin(&self, key: Key) -> Option<Pin> {
        self.find(key, |counter| counter.clone() as Pin)
    }

    pub(crate) fn balance(&self, charge: &Charge) -> Balance {
        let unheard = || Balance::new(self.config.terms(charge.key, charge.tier).capacity, 0, charge.units, |_| None);
        self.find(charge.key, |counter| counter.balance(self.config.clock.nanos(), charge.units, charge.tier))
            .unwrap_or_else(unheard)
    }

    /// Asks the service for the count, and says whether it answered.
    pub(crate) fn refresh(&self, charge: &Charge, text: &str, resets: bool) -> impl Future<Output = bool> + use<> {
        let counter = self.open(charge.key, text, charge.at);
        let answered = self.config.clock.timeout(self.service().max_wait, counter.refresh(charge.tier, resets));
        async { answered.await == Ok(Ok(())) }
    }

    pub(crate) fn tidy(&self, now: Nanos) {
        self.values.get().into_iter().for_each(|values| values.tidy(now));
    }

    /// Forgets every value.
    pub(crate) fn clear(&self) {
        self.values.get().into_iter().for_each(|values| values.each_shard(|shard| *shard = Default::default()));
    }
}

/// A call for which the service must be asked.
pub(crate) struct Missed {
    counter: Arc<RemoteCounter>,
    charge: Charge,
}
