//! The model: each limit is a list of the calls that it admitted, and a refused call changes nothing.

use tower_sentinel::{
    BlockKind, Outcome, Rules,
    rules::{AuthorityRule, DegradeRule, FlowRule, KeyedLimit, ParamFlowRule, Rule, SystemRule},
};

use super::circuit::Circuit;
use crate::rig::{ms, secs};

#[derive(Clone, Copy, Debug)]
pub(super) struct Arrival {
    pub(super) resource: &'static str,
    pub(super) origin: &'static str,
    pub(super) entrance: &'static str,
    pub(super) value: &'static str,
    pub(super) units: u32,
    pub(super) inbound: bool,
    pub(super) prioritized: bool,
    pub(super) can_wait: bool,
}

/// The calls that a limit is about. All but `Inbound` are calls of the resource `a`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    All,
    Inbound,
    EachValue,
    OriginX,
    OtherOrigins,
    ThroughDoor,
    RelatedToB,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Measure {
    Denied,
    /// A window of so many seconds.
    Rate(u64),
    Running,
    Tokens,
    Pace,
    Errors,
    SlowShare,
}

use Measure::*;
use Scope::*;

/// Every rule that a set may have, in the order in which they run.
pub(super) const SHAPES: [(Measure, Scope); 20] = [
    (Denied, OriginX),
    (Rate(1), Inbound),
    (Running, Inbound),
    (Tokens, EachValue),
    (Running, EachValue),
    (Rate(1), OriginX),
    (Running, OriginX),
    (Rate(1), OtherOrigins),
    (Rate(2), OtherOrigins),
    (Running, OtherOrigins),
    (Pace, All),
    (Rate(1), All),
    (Rate(2), All),
    (Running, All),
    (Rate(1), ThroughDoor),
    (Running, ThroughDoor),
    (Rate(1), RelatedToB),
    (Running, RelatedToB),
    (Errors, All),
    (SlowShare, All),
];

/// For each shape, its rule's threshold if the set has it.
pub(super) type Thresholds = Vec<Option<u32>>;

#[derive(Clone, Copy)]
struct Use {
    id: usize,
    key: &'static str,
    time: u64,
    units: u64,
}

#[derive(Clone)]
struct Limit {
    measure: Measure,
    scope: Scope,
    count: u32,
    uses: Vec<Use>,
    circuit: Circuit,
}

impl Limit {
    fn rule(&self) -> Rule {
        let count = self.count;
        let flow = match (self.measure, self.scope) {
            (Denied, _) => return AuthorityRule::deny("a", ["x"]).into(),
            (Rate(_), Inbound) => return SystemRule::new().qps(count).into(),
            (Running, Inbound) => return SystemRule::new().max_thread(count.into()).into(),
            (Tokens, _) => return ParamFlowRule::new("a", 0, KeyedLimit::qps(count.into())).into(),
            (Running, EachValue) => return ParamFlowRule::new("a", 0, KeyedLimit::concurrency(count.into())).into(),
            (Errors, _) => return DegradeRule::error_count("a", f64::from(count) / 8.0, secs(1)).min_calls(3).into(),
            (SlowShare, _) => {
                return DegradeRule::slow_ratio("a", ms(200), f64::from(count) / 40.0, secs(1))
                    .min_calls(3)
                    .probes(2)
                    .into();
            }
            (Rate(seconds), _) => FlowRule::qps("a", count).per(secs(seconds)),
            (Running, _) => FlowRule::concurrency("a", count),
            (Pace, _) => FlowRule::qps("a", 20).pace(ms(300)),
        };
        match self.scope {
            OriginX => flow.origin("x").into(),
            OtherOrigins => flow.per_origin().into(),
            ThroughDoor => flow.chain("door").into(),
            RelatedToB => flow.relate("b").into(),
            All | Inbound | EachValue => flow.into(),
        }
    }

    fn kind(&self) -> BlockKind {
        match (self.measure, self.scope) {
            (Denied, _) => BlockKind::Authority,
            (Errors | SlowShare, _) => BlockKind::Degrade,
            (_, Inbound) => BlockKind::System,
            (_, EachValue) => BlockKind::ParamFlow,
            _ => BlockKind::Flow,
        }
    }

    fn probes(&self) -> usize {
        if self.measure == SlowShare { 2 } else { 1 }
    }

    /// The key under which the limit meets the call, if it does.
    fn key(&self, call: &Arrival, x_is_named: bool) -> Option<&'static str> {
        match self.scope {
            Inbound => call.inbound.then_some(""),
            RelatedToB => Some(""),
            _ if call.resource != "a" => None,
            All => Some(""),
            EachValue => Some(call.value),
            OriginX => (call.origin == "x").then_some(""),
            OtherOrigins => (!(call.origin.is_empty() || x_is_named && call.origin == "x")).then_some(call.origin),
            ThroughDoor => (call.entrance == "door").then_some(""),
        }
    }

    /// The time against which the call counts, or `None` if it is refused.
    fn check(&mut self, this: Use, call: &Arrival, wait: &mut u64) -> Option<u64> {
        let (Use { id, key, time: now, units }, count, probes) = (this, u64::from(self.count), self.probes());
        let uses = self.uses.iter().filter(|used| used.key == key);
        let fits = match self.measure {
            Denied => false,
            Rate(seconds) => {
                let (length, buckets) = if seconds == 1 { (500, 2) } else { (100, 20) };
                let fits_at = |time: u64| {
                    let counted =
                        |used: &&Use| (time / length).checked_sub(used.time / length).is_some_and(|age| age < buckets);
                    uses.clone().filter(counted).map(|used| used.units).sum::<u64>() + units <= count
                };
                let next = (now / length + 1) * length;
                let may_book = call.prioritized && call.can_wait && !matches!(self.scope, Inbound | RelatedToB);
                if !fits_at(now) && may_book && next - now < 500 && fits_at(next) {
                    *wait = (next - now).max(*wait);
                    return Some(next);
                }
                fits_at(now)
            }
            Running if self.scope == Inbound => uses.count() as u64 <= count,
            Running => uses.count() as u64 + if self.scope == EachValue { 1 } else { units } <= count,
            Tokens => {
                // Every use since a refill has that refill's time.
                let filled = uses.clone().next().map(|used| used.time).filter(|filled| now - filled <= 1000);
                let used: u64 = uses.filter(|_| filled.is_some()).map(|used| used.units).sum();
                self.uses.retain(|used| used.key != key || filled.is_some());
                return (used + units <= count).then_some(filled.unwrap_or(now));
            }
            Pace => {
                let turn = self.uses.last().map_or(now, |last| now.max(last.time + 50 * units));
                *wait = turn - now;
                return (*wait <= if call.can_wait { 300 } else { 0 }).then_some(turn);
            }
            Errors | SlowShare => self.circuit.admit(id, now, *wait, probes),
        };
        fits.then_some(now)
    }

    fn end(&mut self, id: usize, now: u64, rt: u64, outcome: Outcome) {
        let (count, probes, slow) = (self.count as usize, self.probes(), self.measure == SlowShare);
        if matches!(self.measure, Running | Errors | SlowShare)
            && self.uses.extract_if(.., |used| used.id == id).count() > 0
        {
            let bad = if slow { rt > 200 } else { outcome == Outcome::Failure };
            let sample = (bad || outcome != Outcome::Cancelled).then_some(bad);
            self.circuit.end(
                id,
                now,
                sample,
                probes,
                |bad, all| if slow { bad * 40 > count * all } else { bad * 8 > count },
            );
        }
    }
}

pub(super) struct Limits {
    limits: Vec<Limit>,
    /// The calls of `a` that have started.
    starts: Vec<Use>,
}

impl Limits {
    pub(super) fn new(thresholds: &Thresholds) -> Self {
        let limit = |(&(measure, scope), count): (_, &Option<u32>)| {
            Some(Limit { measure, scope, count: (*count)?, uses: Vec::new(), circuit: Circuit::default() })
        };
        Self { limits: SHAPES.iter().zip(thresholds).filter_map(limit).collect(), starts: Vec::new() }
    }

    pub(super) fn rules(&self) -> Rules {
        self.limits.iter().map(Limit::rule).collect()
    }

    pub(super) fn paces(&self) -> bool {
        self.limits.iter().any(|limit| limit.measure == Pace)
    }

    pub(super) fn reload(&mut self, thresholds: &Thresholds) {
        let old = std::mem::replace(&mut self.limits, Self::new(thresholds).limits);
        self.limits.retain_mut(|new| {
            let previous = old.iter().find(|old| (old.measure, old.scope) == (new.measure, new.scope));
            match (previous, new.measure, new.scope) {
                // An edited breaker starts again.
                (Some(old), Errors | SlowShare, _) if old.count != new.count => {}
                (Some(old), ..) => *new = Limit { count: new.count, ..old.clone() },
                (None, Rate(1), All) => new.uses = self.starts.clone(),
                // A new limit only estimates the older calls while some wait, so none is added.
                (None, Running, All) => return false,
                (None, ..) => {}
            }
            true
        });
    }

    /// The call's wait, or the kind of rule that refuses it.
    pub(super) fn admit(&mut self, id: usize, call: &Arrival, now: u64) -> Result<u64, BlockKind> {
        let x_is_named = self.limits.iter().any(|limit| limit.scope == OriginX && limit.measure != Denied);
        let (mut after, mut wait) = (self.limits.clone(), 0);
        for limit in &mut after {
            let Some(key) = limit.key(call, x_is_named) else { continue };
            let mut this = Use { id, key, time: now, units: call.units.into() };
            let (related, of_a) = (limit.scope == RelatedToB, call.resource == "a");
            if !related || of_a {
                this.time = limit.check(this, call, &mut wait).ok_or(limit.kind())?;
            }
            if !related || !of_a {
                limit.uses.push(this);
            }
        }
        self.limits = after;
        Ok(wait)
    }

    pub(super) fn start(&mut self, call: &Arrival, now: u64) {
        self.starts.extend((call.resource == "a").then_some(Use {
            id: usize::MAX,
            key: "",
            time: now,
            units: call.units.into(),
        }));
    }

    pub(super) fn started_in_window(&self, now: u64) -> u64 {
        self.starts.iter().filter(|start| start.time / 500 + 1 >= now / 500).map(|start| start.units).sum()
    }

    pub(super) fn abandon(&mut self, id: usize) {
        for limit in &mut self.limits {
            limit.end(id, 0, 0, Outcome::Cancelled);
            if limit.measure != Pace || limit.uses.last().is_some_and(|last| last.id == id) {
                limit.uses.retain(|used| used.id != id);
            }
        }
    }

    pub(super) fn end(&mut self, id: usize, now: u64, rt: u64, outcome: Outcome) {
        self.limits.iter_mut().for_each(|limit| limit.end(id, now, rt, outcome));
    }
}
