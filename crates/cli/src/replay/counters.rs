//! Counts decisions by resource, rule and origin, in bounded memory.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    iter,
};

use foldhash::fast::RandomState;
use serde::Serialize;
use smol_str::SmolStr;
use tower_sentinel_core::{Call, Origin, Resource, Sentinel, rules::Rule};

use super::{
    record::{Millis, Record},
    timeline::Decision,
};

/// At this many blocked origins, the less blocked half is forgotten.
const MAX_ORIGINS: usize = 100_000;
const MAX_ORIGIN_BYTES: usize = 200;
/// The row of the names beyond the engine's cap.
const OVERFLOW: &str = "__overflow__";

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Counts {
    /// Admitted at once.
    pub(super) passed: u64,
    /// Admitted after a wait.
    pub(super) queued: u64,
    pub(super) blocked: u64,
}

impl Counts {
    fn add(&mut self, decision: &Decision) {
        *match decision {
            Decision::Pass => &mut self.passed,
            Decision::Wait(_) => &mut self.queued,
            Decision::Block(_) => &mut self.blocked,
        } += 1;
    }

    pub(super) fn calls(&self) -> u64 {
        self.passed + self.queued + self.blocked
    }
}

pub(super) struct Row {
    pub(super) resource: Resource,
    pub(super) counts: Counts,
    /// For each rule that has applied to a call here, by its place in [`RuleCounters::all`].
    pub(super) rules: BTreeMap<usize, Counts>,
}

/// The rules that have applied to any call.
#[derive(Default)]
pub(super) struct RuleCounters {
    pub(super) all: Vec<(Rule, Counts)>,
    /// By the rule's address in the engine.
    places: HashMap<*const Rule, usize, RandomState>,
}

impl RuleCounters {
    fn place(&mut self, rule: &Rule) -> usize {
        *self.places.entry(rule).or_insert_with(|| {
            self.all.push((rule.clone(), Counts::default()));
            self.all.len() - 1
        })
    }

    /// Fills `under` with the rules that `call` must pass: the place of the name that each is on, then its own place.
    pub(super) fn find(&mut self, call: &mut Call<'_>, under: &mut Vec<(usize, usize)>) {
        under.clear();
        call.visit_rules(|member, rule| under.push((member, self.place(rule))));
        under.sort_unstable();
        under.dedup();
    }
}

#[derive(Default)]
pub(super) struct Counters {
    pub(super) total: Counts,
    pub(super) rows: Vec<Row>,
    by_name: HashMap<SmolStr, usize, RandomState>,
    pub(super) rules: RuleCounters,
    origins: HashMap<Origin, u64, RandomState>,
    /// Whether any origin's count has been forgotten.
    pub(super) origins_are_approximate: bool,
    /// The times of the first call and the last.
    pub(super) period: Option<(Millis, Millis)>,
    pub(super) longest_wait: Millis,
    pub(super) has_response_times: bool,
}

impl Counters {
    /// The row of the resource `name`. The engine's cap on resources is also the cap on rows.
    pub(super) fn row(&mut self, sentinel: &Sentinel, name: &str) -> usize {
        if let Some(row) = self.by_name.get(name) {
            return *row;
        }
        let resource = sentinel.resource(name);
        if name != OVERFLOW && sentinel.find_resource(name).is_none() {
            return self.row(sentinel, OVERFLOW);
        }
        self.by_name.insert(name.into(), self.rows.len());
        self.rows.push(Row { resource, counts: Counts::default(), rules: BTreeMap::new() });
        self.rows.len() - 1
    }

    pub(super) fn has_calls_of(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    /// Counts a call on its own resource, on its further ones, and on the rules that it was `under`.
    ///
    /// A refusal counts on the call's own resource, and otherwise only on the resource and the rule that made it.
    pub(super) fn count_on(&mut self, own: usize, further: &[usize], under: &[(usize, usize)], decision: &Decision) {
        let blocked = if let Decision::Block(blocked) = decision { Some(blocked) } else { None };
        self.rows[own].counts.add(decision);
        for row in further {
            let row = &mut self.rows[*row];
            if blocked.is_none_or(|blocked| blocked.resource() == row.resource.name()) {
                row.counts.add(decision);
            }
        }
        let refuser = blocked.map(|blocked| blocked.rule().map(|rule| self.rules.place(rule)));
        for (member, rule) in under.iter().filter(|(_, rule)| refuser.is_none_or(|refuser| refuser == Some(*rule))) {
            self.rules.all[*rule].1.add(decision);
            for row in iter::once(own).chain(member.checked_sub(1).map(|member| further[member])) {
                self.rows[row].rules.entry(*rule).or_default().add(decision);
            }
        }
    }

    pub(super) fn count(&mut self, now: Millis, record: &Record, decision: &Decision) {
        self.total.add(decision);
        self.period.get_or_insert((now, now)).1 = now;
        self.has_response_times |= record.rt > 0;
        match (decision, &record.origin) {
            (Decision::Wait(wait), _) => self.longest_wait = self.longest_wait.max(*wait),
            (Decision::Block(_), Some(origin)) if origin.len() > MAX_ORIGIN_BYTES => {
                self.count_origin(origin[..origin.floor_char_boundary(MAX_ORIGIN_BYTES)].into());
            }
            (Decision::Block(_), Some(origin)) => self.count_origin(origin.clone()),
            _ => {}
        }
    }

    fn count_origin(&mut self, origin: Origin) {
        *self.origins.entry(origin).or_default() += 1;
        if self.origins.len() >= MAX_ORIGINS {
            self.origins = self.most_blocked(MAX_ORIGINS / 2).into_iter().collect();
            self.origins_are_approximate = true;
        }
    }

    /// The `count` origins with the most refusals, most first.
    pub(super) fn most_blocked(&self, count: usize) -> Vec<(Origin, u64)> {
        let mut origins: Vec<_> = self.origins.iter().collect();
        origins.sort_unstable_by_key(|(origin, blocked)| (Reverse(**blocked), origin.as_str()));
        origins.into_iter().take(count).map(|(origin, blocked)| (origin.clone(), *blocked)).collect()
    }
}
