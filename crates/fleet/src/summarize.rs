//! Reads a `Sentinel` into a summary of bounded size.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use tower_sentinel_core::{BlockKind, BreakerState, CircuitBreaker, Resource, ResourceSnapshot, Sentinel, TreeNode};

use crate::{
    Branch, Breaker, BreakerKey, Counts, Detail, Endpoint, HotKey, ResourceSummary, Stats, Summary, TREE, digest,
};

const MAX_RESOURCES: usize = 2000;
/// The busiest resources, whose details are published unasked.
const DETAILED: usize = 16;
/// Of one resource: the busiest origins, the most refused ones, hot keys, and endpoints.
const MAX_ROWS: usize = 25;
/// Reading a larger tree costs too much to do unasked.
const SMALL_TREE: usize = 200;
const MAX_NODES: usize = 500;
const MAX_CHILDREN: usize = 100;
/// With more rules than this, what they have met is read less often.
const RULES_A_SECOND: usize = 1000;

pub(crate) struct Summarizer {
    /// The parts that are not read each time.
    kept: Summary,
    rules_version: Option<u64>,
    seconds_to_statuses: usize,
}

impl Summarizer {
    pub(crate) fn new(id: String) -> Self {
        let name = format!("{} ({})", gethostname::gethostname().display(), std::process::id());
        Self { kept: Summary { id, name, ..Summary::default() }, rules_version: None, seconds_to_statuses: 0 }
    }

    pub(crate) fn summarize(&mut self, sentinel: &Sentinel, watched: &[String]) -> Summary {
        self.read_rules(sentinel);
        let resources = sentinel.resources();
        let mut inbound = Stats::default();
        let read = |resource| {
            let snapshot = Resource::snapshot(resource);
            inbound += snapshot.inbound.into();
            (resource, ResourceSummary::of(resource, &snapshot))
        };
        let mut rows: Vec<_> = resources.iter().map(read).collect();
        // A breaker that is in the way matters however quiet its resource is.
        let is_watched = |name: &str| watched.iter().any(|topic| topic == name);
        rows.sort_by_cached_key(|(_, row)| {
            let is_troubled = row.breakers.iter().any(|breaker| breaker.closed == 0);
            Reverse((is_watched(&row.name), is_troubled, row.stats.minute.calls()))
        });
        rows.truncate(MAX_RESOURCES);
        let mut busiest: Vec<_> = rows.iter_mut().collect();
        busiest.sort_by_key(|(_, row)| Reverse(row.stats.minute.calls()));
        for (_, (resource, row)) in
            busiest.into_iter().enumerate().filter(|(rank, (_, row))| *rank < DETAILED || is_watched(&row.name))
        {
            row.detail = Some(Box::new(Detail::of(resource)));
        }
        let mut rows: Vec<_> = rows.into_iter().map(|(_, row)| row).collect();
        rows.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let has_tree = resources.len() <= SMALL_TREE || is_watched(TREE);
        Summary {
            enabled: sentinel.is_enabled(),
            inbound,
            history: whole_seconds(sentinel.inbound_history()),
            omitted: (resources.len() - rows.len()) as u64,
            resources: rows,
            tree: has_tree.then(|| Branch::from(sentinel.call_tree()).busiest()),
            ..self.kept.clone()
        }
    }

    fn read_rules(&mut self, sentinel: &Sentinel) {
        let version = Some(sentinel.rules_version());
        if std::mem::replace(&mut self.rules_version, version) != version {
            (self.kept.rules, self.seconds_to_statuses) = (digest(&sentinel.rules().to_json()), 0);
        }
        if let Some(left) = self.seconds_to_statuses.checked_sub(1) {
            self.seconds_to_statuses = left;
            return;
        }
        let statuses = sentinel.rule_statuses();
        let byte = |eight: &[_]| {
            eight
                .iter()
                .rev()
                .fold(0, |bits, status: &tower_sentinel_core::RuleStatus| bits << 1 | u8::from(status.met))
        };
        self.kept.met = statuses.chunks(8).map(byte).collect();
        let counts = (0..).zip(&statuses).map(|(position, status)| (position, status.would_block));
        self.kept.would_block = counts.filter(|(_, count)| *count > 0).take(MAX_RESOURCES).collect();
        self.seconds_to_statuses = statuses.len() / RULES_A_SECOND;
    }
}

/// The whole seconds of a history. The last is in progress, and would always look like a dip.
pub fn whole_seconds(mut history: Vec<(Duration, tower_sentinel_core::Counts)>) -> BTreeMap<u64, Counts> {
    history.pop();
    history.into_iter().map(|(start, counts)| (start.as_secs(), counts.into())).collect()
}

impl ResourceSummary {
    /// All but the details.
    pub fn of(resource: &Resource, snapshot: &ResourceSnapshot) -> Self {
        let by_kind = |count: fn(&ResourceSnapshot, BlockKind) -> u64| {
            let counts = BlockKind::ALL.iter().map(|&kind| (kind, count(snapshot, kind)));
            counts.filter(|(_, count)| *count > 0).map(|(kind, count)| (kind.as_str().into(), count)).collect()
        };
        let (breakers, mut endpoints) = (resource.breakers(), resource.endpoints());
        endpoints.sort_by_key(|endpoint| !endpoint.is_ejected);
        Self {
            name: resource.name().into(),
            r#type: resource.resource_type().as_str().into(),
            stats: snapshot.stats.into(),
            adaptive_limit: resource.adaptive_limit().and_then(|state| state.limit),
            blocked_by: by_kind(ResourceSnapshot::blocked_by),
            would_block: by_kind(ResourceSnapshot::would_block),
            breakers: Breaker::of_each(&breakers),
            endpoints: endpoints.into_iter().take(MAX_ROWS).map(Endpoint::from).collect(),
            detail: None,
        }
    }
}

impl Breaker {
    /// One resource's `breakers`.
    pub fn of_each(breakers: &[CircuitBreaker]) -> Vec<Self> {
        BreakerKey::of_each(breakers).zip(breakers).map(|(key, breaker)| Self::of(key, breaker)).collect()
    }

    /// To an operator, a breaker that is paused is open.
    fn of(key: BreakerKey, breaker: &CircuitBreaker) -> Self {
        let condition =
            (breaker.paused_for().map_or_else(|| breaker.state(), |_| BreakerState::Open), breaker.is_forced());
        let is = |state, forced| u32::from(condition == (state, forced));
        Self {
            key,
            shadow: breaker.rule().shadow,
            closed: is(BreakerState::Closed, false),
            half_open: is(BreakerState::HalfOpen, false),
            open: is(BreakerState::Open, false),
            forced_open: is(BreakerState::Open, true),
            forced_closed: is(BreakerState::Closed, true),
        }
    }

    /// Its state where that refuses most.
    pub fn state(&self) -> BreakerState {
        match (self.open + self.forced_open, self.half_open) {
            (1.., _) => BreakerState::Open,
            (_, 1..) => BreakerState::HalfOpen,
            _ => BreakerState::Closed,
        }
    }
}

impl From<tower_sentinel_core::outlier::EndpointStatus> for Endpoint {
    fn from(status: tower_sentinel_core::outlier::EndpointStatus) -> Self {
        Self {
            name: status.name,
            ejected: status.is_ejected.into(),
            next_probe_ms: 1000.0 * status.next_probe.as_secs_f32(),
            ejections: status.ejections,
            in_flight: status.in_flight,
        }
    }
}

impl HotKey {
    /// The most refused keys of each of a resource's rules.
    pub fn of(resource: &Resource) -> impl Iterator<Item = Self> + use<> {
        resource.hot_keys().into_iter().flat_map(|hot| {
            let (summary, shadow) = (hot.rule.summary().to_string(), hot.rule.is_shadow());
            hot.keys.into_iter().map(move |(key, blocked)| Self { key, summary: summary.clone(), shadow, blocked })
        })
    }
}

impl Detail {
    fn of(resource: &Resource) -> Self {
        let mut origins: Vec<(_, Stats)> =
            resource.origins().into_iter().map(|(name, stats)| (name, stats.into())).collect();
        origins.sort_by_key(|(_, stats)| Reverse(stats.minute.calls()));
        if let Some(rest) = origins.get_mut(MAX_ROWS..) {
            rest.sort_by_key(|(_, stats)| Reverse(stats.minute.blocked));
        }
        let mut hot_keys: Vec<_> = HotKey::of(resource).collect();
        hot_keys.sort_by_key(|hot| Reverse(hot.blocked));
        hot_keys.truncate(MAX_ROWS);
        Self {
            history: whole_seconds(resource.history()),
            origins: origins.into_iter().take(2 * MAX_ROWS).collect(),
            hot_keys,
        }
    }
}

impl From<TreeNode> for Branch {
    fn from(node: TreeNode) -> Self {
        let children = node.children.into_iter().map(|child| (child.name.clone(), child.into())).collect();
        Self { stats: node.stats.into(), children, omitted: 0 }
    }
}

impl Branch {
    /// Cuts the tree down to what a person can read.
    #[must_use]
    pub fn busiest(self) -> Self {
        self.within(&mut { MAX_NODES })
    }

    fn within(self, room: &mut usize) -> Self {
        let mut children: Vec<_> = self.children.into_iter().collect();
        let kept = children.len().min(MAX_CHILDREN).min(*room);
        let omitted = self.omitted + children.len() - kept;
        *room -= kept;
        children.sort_by_key(|(_, child)| Reverse(child.stats.minute.calls()));
        let children = children.into_iter().take(kept).map(|(name, child)| (name, child.within(room))).collect();
        Self { stats: self.stats, children, omitted }
    }
}
