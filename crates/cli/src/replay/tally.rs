//! Counts decisions by resource, rule and origin, in bounded memory.

use std::{cmp::Reverse, collections::HashMap};

use foldhash::fast::RandomState;
use serde::Serialize;
use smol_str::SmolStr;
use tower_sentinel_core::{Blocked, Origin, Resource, Sentinel, rules::Rule};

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
    /// For each rule that refused calls here, its first refusal and their number.
    refusals: Vec<(Blocked, u64)>,
}

impl Row {
    pub(super) fn refusals(&self) -> impl Iterator<Item = (&Rule, u64)> {
        self.refusals.iter().filter_map(|(first, count)| Some((first.rule()?, *count)))
    }

    fn add(&mut self, decision: &Decision) {
        self.counts.add(decision);
        if let Decision::Block(blocked) = decision {
            let address = |blocked: &Blocked| blocked.rule().map(std::ptr::from_ref);
            match self.refusals.iter_mut().find(|(first, _)| address(first) == address(blocked)) {
                Some((_, count)) => *count += 1,
                None => self.refusals.push((blocked.clone(), 1)),
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) total: Counts,
    pub(super) rows: Vec<Row>,
    by_name: HashMap<SmolStr, usize, RandomState>,
    /// Each rule that refused calls and their number, by the rule's address in the engine.
    pub(super) refusals: HashMap<*const Rule, (Rule, u64), RandomState>,
    origins: HashMap<Origin, u64, RandomState>,
    /// Whether any origin's count has been forgotten.
    pub(super) origins_are_approximate: bool,
    /// The times of the first call and the last.
    pub(super) period: Option<(Millis, Millis)>,
    pub(super) longest_wait: Millis,
    pub(super) has_response_times: bool,
}

impl Tally {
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
        self.rows.push(Row { resource, counts: Counts::default(), refusals: Vec::new() });
        self.rows.len() - 1
    }

    pub(super) fn resource(&self, row: usize) -> &Resource {
        &self.rows[row].resource
    }

    pub(super) fn has_calls_of(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    /// Counts a call on its own resource and its further ones. Of those, only the one that refused it counts a refusal.
    pub(super) fn count_on(&mut self, own: usize, further: &[usize], decision: &Decision) {
        self.rows[own].add(decision);
        for row in further {
            let row = &mut self.rows[*row];
            if !matches!(decision, Decision::Block(blocked) if blocked.resource() != row.resource.name()) {
                row.add(decision);
            }
        }
    }

    pub(super) fn count(&mut self, now: Millis, record: &Record, decision: &Decision) {
        self.total.add(decision);
        self.period.get_or_insert((now, now)).1 = now;
        self.has_response_times |= record.rt > 0;
        if let Decision::Block(blocked) = decision
            && let Some(rule) = blocked.rule()
        {
            self.refusals.entry(rule).or_insert_with(|| (rule.clone(), 0)).1 += 1;
        }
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
