//! Reading statistics and the state of rules. A reading takes one resource's lock at a time, which calls need twice a
//! second at most.

use std::{
    collections::BTreeMap,
    ops::Deref,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use super::{Resource, Sentinel};
use crate::{
    base::{BlockKind, SECOND},
    chain::{Check, LoadedRule},
    cluster::ClusterStatus,
    engine::Node,
    rules::Rule,
    slots::AdaptiveCheck,
    stats::{Counts, Label, Latency, NodeStats, Totals},
};

/// All the statistics of one resource, from [`Resource::snapshot`].
///
/// ```
/// use tower_sentinel_core::{BlockKind, Rules, Sentinel, rules::FlowRule};
///
/// let sentinel = Sentinel::new();
/// sentinel.load_rules(Rules::new().with(FlowRule::concurrency("reports", 1)))?;
/// let reports = sentinel.resource("reports");
/// let (_running, _refused) = (reports.try_enter(), reports.try_enter());
///
/// let snapshot = reports.snapshot();
/// assert_eq!((snapshot.stats.in_flight, snapshot.blocked_by(BlockKind::Flow)), (1, 1));
/// # Ok::<(), tower_sentinel_core::rules::RuleError>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ResourceSnapshot {
    /// All its calls.
    pub stats: NodeStats,
    /// Those that were inbound.
    pub inbound: NodeStats,
    /// The calls whose origin was beyond the cap, and so has no statistics of its own.
    pub origin_overflows: u64,
    totals: Totals,
}

impl ResourceSnapshot {
    /// The calls that rules of `kind` have ever refused.
    pub fn blocked_by(&self, kind: BlockKind) -> u64 {
        self.totals.refusals.as_ref().map_or(0, |totals| totals.blocked[kind as usize])
    }

    /// The calls that shadow rules of `kind` would have refused.
    pub fn would_block(&self, kind: BlockKind) -> u64 {
        self.totals.refusals.as_ref().map_or(0, |totals| totals.would_block[kind as usize])
    }

    /// The response times of all its completed calls.
    pub fn latency(&self) -> &Latency {
        &self.totals.latency
    }
}

/// A rule in force, and what it has seen.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RuleStatus {
    /// The rule.
    pub rule: Rule,
    /// Whether it has applied to any call since it was loaded.
    pub met: bool,
    /// The calls that it would have refused, if it is a shadow rule.
    pub would_block: u64,
}

/// The values or origins that one rule has refused most, from [`Resource::hot_keys`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HotKeys {
    /// The rule.
    pub rule: Rule,
    /// Each value with its refusals, most first. A count is halved each minute, and may be too low in a flood.
    pub keys: Vec<(String, u64)>,
}

/// Signs that a [`Sentinel`] needs attention. Each is a count since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// Rule reloads that failed, and so left the old rules in force.
    pub reload_failures: u64,
    /// Look-ups of a resource name that was beyond the cap.
    pub resource_overflows: u64,
    /// Origins or values whose state was forgotten because a rule had too many.
    pub key_evictions: u64,
}

impl Resource {
    /// The statistics of all its calls.
    pub fn stats(&self) -> NodeStats {
        self.snapshot().stats
    }

    /// Its statistics in full.
    pub fn snapshot(&self) -> ResourceSnapshot {
        let summary = self.current_node().stats.summary(self.sentinel.clock().nanos());
        let (stats, inbound, totals) = (summary.all, summary.inbound, summary.totals);
        ResourceSnapshot { stats, inbound, origin_overflows: summary.unlisted_origins, totals }
    }

    /// The statistics of each origin. Those beyond the cap are `__overflow__`.
    pub fn origins(&self) -> BTreeMap<String, NodeStats> {
        by_name(self.current_node().stats.origins(self.sentinel.clock().nanos()))
    }

    /// The statistics of its calls through each entrance.
    pub fn entrances(&self) -> BTreeMap<String, NodeStats> {
        by_name(self.current_node().stats.entrances(self.sentinel.clock().nanos()))
    }

    /// Each second of the last minute, with its start since the Unix epoch. The last is still in progress.
    pub fn history(&self) -> Vec<(Duration, Counts)> {
        self.sentinel.history_of(&[self.current_node()], false)
    }

    /// The rules that apply to it: by name, by pattern, as the default breaker, and the system's.
    ///
    /// Each is a handle to the loaded rule, so none is copied.
    pub fn rules(&self) -> Vec<impl Deref<Target = Rule> + use<>> {
        self.compiled().rules(self.name()).cloned().map(InForce).collect()
    }

    /// The most-refused values of each of its keyed rules that has refused any lately.
    pub fn hot_keys(&self) -> Vec<HotKeys> {
        let (compiled, now) = (self.compiled(), self.sentinel.clock().nanos());
        let steps = compiled
            .chain
            .steps
            .iter()
            .map(|step| (step, step.check.most_refused(now)))
            .filter(|(_, keys)| !keys.is_empty());
        steps.filter_map(|(step, keys)| Some(HotKeys { rule: step.rule.as_ref()?.rule.clone(), keys })).collect()
    }
}

struct InForce(Arc<LoadedRule>);

impl Deref for InForce {
    type Target = Rule;

    fn deref(&self) -> &Rule {
        &self.0.rule
    }
}

fn by_name(nodes: Vec<(Label, NodeStats)>) -> BTreeMap<String, NodeStats> {
    let mut merged = BTreeMap::<String, NodeStats>::new();
    nodes.into_iter().for_each(|(label, stats)| *merged.entry(label.name.into()).or_default() += stats);
    merged
}

impl Sentinel {
    /// Every resource that has been looked up, sorted by name.
    pub fn resources(&self) -> Vec<Resource> {
        let mut nodes = self.engine.registry.nodes();
        nodes.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        nodes.into_iter().map(|node| Resource::new(self, node.clone(), &node.name)).collect()
    }

    /// The resource `name`, if it has been looked up. Unlike [`resource`](Self::resource), this makes nothing.
    pub fn find_resource(&self, name: &str) -> Option<Resource> {
        Some(Resource::new(self, self.engine.registry.find(name)?, name))
    }

    /// The statistics of all inbound calls.
    pub fn inbound_stats(&self) -> NodeStats {
        self.engine.registry.inbound_stats(self.clock().nanos())
    }

    /// Each second of the last minute for all inbound calls, as in [`Resource::history`].
    pub fn inbound_history(&self) -> Vec<(Duration, Counts)> {
        self.history_of(&self.engine.registry.nodes(), true)
    }

    fn history_of(&self, nodes: &[Arc<Node>], inbound_only: bool) -> Vec<(Duration, Counts)> {
        let mut seconds = [Counts::default(); 60];
        let first = (self.clock().nanos() / SECOND).saturating_sub(59);
        nodes.iter().for_each(|node| node.stats.add_history(first, inbound_only, &mut seconds));
        (first..).map(Duration::from_secs).zip(seconds).collect()
    }

    /// Every rule in force, with what it has seen.
    pub fn rule_statuses(&self) -> Vec<RuleStatus> {
        let index = self.engine.index.load_full();
        let statuses = index.all.iter().map(|loaded| RuleStatus {
            rule: loaded.rule.clone(),
            met: self.engine.has_met(&index, loaded),
            would_block: loaded.would_block.as_ref().map_or(0, |calls| calls.get()),
        });
        statuses.collect()
    }

    /// The rules that have not applied to any call since they were loaded. A mistyped resource protects nothing.
    pub fn unmet_rules(&self) -> Vec<Rule> {
        self.rule_statuses().into_iter().filter(|status| !status.met).map(|status| status.rule).collect()
    }

    /// The longest that an inbound call has waited in the runtime's run queue, in about the last second.
    ///
    /// It is `None` unless a rule turns adaptive overload protection on, since nothing is measured otherwise.
    pub fn scheduling_delay(&self) -> Option<Duration> {
        let scheduler = AdaptiveCheck::among(&self.engine.index.load().system).next()?.scheduler.clone()?;
        Some(Duration::from_nanos(scheduler.delay(self.clock().nanos())))
    }

    /// How rules in cluster mode are being enforced.
    ///
    /// ```
    /// use tower_sentinel_core::{Sentinel, cluster::ClusterState};
    ///
    /// assert_eq!(Sentinel::new().cluster_status().state, ClusterState::Local);
    /// ```
    pub fn cluster_status(&self) -> ClusterStatus {
        self.engine.env.cluster.status()
    }

    /// Counts of failed reloads and of caps that were reached.
    pub fn health(&self) -> Health {
        Health {
            reload_failures: self.engine.reload_failures.load(Ordering::Relaxed),
            resource_overflows: self.engine.registry.overflows.get(),
            key_evictions: self.engine.env.keyed_cap.evictions.load(Ordering::Relaxed),
        }
    }
}
