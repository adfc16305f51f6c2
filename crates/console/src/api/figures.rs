//! The engine's figures as the API writes them.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use tower_sentinel_core::{NodeStats, rules::Rule};
use tower_sentinel_fleet::{self as fleet, Counts};

pub(super) use super::limits::Limits;
use crate::store::UnsavedEdits;

pub(super) fn millis(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Period {
    pub(super) passed: u64,
    pub(super) blocked: u64,
    pub(super) completed: u64,
    pub(super) errors: u64,
    pub(super) cancelled: u64,
    pub(super) mean_rt_ms: Option<f64>,
}

impl Period {
    pub(super) fn calls(&self) -> u64 {
        self.passed + self.blocked
    }
}

impl From<Counts> for Period {
    fn from(counts: Counts) -> Self {
        let Counts { passed, blocked, completed, errors, cancelled, rt_nanos } = counts;
        let mean_rt_ms = (completed > 0).then(|| (rt_nanos / completed as f64).round() / 1e6);
        Self { passed, blocked, completed, errors, cancelled, mean_rt_ms }
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Stats {
    /// The last whole second.
    pub(super) second: Period,
    pub(super) minute: Period,
    pub(super) total: Period,
    pub(super) in_flight: u64,
}

impl From<NodeStats> for Stats {
    fn from(stats: NodeStats) -> Self {
        fleet::Stats::from(stats).into()
    }
}

impl From<fleet::Stats> for Stats {
    fn from(fleet::Stats { second, minute, total, in_flight }: fleet::Stats) -> Self {
        Self { second: second.into(), minute: minute.into(), total: total.into(), in_flight }
    }
}

/// A figure that rows can be sorted by.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Column {
    Name,
    Passed,
    Blocked,
    Errors,
    Rt,
    InFlight,
    MinutePassed,
    MinuteBlocked,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Order {
    pub(super) sort: Option<Column>,
    /// Names are in ascending order and figures in descending order, unless this is set.
    pub(super) reverse: bool,
}

impl Order {
    /// The figure to sort by. It is the same for all rows when they go by name.
    pub(super) fn figure(&self, stats: &Stats) -> u64 {
        match self.sort {
            None | Some(Column::Name) => 0,
            Some(Column::Passed) => stats.second.passed,
            Some(Column::Blocked) => stats.second.blocked,
            Some(Column::Errors) => stats.second.errors,
            Some(Column::Rt) => stats.minute.mean_rt_ms.map_or(0, |millis| (millis * 1e6) as u64 + 1),
            Some(Column::InFlight) => stats.in_flight,
            Some(Column::MinutePassed) => stats.minute.passed,
            Some(Column::MinuteBlocked) => stats.minute.blocked,
        }
    }
}

#[derive(Serialize)]
pub(super) struct Second {
    /// Its start, in seconds since the Unix epoch.
    time: u64,
    #[serde(flatten)]
    counts: Period,
}

pub(super) fn whole_seconds(history: Vec<(Duration, tower_sentinel_core::Counts)>) -> Vec<Second> {
    seconds(&fleet::whole_seconds(history))
}

pub(super) fn seconds(history: &BTreeMap<u64, Counts>) -> Vec<Second> {
    history.iter().map(|(&time, &counts)| Second { time, counts: counts.into() }).collect()
}

/// A rule as it stands in the document, with the name of its list and a line of plain words.
#[derive(Serialize)]
pub(super) struct Described {
    list: &'static str,
    summary: String,
    rule: Rule,
    /// Whether an edit has put it in force that no source holds.
    unsaved: bool,
}

impl Described {
    pub(super) fn new(rule: Rule, edits: &UnsavedEdits) -> Self {
        Self { unsaved: edits.has_added(&rule), ..rule.into() }
    }
}

impl From<Rule> for Described {
    fn from(rule: Rule) -> Self {
        let summary = rule.summary().to_string();
        Self { list: rule.kind().key(), summary, rule, unsaved: false }
    }
}
