//! Circuit breakers: their states, and forcing or resetting one.

use axum::{
    Json,
    extract::{Query, State},
    http::StatusCode,
    response::Response,
};
use serde::{Deserialize, Serialize};
use tower_sentinel_core::{
    BreakerState, CircuitBreaker, Resource,
    rules::{DegradeRule, Rule},
};

use super::{
    Api, Peer,
    figures::{Described, Stats, millis},
    find,
    listing::Listing,
};
use crate::problem::Problem;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row {
    resource: String,
    /// Its place among the resource's breakers.
    index: usize,
    state: &'static str,
    forced: bool,
    /// What is left of a pause that the upstream has asked for.
    paused_ms: Option<f64>,
    stats: Stats,
    #[serde(flatten)]
    rule: Option<Described>,
}

impl Row {
    fn new(resource: &Resource, index: usize, breaker: &CircuitBreaker) -> Self {
        Self {
            resource: resource.name().to_owned(),
            index,
            state: shown_state(breaker).as_str(),
            forced: breaker.is_forced(),
            paused_ms: breaker.paused_for().map(millis),
            stats: resource.stats().into(),
            rule: (!breaker.is_for_pauses()).then(|| Rule::from(breaker.rule().clone()).into()),
        }
    }
}

/// To an operator, a breaker that is paused is open.
pub(super) fn shown_state(breaker: &CircuitBreaker) -> BreakerState {
    breaker.paused_for().map_or_else(|| breaker.state(), |_| BreakerState::Open)
}

/// Least for the state that refuses most.
pub(super) fn urgency(state: BreakerState) -> u8 {
    match state {
        BreakerState::Open => 0,
        BreakerState::HalfOpen => 1,
        BreakerState::Closed => 2,
    }
}

pub(super) async fn list(State(api): State<Api>, Query(listing): Query<Listing>) -> Response {
    let reading = api.reader.read(move |sentinel| {
        let resources = listing.resources(sentinel);
        let found = resources.iter().filter(|resource| listing.matches(&[resource.name()]));
        let mut rows: Vec<_> = found
            .flat_map(|resource| resource.breakers().into_iter().enumerate().map(move |breaker| (resource, breaker)))
            .collect();
        // Cached, because a state may change during the sort.
        rows.sort_by_cached_key(|(_, (_, breaker))| (urgency(shown_state(breaker)), !breaker.is_forced()));
        listing.page(rows, |(resource, (index, breaker))| Row::new(resource, index, &breaker))
    });
    reading.await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Command {
    resource: String,
    #[serde(default)]
    index: usize,
    action: Action,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Action {
    ForceOpen,
    ForceClosed,
    Reset,
}

pub(super) async fn act(
    State(api): State<Api>,
    Peer(peer): Peer,
    Json(Command { resource, index, action }): Json<Command>,
) -> Result<Json<Row>, Problem> {
    // A breaker that a rule names can be forced before its first call, as just after a restart.
    let is_named =
        |rule: &DegradeRule| !rule.regex && rule.resource == resource && resource != DegradeRule::DEFAULT_RESOURCE;
    let resource = find(&api.sentinel, &resource).or_else(|unknown| {
        api.sentinel.rules().degrade.iter().any(is_named).then(|| api.sentinel.resource(&resource)).ok_or(unknown)
    })?;
    let Some(breaker) = resource.breakers().into_iter().nth(index) else {
        return Err(Problem::new(StatusCode::NOT_FOUND, format!("the resource has no breaker at index {index}")));
    };
    let condition = || format!("{}{}", if breaker.is_forced() { "forced " } else { "" }, breaker.state());
    let before = condition();
    match action {
        Action::ForceOpen => breaker.force_open(),
        Action::ForceClosed => breaker.force_closed(),
        Action::Reset => breaker.reset(),
    }
    let (name, after, peer) = (resource.name(), condition(), peer.map(tracing::field::display));
    tracing::info!(target: "tower_sentinel", resource = ?name, index, before, after, peer, "the console changed a breaker");
    Ok(Json(Row::new(&resource, index, &breaker)))
}
