//! What a replica publishes. The fields are those of the engine's types of the same names.
#![expect(missing_docs)]

use std::{collections::BTreeMap, ops::AddAssign};

use serde::{Deserialize, Serialize};
use tower_sentinel_core::NodeStats;

use crate::BreakerKey;

/// A summary lasts seconds, so there is nothing to migrate. A replica with another format is listed, but not counted.
const FORMAT: u8 = 1;

/// One replica's figures, or the sum of several.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub id: String,
    /// The host's name and the process's id.
    pub name: String,
    pub enabled: bool,
    /// A digest of the rules.
    pub rules: String,
    /// A bit for each rule that a call has met, and the count of each shadow rule by its position.
    pub met: Vec<u8>,
    pub would_block: BTreeMap<u32, u64>,
    pub inbound: Stats,
    /// The last whole seconds, by their number since the Unix epoch.
    pub history: BTreeMap<u64, Counts>,
    /// By name.
    pub resources: Vec<ResourceSummary>,
    /// The resources that were too quiet to be listed.
    pub omitted: u64,
    pub tree: Option<Branch>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ResourceSummary {
    pub name: String,
    pub r#type: String,
    pub stats: Stats,
    pub adaptive_limit: Option<u32>,
    /// By the kind of rule.
    pub blocked_by: BTreeMap<String, u64>,
    pub would_block: BTreeMap<String, u64>,
    pub breakers: Vec<Breaker>,
    pub endpoints: Vec<Endpoint>,
    pub detail: Option<Box<Detail>>,
}

/// What is published only of the busiest resources, and of those that someone is looking at.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Detail {
    pub history: BTreeMap<u64, Counts>,
    pub origins: BTreeMap<String, Stats>,
    pub hot_keys: Vec<HotKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Breaker {
    pub key: BreakerKey,
    pub shadow: bool,
    /// The number of replicas on which it is in each condition.
    pub closed: u32,
    pub half_open: u32,
    pub open: u32,
    pub forced_open: u32,
    pub forced_closed: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Endpoint {
    pub name: String,
    /// The number of replicas that have ejected it.
    pub ejected: u32,
    pub next_probe_ms: f32,
    pub ejections: u64,
    pub in_flight: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HotKey {
    pub key: String,
    /// That of the rule.
    pub summary: String,
    pub shadow: bool,
    pub blocked: u64,
}

/// A node of the call tree.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Branch {
    pub stats: Stats,
    pub children: BTreeMap<String, Branch>,
    /// The quieter children that were left out.
    pub omitted: usize,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub passed: u64,
    pub blocked: u64,
    pub completed: u64,
    pub errors: u64,
    pub cancelled: u64,
    pub rt_nanos: f64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Stats {
    /// The last whole second.
    pub second: Counts,
    pub minute: Counts,
    pub total: Counts,
    pub in_flight: u64,
}

impl Summary {
    pub(crate) fn encode(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![FORMAT]).expect("a vector takes any bytes")
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes.strip_prefix(&[FORMAT])?).ok()
    }

    pub fn resource(&self, name: &str) -> Option<&ResourceSummary> {
        self.resources.binary_search_by(|resource| resource.name.as_str().cmp(name)).ok().map(|at| &self.resources[at])
    }

    /// Whether a call has met the rule at this position.
    pub fn has_met(&self, rule: usize) -> bool {
        self.met.get(rule / 8).is_some_and(|bits| bits & 1 << (rule % 8) != 0)
    }
}

impl Counts {
    pub fn calls(&self) -> u64 {
        self.passed + self.blocked
    }
}

impl From<tower_sentinel_core::Counts> for Counts {
    fn from(counts: tower_sentinel_core::Counts) -> Self {
        let tower_sentinel_core::Counts { passed, blocked, completed, errors, cancelled, .. } = counts;
        Self { passed, blocked, completed, errors, cancelled, rt_nanos: counts.total_rt().as_nanos() as f64 }
    }
}

impl From<NodeStats> for Stats {
    fn from(stats: NodeStats) -> Self {
        let NodeStats { last_second, minute, total, in_flight, .. } = stats;
        Self { second: last_second.into(), minute: minute.into(), total: total.into(), in_flight }
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.passed += other.passed;
        self.blocked += other.blocked;
        self.completed += other.completed;
        self.errors += other.errors;
        self.cancelled += other.cancelled;
        self.rt_nanos += other.rt_nanos;
    }
}

impl AddAssign for Stats {
    fn add_assign(&mut self, other: Self) {
        self.second += other.second;
        self.minute += other.minute;
        self.total += other.total;
        self.in_flight += other.in_flight;
    }
}
