//! One rule in cluster mode, as calls meet it.

use std::{
    collections::HashMap,
    sync::{Arc, Once, OnceLock},
};

use futures::FutureExt;

use super::{
    account::{Account, Decision},
    accounts::Accounts,
    link::Attachment,
    terms::Terms,
    thresholds::Thresholds,
};
use crate::{
    CallInfo,
    base::{Exit, Key, Nanos, Refusal, shortened},
    engine::Engine,
    limit::{Ask, Denial},
    rules::Rule,
    slots::{Held, Hold, Seat},
};

/// Set in the stamp of a hold on the replica's share, as opposed to the fleet's quota.
const FROM_SHARE: u64 = 1 << 63;

pub(crate) struct ClusterLimit {
    terms: Arc<Terms>,
    resource: String,
    /// The account of the calls that have no value.
    whole: OnceLock<Arc<Account>>,
    values: OnceLock<Accounts>,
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
        engine: &Engine,
        rule: &Rule,
        previous: Option<&Arc<ClusterLimit>>,
        unchanged: bool,
    ) -> Option<Arc<ClusterLimit>> {
        let thresholds = Thresholds::of(rule)?;
        let name = thresholds.name(rule);
        let twins = self.twins.entry(name.clone()).or_default();
        *twins += 1;
        let name = format!("{name}#{twins}");
        if let Some(previous) = previous.filter(|previous| unchanged && previous.terms.name == name) {
            return Some(previous.clone());
        }
        previous.iter().for_each(|previous| previous.terms.retire());
        // What has been used is with the service, and the old leases are refunded as they end.
        Some(Arc::new(ClusterLimit {
            terms: Arc::new(Terms::new(engine, name, thresholds, previous.map(|previous| &*previous.terms))),
            resource: rule.resource().unwrap_or_default().into(),
            whole: OnceLock::new(),
            values: OnceLock::new(),
            max_keys: engine.keyed_cap.max_keys,
            alone: Once::new(),
        }))
    }
}

impl ClusterLimit {
    /// `text` is what `key` stands for.
    pub(crate) fn take(self: &Arc<Self>, seat: &mut Seat<'_>, key: Key, text: &str) -> Result<(), Refusal> {
        let ask = seat.ask;
        let stamp = match self.terms.link.attachment.get() {
            _ if ask.units == 0 => None,
            None => self.take_alone(key, text, &ask)?,
            Some(service) => {
                let keyed;
                let account = if key == Key::NO_VALUE {
                    self.whole.get_or_init(|| self.open(service, key, None))
                } else {
                    keyed = self.account(service, key, text, ask.now);
                    &keyed
                };
                match account.take(&ask) {
                    Decision::Missed => {
                        seat.defer(self.clone().wait(account.clone(), key, shortened(text).into(), ask).boxed());
                        None
                    }
                    decision => self.conclude(decision, key, text, &ask)?,
                }
            }
        };
        if let Some(stamp) = stamp {
            seat.hold(Hold { key: (key != Key::NO_VALUE).then_some(key), stamp });
        }
        Ok(())
    }

    fn open(&self, service: &Attachment, key: Key, value: Option<&str>) -> Arc<Account> {
        Account::new(self.terms.clone(), key, (service.counter)(&self.terms.name, value))
    }

    fn account(&self, service: &Attachment, key: Key, text: &str, now: Nanos) -> Arc<Account> {
        let values = self.values.get_or_init(|| Accounts::new(self.max_keys));
        values.get(key).unwrap_or_else(|| values.insert(key, self.open(service, key, Some(text)), now))
    }

    async fn wait(
        self: Arc<Self>,
        account: Arc<Account>,
        key: Key,
        text: String,
        ask: Ask,
    ) -> Result<Option<Box<dyn Held>>, Refusal> {
        let Terms { clock, link, .. } = &*self.terms;
        let decision = match (account.wait(clock.nanos(), ask.units.into()), link.attachment.get()) {
            (Decision::Pending(answer), Some(service)) => match clock.timeout(service.timeout, answer).await {
                Ok(Ok(Ok(claim))) => Decision::Admitted(claim.keep()),
                Ok(Ok(Err(denial))) => Decision::Refused(denial),
                Ok(Err(_)) | Err(_) => Decision::Unreachable,
            },
            (decision, _) => decision,
        };
        let is_unanswered = matches!(decision, Decision::Unreachable);
        let stamp = self.conclude(decision, key, &text, &Ask { now: clock.nanos(), ..ask })?;
        if is_unanswered {
            account.charge(ask.units.into());
        }
        let hold = |stamp| Hold { key: (key != Key::NO_VALUE).then_some(key), stamp };
        Ok(stamp.map(|stamp| Box::new(Granted { limit: self, hold: hold(stamp), units: ask.units }) as _))
    }

    /// Returns the stamp of what the call holds, if it holds anything.
    #[inline]
    fn conclude(&self, decision: Decision, key: Key, text: &str, ask: &Ask) -> Result<Option<u64>, Refusal> {
        let Terms { link, fallback_to_local, .. } = &*self.terms;
        match decision {
            Decision::Admitted(stamp) => Ok(Some(stamp)),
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
            self.terms.share.with(|limiter| limiter.note_refusal(key, text, now));
        }
        denial.at(now)
    }

    fn take_alone(&self, key: Key, text: &str, ask: &Ask) -> Result<Option<u64>, Refusal> {
        self.alone.call_once(|| {
            let message = "a rule is in cluster mode and there is no token service, so it is enforced locally";
            tracing::warn!(target: "tower_sentinel", resource = ?self.resource, "{message}");
        });
        self.take_share(key, text, ask)
    }

    fn take_share(&self, key: Key, text: &str, ask: &Ask) -> Result<Option<u64>, Refusal> {
        let taken = self.terms.share.with(|limiter| limiter.take(key, text, &Ask { prioritized: false, ..*ask }));
        taken.map(|grant| Some(grant.stamp | FROM_SHARE)).map_err(|denial| denial.at(ask.now))
    }

    pub(crate) fn give_back(&self, hold: Hold, units: u32) {
        if hold.stamp & FROM_SHARE != 0 {
            let key = hold.key.unwrap_or(Key::NO_VALUE);
            return self.terms.share.with(|limiter| limiter.give_back(key, units, hold.stamp & !FROM_SHARE));
        }
        let account = match hold.key {
            None => self.whole.get().cloned(),
            Some(key) => self.values.get().and_then(|values| values.get(key)),
        };
        account.iter().for_each(|account| account.give_back(units.into(), hold.stamp));
    }

    pub(crate) fn most_refused(&self, now: Nanos) -> Vec<(String, u64)> {
        self.terms.share.with(|limiter| limiter.most_refused(now))
    }
}

impl Drop for ClusterLimit {
    fn drop(&mut self) {
        self.terms.retire();
    }
}

/// What a call was given after it waited.
struct Granted {
    limit: Arc<ClusterLimit>,
    hold: Hold,
    units: u32,
}

impl Held for Granted {
    fn undo(self: Box<Self>) {
        self.limit.give_back(self.hold, self.units);
    }

    fn exit(self: Box<Self>, _call: &CallInfo<'_>, _exit: &Exit) {}
}
