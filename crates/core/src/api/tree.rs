//! The call tree: which resources were called through each entrance, and from which others.

use std::collections::{BTreeMap, HashMap};

use smol_str::SmolStr;

use super::Sentinel;
use crate::stats::NodeStats;

/// A node of the call tree, from [`Sentinel::call_tree`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TreeNode {
    /// `machine-root` at the top, an entrance below it, and resources below that.
    pub name: String,
    /// A resource's calls through this entrance. For the root and an entrance, the sum of the children.
    pub stats: NodeStats,
    /// By name. A resource is shown under the one from which it was first entered.
    pub children: Vec<TreeNode>,
}

impl Sentinel {
    /// The root, its entrances, and the resources that were called through each.
    pub fn call_tree(&self) -> TreeNode {
        let now = self.clock().nanos();
        let mut entrances = BTreeMap::<SmolStr, Called>::new();
        for node in self.engine.registry.nodes() {
            for (label, stats) in node.stats.entrances(now) {
                let called = entrances.entry(label.name).or_default();
                called
                    .entry(node.name.clone())
                    .or_insert((label.parent.map(|parent| *parent), NodeStats::default()))
                    .1 += stats;
            }
        }
        let entrances = entrances.into_iter().map(|(name, called)| TreeNode::sum(&name, nest(called)));
        TreeNode::sum("machine-root", entrances.collect())
    }
}

/// The resources of one entrance, each with its parent.
type Called = BTreeMap<SmolStr, (Option<SmolStr>, NodeStats)>;

impl TreeNode {
    fn sum(name: &str, children: Vec<Self>) -> Self {
        Self { name: name.into(), stats: children.iter().map(|child| child.stats).sum(), children }
    }
}

/// Puts each resource under its parent. One whose parent is missing, or is also its descendant, goes at the top.
fn nest(mut called: Called) -> Vec<TreeNode> {
    /// Anything deeper starts again at the top, so that neither this nor a reader overflows its stack.
    const MAX_DEPTH: usize = 64;

    fn take(
        name: &SmolStr,
        depth: usize,
        called: &mut Called,
        under: &HashMap<SmolStr, Vec<SmolStr>>,
    ) -> Option<TreeNode> {
        let (_, stats) = called.remove(name)?;
        let children = under.get(name).into_iter().flatten().filter(|_| depth < MAX_DEPTH);
        let children = children.filter_map(|child| take(child, depth + 1, called, under)).collect();
        Some(TreeNode { name: name.to_string(), stats, children })
    }

    let (mut tops, mut under) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for (name, (parent, _)) in &called {
        match parent.as_ref().filter(|parent| called.contains_key(*parent)) {
            Some(parent) => under.entry(parent.clone()).or_default().push(name.clone()),
            None => tops.push(name.clone()),
        }
    }
    tops.extend(called.keys().cloned());
    tops.iter().filter_map(|name| take(name, 0, &mut called, &under)).collect()
}
