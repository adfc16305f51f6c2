//! The busiest origins, and the most refused keys.

use std::cmp::Reverse;

use axum::{
    extract::{Query, State},
    response::Response,
};
use serde::Serialize;
use tower_sentinel_core::{HotKeys, Resource};

use super::{Api, figures::Stats, listing::Listing};

#[derive(Serialize)]
struct OriginRow {
    origin: String,
    resource: String,
    stats: Stats,
}

/// A row is one origin on one resource. Adding them up would count a call again for each resource that it enters.
pub(super) async fn origins(State(api): State<Api>, Query(listing): Query<Listing>) -> Response {
    let reading = api.reader.read(move |sentinel| {
        let rows = listing.resources(sentinel).into_iter().flat_map(|resource| {
            let origins = resource.origins().into_iter();
            origins.map(move |(origin, stats)| OriginRow {
                origin,
                resource: resource.name().into(),
                stats: stats.into(),
            })
        });
        let rows = rows.filter(|row| listing.matches(&[&row.origin, &row.resource]));
        listing.ranked(rows, |row| Reverse(row.stats.minute.calls()))
    });
    reading.await
}

#[derive(Serialize)]
struct KeyRow {
    key: String,
    resource: String,
    blocked: u64,
    summary: String,
    shadow: bool,
}

pub(super) async fn hot_keys(State(api): State<Api>, Query(listing): Query<Listing>) -> Response {
    let reading = api.reader.read(move |sentinel| {
        let rows = listing.resources(sentinel).into_iter().flat_map(|resource| key_rows(&resource));
        listing.ranked(rows.filter(|row| listing.matches(&[&row.key, &row.resource])), |row| Reverse(row.blocked))
    });
    reading.await
}

fn key_rows(resource: &Resource) -> Vec<KeyRow> {
    let rows = resource.hot_keys().into_iter().flat_map(|HotKeys { rule, keys, .. }| {
        let (summary, shadow) = (rule.summary().to_string(), rule.is_shadow());
        keys.into_iter().map(move |(key, blocked)| KeyRow {
            key,
            resource: resource.name().into(),
            blocked,
            summary: summary.clone(),
            shadow,
        })
    });
    rows.collect()
}
