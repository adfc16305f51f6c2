//! The call tree, cut down to what a person can read.

use std::cmp::Reverse;

use axum::{
    Json,
    extract::{Query, State},
    response::Response,
};
use serde::Serialize;
use tower_sentinel_core::TreeNode;

use super::{Api, figures::Stats, listing::Listing};

const MAX_CHILDREN: usize = 100;
const MAX_NODES: usize = 500;

#[derive(Serialize)]
struct Branch {
    name: String,
    stats: Stats,
    children: Vec<Branch>,
    /// The quieter children that were left out. A search finds them.
    omitted: usize,
}

pub(super) async fn get(State(api): State<Api>, Query(listing): Query<Listing>) -> Response {
    let reading = api.reader.read(move |sentinel| {
        let (mut root, mut room) = (sentinel.call_tree(), MAX_NODES);
        root.children.retain_mut(|entrance| keep_matches(entrance, &listing));
        Json(busiest(root, &mut room))
    });
    reading.await
}

/// Keeps each match with all that is below it and the path to it, and says whether anything is left.
fn keep_matches(node: &mut TreeNode, listing: &Listing) -> bool {
    listing.matches(&[&node.name]) || {
        node.children.retain_mut(|child| keep_matches(child, listing));
        !node.children.is_empty()
    }
}

fn busiest(node: TreeNode, room: &mut usize) -> Branch {
    let TreeNode { name, stats, mut children, .. } = node;
    let kept = children.len().min(MAX_CHILDREN).min(*room);
    let omitted = children.len() - kept;
    *room -= kept;
    children.sort_by_key(|child| Reverse(child.stats.minute.passed + child.stats.minute.blocked));
    let mut children: Vec<_> = children.into_iter().take(kept).map(|child| busiest(child, room)).collect();
    children.sort_by(|a, b| a.name.cmp(&b.name));
    Branch { name, stats: stats.into(), children, omitted }
}
