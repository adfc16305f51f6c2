//! The table of resources, and one resource in full.

use std::collections::BTreeMap;

use axum::{
    Json,
    extract::{Query, State},
    response::Response,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tower_sentinel_core::{BlockKind, BreakerState, Resource, ResourceSnapshot, rules::Rule};

use super::{
    Api,
    figures::{Described, Limits, Stats, whole_seconds},
    find,
    listing::Listing,
};
use crate::problem::Problem;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Order {
    sort: Column,
    /// Names are in ascending order and figures in descending order, unless this is set.
    reverse: bool,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Column {
    #[default]
    Name,
    Passed,
    Blocked,
    Errors,
    Rt,
    InFlight,
    MinutePassed,
    MinuteBlocked,
}

impl Column {
    fn of(self, stats: &Stats) -> f64 {
        match self {
            Self::Name => 0.0,
            Self::Passed => stats.second.passed as f64,
            Self::Blocked => stats.second.blocked as f64,
            Self::Errors => stats.second.errors as f64,
            Self::Rt => stats.minute.mean_rt_ms.unwrap_or(-1.0),
            Self::InFlight => stats.in_flight as f64,
            Self::MinutePassed => stats.minute.passed as f64,
            Self::MinuteBlocked => stats.minute.blocked as f64,
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    r#type: &'static str,
    stats: Stats,
    limits: Limits,
    adaptive_limit: Option<u32>,
    /// The state of the breaker that is most in the way.
    breaker: Option<&'static str>,
    /// Since the start, by the kind of rule.
    blocked_by: BTreeMap<&'static str, u64>,
    would_block: BTreeMap<&'static str, u64>,
}

impl Row {
    fn new(resource: &Resource, snapshot: &ResourceSnapshot) -> Self {
        let by_kind = |count: fn(&ResourceSnapshot, BlockKind) -> u64| {
            BlockKind::ALL.iter().map(|&kind| (kind.as_str(), count(snapshot, kind))).filter(|(_, n)| *n > 0).collect()
        };
        let breakers = resource.breakers().into_iter().filter(|breaker| !breaker.rule().shadow);
        let breaker = breakers
            .map(|breaker| super::breakers::shown_state(&breaker))
            .min_by_key(|state| super::breakers::urgency(*state));
        Self {
            name: resource.name().to_owned(),
            r#type: resource.resource_type().as_str(),
            stats: snapshot.stats.into(),
            limits: Limits::of(resource.rules().iter().map(|rule| &**rule).filter(|rule| is_own(rule))),
            adaptive_limit: resource.adaptive_limit().and_then(|state| state.limit),
            breaker: breaker.map(BreakerState::as_str),
            blocked_by: by_kind(ResourceSnapshot::blocked_by),
            would_block: by_kind(ResourceSnapshot::would_block),
        }
    }
}

/// A system rule is about all inbound calls together.
fn is_own(rule: &Rule) -> bool {
    rule.resource().is_some()
}

pub(super) async fn list(
    State(api): State<Api>,
    Query(listing): Query<Listing>,
    Query(order): Query<Order>,
) -> Response {
    let reading = api.reader.read(move |sentinel| {
        let resources = listing.resources(sentinel).into_iter().filter(|resource| listing.matches(&[resource.name()]));
        let mut rows: Vec<_> = resources.map(|resource| (order.sort.of(&resource.stats().into()), resource)).collect();
        rows.sort_by(|a, b| b.0.total_cmp(&a.0));
        if order.reverse {
            rows.reverse();
        }
        listing.page(rows, |(_, resource)| Row::new(&resource, &resource.snapshot()))
    });
    reading.await
}

#[derive(Deserialize)]
pub(super) struct Named {
    name: String,
}

pub(super) async fn one(State(api): State<Api>, Query(Named { name }): Query<Named>) -> Response {
    let reading = api.reader.read(move |sentinel| {
        let resource = find(sentinel, &name)?;
        let mut detail = json!(Row::new(&resource, &resource.snapshot()));
        let rules = resource.rules().into_iter().filter(|rule| is_own(rule));
        detail["rules"] = json!(rules.map(|rule| Described::from(rule.clone())).collect::<Vec<_>>());
        detail["history"] = json!(whole_seconds(resource.history()));
        Ok::<_, Problem>(Json(detail))
    });
    reading.await
}
