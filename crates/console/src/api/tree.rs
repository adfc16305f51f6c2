//! The call tree, cut down to what a person can read.

use axum::{
    Json,
    extract::{Query, State},
    response::Response,
};
use serde::Serialize;
use tower_sentinel_fleet::{Branch, TREE};

use super::{Api, figures::Stats, listing::Listing, scope::Scope};
use crate::problem::Problem;

#[derive(Serialize)]
struct Node {
    name: String,
    stats: Stats,
    children: Vec<Node>,
    /// The quieter children that were left out.
    omitted: usize,
}

impl From<(String, Branch)> for Node {
    fn from((name, Branch { stats, children, omitted }): (String, Branch)) -> Self {
        Self { name, stats: stats.into(), children: children.into_iter().map(Self::from).collect(), omitted }
    }
}

pub(super) async fn get(
    State(api): State<Api>,
    scope: Scope,
    Query(listing): Query<Listing>,
) -> Result<Response, Problem> {
    let view = scope.view_with(Some(TREE), |view| view.sum.tree.is_some()).await?;
    let reading = api.reader.read(move |sentinel| {
        let own = sentinel.call_tree();
        let name = own.name.clone();
        let mut root = view.and_then(|view| view.sum.tree.clone()).unwrap_or_else(|| own.into());
        keep_matches(&mut root, &listing);
        Json(Node::from((name, root.busiest())))
    });
    Ok(reading.await)
}

/// Keeps each match with all that is below it and the path to it, and says whether anything is left.
fn keep_matches(branch: &mut Branch, listing: &Listing) -> bool {
    branch.children.retain(|name, child| listing.matches(&[name]) || keep_matches(child, listing));
    !branch.children.is_empty()
}
