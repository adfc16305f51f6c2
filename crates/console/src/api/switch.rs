//! The switch that turns every check off.

use axum::{Json, extract::State};
use serde::{Deserialize, Serialize};

use super::{Api, Peer};

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Switch {
    enabled: bool,
}

pub(super) async fn get(State(api): State<Api>) -> Json<Switch> {
    Json(Switch { enabled: api.sentinel.is_enabled() })
}

pub(super) async fn put(State(api): State<Api>, Peer(peer): Peer, Json(switch): Json<Switch>) -> Json<Switch> {
    let (before, after, peer) = (api.sentinel.is_enabled(), switch.enabled, peer.map(tracing::field::display));
    api.sentinel.set_enabled(after);
    tracing::info!(target: "tower_sentinel", before, after, peer, "the console set the switch");
    Json(switch)
}
