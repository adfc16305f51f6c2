//! One rule in cluster mode, as calls meet it.

use std::{
    collections::HashMap,
    sync::{Arc, Once, OnceLock},
};

use arc_swap::ArcSwap;

use super::{
    counter::{Decision, RemoteCounter, Wait},
    counters::RemoteCounters,
    link::{Attachment, Link},
    thresholds::{Terms, Thresholds},
};
use crate::{
    base::{Clock, Id, Key, Nanos, Refusal},
    chain::{Charge, Reservation},
    limit::Ask,
    rules::Rule,
};

/// It lasts through every edit of its rule that keeps its name.
pub(crate) struct ClusterLimit {
    config: Arc<Config>,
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
    pub(super) fn terms(&self, key: Key) -> Terms {
        self.thresholds.load().terms(key, self.link.replicas())
    }
}

/// Makes the limits of one resource's rules.
#[derive(Default)]
pub(crate) struct ClusterLimits {
    /// Rules that differ only in their thresholds would count each call twice on one counter, so they are numbered.
    twins: HashMap<String, usize>,
}

impl ClusterLimits {
    /// The limit of `rule`, if it is in cluster mode.
    pub(crate) fn compile(
        &mut self,
        link: &Arc<Link>,
        clock: &Clock,
        max_keys: usize,
        rule: &Rule,
    ) -> Option<Arc<ClusterLimit>> {
        let thresholds = Thresholds::of(rule)?;
        let name = thresholds.name(rule);
        let twins = self.twins.entry(name.clone()).or_default();
        *twins += 1;
        let (name, is_concurrency) = (format!("{name}#{twins}"), thresholds.terms(Key::NO_VALUE, 1).is_concurrency());
        let (link, clock, thresholds) = (link.clone(), clock.clone(), ArcSwap::from_pointee(thresholds));
        let config = Arc::new(Config { id: Id::next(), link, clock, name, thresholds });
        let (whole, values, alone, is_shadow) = (OnceLock::new(), OnceLock::new(), Once::new(), rule.is_shadow());
        Some(Arc::new(ClusterLimit { config, is_shadow, is_concurrency, whole, values, max_keys, alone }))
    }
}

impl ClusterLimit {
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
    pub(crate) fn is_shared(&self, resource: &str) -> bool {
        let is_shared = self.config.link.attachment.get().is_some();
        if !is_shared {
            let message = "a rule is in cluster mode and there is no token service, so it is enforced locally";
            self.alone.call_once(|| tracing::warn!(target: "tower_sentinel", ?resource, "{message}"));
        }
        is_shared
    }

    /// `text` is what `key` stands for. With no answer yet, the call is to [`wait`](Self::wait) for the counter.
    #[inline]
    pub(crate) fn take(&self, ask: &Ask, key: Key, text: &str) -> Result<Result<Reservation, Refusal>, Missed> {
        let (units, service) = (self.units(ask), self.config.link.attachment.get().expect("the limit is shared"));
        let from_block = |counter: &RemoteCounter| counter.take_from_block(ask.now, units.into());
        let admitted = |period| Ok(Ok(self.reservation(key, units, period)));
        let counter = if key == Key::NO_VALUE {
            let counter = self.whole.get_or_init(|| self.open(service, key, None));
            if let Some(period) = from_block(counter) {
                return admitted(period);
            }
            counter.clone()
        } else {
            let values = self.values.get_or_init(|| RemoteCounters::new(self.max_keys));
            let found =
                values.lock(key).counters.get(&key).map(|counter| from_block(counter).ok_or_else(|| counter.clone()));
            match found {
                Some(Ok(period)) => return admitted(period),
                Some(Err(counter)) => counter,
                None => values.insert(key, self.open(service, key, Some(text)), ask.now),
            }
        };
        match counter.take(
            ask.now,
            units.into(),
            if ask.can_wait && !self.is_shadow { Wait::Later } else { Wait::Never },
        ) {
            Decision::Admitted(period) => admitted(period),
            Decision::Refused(retry_at) => Ok(Err(Refusal::until(retry_at, ask.now))),
            Decision::Missed | Decision::Pending(_) => Err(Missed { counter, key, units }),
        }
    }

    pub(crate) async fn wait(&self, Missed { counter, key, units }: Missed) -> Result<Reservation, Refusal> {
        let (Config { clock, link, .. }, mut wait) = (&*self.config, Wait::Now);
        let max_wait = link.attachment.get().expect("the limit is shared").max_wait;
        let answer = loop {
            match counter.take(clock.nanos(), units.into(), std::mem::replace(&mut wait, Wait::Over)) {
                Decision::Admitted(period) => break Ok(period),
                Decision::Refused(retry_at) => break Err(retry_at),
                Decision::Pending(answer) => {
                    if let Ok(Ok(answer)) = clock.timeout(max_wait, answer).await {
                        break answer.map(|claim| claim.keep());
                    }
                }
                Decision::Missed => unreachable!("the call is ready to wait"),
            }
        };
        answer
            .map(|period| self.reservation(key, units, period))
            .map_err(|retry_at| Refusal::until(retry_at, clock.nanos()))
    }

    /// A running call takes one slot, whatever its size.
    #[inline]
    pub(crate) fn units(&self, ask: &Ask) -> u32 {
        if self.is_concurrency { 1 } else { ask.units }
    }

    #[inline]
    fn reservation(&self, key: Key, units: u32, period: u64) -> Reservation {
        if self.is_concurrency {
            Reservation::Slot { key }
        } else {
            Reservation::Lease(Charge { key, units, at: period })
        }
    }

    fn open(&self, service: &Attachment, key: Key, value: Option<&str>) -> Arc<RemoteCounter> {
        RemoteCounter::new(self.config.clone(), key, (service.counter)(&self.config.name, value))
    }

    pub(crate) fn give_back(&self, Charge { key, units, at: period }: Charge) {
        let counter = match key {
            Key::NO_VALUE => self.whole.get().cloned(),
            key => self.values.get().and_then(|values| values.lock(key).counters.get(&key).cloned()),
        };
        counter.iter().for_each(|counter| counter.give_back(units.into(), period));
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
    key: Key,
    units: u32,
}
