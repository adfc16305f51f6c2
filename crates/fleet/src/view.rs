//! The sum of the replicas' summaries.

use std::{collections::BTreeMap, ops::AddAssign, time::Duration};

use crate::{Branch, Counts, Order, Published, Requests, ResourceSummary, Stats, Summary, order::Issued};

/// A replica that has missed two summaries has gone quiet.
const QUIET: Duration = Duration::from_secs(3);

/// A fleet, as of its replicas' last summaries.
#[derive(Debug)]
pub struct View {
    /// By name.
    pub replicas: Vec<Replica>,
    /// Replicas whose summaries are in another version's format.
    pub unreadable: usize,
    /// All of them together. It has details or a tree only where every live replica has published them.
    pub sum: Summary,
    /// The orders that replicas obey when they start.
    pub orders: Vec<Order>,
}

/// One replica of a [`View`].
#[derive(Debug)]
pub struct Replica {
    /// Of one that is quiet, only the totals are kept, since the rest is no longer so.
    pub summary: Summary,
    /// The time since it was published.
    pub age: Duration,
    /// Whether it is the process that reads the view.
    pub is_own: bool,
}

impl Replica {
    /// Whether it has stopped publishing.
    pub fn is_quiet(&self) -> bool {
        self.age > QUIET
    }
}

impl View {
    pub(crate) fn new(summaries: &[Published], requests: &Requests, own: &str) -> Self {
        let read = |(age, bytes): &Published| {
            let summary = Summary::decode(bytes)?;
            let mut replica = Replica { age: *age, is_own: summary.id == own, summary };
            if replica.is_quiet() {
                keep_totals(&mut replica.summary);
            }
            Some(replica)
        };
        let mut replicas: Vec<_> = summaries.iter().filter_map(read).collect();
        replicas.sort_by(|a, b| (&a.summary.name, &a.summary.id).cmp(&(&b.summary.name, &b.summary.id)));
        let orders = requests.orders.iter().filter_map(|text| Issued::read(text)).map(|issued| issued.order);
        Self {
            unreadable: summaries.len() - replicas.len(),
            sum: sum(&replicas),
            replicas,
            orders: orders.filter(Order::stands).collect(),
        }
    }

    /// The replicas that are publishing.
    pub fn live(&self) -> impl Iterator<Item = &Summary> {
        self.replicas.iter().filter(|replica| !replica.is_quiet()).map(|replica| &replica.summary)
    }
}

fn keep_totals(summary: &mut Summary) {
    fn keep(stats: &mut Stats) {
        *stats = Stats { total: stats.total, ..Stats::default() };
    }
    fn keep_in_tree(branch: &mut Branch) {
        keep(&mut branch.stats);
        branch.children.values_mut().for_each(keep_in_tree);
    }
    keep(&mut summary.inbound);
    // Details that it has not published will never come, so the view must not wait for them.
    keep_in_tree(summary.tree.get_or_insert_default());
    for resource in &mut summary.resources {
        keep(&mut resource.stats);
        (resource.adaptive_limit, resource.breakers, resource.endpoints) = Default::default();
        let detail = resource.detail.get_or_insert_default();
        detail.origins.values_mut().for_each(keep);
        detail.hot_keys.clear();
    }
}

fn sum(replicas: &[Replica]) -> Summary {
    let live = || replicas.iter().filter(|replica| !replica.is_quiet()).map(|replica| &replica.summary);
    let enabled = live().all(|summary| summary.enabled);
    let mut sum = Summary { enabled, tree: Some(Branch::default()), ..Summary::default() };
    let mut resources = BTreeMap::<&str, ResourceSummary>::new();
    for summary in replicas.iter().map(|replica| &replica.summary) {
        sum.inbound += summary.inbound;
        sum.omitted += summary.omitted;
        add_each(&mut sum.history, &summary.history);
        sum.tree = sum.tree.zip(summary.tree.as_ref()).map(|(mut tree, other)| {
            add_tree(&mut tree, other);
            tree
        });
        for resource in &summary.resources {
            resources.entry(&resource.name).and_modify(|sum| add(sum, resource)).or_insert_with(|| resource.clone());
        }
    }
    sum.resources = resources.into_values().collect();
    // A second that some replica has yet to report would look like a dip.
    let last = live().filter_map(|summary| summary.history.keys().next_back()).min().copied().unwrap_or(0);
    let first = live().filter_map(|summary| summary.history.keys().next()).max().copied().unwrap_or(0);
    let details = sum.resources.iter_mut().filter_map(|resource| Some(&mut resource.detail.as_mut()?.history));
    for history in details.chain([&mut sum.history]) {
        *history = (first..=last)
            .map(|second| (second, history.get(&second).copied().unwrap_or_else(Counts::default)))
            .collect();
    }
    sum
}

fn add_each<K: Ord + Clone, V: AddAssign + Default + Copy>(sums: &mut BTreeMap<K, V>, others: &BTreeMap<K, V>) {
    others.iter().for_each(|(key, value)| *sums.entry(key.clone()).or_default() += *value);
}

/// Adds each of `others` to the one that `is_same`, or else to the list.
fn add_rows<T: Clone>(sums: &mut Vec<T>, others: &[T], is_same: impl Fn(&T, &T) -> bool, add: impl Fn(&mut T, &T)) {
    for other in others {
        match sums.iter_mut().find(|sum| is_same(sum, other)) {
            Some(sum) => add(sum, other),
            None => sums.push(other.clone()),
        }
    }
}

fn add(sum: &mut ResourceSummary, other: &ResourceSummary) {
    sum.stats += other.stats;
    sum.adaptive_limit = [sum.adaptive_limit, other.adaptive_limit].into_iter().flatten().reduce(u32::saturating_add);
    add_each(&mut sum.blocked_by, &other.blocked_by);
    add_each(&mut sum.would_block, &other.would_block);
    add_rows(
        &mut sum.breakers,
        &other.breakers,
        |a, b| a.key == b.key,
        |sum, other| {
            sum.closed += other.closed;
            sum.half_open += other.half_open;
            sum.open += other.open;
            sum.forced_open += other.forced_open;
            sum.forced_closed += other.forced_closed;
        },
    );
    add_rows(
        &mut sum.endpoints,
        &other.endpoints,
        |a, b| a.name == b.name,
        |sum, other| {
            sum.ejected += other.ejected;
            sum.next_probe_ms = sum.next_probe_ms.max(other.next_probe_ms);
            sum.ejections += other.ejections;
            sum.in_flight += other.in_flight;
        },
    );
    sum.detail = sum.detail.take().zip(other.detail.as_ref()).map(|(mut sum, other)| {
        add_each(&mut sum.history, &other.history);
        add_each(&mut sum.origins, &other.origins);
        let is_same =
            |a: &crate::HotKey, b: &crate::HotKey| (&a.key, &a.summary, a.shadow) == (&b.key, &b.summary, b.shadow);
        add_rows(&mut sum.hot_keys, &other.hot_keys, is_same, |sum, other| sum.blocked += other.blocked);
        sum
    });
}

fn add_tree(sum: &mut Branch, other: &Branch) {
    sum.stats += other.stats;
    sum.omitted = sum.omitted.max(other.omitted);
    other.children.iter().for_each(|(name, child)| add_tree(sum.children.entry(name.clone()).or_default(), child));
}
