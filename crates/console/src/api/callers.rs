//! The busiest origins, and the most refused keys.

use std::cmp::Reverse;

use axum::{
    extract::{Query, State},
    response::Response,
};
use serde::Serialize;
use tower_sentinel_fleet::{Detail, HotKey, View};

use super::{
    Api,
    figures::{Order, Stats},
    listing::Listing,
    scope::Scope,
};
use crate::problem::Problem;

#[derive(Serialize)]
struct OriginRow {
    origin: String,
    resource: String,
    stats: Stats,
}

/// A row is one origin on one resource. Adding them up would count a call again for each resource that it enters.
pub(super) async fn origins(
    State(api): State<Api>,
    scope: Scope,
    Query(listing): Query<Listing>,
    Query(order): Query<Order>,
) -> Result<Response, Problem> {
    let view = scope.view_of(listing.resource.as_deref()).await?;
    let reading = api.reader.read(move |sentinel| {
        let row = |resource: &str, origin: String, stats| OriginRow { origin, resource: resource.into(), stats };
        let of_fleet = details(&listing, view.as_deref()).flat_map(|(name, detail)| {
            detail.origins.iter().map(move |(origin, stats)| row(name, origin.clone(), (*stats).into()))
        });
        let own = view.is_none().then(|| listing.resources(sentinel)).into_iter().flatten().flat_map(|resource| {
            resource.origins().into_iter().map(move |(origin, stats)| row(resource.name(), origin, stats.into()))
        });
        let rank = |row: &OriginRow| {
            let figure = i128::from(order.figure(&row.stats));
            (if order.reverse { figure } else { -figure }, Reverse(row.stats.minute.calls()))
        };
        listing.ranked(of_fleet.chain(own).filter(|row| listing.matches(&[&row.origin, &row.resource])), rank)
    });
    Ok(reading.await)
}

#[derive(Serialize)]
struct KeyRow {
    resource: String,
    #[serde(flatten)]
    hot: HotKey,
}

pub(super) async fn hot_keys(
    State(api): State<Api>,
    scope: Scope,
    Query(listing): Query<Listing>,
) -> Result<Response, Problem> {
    let view = scope.view_of(listing.resource.as_deref()).await?;
    let reading = api.reader.read(move |sentinel| {
        let row = |resource: &str, hot| KeyRow { resource: resource.into(), hot };
        let of_fleet = details(&listing, view.as_deref())
            .flat_map(|(name, detail)| detail.hot_keys.iter().map(move |hot| row(name, hot.clone())));
        let own = view.is_none().then(|| listing.resources(sentinel)).into_iter().flatten();
        let own = own.flat_map(|resource| HotKey::of(&resource).map(move |hot| row(resource.name(), hot)));
        let rows = of_fleet.chain(own).filter(|row| listing.matches(&[&row.hot.key, &row.resource]));
        listing.ranked(rows, |row| Reverse(row.hot.blocked))
    });
    Ok(reading.await)
}

fn details<'a>(listing: &Listing, view: Option<&'a View>) -> impl Iterator<Item = (&'a str, &'a Detail)> {
    view.into_iter()
        .flat_map(|view| listing.of_fleet(view))
        .filter_map(|row| Some((&*row.name, row.detail.as_deref()?)))
}
