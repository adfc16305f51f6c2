//! The JSON admin API.

mod breakers;
mod callers;
mod endpoints;
mod figures;
mod listing;
mod overview;
mod quotas;
mod resources;
mod rules;
mod switch;
mod tree;

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use axum::{
    Router,
    extract::{ConnectInfo, FromRequestParts},
    http::{StatusCode, request::Parts},
    routing::{get, post},
};
use tower_sentinel_core::{Resource, Sentinel};

use crate::{problem::Problem, reader::Reader, store::Store};

#[derive(Clone)]
struct Api {
    sentinel: Sentinel,
    reader: Reader,
    store: Arc<Store>,
}

pub(crate) fn router(sentinel: Sentinel, store: Arc<Store>) -> Router {
    Router::new()
        .route("/api/status", get(overview::status))
        .route("/api/inbound", get(overview::inbound))
        .route("/api/resources", get(resources::list))
        .route("/api/resource", get(resources::one))
        .route("/api/tree", get(tree::get))
        .route("/api/origins", get(callers::origins))
        .route("/api/hot-keys", get(callers::hot_keys))
        .route("/api/quotas", get(quotas::read))
        .route("/api/quotas/reset", post(quotas::reset))
        .route("/api/breakers", get(breakers::list).post(breakers::act))
        .route("/api/endpoints", get(endpoints::list))
        .route("/api/switch", get(switch::get).put(switch::put))
        .route("/api/rules", get(rules::get).put(rules::put))
        .route("/api/rules/status", get(rules::statuses))
        .with_state(Api { reader: Reader::new(sentinel.clone()), sentinel, store })
}

/// Asking about a name must not make a resource of it.
fn find(sentinel: &Sentinel, name: &str) -> Result<Resource, Problem> {
    sentinel.find_resource(name).ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "no resource has this name"))
}

/// Where a change came from, for the log. An application's server may not say.
struct Peer(Option<SocketAddr>);

impl<S: Sync> FromRequestParts<S> for Peer {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(parts.extensions.get().map(|&ConnectInfo(addr)| addr)))
    }
}
