//! What one limit knows of one key, and how it decides. Times are in milliseconds.

use std::collections::BTreeMap;

use tower_sentinel::Outcome;

use super::{
    calls::Arrival,
    circuit::{Circuit, Policy},
    shapes::{MAX_WAIT, Measure::*, Role, Scope::*, Spec},
    warmth::Warmth,
};

/// A call that a limit has counted.
#[derive(Clone, Copy)]
pub(super) struct Use {
    pub(super) id: usize,
    pub(super) time: u64,
    pub(super) units: u64,
}

#[derive(Clone, Default)]
pub(super) struct Meter {
    pub(super) uses: Vec<Use>,
    warmth: Option<Warmth>,
    /// The tokens that are gone from a bucket, and the time of its last refill.
    bucket: (u64, u64),
    /// A pacer's last turn, and the one before it if that is still known.
    turns: (Option<u64>, Option<Option<u64>>),
    /// The earlier turns that have been given up, each with its size.
    vacant: BTreeMap<u64, u64>,
    /// The calls that have completed, each with its response time.
    done: Vec<(Use, u64)>,
    circuit: Circuit,
}

fn policy(spec: &Spec) -> Policy {
    let (count, max_rt) = (spec.setting.count as usize, (spec.measure == SlowShare).then_some(200));
    Policy { probes: spec.probes(), count, is_ratio: spec.measure != Errors, max_rt }
}

impl Meter {
    /// Counts the call and adds to its wait, or returns false.
    pub(super) fn admit(
        &mut self,
        spec: &Spec,
        key: &str,
        role: Role,
        call: &Arrival,
        this: Use,
        wait: &mut u64,
    ) -> bool {
        self.warmth = spec.warms_up().then(|| self.warmth.take().unwrap_or_default());
        let time = if role == Role::Counted { Some(this.time) } else { self.check(spec, key, call, this, wait) };
        if let Some(time) = time.filter(|_| role != Role::Checked) {
            self.uses.push(Use { time, ..this });
            self.warmth.iter_mut().for_each(|warmth| *warmth.passed.entry(time / 1000).or_default() += this.units);
        }
        time.is_some()
    }

    /// The time against which the call counts, or `None` if it is refused.
    fn check(&mut self, spec: &Spec, key: &str, call: &Arrival, this: Use, wait: &mut u64) -> Option<u64> {
        let (Use { id, time: now, units }, count) = (this, u64::from(spec.count(key)));
        self.warmth.iter_mut().for_each(|warmth| warmth.check(count, now));
        let rate = self.warmth.as_ref().map_or(count, |warmth| (warmth.rate(count) as u64).max(count.min(1)));
        let running = self.uses.len() as u64;
        let fits = match spec.measure {
            Denied => call.origin != "z",
            Allowed => matches!(call.origin, "x" | "y"),
            Rate(buckets, length) => {
                let fits_at = |time: u64| {
                    let age = |used: &Use| (time / length).checked_sub(used.time / length);
                    let counted = self.uses.iter().filter(|used| age(used).is_some_and(|age| age < buckets));
                    counted.map(|used| used.units).sum::<u64>() + units <= rate
                };
                let next = (now / length + 1) * length;
                let books = !spec.warms_up() && !matches!(spec.scope, Inbound | RelatedToB);
                if !fits_at(now) && books && call.prioritized && call.can_wait && next - now < 500 && fits_at(next) {
                    *wait = (next - now).max(*wait);
                    return Some(next);
                }
                fits_at(now)
            }
            Running if spec.scope == Inbound => running <= count,
            Running => running + if spec.is_keyed() { 1 } else { units } <= count,
            MeanRt => {
                let recent = self.done.iter().filter(|(done, _)| done.time / 500 + 1 >= now / 500);
                recent.map(|(done, rt)| done.units as i64 * (*rt as i64 - 10 * count as i64)).sum::<i64>() <= 0
            }
            Tokens(seconds) => {
                let ((gone, refilled), capacity) = (self.bucket, count + spec.setting.burst);
                let (gone, refilled) = match now - refilled {
                    _ if gone == 0 => (0, now),
                    idle if idle <= seconds * 1000 => (gone, refilled),
                    idle => (gone.min(capacity).saturating_sub(idle * count / (seconds * 1000)), now),
                };
                let fits = count > 0 && gone + units <= capacity;
                self.bucket = if fits { (gone + units, refilled) } else { self.bucket };
                fits
            }
            Pace if count == 0 => false,
            Pace => {
                let ready = now + *wait;
                self.vacant.retain(|turn, _| *turn >= now);
                let vacant = self.vacant.range(ready..).find(|(_, size)| **size >= units).map(|(turn, _)| *turn);
                let turn =
                    vacant.unwrap_or(self.turns.0.map_or(ready, |last| ready.max(last + self.gap(spec, key, units))));
                let longest = if call.can_wait { MAX_WAIT - u64::from(spec.is_keyed()) } else { 0 };
                if turn - ready > longest {
                    return None;
                }
                if self.vacant.remove(&turn).is_none() {
                    self.turns = (Some(turn), Some(self.turns.0));
                }
                *wait = turn - now;
                return Some(turn);
            }
            Errors | ErrorShare | SlowShare => self.circuit.admit(id, now, *wait, policy(spec)),
        };
        fits.then_some(now)
    }

    fn gap(&self, spec: &Spec, key: &str, units: u64) -> u64 {
        let gap = match &self.warmth {
            Some(warmth) if spec.warms_up() => units as f64 / warmth.rate(spec.count(key).into()) * 1000.0,
            _ => 1000.0 * units as f64 / f64::from(spec.count(key)),
        };
        gap.round() as u64
    }

    /// The call will not run.
    pub(super) fn hand_back(&mut self, spec: &Spec, key: &str, id: usize) {
        self.circuit.end(id, 0, None, policy(spec));
        while let Some(index) = self.uses.iter().rposition(|used| used.id == id) {
            let Use { time, units, .. } = self.uses.remove(index);
            if let Some(passed) = self.warmth.as_mut().and_then(|warmth| warmth.passed.get_mut(&(time / 1000))) {
                *passed = passed.saturating_sub(units);
            }
            // A refill has already returned older tokens.
            if self.bucket.1 <= time {
                self.bucket.0 = self.bucket.0.saturating_sub(units);
            }
            self.vacant.extend((Some(time) <= self.turns.0).then_some((time, units)));
            while let Some((time, units)) = self.turns.0.and_then(|last| self.vacant.remove_entry(&last)) {
                // Further back than one turn, a pacer estimates.
                let before = self.turns.1.unwrap_or_else(|| time.checked_sub(self.gap(spec, key, units)));
                self.turns = (before, None);
                self.vacant.retain(|turn, _| Some(*turn) <= before);
            }
        }
    }

    pub(super) fn start(&mut self, id: usize, now: u64) {
        self.circuit.start(id, now);
    }

    /// The call's outcome is known.
    pub(super) fn complete(&mut self, spec: &Spec, id: usize, now: u64, rt: u64, outcome: Outcome) {
        let Some(used) = self.uses.iter().find(|used| used.id == id) else { return };
        self.done.extend((outcome != Outcome::Cancelled).then_some((Use { time: now, ..*used }, rt)));
        if matches!(spec.measure, Errors | ErrorShare | SlowShare) {
            let bad = if spec.measure == SlowShare { rt > 200 } else { outcome == Outcome::Failure };
            self.circuit.end(id, now, (bad || outcome != Outcome::Cancelled).then_some(bad), policy(spec));
        }
    }

    /// The call is over.
    pub(super) fn release(&mut self, spec: &Spec, id: usize) {
        self.uses.retain(|used| used.id != id || matches!(spec.measure, Rate(..)));
    }
}
