//! One rule in cluster mode, as calls meet it.

use std::{
    collections::HashMap,
    sync::{Arc, Once, OnceLock},
};

use super::{
    config::Config,
    counter::{Decision, RemoteCounter},
    counters::RemoteCounters,
    link::{Attachment, Link},
    thresholds::Thresholds,
};
use crate::{
    base::{Clock, Key, Nanos, Refusal, shortened},
    chain::{Charge, CheckContext, Reservation},
    limit::{Ask, Denial, KeyedCap, KeyedLimiter},
    rules::Rule,
};

pub(crate) struct ClusterLimit {
    config: Arc<Config>,
    resource: String,
    /// The counter of the calls that have no value.
    whole: OnceLock<Arc<RemoteCounter>>,
    values: OnceLock<RemoteCounters>,
    max_keys: usize,
    alone: Once,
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
        cap: &Arc<KeyedCap>,
        rule: &Rule,
    ) -> Option<Arc<ClusterLimit>> {
        let thresholds = Thresholds::of(rule)?;
        let name = thresholds.name(rule);
        let twins = self.twins.entry(name.clone()).or_default();
        *twins += 1;
        let name = format!("{name}#{twins}");
        Some(Arc::new(ClusterLimit {
            config: Arc::new(Config::new(link, clock, cap, name, thresholds)),
            resource: rule.resource().unwrap_or_default().into(),
            whole: OnceLock::new(),
            values: OnceLock::new(),
            max_keys: cap.max_keys,
            alone: Once::new(),
        }))
    }
}

impl ClusterLimit {
    /// What has been used is with the service, and the leases of `old` are refunded as they end.
    pub(crate) fn inherit(new: &mut Arc<Self>, old: &Arc<Self>, unchanged: bool) {
        if unchanged && new.config.name == old.config.name {
            *new = old.clone();
        } else {
            old.config.retire();
            new.config.share.inherit(&old.config.share);
        }
    }

    /// `text` is what `key` stands for.
    pub(crate) fn take(
        self: &Arc<Self>,
        cx: &mut CheckContext<'_>,
        ask: Ask,
        key: Key,
        text: &str,
    ) -> Result<(), Refusal> {
        let reservation = match self.config.link.attachment.get() {
            _ if ask.units == 0 => None,
            None => self.take_alone(key, text, &ask)?,
            Some(service) => {
                let keyed;
                let counter = if key == Key::NO_VALUE {
                    self.whole.get_or_init(|| self.open(service, key, None))
                } else {
                    keyed = self.counter(service, key, text, ask.now);
                    &keyed
                };
                match counter.take(&ask) {
                    Decision::Missed => {
                        cx.defer(self.clone().wait(counter.clone(), key, shortened(text).into(), ask));
                        None
                    }
                    decision => self.conclude(decision, key, text, &ask)?,
                }
            }
        };
        reservation.into_iter().for_each(|reservation| cx.reserve(reservation));
        Ok(())
    }

    fn open(&self, service: &Attachment, key: Key, value: Option<&str>) -> Arc<RemoteCounter> {
        RemoteCounter::new(self.config.clone(), key, (service.counter)(&self.config.name, value))
    }

    fn counter(&self, service: &Attachment, key: Key, text: &str, now: Nanos) -> Arc<RemoteCounter> {
        let values = self.values.get_or_init(|| RemoteCounters::new(self.max_keys));
        values.get(key).unwrap_or_else(|| values.insert(key, self.open(service, key, Some(text)), now))
    }

    async fn wait(
        self: Arc<Self>,
        counter: Arc<RemoteCounter>,
        key: Key,
        text: String,
        ask: Ask,
    ) -> Result<Option<Reservation>, Refusal> {
        let Config { clock, link, .. } = &*self.config;
        let decision = match (counter.wait(clock.nanos(), ask.units.into()), link.attachment.get()) {
            (Decision::Pending(answer), Some(service)) => match clock.timeout(service.timeout, answer).await {
                Ok(Ok(Ok(claim))) => Decision::Admitted(claim.keep()),
                Ok(Ok(Err(denial))) => Decision::Refused(denial),
                Ok(Err(_)) | Err(_) => Decision::Unreachable,
            },
            (decision, _) => decision,
        };
        let is_unanswered = matches!(decision, Decision::Unreachable);
        let reservation = self.conclude(decision, key, &text, &Ask { now: clock.nanos(), ..ask })?;
        if is_unanswered {
            counter.charge(ask.units.into());
        }
        Ok(reservation)
    }

    #[inline]
    fn conclude(&self, decision: Decision, key: Key, text: &str, ask: &Ask) -> Result<Option<Reservation>, Refusal> {
        let Config { link, fallback_to_local, .. } = &*self.config;
        match decision {
            Decision::Admitted(at) => Ok(Some(Reservation::Lease(Charge { key, units: ask.units, at }))),
            // A limit that is known to be spent stays so through an outage, unless the rule lets calls pass then.
            Decision::Refused(denial) if *fallback_to_local || !link.is_down() => {
                Err(self.refuse(denial, key, text, ask.now))
            }
            _ => {
                link.fallbacks.add(1);
                if *fallback_to_local { self.take_share(key, text, ask) } else { Ok(None) }
            }
        }
    }

    fn refuse(&self, denial: Denial, key: Key, text: &str, now: Nanos) -> Refusal {
        if key != Key::NO_VALUE {
            self.config.share.with(|limiter| limiter.note_refusal(key, text, now));
        }
        denial.at(now)
    }

    fn take_alone(&self, key: Key, text: &str, ask: &Ask) -> Result<Option<Reservation>, Refusal> {
        self.alone.call_once(|| {
            let message = "a rule is in cluster mode and there is no token service, so it is enforced locally";
            tracing::warn!(target: "tower_sentinel", resource = ?self.resource, "{message}");
        });
        self.take_share(key, text, ask)
    }

    fn take_share(&self, key: Key, text: &str, ask: &Ask) -> Result<Option<Reservation>, Refusal> {
        let taken = self.config.share.with(|limiter| limiter.take(key, text, &Ask { prioritized: false, ..*ask }));
        let at = taken.map_err(|denial| denial.at(ask.now))?.at;
        Ok(Some(Reservation::Share(Charge { key, units: ask.units, at })))
    }

    pub(crate) fn return_to_share(&self, charge: &Charge) {
        self.config.share.with(|limiter| limiter.give_back(charge.key, charge.key, charge.units, charge.at));
    }

    pub(crate) fn return_to_lease(&self, charge: &Charge) {
        let counter = match charge.key {
            Key::NO_VALUE => self.whole.get().cloned(),
            key => self.values.get().and_then(|values| values.get(key)),
        };
        counter.iter().for_each(|counter| counter.give_back(charge.units.into(), charge.at));
    }

    /// Forgets every value.
    pub(crate) fn clear(&self) {
        self.config.retire();
        self.values.get().into_iter().for_each(RemoteCounters::clear);
        self.config.share.with(KeyedLimiter::clear);
    }

    pub(crate) fn most_refused(&self, now: Nanos) -> Vec<(String, u64)> {
        self.config.share.with(|limiter| limiter.most_refused(now, None))
    }
}

impl Drop for ClusterLimit {
    fn drop(&mut self) {
        self.config.retire();
    }
}
