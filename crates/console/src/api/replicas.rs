//! The replicas of the fleet, and the orders that they are under.

use axum::{Json, extract::State, http::StatusCode};
use serde_json::{Value, json};
use tower_sentinel_fleet::{Order, Replica, View};

use super::{
    Api, Peer,
    figures::{Stats, millis},
    scope::Scope,
};
use crate::problem::Problem;

pub(super) async fn list(scope: Scope) -> Result<Json<Value>, Problem> {
    let Some(view) = scope.view().await? else { return Ok(Json(json!({"total": 0, "rows": [], "orders": []}))) };
    let rules = own_rules(&view);
    let row = |replica: &Replica| {
        let summary = &replica.summary;
        json!({
            "id": summary.id,
            "name": summary.name,
            "own": replica.is_own,
            "quiet": replica.is_quiet(),
            "ageMs": millis(replica.age),
            "enabled": summary.enabled,
            "otherRules": rules.is_some_and(|rules| rules != summary.rules),
            "stats": Stats::from(summary.inbound),
        })
    };
    let rows: Vec<_> = view.replicas.iter().map(row).collect();
    Ok(Json(json!({"total": rows.len(), "rows": rows, "orders": view.orders})))
}

/// Ends an order as `list` gives it. Its breaker's rule may be gone.
pub(super) async fn end_order(
    State(api): State<Api>,
    Scope(fleet): Scope,
    Peer(peer): Peer,
    Json(order): Json<Order>,
) -> Result<Json<Order>, Problem> {
    let fleet =
        fleet.ok_or_else(|| Problem::new(StatusCode::BAD_REQUEST, "orders are the fleet's: add `scope=fleet`"))?;
    if !fleet.view().await?.orders.contains(&order) {
        return Err(Problem::new(StatusCode::NOT_FOUND, "this order has been ended or replaced"));
    }
    let (order, peer) = (order.undone(), peer.map(tracing::field::display));
    fleet.order(&order).await?;
    order.obey(&api.sentinel);
    tracing::info!(target: "tower_sentinel", ?order, peer, "the console ended an order");
    Ok(Json(order))
}

/// The digest of this process's rules, as of its last summary, so that it is as old as the others.
pub(super) fn own_rules(view: &View) -> Option<&str> {
    view.replicas.iter().find(|replica| replica.is_own).map(|replica| replica.summary.rules.as_str())
}

/// What a page must always show of the replicas.
pub(super) fn overview(view: &View) -> Value {
    let (rules, live) = (own_rules(view), view.live().count());
    json!({
        "live": live,
        "quiet": view.replicas.len() - live,
        "unreadable": view.unreadable,
        "unprotected": view.live().filter(|summary| !summary.enabled).count(),
        "otherRules": view.live().filter(|summary| rules.is_some_and(|rules| rules != summary.rules)).count(),
        "omittedResources": view.sum.omitted,
    })
}

/// Each replica's part of the resource `name`.
pub(super) fn parts(view: &View, name: &str) -> Vec<Value> {
    let part = |replica: &Replica| {
        let (summary, stats) = (&replica.summary, Stats::from(replica.summary.resource(name)?.stats));
        Some(
            json!({"id": summary.id, "name": summary.name, "own": replica.is_own, "quiet": replica.is_quiet(), "stats": stats}),
        )
    };
    view.replicas.iter().filter_map(part).collect()
}
