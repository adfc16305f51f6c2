//! Circuit breakers: their states, and forcing or resetting one.

use axum::{
    Json,
    extract::{Query, State},
    http::StatusCode,
    response::Response,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tower_sentinel_core::{BreakerState, CircuitBreaker, Resource, rules::Rule};
use tower_sentinel_fleet::{Action, Breaker, Order, ResourceSummary, digest};

use super::{
    Api, Peer,
    figures::{Described, Stats, millis},
    find,
    listing::Listing,
    named_by_breakers,
    scope::Scope,
};
use crate::problem::Problem;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row {
    resource: String,
    /// Its place among the resource's breakers.
    index: usize,
    /// Names it together with its rule, so that a command cannot reach one that has taken its place.
    id: String,
    state: &'static str,
    forced: bool,
    /// What is left of a pause that the upstream has asked for.
    paused_ms: Option<f64>,
    stats: Stats,
    /// In a fleet, the number of replicas on which it is in each condition.
    #[serde(skip_serializing_if = "Option::is_none")]
    replicas: Option<Value>,
    #[serde(flatten)]
    rule: Option<Described>,
}

/// One of this process's breakers, with how it stands here or in the fleet.
struct Shown<'a> {
    resource: &'a Resource,
    index: usize,
    breaker: CircuitBreaker,
    condition: Breaker,
    fleet: Option<&'a ResourceSummary>,
}

impl<'a> Shown<'a> {
    fn each(resource: &'a Resource, fleet: Option<&'a ResourceSummary>) -> impl Iterator<Item = Self> {
        let breakers = resource.breakers();
        Breaker::of_each(&breakers).into_iter().zip(breakers).enumerate().map(move |(index, (own, breaker))| {
            let sum = fleet.and_then(|fleet| fleet.breakers.iter().find(|sum| sum.key == own.key));
            Self { resource, index, breaker, condition: sum.cloned().unwrap_or(own), fleet }
        })
    }

    fn id(&self) -> String {
        digest(&json!(Rule::from(self.breaker.rule().clone())).to_string())
    }

    /// Whether the state that is shown is a forced one.
    fn is_forced(&self) -> bool {
        let condition = &self.condition;
        condition.forced_open > 0 || (condition.forced_closed > 0 && condition.state() == BreakerState::Closed)
    }

    fn row(self) -> Row {
        let Breaker { closed, half_open, open, forced_open, forced_closed, .. } = self.condition;
        let replicas = || json!({"closed": closed, "half-open": half_open, "open": open, "forced open": forced_open, "forced closed": forced_closed});
        Row {
            resource: self.resource.name().to_owned(),
            index: self.index,
            id: self.id(),
            state: self.condition.state().as_str(),
            forced: self.is_forced(),
            paused_ms: self.breaker.paused_for().map(millis),
            stats: self.fleet.map_or_else(|| self.resource.stats().into(), |fleet| fleet.stats.into()),
            replicas: self.fleet.map(|_| replicas()),
            rule: (!self.breaker.is_for_pauses()).then(|| Rule::from(self.breaker.rule().clone()).into()),
        }
    }
}

/// Least for the state that refuses most.
pub(super) fn urgency(state: BreakerState) -> u8 {
    match state {
        BreakerState::Open => 0,
        BreakerState::HalfOpen => 1,
        BreakerState::Closed => 2,
    }
}

pub(super) async fn list(
    State(api): State<Api>,
    scope: Scope,
    Query(listing): Query<Listing>,
) -> Result<Response, Problem> {
    let view = scope.view().await?;
    let reading = api.reader.read(move |sentinel| {
        let elsewhere = view.iter().flat_map(|view| &view.sum.resources).filter(|row| !row.breakers.is_empty());
        let uncalled = named_by_breakers(sentinel).chain(elsewhere.map(|row| row.name.clone()));
        uncalled.filter(|name| listing.covers(Some(name))).for_each(|name| drop(sentinel.resource(&name)));

        let resources = listing.resources(sentinel);
        let found = resources.iter().filter(|resource| listing.matches(&[resource.name()]));
        let mut rows: Vec<_> = found
            .flat_map(|one| Shown::each(one, view.as_ref().and_then(|view| view.sum.resource(one.name()))))
            .collect();
        rows.sort_by_key(|shown| (urgency(shown.condition.state()), !shown.is_forced()));
        listing.page(rows, Shown::row)
    });
    Ok(reading.await)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Command {
    resource: String,
    #[serde(default)]
    index: usize,
    /// In place of the index.
    id: Option<String>,
    action: Action,
}

pub(super) async fn act(
    State(api): State<Api>,
    scope: Scope,
    Peer(peer): Peer,
    Json(Command { resource, index, id, action }): Json<Command>,
) -> Result<Json<Row>, Problem> {
    let is_elsewhere = scope.view().await?.is_some_and(|view| view.sum.resource(&resource).is_some());
    let resource = if is_elsewhere { api.sentinel.resource(&resource) } else { find(&api.sentinel, &resource)? };
    let look = || {
        let is_meant = |shown: &Shown<'_>| id.as_ref().map_or(shown.index == index, |id| *id == shown.id());
        Shown::each(&resource, None).find(is_meant).ok_or_else(|| match id {
            Some(_) => Problem::new(StatusCode::NOT_FOUND, "this breaker's rule has been changed or deleted"),
            None => Problem::new(StatusCode::NOT_FOUND, format!("the resource has no breaker at index {index}")),
        })
    };
    let Shown { breaker, condition, index, .. } = look()?;
    if let Some(fleet) = &scope.0 {
        fleet.order(&Order::Breaker { resource: resource.name().into(), breaker: condition.key, action }).await?;
    }
    let condition = || format!("{}{}", if breaker.is_forced() { "forced " } else { "" }, breaker.state());
    let before = condition();
    action.apply(&breaker);
    let (name, after, fleet, peer) =
        (resource.name(), condition(), scope.0.is_some(), peer.map(tracing::field::display));
    tracing::info!(target: "tower_sentinel", resource = ?name, index, before, after, fleet, peer, "the console changed a breaker");
    Ok(Json(look()?.row()))
}
