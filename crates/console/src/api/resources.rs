//! The table of resources, and one resource in full.

use std::{cmp::Reverse, collections::BTreeMap};

use axum::{
    Json,
    extract::{Query, State},
    response::Response,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tower_sentinel_core::{BreakerState, Sentinel, rules::Rule};
use tower_sentinel_fleet::{Breaker, ResourceSummary, View};

use super::{
    Api,
    breakers::urgency,
    figures::{Described, Limits, Order, Stats, seconds, whole_seconds},
    find,
    listing::Listing,
    replicas,
    scope::Scope,
};
use crate::problem::Problem;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    r#type: String,
    stats: Stats,
    limits: Limits,
    adaptive_limit: Option<u32>,
    /// The state of the breaker that is most in the way.
    breaker: Option<&'static str>,
    /// Since the start, by the kind of rule.
    blocked_by: BTreeMap<String, u64>,
    would_block: BTreeMap<String, u64>,
}

impl Row {
    fn new(summary: ResourceSummary, rules: &[Rule], fleet: Option<&View>) -> Self {
        let ResourceSummary { name, r#type, stats, adaptive_limit, blocked_by, would_block, breakers, .. } = summary;
        let states = breakers.iter().filter(|breaker| !breaker.shadow).map(Breaker::state);
        let breaker = states.min_by_key(|state| urgency(*state)).map(BreakerState::as_str);
        let (stats, limits) = (stats.into(), Limits::of(rules, fleet));
        Self { name, r#type, stats, limits, adaptive_limit, breaker, blocked_by, would_block }
    }
}

/// The rules on a resource, which leaves out system rules. Only other replicas may have called it.
fn rules_on(sentinel: &Sentinel, name: &str) -> Vec<Rule> {
    let rules = sentinel.find_resource(name).unwrap_or_else(|| sentinel.resource(name)).rules().into_iter();
    rules.filter(|rule| rule.resource().is_some()).map(|rule| rule.clone()).collect()
}

pub(super) async fn list(
    State(api): State<Api>,
    scope: Scope,
    Query(listing): Query<Listing>,
    Query(order): Query<Order>,
) -> Result<Response, Problem> {
    let view = scope.view().await?;
    let reading = api.reader.read(move |sentinel| {
        let mut rows = listing.summaries(sentinel, view.as_deref());
        rows.retain(|row| listing.matches(&[&row.name]));
        rows.sort_by_cached_key(|row| Reverse(order.figure(&row.stats.into())));
        if order.reverse {
            rows.reverse();
        }
        listing.page(rows, |row| Row::new(row.clone().into_owned(), &rules_on(sentinel, &row.name), view.as_deref()))
    });
    Ok(reading.await)
}

#[derive(Deserialize)]
pub(super) struct Named {
    name: String,
}

pub(super) async fn one(
    State(api): State<Api>,
    scope: Scope,
    Query(Named { name }): Query<Named>,
) -> Result<Response, Problem> {
    let view = scope.view_of(Some(&name)).await?;
    let reading = api.reader.read(move |sentinel| {
        let (summary, history) = match view.as_ref().and_then(|view| view.sum.resource(&name)) {
            Some(sum) => (sum.clone(), sum.detail.as_ref().map(|detail| seconds(&detail.history)).unwrap_or_default()),
            // If no replica lists it, it has had no call here either, or has only just.
            None => {
                let resource = find(sentinel, &name)?;
                (ResourceSummary::of(&resource, &resource.snapshot()), whole_seconds(resource.history()))
            }
        };
        let (rules, edits) = (rules_on(sentinel, &name), api.store.unsaved_edits());
        let mut detail = json!(Row::new(summary, &rules, view.as_deref()));
        detail["rules"] = json!(rules.into_iter().map(|rule| Described::new(rule, &edits)).collect::<Vec<_>>());
        detail["history"] = json!(history);
        if let Some(view) = &view {
            detail["replicas"] = json!(replicas::parts(view, &name));
        }
        Ok::<_, Problem>(Json(detail))
    });
    Ok(reading.await)
}
