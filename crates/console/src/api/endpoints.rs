//! The endpoints among which clients spread their calls, and which of them are ejected.

use axum::{
    extract::{Query, State},
    response::Response,
};
use serde::Serialize;
use tower_sentinel_fleet::Endpoint;

use super::{Api, listing::Listing, scope::Scope};
use crate::problem::Problem;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    resource: String,
    endpoint: String,
    ejected: bool,
    next_probe_ms: f32,
    ejections: u64,
    in_flight: u64,
}

impl Row {
    fn new(resource: &str, Endpoint { name, ejected, next_probe_ms, ejections, in_flight }: Endpoint) -> Self {
        Self { resource: resource.into(), endpoint: name, ejected: ejected > 0, next_probe_ms, ejections, in_flight }
    }
}

pub(super) async fn list(
    State(api): State<Api>,
    scope: Scope,
    Query(listing): Query<Listing>,
) -> Result<Response, Problem> {
    let view = scope.view().await?;
    let reading = api.reader.read(move |sentinel| {
        let of_fleet = view.iter().flat_map(|view| listing.of_fleet(view));
        let of_fleet = of_fleet.flat_map(|of| of.endpoints.iter().map(|endpoint| Row::new(&of.name, endpoint.clone())));
        let own = view.is_none().then(|| listing.resources(sentinel)).into_iter().flatten();
        let own = own.flat_map(|of| of.endpoints().into_iter().map(move |status| Row::new(of.name(), status.into())));
        listing.ranked(of_fleet.chain(own).filter(|row| listing.matches(&[&row.resource, &row.endpoint])), |row| {
            !row.ejected
        })
    });
    Ok(reading.await)
}
