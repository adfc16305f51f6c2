//! The JSON admin API.

mod breakers;
mod callers;
mod endpoints;
mod figures;
mod limits;
mod listing;
mod overview;
mod quotas;
mod replicas;
mod resources;
mod rules;
mod scope;
mod switch;
mod tree;

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use axum::{
    Router,
    extract::{ConnectInfo, FromRequestParts},
    http::{StatusCode, request::Parts},
    routing::{get, post},
};
use tower_sentinel_core::{
    Resource, Sentinel,
    rules::{DegradeRule, RuleKind},
};

use crate::{problem::Problem, reader::Reader, store::Store};

#[derive(Clone)]
struct Api {
    sentinel: Sentinel,
    reader: Reader,
    store: Arc<Store>,
    last_view: Arc<scope::LastView>,
    /// Tells this run of the process from the next.
    instance: u32,
}

pub(crate) fn router(sentinel: Sentinel, store: Arc<Store>) -> Router {
    Router::new()
        .route("/api/status", get(overview::status))
        .route("/api/replicas", get(replicas::list))
        .route("/api/orders/end", post(replicas::end_order))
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
        .route("/api/rules/check", post(rules::check))
        .route("/api/rules/schema", get(rules::schema))
        .route("/api/rules/sources", get(rules::sources))
        .route("/api/rules/status", get(rules::statuses))
        .with_state(Api {
            reader: Reader::new(sentinel.clone()),
            sentinel,
            store,
            last_view: Arc::default(),
            instance: fastrand::u32(..),
        })
}

/// Asking about a name must not make a resource of it, unless a breaker is to be on it.
fn find(sentinel: &Sentinel, name: &str) -> Result<Resource, Problem> {
    let with_breaker = || named_by_breakers(sentinel).find(|named| named == name).map(|_| sentinel.resource(name));
    sentinel.find_resource(name).or_else(with_breaker).ok_or_else(unknown)
}

fn unknown() -> Problem {
    Problem::new(StatusCode::NOT_FOUND, "no resource of this name has been called")
}

/// Such a breaker can be seen and forced before its first call, as just after a restart.
fn named_by_breakers(sentinel: &Sentinel) -> impl Iterator<Item = String> {
    let rules = sentinel.rules_of(&[RuleKind::Degrade]).degrade.into_iter();
    rules.filter(|rule| !rule.regex && rule.resource != DegradeRule::DEFAULT_RESOURCE).map(|rule| rule.resource)
}

/// Where a change came from, for the log. An application's server may not say.
struct Peer(Option<SocketAddr>);

impl<S: Sync> FromRequestParts<S> for Peer {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(parts.extensions.get().map(|&ConnectInfo(addr)| addr)))
    }
}
