//! The endpoints among which clients spread their calls, and which of them are ejected.

use axum::{
    extract::{Query, State},
    response::Response,
};
use serde::Serialize;
use tower_sentinel_core::{Resource, outlier::EndpointStatus};

use super::{Api, figures::millis, listing::Listing};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    resource: String,
    endpoint: String,
    ejected: bool,
    next_probe_ms: f64,
    ejections: u64,
    in_flight: u64,
}

impl Row {
    fn new(resource: &Resource, status: EndpointStatus) -> Self {
        let EndpointStatus { name, is_ejected, next_probe, ejections, in_flight, .. } = status;
        let (resource, next_probe_ms) = (resource.name().to_owned(), millis(next_probe));
        Self { resource, endpoint: name, ejected: is_ejected, next_probe_ms, ejections, in_flight }
    }
}

pub(super) async fn list(State(api): State<Api>, Query(listing): Query<Listing>) -> Response {
    let reading = api.reader.read(move |sentinel| {
        let resources = listing.resources(sentinel);
        let rows = resources.iter().flat_map(|of| of.endpoints().into_iter().map(move |status| Row::new(of, status)));
        listing.ranked(rows.filter(|row| listing.matches(&[&row.resource, &row.endpoint])), |row| !row.ejected)
    });
    reading.await
}
