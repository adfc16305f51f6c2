//! The model of a rule set: a call goes through each limit in turn, and if one refuses, the others give it back.

use std::collections::BTreeMap;

use tower_sentinel::{BlockKind, Outcome, Rules, rules::Rule};

use super::{
    calls::{Arrival, Visit},
    log::{Event, Log},
    meter::{Meter, Use},
    shapes::{Measure::*, PER_SECOND, Scope::*, Spec},
};

#[derive(Default)]
pub(super) struct Limits {
    /// In the order in which they run.
    specs: Vec<Spec>,
    /// For each of them, by key.
    meters: Vec<BTreeMap<&'static str, Meter>>,
}

impl Limits {
    pub(super) fn specs(&self) -> &[Spec] {
        &self.specs
    }

    pub(super) fn rules(&self) -> Rules {
        self.specs.iter().flat_map(Spec::rules).collect()
    }

    pub(super) fn pacers(&self) -> Rules {
        self.specs.iter().filter(|spec| spec.measure == Pace).map(Spec::rule).collect()
    }

    /// `running` has the calls of `a`, or is `None` while any call waits.
    pub(super) fn reload(&mut self, mut specs: Vec<Spec>, log: &Log, running: Option<Vec<Use>>) {
        let previous = |spec: &Spec| self.specs.iter().position(|old| old.place() == spec.place());
        let inherits_running = |spec: &Spec| (spec.measure, spec.scope, spec.shadow) == (Running, All, false);
        specs.sort_by_key(Spec::place);
        specs.dedup_by_key(|spec| spec.place());
        // A new limit only estimates the older calls while some wait, so none is added then.
        specs.retain(|spec| !inherits_running(spec) || previous(spec).is_some() || running.is_some());

        let after = |uses| {
            let mut meter = Meter::default();
            meter.uses = uses;
            meter
        };
        let meters = specs.iter().map(|spec| match (previous(spec), spec.measure, spec.scope) {
            // An edited breaker starts again.
            (Some(old), ..) if spec.kind() == BlockKind::Degrade && self.specs[old].rule() != spec.rule() => [].into(),
            (Some(old), ..) => {
                let mut meters = self.meters[old].clone();
                meters.retain(|resource, _| spec.scope != Fallback || Spec::falls_back(resource, &specs));
                meters
            }
            (None, PER_SECOND, All | Pattern) if !spec.shadow => {
                ["a", "b"].map(|resource| (resource, after(log.passes(resource)))).into()
            }
            _ if inherits_running(spec) => [("a", after(running.clone().unwrap_or_default()))].into(),
            _ => [].into(),
        });
        self.meters = meters.collect();
        self.specs = specs;
    }

    /// The call's wait, or the rule that refuses it.
    pub(super) fn admit(&mut self, id: usize, call: &Arrival, now: u64, log: &mut Log) -> Result<u64, Box<Rule>> {
        let (this, mut wait) = (Use { id, time: now, units: call.units.into() }, 0);
        for visit in call.visits() {
            for (index, spec) in self.specs.clone().into_iter().enumerate() {
                if spec.shadow {
                    if !self.check(index, &visit, this, &mut { wait }) {
                        for key in spec.meets(&visit, &self.specs).1.into_iter().filter(|_| spec.is_keyed()) {
                            self.meters[index].entry(key).or_default().hand_back(&spec, key, id);
                        }
                        log.write(&visit, now, Event::WouldBlock(spec.kind()));
                    }
                } else if !self.check(index, &visit, this, &mut wait) {
                    self.hand_back(id);
                    let refused = call.visits().filter(|other| other.own || other.resource == visit.resource);
                    refused.for_each(|visit| log.write(&visit, now, Event::Block(spec.kind())));
                    return Err(spec.rule().into());
                }
            }
        }
        Ok(wait)
    }

    fn check(&mut self, index: usize, visit: &Visit<'_>, this: Use, wait: &mut u64) -> bool {
        let (spec, meters) = (&self.specs[index], &mut self.meters[index]);
        let (role, keys) = spec.meets(visit, &self.specs);
        keys.into_iter().all(|key| {
            let is_new = !meters.contains_key(key);
            let admitted = meters.entry(key).or_default().admit(spec, key, role, visit.call, this, wait);
            // An origin has state from its first admission.
            if is_new && !admitted && spec.scope == OtherOrigins {
                meters.remove(key);
            }
            admitted
        })
    }

    pub(super) fn hand_back(&mut self, id: usize) {
        self.for_each(|spec, key, meter| meter.hand_back(spec, key, id));
    }

    pub(super) fn start(&mut self, id: usize, now: u64) {
        self.for_each(|_, _, meter| meter.start(id, now));
    }

    pub(super) fn complete(&mut self, id: usize, now: u64, rt: u64, outcome: Outcome) {
        self.for_each(|spec, _, meter| meter.complete(spec, id, now, rt, outcome));
    }

    pub(super) fn release(&mut self, id: usize) {
        self.for_each(|spec, _, meter| meter.release(spec, id));
    }

    fn for_each(&mut self, visit: impl Fn(&Spec, &str, &mut Meter)) {
        for (spec, meters) in self.specs.iter().zip(&mut self.meters) {
            meters.iter_mut().for_each(|(key, meter)| visit(spec, key, meter));
        }
    }
}
