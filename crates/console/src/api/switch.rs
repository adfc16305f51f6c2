//! The switch that turns every check off.

use axum::{Json, extract::State};
use serde::{Deserialize, Serialize};

use tower_sentinel_fleet::Order;

use super::{Api, Peer, scope::Scope};
use crate::problem::Problem;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Switch {
    enabled: bool,
}

/// A fleet's is on only while that of every replica is.
pub(super) async fn get(State(api): State<Api>, scope: Scope) -> Result<Json<Switch>, Problem> {
    let enabled = scope.view().await?.map_or_else(|| api.sentinel.is_enabled(), |view| view.sum.enabled);
    Ok(Json(Switch { enabled }))
}

pub(super) async fn put(
    State(api): State<Api>,
    Scope(fleet): Scope,
    Peer(peer): Peer,
    Json(switch): Json<Switch>,
) -> Result<Json<Switch>, Problem> {
    let (before, after, peer) = (api.sentinel.is_enabled(), switch.enabled, peer.map(tracing::field::display));
    if let Some(fleet) = &fleet {
        fleet.order(&Order::Switch { enabled: after }).await?;
    }
    api.sentinel.set_enabled(after);
    tracing::info!(target: "tower_sentinel", before, after, fleet = fleet.is_some(), peer, "the console set the switch");
    Ok(Json(switch))
}
